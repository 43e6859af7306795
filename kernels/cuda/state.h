/* The back end's state, which its life cycle (backend.c), its ops (ops.c) and its steps (graphs.c) share.
 *
 * A program's ops on the rows of tokens are its body, which a graph holds. The rest are its head, and are launched one
 * by one while the body runs: so graphs need not multiply by the logits' buckets. */
#pragma once

#include "kernels/cuda/batch.h"
#include "kernels/cuda/buffers.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/weights.h"

/* A step has wide attention, narrow attention or both, and its graph launches only those. */
enum { GRAPHS_PER_BUCKET = 4 };

struct graphs {
    cudaGraphExec_t *body; /* [count], NULL until a step needs it */
    int32_t count;
    int32_t n_body_ops;
    const struct bound_program *bound; /* what they were captured from */
};

struct cuda_backend {
    struct backend base;
    struct backend_config config;
    struct gpu gpu;
    struct uploader uploader;
    struct matmul_library library;
    struct buffers buffers;

    /* From `reserve` on. */
    struct step_limits limits;
    struct batch batch;
    struct matmul_plan *plan; /* [n_plans]: one for each shape that linear ops have */
    int32_t n_plans;
    struct rows *cache; /* numbered as in the program; all lie in `cache_memory` */
    void *cache_memory;
    struct graphs graphs;
    struct cuda_sampler *sampler;
};

static inline struct cuda_backend *cuda_backend_of(struct backend *backend)
{
    return (struct cuda_backend *)backend;
}

/* ops.c */
/* Refuses, by name, an op that the kernels cannot run. It needs no device. */
bool ops_check(const struct program *program, struct error *error);
bool ops_plan_matmuls(struct cuda_backend *cuda, struct error *error);
/* Launches the ops from `first` to before `end` on the batch that was sent. */
bool ops_launch(const struct cuda_backend *cuda, const struct bound_program *bound, int32_t first, int32_t end,
                struct error *error);

/* graphs.c */
bool graphs_open(struct graphs *graphs, const struct program *program, const struct step_limits *limits,
                 struct error *error);
void graphs_drop(struct graphs *graphs); /* between steps */
void graphs_close(struct graphs *graphs);
/* Enqueues the whole program on the batch that was sent. */
bool graphs_launch(struct cuda_backend *cuda, const struct bound_program *bound, struct error *error);
