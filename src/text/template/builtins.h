/* Filters, tests, methods and global functions. Each file keeps a table of its own, which ends in a NULL name. */
#pragma once

#include "text/template/value.h"

enum { BUILTIN_MAX_PARAMETERS = 4, BUILTIN_VARIADIC = -1 };

struct arguments {
    struct value positional; /* a tuple, whose items may be on the caller's stack */
    struct value keywords;   /* a dict */
};

struct invocation {
    struct value self; /* what is filtered or tested, or whose method it is */
    int variant;
    struct value parameters[BUILTIN_MAX_PARAMETERS]; /* absent where left out; unused if variadic */
    const struct arguments *arguments;
};

struct builtin {
    const char *name;
    struct value (*apply)(struct run *run, const struct invocation *call);
    int variant; /* tells apart the entries that share a function */
    int required, allowed;
    const char *keywords[BUILTIN_MAX_PARAMETERS]; /* for the parameters that may be passed by name */
};

#define BUILTIN(function) static struct value function(struct run *run, const struct invocation *call)

extern const struct builtin tpl_scalar_filters[], tpl_sequence_filters[], tpl_tests[], tpl_functions[];
extern const struct builtin tpl_string_methods[], tpl_container_methods[];

/* NULL for a name that we lack. */
const struct builtin *tpl_find_builtin(const struct builtin *table, struct str name);
const struct builtin *tpl_find_filter(struct str name);
/* `what` is "filter", "test" and so on. */
_Noreturn void tpl_fail_unknown(struct run *run, const char *what, struct str name);

struct value tpl_invoke(struct run *run, const struct builtin *builtin, struct value self,
                        const struct arguments *arguments);
/* Calls a method or a global function. */
struct value tpl_call_function(struct run *run, struct value function, const struct arguments *arguments);
void tpl_namespace_set(struct run *run, struct value namespace, struct value name, struct value value);

static inline struct value tpl_or_else(struct value parameter, struct value otherwise)
{
    return parameter.kind == VALUE_ABSENT ? otherwise : parameter;
}
