#include "server/fields/scalars.h"

#include <float.h>
#include <stdio.h>

bool read_switch(const struct field_reading *reading)
{
    return !reading->value || json_is_boolean(reading->value) || fail_field(reading, "must be true or false");
}

bool read_text(const struct field_reading *reading)
{
    return !reading->value || json_is_string(reading->value) || fail_field(reading, "must be a string");
}

bool read_boolean(const struct field_reading *reading)
{
    if (!read_switch(reading))
        return false;
    *(bool *)reading->target = reading->value ? json_is_true(reading->value) : reading->field->neutral != 0;
    return true;
}

/* A field with no upper bound counts tokens, so anything beyond INT32_MAX means the same as INT32_MAX. */
static bool read_integer_up_to(const struct field_reading *reading, double max)
{
    double min = reading->field->min;
    int64_t integer = (int64_t)reading->field->neutral;
    if (reading->value &&
        (!json_to_integer(reading->value, &integer) || (double)integer < min || (double)integer > max))
        return max == DBL_MAX ? fail_field(reading, "must be a 64-bit integer of at least %.0f", min)
                              : fail_field(reading, "must be an integer from %.0f to %.0f", min, max);
    *(int32_t *)reading->target = (int32_t)MIN(integer, INT32_MAX);
    return true;
}

bool read_integer(const struct field_reading *reading)
{
    return read_integer_up_to(reading, reading->field->max);
}

bool read_wide_integer(const struct field_reading *reading)
{
    return !reading->value || json_to_integer(reading->value, reading->target) ||
           fail_field(reading, "must be a 64-bit integer");
}

bool read_real(const struct field_reading *reading)
{
    const struct field *field = reading->field;
    double real = reading->value ? json_number_value(reading->value) : field->neutral;
    if ((reading->value && !json_is_number(reading->value)) || real < field->min || real > field->max)
        return fail_field(reading, "must be a number from %g to %g", field->min, field->max);
    *(float *)reading->target = (float)real;
    return true;
}

bool read_string(const struct field_reading *reading)
{
    struct str text = json_to_str(reading->value);
    if ((reading->value && !json_is_string(reading->value)) || (double)text.length > reading->field->max)
        return fail_field(reading, "must be a string of at most %.0f bytes", reading->field->max);
    text.data = arena_copy(reading->arena, text.data, text.length);
    *(struct str *)reading->target = text;
    return text.data || fail_no_memory(reading->error);
}

bool read_folder(const struct field_reading *reading)
{
    if (!read_string(reading))
        return false;
    const struct str *path = reading->target;
    return (path->length > 0 && !memchr(path->data, '\0', path->length)) ||
           fail_field(reading, "must name a folder on the server");
}

bool read_map(const struct field_reading *reading)
{
    return !reading->value || json_is_object(reading->value) || fail_field(reading, "must be an object");
}

/* fields_list_unknown looks inside the rows that name this reader. */
bool read_object(const struct field_reading *reading)
{
    return read_map(reading);
}

static bool is_neutral(const json_t *value, const json_t *neutral)
{
    if (json_is_number(value) && json_is_number(neutral))
        return json_number_value(value) == json_number_value(neutral);
    return json_equal(value, neutral);
}

bool read_unimplemented(const struct field_reading *reading)
{
    const char *spelling = reading->field->neutral_json;
    if (!reading->value)
        return true;
    if (!spelling)
        return fail_field(reading, "is not supported");
    char list[128];
    snprintf(list, sizeof list, "[%s]", spelling);
    json_t *neutrals = json_loads(list, 0, NULL);
    if (!neutrals)
        return fail_no_memory(reading->error);
    bool harmless = false;
    for (size_t i = 0; i < json_array_size(neutrals); i++)
        harmless |= is_neutral(reading->value, json_array_get(neutrals, i));
    json_decref(neutrals);
    return harmless || fail_field(reading, "is not supported, except as %s", spelling);
}

bool read_unimplemented_above(const struct field_reading *reading)
{
    double max = reading->field->max;
    return !reading->value || (json_is_number(reading->value) && json_number_value(reading->value) <= max) ||
           fail_field(reading, "is not supported, except as a number of at most %g", max);
}

/* All else that it may name belongs to tools and items that this server never makes. */
bool read_include(const struct field_reading *reading)
{
    static const char logprobs[] = "message.output_text.logprobs";
    for (size_t i = 0; i < json_array_size(reading->value); i++)
        *(bool *)reading->target |= str_equal(json_to_str(json_array_get(reading->value, i)), str_from(logprobs));
    return true;
}

bool read_stored_state(const struct field_reading *reading)
{
    return !reading->value ||
           fail_field(reading,
                      "is not supported: this server stores nothing, so send the whole conversation in 'input'");
}

bool read_weight_transfer(const struct field_reading *reading)
{
    return !reading->value || fail_field(reading, "is not supported: " NO_WEIGHT_TRANSFER);
}

bool read_model(const struct field_reading *reading)
{
    if (!read_text(reading))
        return false;
    struct str name = json_to_str(reading->value);
    if (name.length == 0 || name_list_has(reading->context->other_names, name))
        name = str_from(reading->context->model_name);
    if (!field_check_model(reading->context, name, reading->error))
        return false;
    name.data = arena_copy(reading->arena, name.data, name.length);
    *(struct str *)reading->target = name;
    return name.data || fail_no_memory(reading->error);
}

bool read_temperature(const struct field_reading *reading)
{
    float *temperature = reading->target;
    if (!read_real(reading))
        return false;
    if (*temperature < FLT_MIN)
        *temperature = 0;
    return true;
}

bool read_top_k(const struct field_reading *reading)
{
    int32_t *top_k = reading->target;
    if (!read_integer(reading))
        return false;
    if (*top_k < 0 || *top_k >= reading->context->engine->n_vocab)
        *top_k = 0;
    return true;
}

bool read_logprob_count(const struct field_reading *reading)
{
    return read_integer_up_to(reading, reading->context->engine->max_logprobs);
}

bool read_logprob_count_or_switch(const struct field_reading *reading)
{
    if (!json_is_boolean(reading->value))
        return read_logprob_count(reading);
    *(int32_t *)reading->target = json_is_true(reading->value) ? MIN(reading->context->engine->max_logprobs, 1) : -1;
    return true;
}

bool read_logprobs_mode(const struct field_reading *reading)
{
    struct str mode = json_to_str(reading->value);
    bool raw = str_equal(mode, str_from("raw")) || str_equal(mode, str_from("raw_logprobs"));
    bool processed = str_equal(mode, str_from("processed")) || str_equal(mode, str_from("processed_logprobs"));
    *(bool *)reading->target = reading->value ? processed : reading->context->processed_logprobs;
    return !reading->value || raw || processed || fail_field(reading, "must be \"raw\" or \"processed\"");
}
