/* Readers of the fields of /v1/responses, whose items become chat's messages. */
#include <stdlib.h>

#include "server/chat/message.h"
#include "server/fields/bounds.h"
#include "server/fields/chat_readers.h"

bool read_stored_state(const struct field_reading *reading)
{
    return !reading->value ||
           fail_field(reading,
                      "is not supported: this server stores nothing, so send the whole conversation in 'input'");
}

/* One item as one of chat's messages, unchecked. */
static json_t *translate(const json_t *item, struct error *error)
{
    const json_t *type = json_member(item, "type");
    fail_no_memory(error);
    if (!type || json_is_text(type, "message"))
        return json_pack("{sO? sO?}", "role", json_member(item, "role"), "content", json_member(item, "content"));
    if (json_is_text(type, "reasoning"))
        return json_pack("{ss sO?}", "role", "assistant", "reasoning_content", json_member(item, "content"));
    if (json_is_text(type, "function_call"))
        return json_pack("{ss s[{sO* ss s{sO? sO?}}]}", "role", "assistant", "tool_calls", "id",
                         json_member(item, "call_id"), "type", "function", "function", "name",
                         json_member(item, "name"), "arguments", json_member(item, "arguments"));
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

static bool add_text(const struct field_reading *reading, json_t *messages, const char *role, const json_t *text)
{
    return json_array_append_new(messages, json_pack("{ss sO}", "role", role, "content", text)) == 0 ||
           fail_no_memory(reading->error);
}

/* Written out now, on a worker, since a stream repeats them three times. */
static bool keep_settings(const struct field_reading *reading)
{
    json_t *settings =
        field_keep(reading, json_pack("{sn sn s{} sb si s{s{ss}} ss s[] si}", "instructions", "max_output_tokens",
                                      "metadata", "parallel_tool_calls", true, "temperature", 1, "text", "format",
                                      "type", "text", "tool_choice", "auto", "tools", "top_p", 1));
    json_t *given = field_keep(reading, json_without_nulls(reading->body));
    if (!settings || !given)
        return false;
    bool updated = !(reading->context->defaults && json_object_update_existing(settings, reading->context->defaults)) &&
                   !json_object_update_existing(settings, given);
    char *text = updated ? json_dumps(settings, JSON_COMPACT | JSON_EMBED | JSON_ENSURE_ASCII) : NULL;
    if (!text || !arena_adopt_counted(reading->arena, text, free, strlen(text)))
        return fail_no_memory(reading->error);
    reading->fields->settings = str_from(text);
    return true;
}

bool read_input(const struct field_reading *reading)
{
    if (json_array_size(reading->value) > MAX_MESSAGES)
        return fail_field(reading, "must have at most %d items", MAX_MESSAGES);
    const json_t *instructions = json_member(reading->body, "instructions");
    json_t *messages = field_keep(reading, json_array());
    if (!messages || (json_string_length(instructions) > 0 && !add_text(reading, messages, "system", instructions)) ||
        (json_is_string(reading->value) && !add_text(reading, messages, "user", reading->value)))
        return false;
    size_t n_values_left = MAX_BODY_VALUES;
    for (size_t i = 0; i < json_array_size(reading->value); i++)
        if (!add_item(messages, json_array_get(reading->value, i), &n_values_left, reading->error)) {
            error_prepend(reading->error, "item %zu", i);
            return field_blame(reading);
        }
    if (json_array_size(messages) == 0 ||
        (reading->value && !json_is_string(reading->value) && !json_is_array(reading->value)))
        return fail_field(reading, "must be a string, or a list with at least one message");
    return field_set_conversation(reading, messages) && keep_settings(reading);
}
