/* The machine a token at a time: which tokens a state allows, and where one leads. The work for a token is bounded, and
 * passing the bound sets the machine's `budget.failed`. Call machine_begin first. */
#pragma once

#include "grammar/match/machine.h"
#include "grammar/match/trie.h"

/* [index->n_words], kept by the machine until it is next collected. NULL on failure. */
const uint32_t *mask_of_state(struct machine *machine, const struct token_index *index, int32_t state);

/* NO_STATE if the bytes cannot come next. */
int32_t state_after_token(struct machine *machine, int32_t state, struct str bytes);
