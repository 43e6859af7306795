#include "server/chat/dialects/dialect.h"

#include <stdlib.h>

#include "grammar/schema/types.h"

const struct dialect *dialect_at(size_t index)
{
    /* The first that fits a template wins, so a dialect whose call holds another's goes before it. */
    const struct dialect *const *const tables[] = {channel_dialects, tag_dialects, literal_dialects, json_dialects};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct dialect *const *each = tables[i]; *each; each++)
            if (index-- == 0)
                return *each;
    return NULL;
}

static bool any_holds(const char *const *markers, size_t count, struct str text)
{
    for (size_t i = 0; i < count; i++)
        if (markers[i] && memmem(markers[i], strlen(markers[i]), text.data, text.length))
            return true;
    return false;
}

bool dialect_mentions(const struct dialect *dialect, struct str text)
{
    if (!dialect)
        return false;
    const char *const markers[] = {
        dialect->list_opener,
        dialect->separator,
        dialect->list_closer,
        dialect->opener,
        dialect->after_name,
        dialect->closer,
        dialect->quote,
        dialect->tags.opener,
        dialect->tags.closer,
        dialect->tags.before_value,
        dialect->tags.before_json,
    };
    return any_holds(markers, COUNT_OF(markers), text) || dialect_mentions(dialect->also, text);
}

bool reasoning_mentions(const struct reasoning_syntax *reasoning, struct str text)
{
    if (!reasoning)
        return false;
    const char *const markers[] = {
        reasoning->opener, reasoning->closer, reasoning->gap, reasoning->answer_opener, reasoning->answer_closer,
    };
    return any_holds(markers, COUNT_OF(markers), text);
}

void spell_short_id(uint64_t number, char id[SHORT_ID_LENGTH + 1])
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyz";
    for (int32_t i = 0; i < SHORT_ID_LENGTH; i++, number /= strlen(digits))
        id[i] = digits[number % strlen(digits)];
    id[SHORT_ID_LENGTH] = '\0';
}

static int compare_parameters(const void *a, const void *b)
{
    return strcmp(((const struct reply_parameter *)a)->name, ((const struct reply_parameter *)b)->name);
}

static int compare_with_name(const void *key, const void *parameter)
{
    const struct str *name = key;
    const char *other = ((const struct reply_parameter *)parameter)->name;
    int order = memcmp(name->data, other, MIN(name->length, strlen(other)));
    return order ? order : (name->length > strlen(other)) - (name->length < strlen(other));
}

static bool list_parameters(struct reply_tool *tool, const json_t *schema, struct arena *arena)
{
    json_t *all = schema_property_types(schema), *types;
    bool listed = all && (tool->parameters = arena_alloc(arena, json_object_size(all), sizeof *tool->parameters));
    const char *name;
    json_object_foreach(all, name, types)
    {
        const char *copy = listed ? arena_copy(arena, name, strlen(name)) : NULL;
        if ((listed = copy != NULL))
            tool->parameters[tool->n_parameters++] =
                (struct reply_parameter){.name = copy, .types = (unsigned)json_integer_value(types)};
    }
    json_decref(all);
    if (listed)
        qsort(tool->parameters, tool->n_parameters, sizeof *tool->parameters, compare_parameters);
    return listed;
}

static bool needs_types(const struct dialect *dialect)
{
    return dialect && dialect->tags.opener;
}

bool reply_syntax_set_tools(struct reply_syntax *syntax, const json_t *functions, struct arena *arena)
{
    if (!(syntax->tools = arena_alloc(arena, json_object_size(functions), sizeof *syntax->tools)))
        return false;
    const char *name;
    json_t *function;
    json_object_foreach((json_t *)functions, name, function)
    {
        struct reply_tool *tool = &syntax->tools[syntax->n_tools++];
        if (!(tool->name = arena_copy(arena, name, strlen(name))))
            return false;
        if ((needs_types(syntax->dialect) || needs_types(syntax->native)) &&
            !list_parameters(tool, json_member(function, "parameters"), arena))
            return false;
    }
    return true;
}

static const struct reply_parameter *find_parameter(const struct reply_tool *tool, struct str name)
{
    return tool->n_parameters > 0
               ? bsearch(&name, tool->parameters, tool->n_parameters, sizeof *tool->parameters, compare_with_name)
               : NULL;
}

unsigned reply_tool_types(const struct reply_tool *tool, struct str parameter)
{
    const struct reply_parameter *found = find_parameter(tool, parameter);
    if (!found)
        found = find_parameter(tool, str_from(OTHER_PROPERTIES));
    return found ? found->types : ALL_TYPES;
}

const struct marker_token *reply_syntax_find_token(const struct reply_syntax *syntax, int32_t id, bool is_skipped)
{
    const struct dialect *dialect = syntax->dialect;
    bool reads_reasoning = syntax->thinking != THINKING_OFF || is_framed(syntax->reasoning);
    for (int32_t i = 0; syntax->tokens && i < syntax->tokens->count; i++) {
        const struct marker_token *token = &syntax->tokens->at[i];
        if (token->id != id)
            continue;
        if (is_skipped && dialect && dialect->idle_token && str_equal(token->spelling, str_from(dialect->idle_token)))
            return NULL;
        if ((reads_reasoning && reasoning_mentions(syntax->reasoning, token->spelling)) ||
            dialect_mentions(dialect, token->spelling) || dialect_mentions(syntax->native, token->spelling))
            return token;
    }
    return NULL;
}
