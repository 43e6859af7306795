/* Guesses a sequence's next tokens: what followed its last few tokens the last time that they appeared.
 *
 * Every token drawn tests the current guess at no cost, and it offers only as many guesses as it has just had right in
 * a row. So it backs off at the first miss, and text that does not repeat costs nothing. */
#pragma once

#include "base/util.h"

enum { MAX_DRAFT_TOKENS = 7 };

/* A zeroed drafter never guesses. */
struct ngram_drafter {
    int32_t *follower; /* [n_slots], by the hash of an n-gram: the index of the token after its last appearance, or 0 */
    uint32_t n_slots;
    int32_t source; /* the index of the token that should come again next, or 0 */
    int32_t streak;
};

/* What it allocates for a sequence that may grow to `n_tokens`. */
int64_t ngram_drafter_bytes(int32_t n_tokens);
/* False when memory runs out. */
bool ngram_drafter_init(struct ngram_drafter *drafter, struct token_list prompt, int32_t max_new_tokens);
void ngram_drafter_destroy(struct ngram_drafter *drafter);

/* Call it each time that the sequence has grown by one token. */
void ngram_drafter_observe(struct ngram_drafter *drafter, struct token_list sequence);

/* Writes at most `most` guesses after the end of the sequence, and returns their count. */
int32_t ngram_drafter_propose(const struct ngram_drafter *drafter, struct token_list sequence, int32_t most);
