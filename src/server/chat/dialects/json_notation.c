/* A call as a JSON object. The grammar allows one order of members. The reader takes any, since a model without a
 * grammar writes what it likes, but it can stream the arguments only if they follow the name. */
#include <stdio.h>

#include "server/chat/dialects/dialect.h"
#include "server/chat/dialects/notation.h"

enum { MAX_CANDIDATE_VALUES = 1 << 16 };

static void write_sample(const struct dialect *dialect, const char *name, char sample[MAX_SAMPLE_BYTES])
{
    snprintf(sample, MAX_SAMPLE_BYTES, "{\"name\":\"%s\",\"%s\":{", name, dialect->arguments_key);
}

/* From the brace to the name's opening quote. Llama 3.2 likes to give the type first. */
#define HEAD_PATTERN(gap) "\\{" gap "(?:\"type\"" gap ":" gap "\"function\"" gap "," gap ")?\"name\"" gap ":" gap "\""

static int32_t compose(struct composition *composition, const struct dialect *dialect, const json_t *tools)
{
    struct buffer text = {0};
    buffer_append_text(&text, "\"" GAP_PATTERN "," GAP_PATTERN "\"");
    regex_append_literal(&text, dialect->arguments_key);
    buffer_append_text(&text, "\"" GAP_PATTERN ":" GAP_PATTERN);
    int32_t head = compose_regex(composition, str_from(HEAD_PATTERN(GAP_PATTERN)));
    int32_t after_name = compose_regex(composition, buffer_str(&text));
    int32_t tail = compose_regex(composition, str_from(GAP_PATTERN "\\}"));

    int32_t any_tool = PART_NOTHING;
    const char *name;
    json_t *schema;
    json_object_foreach((json_t *)tools, name, schema)
    {
        buffer_truncate(&text, 0);
        buffer_printf(&text, "the parameters of '%s'", name);
        int32_t arguments = compose_schema(composition, schema, buffer_str(&text).data);
        int32_t tool = COMPOSE_SEQUENCE(composition, compose_literal(composition, name), after_name, arguments);
        any_tool = compose_choice(composition, any_tool, tool);
    }
    composition->failed |= text.failed;
    buffer_free(&text);
    return COMPOSE_SEQUENCE(composition, head, any_tool, tail);
}

static void append_start_pattern(struct buffer *pattern, const struct reply_syntax *syntax)
{
    buffer_append_text(pattern, HEAD_PATTERN(SPACES_PATTERN) "(?:");
    for (int32_t i = 0; i < syntax->n_tools; i++) {
        buffer_append_text(pattern, i > 0 ? "|" : "");
        regex_append_literal(pattern, syntax->tool_names[i]);
    }
    buffer_append_text(pattern, ")\"");
}

/* Follows strings and nesting. Returns whether the byte is outside every string. */
static bool scan(struct json_call_state *json, char byte)
{
    bool was_in_string = json->in_string;
    if (byte == '"' && !json->escaped)
        json->in_string = !json->in_string;
    json->escaped = was_in_string && byte == '\\' && !json->escaped;
    if (was_in_string || json->in_string)
        return false;
    json->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    return true;
}

static const char *find_tool(const struct reply_syntax *syntax, const json_t *name)
{
    for (int32_t i = 0; i < syntax->n_tools; i++)
        if (str_equal(json_to_str(name), str_from(syntax->tool_names[i])))
            return syntax->tool_names[i];
    return NULL;
}

/* Models mix the two keys up. */
static const json_t *arguments_of(const json_t *call)
{
    const json_t *arguments = json_object_get(call, "arguments");
    return arguments ? arguments : json_object_get(call, "parameters");
}

/* The held object, with `ending` added, if it holds nothing that a call would not. A null is a value still to come. */
static json_t *parse_held(struct call_reader *reader, struct buffer *held, const char *ending)
{
    size_t length = held->length;
    buffer_append_text(held, ending);
    struct error error = {0};
    struct str text = {buffer_str(held).data + reader->start, held->length - reader->start};
    json_t *call = json_input_parse(text, MAX_CANDIDATE_VALUES, &error);
    buffer_truncate(held, length);
    reader->failed |= error.kind == ERROR_NO_MEMORY;

    const json_t *name = json_member(call, "name"), *type = json_member(call, "type");
    int32_t n_known = !!json_object_get(call, "name") + !!json_object_get(call, "type") + !!arguments_of(call);
    if (n_known == reader->json.n_keys && (!name || find_tool(reader->syntax, name)) &&
        (!type || str_equal(json_to_str(type), str_from("function"))))
        return call;
    json_decref(call);
    return NULL;
}

/* At each of the object's own colons, so that text which is no call is not held back for long. */
static enum call_progress check_key(struct call_reader *reader, struct buffer *held)
{
    reader->json.n_keys++;
    json_t *call = parse_held(reader, held, "null}");
    if (!call)
        return CALL_REFUTED;
    if (json_is_null(arguments_of(call)))
        reader->json.awaited_tool = find_tool(reader->syntax, json_member(call, "name"));
    json_decref(call);
    return CALL_POSSIBLE;
}

/* The object has ended without arguments that could be streamed: they came first, as a string or not at all. */
static enum call_progress judge_whole_object(struct call_reader *reader, struct buffer *held, struct buffer *out)
{
    const struct json_call_state *json = &reader->json;
    json_t *call = reader->syntax->is_enforced ? NULL : parse_held(reader, held, "");
    const char *tool = find_tool(reader->syntax, json_member(call, "name"));
    const json_t *arguments = arguments_of(call);
    bool has_none = json_is_null(arguments) || (!arguments && *reader->syntax->dialect->opener);
    bool is_call = tool && (has_none || json_is_object(arguments) || json_is_string(arguments));
    if (is_call) {
        struct str inner = {held->data + json->inner_start, json->inner_end - json->inner_start};
        struct str text = json_is_object(arguments) ? inner : json_to_str(arguments);
        if (text.length == 0)
            text = str_from("{}");
        buffer_append(out, text.data, text.length);
        reader->tool = tool;
        reader->ending = "";
    }
    json_decref(call);
    return is_call ? CALL_WHOLE : CALL_REFUTED;
}

static enum call_progress read_byte(struct call_reader *reader, char byte, struct buffer *held,
                                    struct buffer *arguments)
{
    struct json_call_state *json = &reader->json;
    bool is_structure = scan(json, byte);
    if (json->awaited_tool && byte == '{') {
        reader->tool = json->awaited_tool;
        reader->ending = "}";
    }
    if (byte == '\0' || !strchr(WHITESPACE, byte))
        json->awaited_tool = NULL;
    if (reader->tool) {
        buffer_append_byte(arguments, byte);
        return is_structure && json->depth == 1 ? CALL_WHOLE : CALL_IN_ARGUMENTS;
    }

    /* An escape could spell a name in a way that the grammar takes for free text. */
    if (byte == '\\' && reader->syntax->is_enforced)
        return CALL_REFUTED;
    if (!is_structure)
        return CALL_POSSIBLE;
    if (json->depth == 0)
        return judge_whole_object(reader, held, arguments);
    if (json->depth == 1 && byte == ':')
        return check_key(reader, held);
    if (json->depth == 2 && byte == '{')
        json->inner_start = json->inner_end = held->length - 1;
    if (json->depth == 1 && byte == '}')
        json->inner_end = held->length;
    return CALL_POSSIBLE;
}

const struct notation json_notation = {
    .first_bytes = "{",
    .write_sample = write_sample,
    .compose = compose,
    .append_start_pattern = append_start_pattern,
    .read = read_byte,
};
