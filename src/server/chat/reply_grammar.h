/* The grammar of a chat reply: perhaps reasoning, and then tool calls or an answer. */
#pragma once

#include "grammar/grammar.h"
#include "server/chat/dialects/dialect.h"

enum answer_kind { ANSWER_NONE, ANSWER_FREE, ANSWER_CONSTRAINED };

struct reply_shape {
    const struct reply_syntax *syntax; /* it has a dialect if there are tools, or if the answer is free */
    enum answer_kind answer;
    enum grammar_kind constraint_kind; /* of a constrained answer */
    const json_t *constraint;
    const json_t *tools; /* from each of the syntax's names to the schema of the arguments; or NULL */
    struct schema_options constraint_options, tool_options;
    bool allows_several_calls;
};

/* As grammar_compile. */
struct grammar *reply_grammar_compile(struct grammar_compiler *compiler, const struct reply_shape *shape,
                                      struct error *error);
