/* A model with a layer for each kind of cache, whose cells are hashes. So any wrong slot, stale block, false hit or
 * trace of a wrong guess changes its output. */
#pragma once

#include "base/arena.h"
#include "kernels/step.h"

enum { TOY_VOCABULARY = 3, TOY_MAX_TOP = 3, TOY_MAX_CONTEXT = 320 };
enum { TOY_END_TOKEN = TOY_VOCABULARY }; /* one more, which is seldom drawn */

/* Its layers are, in order: recurrent, windowed, and two with full attention. The first two are optional. */
struct toy_model {
    int32_t window;       /* or 0 */
    uint64_t *states;     /* [n_states], or NULL */
    uint64_t *window_kv;  /* [n_window_blocks * KV_BLOCK_TOKENS] */
    uint64_t *full_kv[2]; /* each [n_blocks * KV_BLOCK_TOKENS] */
    bool never_repeats;   /* so that n-gram lookup is of little help */
};

/* With the kinds of layer that the pools have room for. */
void toy_init(struct toy_model *model, struct pools pools, int32_t window, struct arena *arena);

/* Seconds: a step waits on memory or on arithmetic, whichever is slower. A zeroed one takes no time. */
struct toy_speed {
    double least, per_token;
    double per_position; /* the share of that which each earlier position adds */
    int32_t tile;        /* 0, or a step is padded to a multiple of this many tokens */
};

/* A clock that only steps move. */
double toy_clock(void);
void toy_take_time(struct toy_speed speed, const struct step *step);

/* Runs a step through the pools. The model mixes in each span's salt, which a real one does not, so that a hit across
 * scopes shows too. */
void toy_run(const struct toy_model *model, const struct step *step, const uint64_t *span_salt);

/* The oracle: the logits of every position of a plain array. It touches no pool. */
void toy_logits(const struct toy_model *model, const int32_t *tokens, int32_t n_tokens, uint64_t salt,
                uint64_t *logits);

/* The constraint that a request may have, and the oracle's mask for each token of its output. */
#define TOY_REGEX "([abc][ab]){15}"
enum { TOY_CONSTRAINED_TOKENS = 30 };
static inline uint32_t toy_mask(int32_t position)
{
    return position % 2 ? 3 : 7;
}

uint64_t toy_guide(uint64_t logits, uint64_t negative);
/* Mostly counts round and round, so that drafts are often right. The logprob still shows any error in the logits. */
int32_t toy_draw(const struct toy_model *model, uint64_t logits, uint64_t seed, uint32_t choice, uint32_t position,
                 uint32_t mask);
float toy_logprob(uint64_t logits, int32_t token);
