/* A two-layer model whose KV cells are hashes, so that any wrong slot, stale block or false hit changes its output. */
#pragma once

#include "kernels/step.h"

enum { TOY_VOCABULARY = 3, TOY_MAX_TOP = 3, TOY_MAX_CONTEXT = 160, TOY_LAYERS = 2 };
enum { TOY_END_TOKEN = TOY_VOCABULARY }; /* one more, which is seldom drawn */

/* Runs a step through the paged cache `kv`, [n_slots][TOY_LAYERS]. The model mixes in each span's salt, which a real
 * one does not, so that a hit across scopes shows too. */
void toy_run(const struct step *step, const uint64_t *span_salt, uint64_t (*kv)[TOY_LAYERS]);

/* The oracle: the logits of every position of a plain array. */
void toy_logits(const int32_t *tokens, int32_t n_tokens, uint64_t salt, uint64_t *logits);

/* The constraint that a request may have, and the oracle's mask for each token of its output. */
#define TOY_REGEX "([abc][ab]){15}"
enum { TOY_CONSTRAINED_TOKENS = 30 };
static inline uint32_t toy_mask(int32_t position)
{
    return position % 2 ? 3 : 7;
}

uint64_t toy_guide(uint64_t logits, uint64_t negative);
/* Mostly counts round and round, so that drafts are often right. The logprob still shows any error in the logits. */
int32_t toy_draw(uint64_t logits, uint64_t seed, uint32_t choice, uint32_t position, uint32_t mask);
float toy_logprob(uint64_t logits, int32_t token);
