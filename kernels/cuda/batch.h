/* A step as the kernels see it: padded to its bucket, with attention's work laid out, and sent in one copy. Where an
 * array starts depends only on the bucket, so a captured graph finds it again. */
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/device/buckets.h"
#include "kernels/cuda/device/gpu.h"
#include "kernels/cuda/device/low_rank.h"

/* Bits for what a step may lack. Its graph then lacks the launches. */
enum step_kind { STEP_HAS_WIDE_ATTENTION = 1, STEP_HAS_ADAPTERS = 2, STEP_KIND_COUNT = 4 };

struct step_counts {
    int32_t n_tokens, n_logits, n_spans;
};

/* What decides the work of an attend op. Ops that agree in it share their lists. */
struct work_shape {
    int32_t group, n_kv_heads, window;
    int32_t wide_rows; /* in a wide item */
};

struct batch {
    const struct gpu *gpu;
    struct work_shape *shape; /* [n_shapes] */
    int32_t n_shapes;
    int32_t max_partials, max_spans, max_adapters;
    bool has_windows, has_states;
    size_t capacity;
    char *pinned, *device; /* [capacity] each */

    /* The step that was laid out last. The pointers are to the device. */
    struct bucket bucket;
    int32_t n_logits;
    int32_t kind; /* of `enum step_kind` */
    const struct step_counts *counts;
    const struct attention_work *work;                       /* [n_shapes] */
    const int32_t *token, *position, *kv_slot, *logit_token; /* [bucket.n_rows] each */
    const int32_t *window_slot, *span_of;                    /* the same, where the program has windows; or states */
    const struct span *span;                                 /* only with states */
    const device_adapter *adapter; /* these two as in `adapting`, where the config allows adapters */
    const int32_t *adapter_of;
};

/* How many partial results of attention a step may hold. Spans beyond that are not cut. */
int32_t batch_max_partials(const struct program *program, const struct step_limits *limits);

/* Takes no device memory yet. `cache` is numbered as in the program. */
bool batch_open(struct batch *batch, const struct gpu *gpu, const struct backend_config *config,
                const struct kv_cache *cache, struct error *error);
void batch_close(struct batch *batch); /* also when zeroed, or after a failure */
size_t batch_device_bytes(const struct batch *batch, const struct program *program, const struct step_limits *limits);
bool batch_allocate(struct batch *batch, const struct program *program, const struct step_limits *limits,
                    struct error *error);

/* For these two, the stream must have finished with the previous step. The first is for captures, and sends nothing. */
void batch_pretend(struct batch *batch, struct bucket bucket, int32_t kind);
bool batch_send(struct batch *batch, const struct step *step, struct error *error);

struct work_shape work_shape_of(const struct gpu *gpu, const struct kv_cache *cache, const struct attend_op *op);
/* On the device. */
const struct attention_work *batch_work(const struct batch *batch, struct work_shape shape);
