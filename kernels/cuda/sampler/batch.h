/* What the sampler's host code hands to its kernels. Compiles as C and as CUDA C++. Every pointer is a device address.
 *
 * A row of logits is cut into tiles, one for a warp. Two streaming kernels, with many blocks for a row, sum each tile
 * up: `scan` finds its peak, and `weigh` its mass. `draw` and `report` then take one block for a row, and read only the
 * tiles that the summaries leave in question. */
#pragma once

#include "kernels/cuda/device/status.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TILE_TOKENS = 256,
    SHORTLIST_TOKENS = 4096, /* what a block can select among in shared memory */
    TALLY_BINS = 1122,       /* see tally.cuh */
};

enum view_name { VIEW_RAW, VIEW_NEGATIVE, VIEW_EDITED, VIEW_COUNT };

/* A row of logits. Edits are copy-on-write by the tile, so a mask that removes a few ids costs almost no traffic. */
struct logit_view {
    const float *logits;
    float *copy;     /* [n_tiles * TILE_TOKENS] or NULL */
    uint8_t *copied; /* [n_tiles] or NULL: whether to read `copy`. A tile with a peak of 0 may be in neither place */
    uint32_t *peak;  /* [n_tiles] the largest key of each tile */

    /* Uploaded as zeros, and accumulated by atomics. */
    uint64_t best;          /* a standing of the largest key and the first tile that has it */
    uint64_t softmax_total; /* the weight at temperature 1, where a task asks for it */
};

struct device_row {
    struct logit_view view[VIEW_COUNT];
    int32_t drawn_view, reported_view;
    struct sample_knobs knobs;
    uint64_t seed;
    uint32_t choice, position;
    int32_t scored_token, n_top;
    bool guided, processed;
    bool stops_for_hook; /* copy every edited tile, give a status, and draw nothing */

    const float *dense_bias;        /* or NULL */
    const struct token_edit *edits; /* or NULL */
    const int32_t *first_edit;      /* [n_tiles + 1]: each tile's share of `edits` */
    const uint32_t *mask;           /* whole tiles, or NULL */

    /* The drawn view at the row's temperature. Once `draw` has run, `mass` and `total` cover only the kept tokens. */
    uint64_t *mass;  /* [n_tiles] */
    uint32_t *tally; /* [TALLY_BINS] or NULL */
    uint64_t total;

    /* From `draw` to the reports. */
    int32_t status, token;
    uint64_t cut; /* the lowest standing that the filters keep */

    /* In pinned host memory, which saves a copy. */
    struct sample_result *result;
    struct token_logprob *top;
    struct token_logprob *named; /* [n_named]: the host gives the tokens */
    int32_t n_named;
    uint32_t *kept; /* whole tiles, or NULL */
};

/* One view for a streaming kernel. */
struct view_task {
    int32_t row;
    uint8_t view;
    bool with_raw;    /* scan: the edited view's input is the raw view, whose peaks come from the same read */
    bool for_softmax; /* weigh: at temperature 1, into the view's `softmax_total` */
    bool for_draw;    /* weigh: into the row's `mass`, `tally` and `total`. With both set, the temperature is 1 */
};

struct sampler_batch {
    struct device_row *row;
    int32_t n_rows, n_vocab, n_tiles;
    int32_t n_multiprocessors;
    bool has_guidance;
};

/* Each launches one kernel. Counts are above zero. */
cudaError_t launch_sampler_scan(struct sampler_batch batch, const struct view_task *tasks, int32_t n_tasks,
                                cudaStream_t stream);
cudaError_t launch_sampler_weigh(struct sampler_batch batch, const struct view_task *tasks, int32_t n_tasks,
                                 cudaStream_t stream);
cudaError_t launch_sampler_draw(struct sampler_batch batch, cudaStream_t stream);
cudaError_t launch_sampler_report(struct sampler_batch batch, cudaStream_t stream);
cudaError_t launch_sampler_mark_kept(struct sampler_batch batch, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
