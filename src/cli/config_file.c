/* libyaml gives events and leaves scalars untyped. They are typed here as PyYAML, and so vLLM, types them. */
#include "cli/config_file.h"

#include <strings.h>
#include <yaml.h>

struct reader {
    yaml_parser_t parser;
    yaml_event_t event; /* the latest */
    struct error *error;
};

static bool refuse(const struct reader *reader, const char *reason)
{
    return fail_as(reader->error, ERROR_INVALID, "line %zu: %s", reader->event.start_mark.line + 1, reason);
}

static bool advance(struct reader *reader)
{
    yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(parser, &reader->event))
        return true;
    if (parser->error == YAML_MEMORY_ERROR)
        return fail_no_memory(reader->error);
    if (parser->error == YAML_READER_ERROR)
        return fail_as(reader->error, ERROR_INVALID, "byte %zu: %s", parser->problem_offset, parser->problem);
    return fail_as(reader->error, ERROR_INVALID, "line %zu: %s", parser->problem_mark.line + 1, parser->problem);
}

static bool is_any(const char *text, const char *one, const char *other, const char *third)
{
    return strcasecmp(text, one) == 0 || strcasecmp(text, other) == 0 || strcasecmp(text, third) == 0;
}

/* NULL when memory runs out. */
static json_t *type_scalar(struct str text, bool is_plain, bool has_numbers)
{
    if (is_plain && is_any(text.data, "true", "yes", "on"))
        return json_true();
    if (is_plain && is_any(text.data, "false", "no", "off"))
        return json_false();
    if (is_plain && is_any(text.data, "null", "~", ""))
        return json_null();
    struct error error = {0};
    json_t *number = is_plain && has_numbers ? json_input_parse(text, 1, &error) : NULL;
    if (json_is_number(number) || error.kind == ERROR_NO_MEMORY)
        return number;
    json_decref(number);
    return json_stringn_nocheck(text.data, text.length); /* libyaml has checked it */
}

static bool read_text(const struct reader *reader, struct str *text)
{
    *text = (struct str){(const char *)reader->event.data.scalar.value, reader->event.data.scalar.length};
    return strlen(text->data) == text->length || refuse(reader, "text cannot hold a NUL");
}

static json_t *read_node(struct reader *reader, int32_t depth, int32_t n_mappings);

static bool read_items(struct reader *reader, json_t *list, int32_t depth, int32_t n_mappings)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        json_t *item = read_node(reader, depth, n_mappings);
        if (!item || !(json_array_append_new(list, item) == 0 || fail_no_memory(reader->error)))
            return false;
    }
    return false;
}

static bool read_member(struct reader *reader, json_t *object, int32_t depth, int32_t n_mappings)
{
    struct str name;
    if (reader->event.type != YAML_SCALAR_EVENT)
        return refuse(reader, "a key must be a name");
    if (!read_text(reader, &name))
        return false;
    yaml_event_t key = reader->event; /* owns `name` */
    reader->event = (yaml_event_t){0};
    json_t *value = advance(reader) ? read_node(reader, depth, n_mappings) : NULL;
    bool is_set =
        value && (json_object_set_new_nocheck(object, name.data, value) == 0 || fail_no_memory(reader->error));
    yaml_event_delete(&key);
    return is_set;
}

static bool read_members(struct reader *reader, json_t *object, int32_t depth, int32_t n_mappings)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return true;
        if (!read_member(reader, object, depth, n_mappings))
            return false;
    }
    return false;
}

/* The node that the latest event opens. It lies in `depth` collections, of which `n_mappings` are mappings. */
static json_t *read_node(struct reader *reader, int32_t depth, int32_t n_mappings)
{
    yaml_event_type_t type = reader->event.type;
    struct str text = str_from("");
    if (type == YAML_ALIAS_EVENT || depth > MAX_CONFIG_FILE_DEPTH) {
        refuse(reader, type == YAML_ALIAS_EVENT ? "aliases are not supported" : "the nesting is too deep");
        return NULL;
    }
    if (type == YAML_SCALAR_EVENT && !read_text(reader, &text))
        return NULL;
    json_t *node = type == YAML_MAPPING_START_EVENT ? json_object()
                   : type == YAML_SEQUENCE_START_EVENT
                       ? json_array()
                       : type_scalar(text, reader->event.data.scalar.plain_implicit, n_mappings > 1);
    if (!node) {
        fail_no_memory(reader->error);
    } else if ((json_is_object(node) && !read_members(reader, node, depth + 1, n_mappings + 1)) ||
               (json_is_array(node) && !read_items(reader, node, depth + 1, n_mappings))) {
        json_decref(node);
        return NULL;
    }
    return node;
}

/* The events of a stream are: start, then for each document a start, its node and an end, then end. */
static bool read_stream(struct reader *reader, json_t *settings)
{
    for (int32_t i = 0; i < 2; i++)
        if (!advance(reader))
            return false;
    if (reader->event.type == YAML_STREAM_END_EVENT)
        return true;
    if (!advance(reader))
        return false;
    if (reader->event.type != YAML_MAPPING_START_EVENT)
        return refuse(reader, "write a flag on each line, as in \"port: 8000\"");
    if (!read_members(reader, settings, 1, 1))
        return false;
    for (int32_t i = 0; i < 2; i++)
        if (!advance(reader))
            return false;
    return reader->event.type == YAML_STREAM_END_EVENT || refuse(reader, "there is a second document");
}

json_t *config_file_parse(struct str text, struct error *error)
{
    if (text.length > MAX_CONFIG_FILE_BYTES) {
        fail_as(error, ERROR_INVALID, "it is larger than %d MiB", MAX_CONFIG_FILE_BYTES >> 20);
        return NULL;
    }
    struct reader reader = {.error = error};
    json_t *settings = json_object();
    bool is_read = (settings && yaml_parser_initialize(&reader.parser)) || fail_no_memory(error);
    if (is_read) {
        yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text.data, text.length);
        is_read = read_stream(&reader, settings);
    }
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    if (is_read)
        return settings;
    json_decref(settings);
    return NULL;
}
