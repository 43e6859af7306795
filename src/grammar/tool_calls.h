/* The grammar of a chat reply: perhaps reasoning, and then tool calls or an answer. */
#pragma once

#include "grammar/grammar.h"

#define THINK_OPENER "<think>"
#define THINK_CLOSER "</think>"
#define WHITESPACE " \t\r\n"

enum thinking {
    THINKING_OFF,
    THINKING_POSSIBLE, /* the reply may start with THINK_OPENER */
    THINKING_BEGUN,    /* the prompt has opened the block */
};

/* A call is `opener`, {"name": NAME, `arguments_key`: OBJECT} and `closer`. With an opener, calls may follow text;
 * without one, they start the reply. */
struct call_syntax {
    const char *opener, *closer;
    const char *arguments_key;
    const char *list_opener, *separator, *list_closer; /* around and between the calls */
    const char *filler;                                /* every byte that may stand there, whitespace included */
};

enum answer_kind { ANSWER_NONE, ANSWER_FREE, ANSWER_CONSTRAINED };

struct reply_shape {
    enum thinking thinking;
    enum answer_kind answer;
    enum grammar_kind constraint_kind; /* of a constrained answer */
    const json_t *constraint;
    const json_t *tools; /* from name, which needs no escape in JSON, to the schema of the arguments; or NULL */
    const struct call_syntax *syntax;
    bool allows_several_calls;
};

/* As grammar_compile. */
struct grammar *grammar_compile_reply(struct grammar_compiler *compiler, const struct reply_shape *shape,
                                      struct error *error);

struct rule_builder;
/* What rule_of_source does for GRAMMAR_REPLY. */
int32_t rule_of_reply(struct rule_builder *builder, const json_t *shape);
