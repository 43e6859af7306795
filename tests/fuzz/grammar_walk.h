/* Random walks through a constraint's masks. */
#pragma once

#include "grammar/grammar.h"

/* Aborts unless the text satisfies the constraint. */
typedef void text_judge(struct str text, const void *context);

/* Compiles the source, which may be refused. Along each walk, the mask must agree with advancing and be empty only at
 * the end, and `judge`, unless it is NULL, sees each text that the matcher calls complete. */
void grammar_walk(enum grammar_kind kind, const json_t *source, uint64_t random, text_judge *judge,
                  const void *context);
