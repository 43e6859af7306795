#include "server/fields/reading.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

bool field_blame(const struct field_reading *reading)
{
    struct error *error = reading->error;
    snprintf(error->param, sizeof error->param, "%.*s", (int)strcspn(reading->name, "."), reading->name);
    return fail_within(error, "'%s'", reading->name);
}

bool field_check_model(const struct field_context *context, struct str name, struct error *error)
{
    struct adapter_store *adapters = context->engine->adapters;
    if (name_list_has(context->other_names, name))
        name = str_from(context->model_name);
    if (str_equal(name, str_from(base_model_name(context))) || (adapters && adapter_store_has(adapters, name)))
        return true;
    error_fill(error, ERROR_NOT_FOUND, "model", "the model '%.*s' does not exist; this server has '%s'%s",
               (int)MIN(name.length, 200), name.data, base_model_name(context),
               adapters ? " and the adapters that /v1/models lists" : "");
    return false;
}

bool field_check_wanted(const struct field_reading *reading)
{
    const atomic_bool *unwanted = reading->context->unwanted;
    return !unwanted || !*unwanted || fail_as(reading->error, ERROR_UNAVAILABLE, "the client has left");
}

static void release_json(void *value)
{
    json_decref(value);
}

json_t *field_keep(const struct field_reading *reading, json_t *value)
{
    if (value && arena_adopt(reading->temporary, value, release_json))
        return value;
    fail_no_memory(reading->error);
    return NULL;
}

static bool check_ids(const struct field_reading *reading, const json_t *list, int32_t n_ids)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t id;
        if (!json_to_integer(json_array_get(list, i), &id) || id < 0 || id >= n_ids)
            return fail_field(reading, "must hold token ids from 0 to %d, and item %zu is not one", n_ids - 1, i);
    }
    return true;
}

bool field_copy_tokens(const struct field_reading *reading, const json_t *list, struct token_list *tokens)
{
    return field_copy_ids(reading, list, reading->context->engine->n_vocab, tokens);
}

bool field_copy_ids(const struct field_reading *reading, const json_t *list, int32_t n_ids, struct token_list *tokens)
{
    if (!check_ids(reading, list, n_ids))
        return false;
    tokens->count = (int32_t)json_array_size(list);
    tokens->ids = arena_alloc(reading->arena, (size_t)tokens->count, sizeof *tokens->ids);
    if (!tokens->ids)
        return fail_no_memory(reading->error);
    for (int32_t i = 0; i < tokens->count; i++)
        tokens->ids[i] = (int32_t)json_number_value(json_array_get(list, (size_t)i));
    return true;
}

bool field_keep_tokens(const struct field_reading *reading, struct token_list encoded, struct token_list *tokens)
{
    tokens->count = encoded.count;
    tokens->ids = arena_alloc(reading->arena, (size_t)encoded.count, sizeof *tokens->ids);
    if (tokens->ids && encoded.count > 0)
        memcpy(tokens->ids, encoded.ids, (size_t)encoded.count * sizeof *tokens->ids);
    free(encoded.ids);
    return tokens->ids || fail_no_memory(reading->error);
}

bool field_tokenize(const struct field_reading *reading, struct str text, bool add_special_tokens,
                    struct token_list *tokens)
{
    if (!field_check_wanted(reading))
        return false;
    struct token_list encoded;
    if (tokenizer_encode(reading->context->engine->tokenizer, text, add_special_tokens, &encoded, reading->error))
        return field_keep_tokens(reading, encoded, tokens);
    error_fill(reading->error, reading->error->kind, reading->name, "%s", reading->error->message);
    return false;
}

bool header_list_add(struct buffer *list, const char *name)
{
    enum { MAX_LIST_BYTES = 1024 };
    bool has_room = list->length < MAX_LIST_BYTES;
    if (list->length > 0)
        buffer_append_text(list, ", ");
    if (!has_room)
        name = "...";
    if (!*name)
        buffer_append_text(list, "\"\"");
    for (; *name; name++) {
        unsigned char byte = (unsigned char)*name;
        buffer_printf(list, isalnum(byte) || strchr("_-.", byte) ? "%c" : "%%%02X", byte);
    }
    return has_room;
}
