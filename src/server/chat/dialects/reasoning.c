/* Reasoning blocks that go with no one dialect. */
#include "server/chat/dialects/dialect.h"

const struct reasoning_syntax think_block = {
    .opener = "<think>",
    .closer = "</think>",
    .gap = ANY_OF("\n\n" OR LENIENT "\n"),
};

/* GLM-4.5 starts its reply with a newline, and each model has its own number of them after the block. */
const struct reasoning_syntax loose_think_block = {
    .opener = MAYBE("\n") "<think>",
    .closer = "</think>",
    .gap = MAYBE("\n") MAYBE("\n"),
};

#define BLOCK(opening, closing)                                                                                        \
    &(const struct reasoning_syntax)                                                                                   \
    {                                                                                                                  \
        .opener = (opening), .closer = (closing), .gap = MAYBE("\n")                                                   \
    }

const struct reasoning_syntax *const reasoning_syntaxes[] = {
    BLOCK("[THINK]", "[/THINK]"),           /* Mistral */
    BLOCK("<seed:think>", "</seed:think>"), /* Seed-OSS */
    BLOCK("<mm:think>", "</mm:think>"),     /* MiniMax-M3 */
    BLOCK("<ifm|think>", "</ifm|think>"),   /* K2 Horizon */
    &think_block,
    NULL,
};
