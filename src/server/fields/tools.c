#include "server/fields/tools.h"

#include "server/chat/message.h"
#include "server/chat/reply_grammar.h"
#include "server/fields/bounds.h"

/* Such a name reads the same inside a JSON string. */
static bool is_tool_name(struct str name)
{
    for (size_t i = 0; i < name.length; i++)
        if ((unsigned char)name.data[i] < ' ' || name.data[i] == '"' || name.data[i] == '\\')
            return false;
    return name.length > 0 && name.length <= MAX_TOOL_NAME_BYTES;
}

static bool add_tool(const struct field_reading *reading, const json_t *tool, json_t *function, size_t index)
{
    struct tool_set *tools = reading->target;
    const json_t *name = json_member(function, "name"), *parameters = json_member(function, "parameters");
    const json_t *strict = json_member(function, "strict"), *description = json_member(function, "description");
    if (!json_is_text(json_member(tool, "type"), "function"))
        return fail_field(reading, "may hold only tools of type function, and tool %zu is not one", index);
    if (!is_tool_name(json_to_str(name)))
        return fail_field(reading,
                          "must give function %zu a name of 1 to %d bytes, with no quote, backslash or control "
                          "character",
                          index, MAX_TOOL_NAME_BYTES);
    if ((parameters && !json_is_object(parameters)) || (strict && !json_is_boolean(strict)) ||
        (description && !json_is_string(description)))
        return fail_field(reading,
                          "must give '%s' an object as parameters, a string as description and a boolean as "
                          "strict",
                          json_string_value(name));
    if (json_member(tools->callable, json_string_value(name)))
        return fail_field(reading, "has two functions named '%s'", json_string_value(name));
    return (json_object_set(tools->callable, json_string_value(name), function) == 0 &&
            json_array_append_new(tools->listed, json_with(tool, "function", json_incref(function))) == 0) ||
           fail_no_memory(reading->error);
}

typedef bool tool_reader(const struct field_reading *reading, const json_t *tool, size_t index);

static bool read_tool_list(const struct field_reading *reading, tool_reader *read_tool)
{
    size_t count = json_array_size(reading->value);
    if ((reading->value && !json_is_array(reading->value)) || count > (size_t)field_max_items(reading))
        return fail_field(reading, "must be a list of at most %d tools", field_max_items(reading));
    struct tool_set *tools = reading->target;
    if (count > 0 && !((tools->listed = field_keep(reading, json_array())) &&
                       (tools->callable = field_keep(reading, json_object()))))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!read_tool(reading, json_array_get(reading->value, i), i))
            return false;
    return true;
}

static bool read_chat_tool(const struct field_reading *reading, const json_t *tool, size_t index)
{
    json_t *function = field_keep(reading, json_without_nulls(json_member(tool, "function")));
    return function && add_tool(reading, tool, function, index);
}

bool read_tools(const struct field_reading *reading)
{
    return read_tool_list(reading, read_chat_tool);
}

/* A flat tool, as Responses has them, is its own function. */
static bool read_flat_function(const struct field_reading *reading, const json_t *tool, size_t index)
{
    json_t *function = field_keep(reading, json_without_nulls(tool));
    json_t *wrapper = field_keep(reading, json_pack("{sO*}", "type", json_member(tool, "type")));
    json_object_del(function, "type");
    return function && wrapper && add_tool(reading, wrapper, function, index);
}

static json_t *join_texts(const json_t *first, const char *separator, const json_t *second)
{
    struct buffer text = {0};
    buffer_append(&text, json_to_str(first).data, json_to_str(first).length);
    buffer_append_text(&text, separator);
    buffer_append(&text, json_to_str(second).data, json_to_str(second).length);
    return json_take_text(&text);
}

json_t *tools_full_name(const json_t *space, json_t *name)
{
    if (!name)
        return json_null();
    return json_is_string(space) && json_is_string(name) ? join_texts(space, NAMESPACE_SEPARATOR, name)
                                                         : json_incref(name);
}

/* No template knows of namespaces, so the first function of one carries its description. */
static bool read_member(const struct field_reading *reading, const json_t *space, size_t position, size_t index)
{
    struct tool_set *tools = reading->target;
    const json_t *given = json_array_get(json_member(space, "tools"), position), *prefix = json_member(space, "name");
    const json_t *about = json_member(space, "description"), *own = json_member(given, "description");
    if (json_string_length(json_member(given, "name")) == 0)
        return fail_field(reading, "must give a name to each function of namespace %zu", index);
    json_t *tool = field_keep(reading, json_with(given, "name", tools_full_name(prefix, json_member(given, "name"))));
    if (tool && position == 0 && json_string_length(about) > 0 && (!own || json_is_string(own)))
        tool = field_keep(reading, json_with(tool, "description", join_texts(about, own ? "\n\n" : "", own)));
    if (!tool || !read_flat_function(reading, tool, index))
        return false;
    json_t *length = json_integer((json_int_t)json_string_length(prefix));
    return json_object_set_new(tools->namespaces, json_to_str(json_member(tool, "name")).data, length) == 0 ||
           fail_no_memory(reading->error);
}

static bool read_flat_tool(const struct field_reading *reading, const json_t *tool, size_t index)
{
    struct tool_set *tools = reading->target;
    if (!json_is_text(json_member(tool, "type"), "namespace"))
        return read_flat_function(reading, tool, index);
    size_t count = json_array_size(json_member(tool, "tools"));
    if (!is_tool_name(json_to_str(json_member(tool, "name"))) || count == 0)
        return fail_field(reading, "must give namespace %zu a name, and a list of at least one function", index);
    if (json_array_size(tools->listed) + count > (size_t)field_max_items(reading))
        return fail_field(reading, "must have at most %d functions in all", field_max_items(reading));
    if (!tools->namespaces && !(tools->namespaces = field_keep(reading, json_object())))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!read_member(reading, tool, i, index))
            return false;
    return true;
}

bool read_flat_tools(const struct field_reading *reading)
{
    return read_tool_list(reading, read_flat_tool);
}

static bool read_anthropic_tool(const struct field_reading *reading, const json_t *tool, size_t index)
{
    const json_t *type = json_member(tool, "type");
    if ((type && !json_is_text(type, "custom")) || !json_is_object(json_member(tool, "input_schema")))
        return fail_field(
            reading, "may hold only the client's own tools, each with an input_schema, and tool %zu is not one", index);
    json_t *flat = json_pack("{ss sO* sO* sO sO*}", "type", "function", "name", json_member(tool, "name"),
                             "description", json_member(tool, "description"), "parameters",
                             json_member(tool, "input_schema"), "strict", json_member(tool, "strict"));
    return field_keep(reading, flat) && read_flat_function(reading, flat, index);
}

bool read_anthropic_tools(const struct field_reading *reading)
{
    return read_tool_list(reading, read_anthropic_tool);
}

/* Chat wraps an object's members in one more, named for its type. Responses does not. */
static const json_t *unwrap(const json_t *object, const char *type)
{
    const json_t *inner = json_member(object, type);
    return inner ? inner : object;
}

static bool choose_tool(const struct field_reading *reading, const struct tool_set *tools, const json_t *choice,
                        json_t *chosen)
{
    struct str name = json_to_str(json_member(unwrap(choice, "function"), "name"));
    json_t *function = is_tool_name(name) ? json_member(tools->callable, name.data) : NULL;
    if (!function)
        return fail_field(reading, "names the function '%.*s', which is not in 'tools'", MAX_TOOL_NAME_BYTES,
                          name.data);
    return json_object_set(chosen, name.data, function) == 0 || fail_no_memory(reading->error);
}

static bool read_mode(const struct field_reading *reading, struct tool_set *tools, const json_t *mode)
{
    if (json_is_text(mode, "none"))
        tools->listed = tools->callable = NULL;
    else if (json_is_text(mode, "required"))
        tools->mode = TOOLS_REQUIRED;
    else if (mode && !json_is_text(mode, "auto"))
        return fail_field(reading, "must be \"none\", \"auto\", \"required\", or of type function or allowed_tools");
    return tools->mode == TOOLS_AUTO || tools->callable || fail_field(reading, "requires a call, but allows no tool");
}

bool tools_choose(const struct field_reading *reading, struct tool_set *tools)
{
    const json_t *type = json_member(reading->value, "type"), *allowed = unwrap(reading->value, "allowed_tools");
    bool is_named = json_is_text(type, "function");
    if (!is_named && !json_is_text(type, "allowed_tools"))
        return read_mode(reading, tools, reading->value);

    const json_t *list = json_member(allowed, "tools");
    if (!is_named && !json_is_array(list))
        return fail_field(reading, "of type allowed_tools must have a list of tools");
    json_t *chosen = field_keep(reading, json_object());
    for (size_t i = 0; chosen && i < (is_named ? 1 : json_array_size(list)); i++)
        if (!choose_tool(reading, tools, is_named ? reading->value : json_array_get(list, i), chosen))
            return false;
    tools->callable = json_object_size(chosen) > 0 ? chosen : NULL;
    tools->mode = is_named ? TOOLS_NAMED : TOOLS_AUTO;
    return chosen && (is_named || read_mode(reading, tools, json_member(allowed, "mode")));
}

bool tools_choose_anthropic(const struct field_reading *reading, struct tool_set *tools)
{
    if (!reading->value)
        return true;
    json_t *type = json_member(reading->value, "type");
    const json_t *is_single = json_member(reading->value, "disable_parallel_tool_use");
    bool is_named = json_is_text(type, "tool"), is_any = json_is_text(type, "any");
    if (!(is_named || is_any || json_is_text(type, "auto") || json_is_text(type, "none")) ||
        (is_single && !json_is_boolean(is_single)))
        return fail_field(reading,
                          "must have the type auto, any, tool or none, and a boolean as any disable_parallel_tool_use");
    tools->allows_parallel_calls &= !json_is_true(is_single);
    struct field_reading translated = *reading;
    translated.value = field_keep(
        reading, is_named ? json_pack("{ss sO*}", "type", "function", "name", json_member(reading->value, "name"))
                 : is_any ? json_string("required")
                          : json_incref(type));
    return translated.value && tools_choose(&translated, tools);
}

static bool is_strict(const json_t *function)
{
    return json_is_true(json_member(function, "strict"));
}

static bool allows_several_calls(const struct tool_set *tools)
{
    return tools->mode != TOOLS_NAMED && tools->allows_parallel_calls;
}

/* Whether the model chooses between text and calls under a grammar. */
static bool tools_constrain_free_text(const struct tool_set *tools, bool has_constraint)
{
    bool constrains = has_constraint || !allows_several_calls(tools);
    const char *name;
    json_t *function;
    json_object_foreach(tools->callable, name, function)
    {
        constrains |= is_strict(function);
    }
    return constrains && tools->callable && tools->mode == TOOLS_AUTO;
}

/* Arguments are an object, whatever the schema says. Older drafts ignore what stands beside a $ref, so that moves. */
static json_t *arguments_schema(const json_t *function, bool is_enforced)
{
    const json_t *parameters = json_member(function, "parameters"), *reference = json_member(parameters, "$ref");
    if (!is_enforced)
        return json_pack("{ss}", "type", "object");
    if (json_object_size(parameters) == 0)
        return json_pack("{ss sb}", "type", "object", "additionalProperties", false);
    json_t *schema = json_with(parameters, "type", json_string("object"));
    if (!schema || !reference || !json_member(parameters, "$schema"))
        return schema;
    json_t *all = json_member(parameters, "allOf");
    all = all ? json_pack("[{sO} {sO}]", "$ref", reference, "allOf", all) : json_pack("[{sO}]", "$ref", reference);
    if (json_object_set_new(schema, "allOf", all) == 0 && json_object_del(schema, "$ref") == 0)
        return schema;
    json_decref(schema);
    return NULL;
}

/* From each callable tool's name to the schema of its arguments. */
static json_t *list_schemas(const struct field_reading *reading, const struct tool_set *tools)
{
    json_t *schemas = field_keep(reading, json_object()), *function;
    const char *name;
    json_object_foreach(tools->callable, name, function)
    {
        bool is_enforced = tools->mode != TOOLS_AUTO || is_strict(function);
        if (json_object_set_new(schemas, name, arguments_schema(function, is_enforced))) {
            fail_no_memory(reading->error);
            return NULL;
        }
    }
    return schemas;
}

static bool compile_shape(const struct field_reading *reading, const struct reply_shape *shape, struct fields *fields)
{
    struct field_reading blamed = *reading;
    blamed.name = shape->tools ? "tools" : reading->name;
    struct grammar *grammar = reply_grammar_compile(reading->context->engine->grammars, shape, reading->error);
    return constraint_set_grammar(&blamed, grammar, &fields->sampling);
}

/* Gives any object as arguments to the tools that are not strict: all of them, or those whose schemas fail even
 * alone. It names them in `fields->loosened_tools`. */
static bool loosen(const struct field_reading *reading, const struct tool_set *tools, json_t *schemas,
                   struct schema_options options, bool loosens_all, struct fields *fields)
{
    struct grammar_compiler *compiler = reading->context->engine->grammars;
    struct buffer names = {0};
    bool works = true, has_room = true;
    int64_t work = 0;
    const char *name;
    json_t *function;
    json_object_foreach(tools->callable, name, function)
    {
        struct error fault = {.kind = ERROR_INVALID};
        if (is_strict(function) ||
            (!loosens_all && grammar_check_schema(compiler, json_member(schemas, name), options, &work, &fault)))
            continue;
        works &= fault.kind == ERROR_INVALID && !json_object_set_new(schemas, name, arguments_schema(function, false));
        has_room = has_room && header_list_add(&names, name);
    }
    fields->loosened_tools = (struct str){arena_copy(reading->arena, names.data, names.length), names.length};
    works &= fields->loosened_tools.data && !names.failed;
    buffer_free(&names);
    return works || fail_no_memory(reading->error);
}

/* Only `strict` promises valid arguments, so only it makes a schema that cannot be enforced an error. */
static bool set_grammar(const struct field_reading *reading, const struct tool_set *tools, struct reply_shape shape,
                        struct fields *fields)
{
    json_t *schemas = NULL;
    if (tools->callable && !(shape.tools = schemas = list_schemas(reading, tools)))
        return false;
    shape.tool_options =
        (struct schema_options){.closes_objects = true, .is_compact = fields->schema_options.is_compact};
    for (int32_t n_failures = 0; !compile_shape(reading, &shape, fields); n_failures++) {
        /* Schemas that each compile may still be too large together. */
        bool loosens_all = n_failures == 1;
        if (n_failures == 2 || tools->mode == TOOLS_AUTO || reading->error->kind != ERROR_INVALID ||
            !loosen(reading, tools, schemas, shape.tool_options, loosens_all, fields))
            return false;
    }
    return true;
}

bool tools_shape_reply(const struct field_reading *reading, const struct tool_set *tools,
                       const struct constraint *constraint, const struct chat_prompt *prompt, struct fields *fields)
{
    bool has_constraint = constraint != NULL;
    bool must_call = tools->mode != TOOLS_AUTO;
    enum answer_kind answer = has_constraint ? ANSWER_CONSTRAINED : ANSWER_FREE;
    const struct chat_model *model = reading->context->chat;
    struct reply_syntax *syntax = &fields->syntax;
    *syntax = (struct reply_syntax){
        .thinking = prompt->thinking,
        .reasoning = model->reasoning,
        .tokens = &model->tokens,
        .is_enforced = must_call || tools_constrain_free_text(tools, has_constraint),
    };
    if (tools->callable) {
        syntax->dialect = prompt->falls_back ? &hermes_dialect : model->dialect;
        syntax->native = syntax->dialect == model->dialect ? NULL : model->dialect;
        syntax->calls_follow_text = dialect_follows_text(syntax->dialect) && !has_constraint;
        fields->has_fallback_prompt = prompt->falls_back;
    }
    /* A think block would be a way round the grammar, so only a model that is known to think gets one. */
    if ((has_constraint || syntax->is_enforced) && syntax->thinking == THINKING_POSSIBLE && !model->thinks)
        syntax->thinking = THINKING_OFF;
    if (!reply_syntax_set_tools(syntax, tools->callable, reading->arena))
        return fail_no_memory(reading->error);
    for (struct reply_tool *tool = syntax->tools; tool < syntax->tools + syntax->n_tools; tool++)
        tool->namespace_length = (size_t)json_integer_value(json_member(tools->namespaces, tool->name));
    if (!syntax->is_enforced && !(has_constraint && syntax->thinking != THINKING_OFF))
        return true;

    struct reply_shape shape = {
        .syntax = syntax,
        .answer = must_call ? ANSWER_NONE : answer,
        .allows_several_calls = allows_several_calls(tools),
    };
    if (constraint) {
        shape.constraint_kind = constraint->kind;
        shape.constraint = constraint->source;
        shape.constraint_options = constraint_options(constraint, fields);
    }
    fields->sampling.has_free_text = shape.answer == ANSWER_FREE;
    return set_grammar(reading, tools, shape, fields);
}
