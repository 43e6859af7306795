/* A compiled template. */
#pragma once

#include "text/template/builtins.h"
#include "text/template/operators.h"

/* Each comment lists the node's `parts`. Those in brackets may be NULL, and a plural is a chain through `next`. */
enum node_kind {
    NODE_LITERAL,
    NODE_VARIABLE,
    NODE_LIST,        /* [items] */
    NODE_TUPLE,       /* [items] */
    NODE_DICT,        /* [keys and values] */
    NODE_ATTRIBUTE,   /* object */
    NODE_ITEM,        /* object, key */
    NODE_SLICE,       /* object, [start], [stop], [step] */
    NODE_NOT,         /* operand */
    NODE_NEGATE,      /* operand */
    NODE_OPERATIONS,  /* first operand, OPERANDs: all of one precedence, from left to right */
    NODE_COMPARISONS, /* the same */
    NODE_OPERAND,     /* operand */
    NODE_CONDITIONAL, /* condition, value, [other value] */
    NODE_CALL,        /* callee, [arguments] */
    NODE_FILTER,      /* subject, [arguments] */
    NODE_TEST,        /* subject, [arguments] */
    NODE_KEYWORD,     /* value: the argument name=value */
    NODE_SPREAD,      /* value: the argument *value */
    NODE_SPREAD_DICT, /* value: the argument **value */
    NODE_CAPTURE,     /* [statements]: the text that they write */
    NODE_SCOPE,       /* expression, which is evaluated in the node's scope */

    NODE_PRINT,  /* value; the node's own value is true if that must already be a string */
    NODE_IF,     /* BRANCHes */
    NODE_BRANCH, /* [condition], [statements] */
    NODE_FOR,    /* sequence, body CLAUSE, [filter CLAUSE], [else CLAUSE] */
    NODE_CLAUSE, /* [target], [statements or condition], [the variable `loop`] */
    NODE_SET,    /* target, value */
    NODE_MACRO,  /* name, [parameters], [statements]; a parameter is a VARIABLE whose part is its default */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct node {
    enum node_kind kind;
    int32_t line;
    struct node *parts[4], *next;
    struct value value; /* a literal, or else the name of a variable, attribute, keyword, filter or test */
    union {
        size_t slot; /* of a variable, in the scope where it stands */
        enum operation operation;
        const struct builtin *builtin; /* NULL for one that we lack */
        struct scope *scope;           /* of a SCOPE, a CLAUSE or a MACRO */
    };
};

/* A scope has a slot for each name that stands in it. On entry, the slot copies the nearest outer scope that has the
 * name, which cannot change meanwhile. Failing that, it takes the caller's variable, unless the scope's first use of
 * the name is an unconditional assignment. */
struct symbol {
    size_t name; /* an index into the program's names */
    bool assigned_first;
    size_t hops, outer_slot; /* no hops where no outer scope has the name */
};

struct scope {
    struct scope *outer;
    size_t index;
    struct symbol *symbols;
    size_t n_symbols;
};

struct name {
    struct str text;
    bool is_input; /* some scope takes it from the caller */
};

struct program {
    struct node *root; /* a SCOPE around a CAPTURE */
    struct scope **scopes;
    struct name *names;
    struct str *literals; /* strings and attribute names */
    size_t n_scopes, n_names, n_literals;
};

void tpl_parse(struct run *run, struct str source, struct program *program);
