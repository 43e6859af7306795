/* All that the sampler allocates. Scratch and results are numbered by the step's rows. */
#pragma once

#include "kernels/cuda/sampler/batch.h"

struct cuda_sampler_config {
    int32_t n_vocab;
    struct step_limits limits;
    /* [max_logits][stride] on the device, borrowed. Rows are 256-byte aligned; values past n_vocab are unspecified. */
    float *logits;
    int64_t stride;
    cudaStream_t stream; /* borrowed; never being captured during these calls */
    int32_t n_multiprocessors;
};

enum {
    MOST_CACHED_BIASES = 48,
    MOST_HOOKED_ROWS = 32, /* on the host at a time */
    STAGED_FULL_ROWS = 16, /* staging has room for this many rows that edit, bias and mask every token */
    STAGING_ALIGNMENT = 16,
    TASKS_PER_ROW = 2, /* in each of a wave's lists */
    TASK_LISTS = 3,
};

struct cached_bias {
    uint64_t id;
    uint64_t last_wave; /* 0 while it is empty */
};

struct cuda_sampler {
    struct cuda_sampler_config config;
    int32_t n_tiles, n_biases, n_hooked;
    int64_t padded_vocab;
    size_t staging_bytes;

    /* One device allocation. */
    char *device;
    char *device_staging; /* [staging_bytes] */
    float *copy;          /* [max_logits][padded_vocab] */
    float *bias;          /* [n_biases][padded_vocab] */
    uint64_t *mass;       /* [max_logits][n_tiles] */
    uint32_t *peak;       /* [max_logits][VIEW_COUNT][n_tiles] */
    uint32_t *tally;      /* [max_logits][TALLY_BINS] */
    uint8_t *copied;      /* [max_logits][n_tiles] */

    /* One pinned allocation, which has the same address on the device. */
    char *pinned;
    char *staging;                /* [staging_bytes] */
    float *hooked;                /* [n_hooked][padded_vocab] */
    struct sample_result *result; /* [max_logits] */
    struct token_logprob *top;    /* [max_logits][max_top] */
    struct token_logprob *named;  /* the same */
    uint32_t *kept;               /* [max_logits][padded_vocab / 32] */

    /* Uploads have a stream of their own, so that they overlap the forward pass. */
    cudaStream_t upload_stream;
    cudaEvent_t uploaded;

    uint64_t n_waves;
    struct cached_bias cached_bias[MOST_CACHED_BIASES];
};

/* The most device memory that `create` takes, so that the KV cache can have the rest. */
size_t cuda_sampler_device_bytes(int32_t n_vocab, const struct step_limits *limits);

/* Allocates all that steps need, on the current device. */
struct cuda_sampler *cuda_sampler_create(const struct cuda_sampler_config *config, struct error *error);
void cuda_sampler_free(struct cuda_sampler *sampler); /* accepts NULL; the stream is idle or the device lost */

/* What parts of a row, and a wave's rows and tasks, take in staging. */
size_t staged_bytes(size_t count, size_t size);
size_t staged_row_bytes(const struct cuda_sampler *sampler, int32_t n_edits, bool has_bias, bool has_mask);
