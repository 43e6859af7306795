/* A step as the kernels see it: padded to its bucket, with attention's work laid out, and sent in one copy. Where an
 * array starts depends only on the bucket, so a captured graph finds it again. */
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/buckets.h"
#include "kernels/cuda/gpu.h"

struct batch {
    const struct gpu *gpu;
    int32_t *group; /* [n_groups]: each number of query heads for a KV head that the program has */
    int32_t n_groups;
    int32_t wide_rows; /* in a wide item */
    int32_t max_partials;
    size_t capacity;
    char *pinned, *device; /* [capacity] each */

    /* The step that was sent last. The pointers are to the device. */
    struct bucket bucket;
    int32_t n_logits;
    bool has_wide, has_narrow;                               /* for any group */
    const int32_t *token, *position, *kv_slot, *logit_token; /* [bucket.n_rows] each */
    const int32_t *block_table;
};

/* How many partial results of attention a step may hold. Spans beyond that take the wide schedule. */
int32_t batch_max_partials(const struct step_limits *limits);
size_t batch_device_bytes(const struct program *program, const struct step_limits *limits);

bool batch_open(struct batch *batch, const struct gpu *gpu, const struct backend_config *config,
                const struct step_limits *limits, struct error *error);
void batch_close(struct batch *batch); /* also when zeroed, or after a failed open */

/* The stream must have finished with the previous step. */
bool batch_send(struct batch *batch, const struct step *step, struct error *error);
/* On the device: the step's work for the attend ops with this size of group. */
const struct attention_work *batch_work(const struct batch *batch, int32_t group);
