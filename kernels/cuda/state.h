/* The back end's state, which its life cycle (backend.c), its ops (ops.c) and its steps (graphs.c) share. */
#pragma once

#include "kernels/cuda/batch.h"
#include "kernels/cuda/buffers.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/weights.h"

enum { N_MATMUL_SHAPES = 6 };

/* One call of the forward function. Its ops up to the first on logit rows are the body, which a graph holds. The rest
 * are the head, and are launched one by one while the body runs: so graphs need not multiply by the logits' buckets. */
struct pass {
    bool wants_head, in_head;
    const struct vector *turned_by; /* the frequencies that the buffer of turns was filled from */
    bool ok;
    struct error *error;
};

/* A step has wide attention, narrow attention or both, and its graph launches only those. */
enum { GRAPHS_PER_BUCKET = 4 };

struct graphs {
    cudaGraphExec_t *body; /* [count], NULL until a step needs it */
    int32_t count;
    forward_fn *forward; /* what they were captured from */
    const void *model;
};

struct cuda_backend {
    struct backend base;
    struct backend_config config;
    struct gpu gpu;
    struct uploader uploader;
    struct matmul_library library;

    /* From `reserve` on. */
    struct step_limits limits;
    struct buffers buffers;
    struct batch batch;
    struct matmul_plan plan[N_MATMUL_SHAPES];
    struct rows cache; /* [n_layers][layer_rows] */
    int64_t layer_rows;
    struct graphs graphs;
    struct cuda_sampler *sampler;

    struct pass pass;
};

static inline struct cuda_backend *cuda_backend_of(struct backend *backend)
{
    return (struct cuda_backend *)backend;
}

/* ops.c */
bool ops_plan_matmuls(struct cuda_backend *cuda, struct error *error);
void ops_embed(struct backend *backend, const struct embed_op *op);
void ops_norm(struct backend *backend, const struct norm_op *op);
void ops_linear(struct backend *backend, const struct linear_op *op);
void ops_store_kv(struct backend *backend, const struct store_kv_op *op);
void ops_attend(struct backend *backend, const struct attend_op *op);

/* graphs.c */
bool graphs_open(struct graphs *graphs, const struct step_limits *limits, struct error *error);
void graphs_drop(struct graphs *graphs); /* between steps */
void graphs_close(struct graphs *graphs);
/* Enqueues the forward pass on the batch that was sent. */
bool graphs_forward(struct cuda_backend *cuda, forward_fn *forward, const void *model, struct error *error);
