#include "server/chat/message.h"

json_t *json_whole_copy(const json_t *container)
{
    json_t *copy = json_copy((json_t *)container);
    if (json_object_size(copy) == json_object_size(container) && json_array_size(copy) == json_array_size(container))
        return copy;
    json_decref(copy);
    return NULL;
}

json_t *json_with(const json_t *object, const char *key, json_t *value)
{
    json_t *copy = json_whole_copy(object);
    if (json_object_set_new(copy, key, value) == 0)
        return copy;
    json_decref(copy);
    return NULL;
}

json_t *json_without_nulls(const json_t *object)
{
    json_t *copy = json_object(), *value;
    const char *key;
    json_object_foreach((json_t *)object, key, value)
    {
        if (!json_is_null(value) && json_object_set(copy, key, value)) {
            json_decref(copy);
            return NULL;
        }
    }
    return copy;
}

json_t *json_take_text(struct buffer *text)
{
    json_t *string = text->failed ? NULL : json_stringn_nocheck(buffer_str(text).data, text->length);
    buffer_free(text);
    return string;
}

static const json_t *text_of_part(const json_t *part)
{
    const json_t *type = json_member(part, "type");
    if (json_is_text(type, "refusal"))
        return json_member(part, "refusal");
    if (json_is_text(type, "text") || json_is_text(type, "input_text") || json_is_text(type, "output_text") ||
        json_is_text(type, "reasoning_text"))
        return json_member(part, "text");
    return part;
}

/* Makes a list of parts one string, a line apart as in vLLM. */
static bool read_text(json_t *message, const char *key, struct error *error)
{
    const json_t *parts = json_member(message, key);
    if (!parts || json_is_string(parts))
        return true;
    if (!json_is_array(parts))
        return fail_as(error, ERROR_INVALID, "'%s' must be a string or a list of text parts", key);
    struct buffer joined = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *text = text_of_part(part);
        if (!json_is_string(text)) {
            buffer_free(&joined);
            return fail_as(error, ERROR_INVALID,
                           "part %zu, of type '%.40s', has no text, and only text parts are supported", i,
                           json_to_str(json_member(part, "type")).data);
        }
        buffer_append_text(&joined, i > 0 ? "\n" : "");
        buffer_append(&joined, json_string_value(text), json_string_length(text));
    }
    return json_object_set_new(message, key, json_take_text(&joined)) == 0 || fail_no_memory(error);
}

/* A template finds the reasoning under whichever name it knows. */
static bool read_reasoning(json_t *message, struct error *error)
{
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *reasoning = NULL;
    for (size_t i = 0; i < COUNT_OF(keys) && json_string_length(reasoning) == 0; i++) {
        if (!read_text(message, keys[i], error))
            return false;
        if (json_member(message, keys[i]))
            reasoning = json_member(message, keys[i]);
    }
    for (size_t i = 0; reasoning && i < COUNT_OF(keys); i++) {
        const json_t *own = json_member(message, keys[i]);
        if ((!own || json_is_text(own, "")) && own != reasoning && json_object_set(message, keys[i], reasoning) != 0)
            return fail_no_memory(error);
    }
    return true;
}

/* Text that is no JSON object, such as that of a call which was cut short, stays text. */
static json_t *parse_arguments(json_t *arguments, size_t *n_values_left)
{
    struct str text = json_to_str(arguments);
    if (json_is_object(arguments))
        return json_incref(arguments);
    if (text.length == 0)
        return json_object();
    size_t n_values = 1; /* at most */
    for (size_t i = 0; i < text.length; i++)
        n_values += text.data[i] == ',' || text.data[i] == ':' || text.data[i] == '[';
    struct error error = {0};
    json_t *parsed = json_input_parse(text, *n_values_left, &error);
    *n_values_left -= MIN(n_values, *n_values_left);
    if (json_is_object(parsed) || error.kind == ERROR_NO_MEMORY)
        return parsed;
    json_decref(parsed);
    return json_incref(arguments);
}

static bool read_calls(json_t *message, size_t *n_values_left, struct error *error)
{
    json_t *given = json_member(message, "tool_calls");
    if (given && !json_is_array(given))
        return fail_as(error, ERROR_INVALID, "'tool_calls' must be a list");
    if (json_array_size(given) == 0) {
        json_object_del(message, "tool_calls");
        return true;
    }
    if (!message_is_from(message, "assistant"))
        return fail_as(error, ERROR_INVALID, "only the assistant has 'tool_calls'");
    json_t *calls = json_whole_copy(given);
    if (json_object_set_new(message, "tool_calls", calls))
        return fail_no_memory(error);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i), *function = json_member(call, "function");
        json_t *arguments = json_member(function, "arguments");
        if (!json_is_string(json_member(function, "name")) ||
            (arguments && !json_is_string(arguments) && !json_is_object(arguments)))
            return fail_as(error, ERROR_INVALID, "a tool call needs a function's name and its arguments, as strings");
        json_t *parsed = json_with(function, "arguments", parse_arguments(arguments, n_values_left));
        if (json_array_set_new(calls, i, json_with(call, "function", parsed)))
            return fail_no_memory(error);
    }
    return true;
}

static bool check(const json_t *message, struct error *error)
{
    if (json_string_length(json_member(message, "role")) == 0)
        return fail_as(error, ERROR_INVALID, "a message must be an object with a 'role'");
    if (!json_member(message, "content") && !message_is_from(message, "assistant"))
        return fail_as(error, ERROR_INVALID, "only the assistant's messages may lack 'content'");
    if (json_member(message, "function_call") || json_member(message, "audio"))
        return fail_as(error, ERROR_INVALID, "'function_call' and 'audio' are not supported");
    return true;
}

json_t *message_read(const json_t *message, size_t *n_values_left, struct error *error)
{
    if (!check(message, error))
        return NULL;
    json_t *copy = json_without_nulls(message);
    if ((copy || fail_no_memory(error)) && read_text(copy, "content", error) && read_reasoning(copy, error) &&
        read_calls(copy, n_values_left, error))
        return copy;
    json_decref(copy);
    return NULL;
}
