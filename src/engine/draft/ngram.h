/* Drafts a sequence's next tokens by n-gram lookup: what followed its last few tokens the last time that they appeared.
 *
 * Every token drawn tests the current match at no cost, and a draft is only as long as the run of tokens that the match
 * has just had right. So it backs off at the first miss, and text that does not repeat costs nothing. */
#pragma once

#include "base/util.h"

enum { MAX_DRAFT_TOKENS = 7 };

/* A zeroed drafter never drafts. */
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

/* Whether the match has held for so long that no model is likely to do better. */
bool ngram_drafter_is_sure(const struct ngram_drafter *drafter);

/* Writes at most `most` tokens after the end of the sequence, and returns their count. */
int32_t ngram_drafter_propose(const struct ngram_drafter *drafter, struct token_list sequence, int32_t most);
