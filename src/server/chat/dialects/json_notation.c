/* Arguments as a JSON object, alone or inside the call's own. For that, the grammar allows one order of members. The
 * reader takes any, since a model without a grammar writes what it likes, but it can stream the arguments only if they
 * follow the name. Arguments are passed on as they are written. */
#include "server/chat/dialects/notation.h"

/* Mistral's models add an id, as their template does. */
#define ENDING MAYBE(LENIENT GAP "," GAP "\"id\"" GAP ":" GAP "\"" WORD "\"") GAP "}"

enum { MAX_CANDIDATE_VALUES = 1 << 16 };

static enum match begins(const struct dialect *dialect, struct lookahead text)
{
    (void)dialect;
    return marker_take(&text, "{");
}

static int32_t compose(struct marker_writer *writer, const struct dialect *dialect, const json_t *schema,
                       const char *label)
{
    (void)dialect;
    return compose_schema(writer->composition, schema, label);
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

static const struct reply_tool *find_tool(const struct reply_syntax *syntax, const json_t *name)
{
    for (int32_t i = 0; i < syntax->n_tools; i++)
        if (str_equal(json_to_str(name), str_from(syntax->tools[i].name)))
            return &syntax->tools[i];
    return NULL;
}

/* Models mix the two keys up. */
static const json_t *arguments_of(const json_t *call)
{
    const json_t *arguments = json_object_get(call, "arguments");
    return arguments ? arguments : json_object_get(call, "parameters");
}

/* The held object, with `ending` added, if it holds nothing that a call would not. A null is a value still to come. */
static json_t *parse_held(struct call_reader *reader, const char *ending)
{
    struct buffer *held = reader->held;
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
static enum call_progress check_key(struct call_reader *reader)
{
    reader->json.n_keys++;
    json_t *call = parse_held(reader, "null}");
    if (!call)
        return CALL_REFUTED;
    if (json_is_null(arguments_of(call)))
        reader->json.awaited_tool = find_tool(reader->syntax, json_member(call, "name"));
    json_decref(call);
    return CALL_POSSIBLE;
}

/* The object has ended without arguments that could be streamed: they came first, as a string or not at all. */
static enum call_progress judge_whole_object(struct call_reader *reader, struct buffer *out)
{
    const struct json_call_state *json = &reader->json;
    json_t *call = reader->syntax->is_enforced ? NULL : parse_held(reader, "");
    const struct reply_tool *tool = find_tool(reader->syntax, json_member(call, "name"));
    const json_t *arguments = arguments_of(call);
    bool has_none = json_is_null(arguments) || (!arguments && !reader->dialect->starts_reply);
    bool is_call = tool && (has_none || json_is_object(arguments) || json_is_string(arguments));
    if (is_call) {
        struct str inner = {reader->held->data + json->inner_start, json->inner_end - json->inner_start};
        struct str text = json_is_object(arguments) ? inner : json_to_str(arguments);
        if (text.length == 0)
            text = str_from("{}");
        buffer_append(out, text.data, text.length);
        reader->tool = tool;
    }
    json_decref(call);
    return is_call ? CALL_WHOLE : CALL_REFUTED;
}

static enum call_progress read_byte(struct call_reader *reader, char byte, struct buffer *arguments)
{
    struct buffer *held = reader->held;
    struct json_call_state *json = &reader->json;
    bool is_structure = scan(json, byte);
    if (json->awaited_tool && byte == '{') {
        reader->tool = json->awaited_tool;
        reader->ending = ENDING;
    }
    if (!is_among(byte, WHITESPACE))
        json->awaited_tool = NULL;
    if (reader->tool) {
        buffer_append_byte(arguments, byte);
        return is_structure && json->depth == 1 ? CALL_WHOLE : CALL_IN_ARGUMENTS;
    }

    buffer_append_byte(held, byte);
    /* An escape could spell a name in a way that the grammar takes for free text. */
    if (byte == '\\' && reader->syntax->is_enforced)
        return CALL_REFUTED;
    if (!is_structure)
        return CALL_POSSIBLE;
    if (json->depth == 0)
        return judge_whole_object(reader, arguments);
    if (json->depth == 1 && byte == ':')
        return check_key(reader);
    if (json->depth == 2 && byte == '{')
        json->inner_start = json->inner_end = held->length - 1;
    if (json->depth == 1 && byte == '}')
        json->inner_end = held->length;
    return CALL_POSSIBLE;
}

static enum call_progress read_call(struct call_reader *reader, struct lookahead *text, struct buffer *arguments)
{
    enum call_progress progress = reader->tool ? CALL_IN_ARGUMENTS : CALL_POSSIBLE;
    for (; text->rest.length > 0 && progress != CALL_REFUTED && progress != CALL_WHOLE; lookahead_skip(text, 1))
        if (*text->rest.data != TOKEN_MARK && !reader->held->failed)
            progress = read_byte(reader, *text->rest.data, arguments);
    return progress;
}

static enum call_progress read_arguments(struct call_reader *reader, struct lookahead *text, struct buffer *arguments)
{
    while (text->rest.length > 0) {
        char byte = *text->rest.data;
        lookahead_skip(text, 1);
        if (byte == TOKEN_MARK)
            continue;
        buffer_append_byte(arguments, byte);
        if (scan(&reader->json, byte) && reader->json.depth == 0)
            return CALL_WHOLE;
    }
    return CALL_IN_ARGUMENTS;
}

const struct notation json_notation = {.begins = begins, .compose = compose, .read = read_arguments};

const struct notation json_call_notation = {
    /* Llama 3.2 likes to give the type first. */
    .before_name = "{" GAP MAYBE("\"type\"" GAP ":" GAP "\"function\"" GAP "," GAP) "\"name\"" GAP ":" GAP "\"",
    .ending = ENDING,
    .begins = begins,
    .compose = compose,
    .read = read_call,
};
