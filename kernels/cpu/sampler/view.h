/* A row of logits as a table of tiles. A tile is borrowed until it is written, so a few edits, or a mask that removes a
 * few ids, copy only what they touch. Each tile's peak lets later passes skip it. One thread at a time. */
#pragma once

#include "base/util.h"
#include "kernels/cpu/sampler/tiles.h"

struct view {
    const struct tile_ops *ops;
    int32_t n_vocab, n_tiles;
    const float **tile;   /* [n_tiles]; the last is padded with minus infinity */
    uint32_t *peak;       /* [n_tiles] the largest key of each tile */
    uint64_t *mass;       /* [n_tiles], once weighed */
    float *copies;        /* [n_tiles * TILE_TOKENS] where written tiles live, each at its own offset */
    uint32_t largest_key; /* 0 when no token is left */

    bool weighed;
    struct sample_curve curve; /* that `mass` and `total` were computed with */
    uint64_t total;
};

/* On a zeroed view. Free it even if this fails. */
bool view_init(struct view *view, const struct tile_ops *ops, int32_t n_vocab);
void view_free(struct view *view);

/* Borrows [n_vocab] logits of the model, and checks them. */
enum sample_status view_open(struct view *view, const float *logits);

/* Borrows the tiles of `source`. Any number of the writing calls below follow, then `view_finish_edits`. */
void view_begin_edits(struct view *view, const struct view *source);
float *view_write_tile(struct view *view, int32_t tile);
/* The same, for a caller that will fill the whole tile. */
float *view_replace_tile(struct view *view, int32_t tile);
/* The whole row, contiguous. After a hook has had it, `view_check_hooked` is false if it holds NaN. */
float *view_write_all(struct view *view);
bool view_check_hooked(struct view *view);
void view_mask(struct view *view, const uint32_t *mask);
void view_finish_edits(struct view *view, const struct view *source);

/* The total weight at this temperature. What `source` (or NULL) has weighed alike is not weighed again. */
uint64_t view_weigh(struct view *view, float temperature, const struct view *source);
uint64_t view_best(const struct view *view); /* the best token's standing */
int32_t view_rank(const struct view *view, int32_t token);

static inline float view_largest(const struct view *view)
{
    return sample_key_logit(view->largest_key);
}

static inline float view_logit(const struct view *view, int32_t token)
{
    return view->tile[token / TILE_TOKENS][token % TILE_TOKENS];
}
