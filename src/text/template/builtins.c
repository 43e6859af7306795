#include "text/template/builtins.h"

const struct builtin *tpl_find_builtin(const struct builtin *table, struct str name)
{
    while (table->name && !tpl_spells(name, table->name))
        table++;
    return table->name ? table : NULL;
}

const struct builtin *tpl_find_filter(struct str name)
{
    const struct builtin *filter = tpl_find_builtin(tpl_scalar_filters, name);
    return filter ? filter : tpl_find_builtin(tpl_sequence_filters, name);
}

void tpl_fail_unknown(struct run *run, const char *what, struct str name)
{
    tpl_fail(run, "the %s '%.*s' is not supported", what, QUOTED(name));
}

static void bind(struct run *run, const struct builtin *builtin, struct invocation *call)
{
    struct value positional = call->arguments->positional, keywords = call->arguments->keywords;
    if (positional.count > (size_t)builtin->allowed)
        tpl_fail(run, "too many arguments for '%s'", builtin->name);
    for (size_t i = 0; i < positional.count; i++)
        call->parameters[i] = positional.items[i];
    for (size_t i = 0; i < keywords.count; i += 2) {
        struct str name = keywords.items[i].text;
        size_t slot = positional.count;
        while (slot < BUILTIN_MAX_PARAMETERS && !(builtin->keywords[slot] && tpl_spells(name, builtin->keywords[slot])))
            slot++;
        if (slot == BUILTIN_MAX_PARAMETERS)
            tpl_fail(run, "unexpected argument '%.*s' for '%s'", QUOTED(name), builtin->name);
        call->parameters[slot] = keywords.items[i + 1];
    }
    for (int i = 0; i < builtin->required; i++) {
        if (call->parameters[i].kind == VALUE_ABSENT)
            tpl_fail(run, "too few arguments for '%s'", builtin->name);
    }
}

struct value tpl_invoke(struct run *run, const struct builtin *builtin, struct value self,
                        const struct arguments *arguments)
{
    struct invocation call = {.self = self, .variant = builtin->variant, .arguments = arguments};
    if (builtin->allowed != BUILTIN_VARIADIC)
        bind(run, builtin, &call);
    tpl_enter(run);
    struct value result = builtin->apply(run, &call);
    tpl_leave(run);
    return result;
}

struct value tpl_call_function(struct run *run, struct value function, const struct arguments *arguments)
{
    struct str name = function.function.name;
    struct value self = function.function.self ? *function.function.self : tpl_empty(VALUE_ABSENT);
    const struct builtin *table = self.kind == VALUE_ABSENT   ? tpl_functions
                                  : self.kind == VALUE_STRING ? tpl_string_methods
                                                              : tpl_container_methods;
    const struct builtin *builtin = tpl_find_builtin(table, name);
    /* Markup has its own versions of these, which escape their arguments. */
    if (!builtin || (self.markup && tpl_among(name, "format join replace partition rpartition")))
        tpl_fail(run, "the method '%.*s' of %s is not supported", QUOTED(name), tpl_type_name(self));
    return tpl_invoke(run, builtin, self, arguments);
}
