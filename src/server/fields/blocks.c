/* One of Anthropic's messages may be several of chat's, since each result of a tool is a message there. And several
 * may be one, since consecutive messages of a role are one turn. So blocks are dealt one by one to the turn at hand. */
#include "server/fields/blocks.h"

#include "server/chat/message.h"
#include "server/fields/bounds.h"

/* Claude Code puts this line first, with a hash that changes at each request and would defeat the prefix cache. */
#define BILLING_PREFIX "x-anthropic-billing-header:"

/* Adds to a list in the last turn, or in a new one if that is another role's. Takes the reference to `item`. */
static bool add_to_turn(json_t *turns, const char *role, const char *key, json_t *item, struct error *error)
{
    json_t *turn = json_array_get(turns, json_array_size(turns) - 1);
    if (!message_is_from(turn, role) && json_array_append_new(turns, turn = json_pack("{ss}", "role", role)) != 0)
        turn = NULL;
    if (!json_member(turn, key))
        json_object_set_new(turn, key, json_array()); /* the next line sees a failure */
    return json_array_append_new(json_member(turn, key), item) == 0 || fail_no_memory(error);
}

static bool add_text(json_t *turns, const char *role, const char *key, json_t *text, struct error *error)
{
    return json_is_string(text) ? add_to_turn(turns, role, key, json_incref(text), error)
                                : fail_as(error, ERROR_INVALID, "its text must be a string");
}

static bool add_call(json_t *turns, const json_t *block, struct error *error)
{
    const json_t *name = json_member(block, "name"), *input = json_member(block, "input");
    if (!json_is_string(name) || !json_is_object(input))
        return fail_as(error, ERROR_INVALID, "tool_use needs a string as its name and an object as its input");
    json_t *call = json_pack("{sO* ss s{sO sO}}", "id", json_member(block, "id"), "type", "function", "function",
                             "name", name, "arguments", input);
    return add_to_turn(turns, "assistant", "tool_calls", call, error);
}

static bool add_result(json_t *turns, const json_t *block, struct error *error)
{
    json_t *content = json_member(block, "content");
    json_t *result =
        json_pack("{ss sO* so sO*}", "role", "tool", "tool_call_id", json_member(block, "tool_use_id"), "content",
                  content ? json_incref(content) : json_string(""), "is_error", json_member(block, "is_error"));
    return json_array_append_new(turns, result) == 0 || fail_no_memory(error);
}

static bool add_block(json_t *turns, const char *role, const json_t *block, struct error *error)
{
    const json_t *type = json_member(block, "type");
    bool is_assistants = strcmp(role, "assistant") == 0;
    if (json_is_text(type, "text"))
        return add_text(turns, role, "content", json_member(block, "text"), error);
    if (is_assistants && json_is_text(type, "thinking"))
        return add_text(turns, role, "reasoning_content", json_member(block, "thinking"), error);
    if (is_assistants && json_is_text(type, "redacted_thinking")) /* only its maker can read it */
        return true;
    if (is_assistants && json_is_text(type, "tool_use"))
        return add_call(turns, block, error);
    if (strcmp(role, "user") == 0 && json_is_text(type, "tool_result"))
        return add_result(turns, block, error);
    return fail_as(error, ERROR_INVALID, "the type '%.40s' is not supported for the role %s", json_to_str(type).data,
                   role);
}

static bool add_message(json_t *turns, const json_t *message, struct error *error)
{
    if (!message_is_from(message, "user") && !message_is_from(message, "assistant") &&
        !message_is_from(message, "system"))
        return fail_as(error, ERROR_INVALID, "its role must be user, assistant or system");
    const char *role = json_string_value(json_member(message, "role"));
    json_t *content = json_member(message, "content");
    if (json_is_string(content))
        return add_text(turns, role, "content", content, error);
    if (json_array_size(content) == 0)
        return fail_as(error, ERROR_INVALID, "its content must be a string, or a list of at least one block");
    for (size_t i = 0; i < json_array_size(content); i++) {
        if (!add_block(turns, role, json_array_get(content, i), error))
            return fail_within(error, "block %zu", i);
        if (json_array_size(turns) > MAX_MESSAGES)
            return fail_as(error, ERROR_INVALID, "there may be at most %d turns and results", MAX_MESSAGES);
    }
    return true;
}

bool read_block_messages(const struct field_reading *reading)
{
    size_t count = json_array_size(reading->value);
    if (count == 0 || count > (size_t)field_max_items(reading))
        return fail_field(reading, "must be a list of at least one message, and at most %d", field_max_items(reading));
    json_t *turns = field_keep(reading, json_array());
    if (!turns)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!add_message(turns, json_array_get(reading->value, i), reading->error)) {
            error_prepend(reading->error, "message %zu", i);
            return field_blame(reading);
        }
    }
    size_t n_values_left = MAX_BODY_VALUES;
    for (size_t i = 0; i < json_array_size(turns); i++) {
        json_t *turn = message_read(json_array_get(turns, i), &n_values_left, reading->error);
        if (!turn || !(json_array_set_new(turns, i, turn) == 0 || fail_no_memory(reading->error)))
            return field_blame(reading);
    }
    *(json_t **)reading->target = turns;
    return true;
}

bool read_system(const struct field_reading *reading)
{
    const json_t *value = reading->value;
    if (!value)
        return true;
    bool is_valid = json_is_string(value) || json_is_array(value);
    struct buffer joined = {0};
    buffer_append(&joined, json_to_str(value).data, json_to_str(value).length);
    for (size_t i = 0; is_valid && i < json_array_size(value); i++) {
        const json_t *block = json_array_get(value, i), *text = json_member(block, "text");
        is_valid = json_is_text(json_member(block, "type"), "text") && json_is_string(text);
        if (strncmp(json_to_str(text).data, BILLING_PREFIX, strlen(BILLING_PREFIX)) == 0)
            continue;
        buffer_append_text(&joined, joined.length > 0 ? "\n" : "");
        buffer_append(&joined, json_to_str(text).data, json_to_str(text).length);
    }
    json_t *system = *(json_t **)reading->target = field_keep(reading, json_take_text(&joined));
    return system && (is_valid || fail_field(reading, "must be a string, or a list of text blocks"));
}

bool read_thinking_display(const struct field_reading *reading)
{
    bool is_omitted = json_is_text(reading->value, "omitted");
    *(bool *)reading->target = !is_omitted;
    return !reading->value || is_omitted || json_is_text(reading->value, "summarized") ||
           fail_field(reading, "must be \"summarized\" or \"omitted\"");
}
