#include "server/fields/messages.h"

#include "server/chat/message.h"
#include "server/fields/bounds.h"
#include "server/fields/scalars.h"
#include "server/fields/tools.h"

bool check_template_variables(const struct field_reading *reading)
{
    static const char *const reserved[] = {
        "messages",  "tools",    "add_generation_prompt", "continue_final_message", "bos_token", "eos_token",
        "pad_token", "unk_token"};
    if (!read_map(reading))
        return false;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (json_member(reading->value, reserved[i]))
            return fail_field(reading, "cannot set '%s'", reserved[i]);
    return true;
}

bool read_template_variables(const struct field_reading *reading)
{
    if (!check_template_variables(reading))
        return false;
    json_t **variables = reading->target;
    *variables = field_keep(reading, json_without_nulls(reading->value));
    return *variables != NULL;
}

bool read_messages(const struct field_reading *reading)
{
    if (!reading->value && !reading->field->required)
        return true;
    size_t count = json_array_size(reading->value);
    if (count == 0 || count > (size_t)field_max_items(reading))
        return fail_field(reading, "must be a list of at least one message, and at most %d", field_max_items(reading));
    json_t *messages = field_keep(reading, json_array());
    if (!messages)
        return false;
    *(json_t **)reading->target = messages;

    size_t n_values_left = MAX_BODY_VALUES;
    for (size_t i = 0; i < count; i++) {
        json_t *message = message_read(json_array_get(reading->value, i), &n_values_left, reading->error);
        bool added = message && (json_array_append_new(messages, message) == 0 || fail_no_memory(reading->error));
        if (!added) {
            error_prepend(reading->error, "message %zu", i);
            return field_blame(reading);
        }
    }
    return true;
}

/* One item of Responses as one of chat's messages, unchecked. */
static json_t *translate(const json_t *item, struct error *error)
{
    const json_t *type = json_member(item, "type");
    fail_no_memory(error);
    if (!type || json_is_text(type, "message"))
        return json_pack("{sO? sO?}", "role", json_member(item, "role"), "content", json_member(item, "content"));
    if (json_is_text(type, "reasoning"))
        return json_pack("{ss sO?}", "role", "assistant", "reasoning_content", json_member(item, "content"));
    if (json_is_text(type, "function_call"))
        return json_pack("{ss s[{sO* ss s{so sO?}}]}", "role", "assistant", "tool_calls", "id",
                         json_member(item, "call_id"), "type", "function", "function", "name",
                         tools_full_name(json_member(item, "namespace"), json_member(item, "name")), "arguments",
                         json_member(item, "arguments"));
    if (json_is_text(type, "function_call_output"))
        return json_pack("{ss sO? sO?}", "role", "tool", "tool_call_id", json_member(item, "call_id"), "content",
                         json_member(item, "output"));
    fail_as(error, ERROR_INVALID, "the type '%.40s' is not supported", json_to_str(type).data);
    return NULL;
}

/* One turn of the assistant comes as several items: reasoning, then words, then calls. */
static bool continues_turn(const json_t *turn, const json_t *message)
{
    return message_is_from(turn, "assistant") && message_is_from(message, "assistant") &&
           !json_member(message, "reasoning_content") &&
           !(json_member(turn, "content") && json_member(message, "content"));
}

static bool add_message(json_t *messages, json_t *message)
{
    json_t *turn = json_array_get(messages, json_array_size(messages) - 1), *calls = json_member(turn, "tool_calls");
    if (json_object_size(message) == 1) /* reasoning that came without its text */
        return true;
    if (!continues_turn(turn, message))
        return json_array_append(messages, message) == 0;
    if (calls && json_member(message, "tool_calls"))
        return json_array_extend(calls, json_member(message, "tool_calls")) == 0;
    return json_object_update(turn, message) == 0;
}

static bool add_item(json_t *messages, const json_t *item, size_t *n_values_left, struct error *error)
{
    json_t *translated = translate(item, error);
    json_t *message = translated ? message_read(translated, n_values_left, error) : NULL;
    bool added = message && (add_message(messages, message) || fail_no_memory(error));
    json_decref(translated);
    json_decref(message);
    return added;
}

bool read_input(const struct field_reading *reading)
{
    const json_t *input = reading->value;
    if (input && !json_is_string(input) && !json_is_array(input))
        return fail_field(reading, INPUT_MUST_BE);
    if (json_array_size(input) > (size_t)field_max_items(reading))
        return fail_field(reading, "must have at most %d items", field_max_items(reading));
    json_t *messages = json_is_string(input) ? json_pack("[{ss sO}]", "role", "user", "content", input) : json_array();
    if (!field_keep(reading, messages))
        return false;
    *(json_t **)reading->target = messages;

    size_t n_values_left = MAX_BODY_VALUES;
    for (size_t i = 0; i < json_array_size(input); i++)
        if (!add_item(messages, json_array_get(input, i), &n_values_left, reading->error)) {
            error_prepend(reading->error, "item %zu", i);
            return field_blame(reading);
        }
    return true;
}
