/* The back end's state, which its life cycle (backend.c), its ops (ops.c, linear.c) and its steps (graphs.c) share.
 *
 * A program's ops on the rows of tokens are its body, which a graph holds. The rest are its head, and are launched one
 * by one while the body runs: so graphs need not multiply by the logits' buckets. */
#pragma once

#include "kernels/cuda/adapters.h"
#include "kernels/cuda/batch.h"
#include "kernels/cuda/buffers.h"
#include "kernels/cuda/pools.h"
#include "kernels/cuda/product/matmul.h"
#include "kernels/cuda/weights.h"

struct graphs {
    cudaGraphExec_t *body; /* [count], each NULL until it is captured */
    int32_t count;
    int32_t n_body_ops;
};

struct cuda_backend {
    struct backend base;
    struct backend_config config;
    struct gpu gpu;
    struct uploader uploader;
    struct adapter_loader adapters;
    struct matmul_library library; /* only in bfloat16 */
    struct buffers buffers;
    struct device_pools pools;
    struct batch batch;

    /* From `reserve` on. */
    struct step_limits limits;
    struct matmul_plan *plan; /* [n_plans]: one for each shape that cuBLAS may multiply */
    int32_t n_plans;
    struct cuda_sampler *sampler;
    const struct bound_program *bound; /* that the next two are for; NULL once any weight has come or gone */
    struct weight_table weights;
    struct graphs graphs;
};

static inline struct cuda_backend *cuda_backend_of(struct backend *backend)
{
    return (struct cuda_backend *)backend;
}

/* The launches of a range of ops. One of the body may be captured in a graph, so nothing in its launch may depend on
 * the step but through its bucket and its kind. */
struct pass {
    const struct cuda_backend *cuda;
    const struct program *program; /* the bound one */
    const struct batch *batch;
    const struct rows *value;
    cudaStream_t stream;
    struct error *error;

    /* What the buffers' grouping holds, so that an expert's second product need not sort again. */
    struct grouped {
        int32_t routes, n_matrices, height;
    } grouped;
};

/* Zeros for no weight. */
static inline struct device_weight weight_of(const struct pass *pass, int32_t weight)
{
    return pass->cuda->weights.host[weight];
}

static inline const float *vector_of(const struct pass *pass, int32_t weight)
{
    return weight_of(pass, weight).rows.data;
}

static inline int32_t width_of(const struct pass *pass, int32_t value)
{
    return pass->program->value[value].width;
}

static inline int32_t rows_in(const struct pass *pass, int32_t value)
{
    return pass->program->value[value].rows == ROWS_OF_LOGITS ? pass->batch->n_logits : pass->batch->bucket.n_rows;
}

/* `op` is a linear op or an embedding. */
static inline struct adapting adapting_of(const struct pass *pass, const struct op *op)
{
    const struct batch *batch = pass->batch;
    return (struct adapting){
        .adapter = batch->kind & STEP_HAS_ADAPTERS ? batch->adapter : NULL,
        .adapter_of = batch->adapter_of,
        .token_of = pass->program->value[op->output].rows == ROWS_OF_LOGITS ? batch->logit_token : NULL,
        .hidden = pass->cuda->buffers.hidden,
        .hidden_stride = hidden_stride_for(pass->cuda->config.adapters),
        .weight = op->kind == OP_LINEAR ? op->linear.matrix : 0,
    };
}

/* linear.c */
bool linear_plan_matmuls(struct cuda_backend *cuda, struct error *error);
bool linear_launch(struct pass *pass, const struct op *op);

/* ops.c */
/* Refuses, by name, an op that the kernels cannot run. It needs no device. */
bool ops_check(const struct program *program, struct error *error);
/* Launches the bound program's ops from `first` to before `end` on the batch that was laid out. */
bool ops_launch(const struct cuda_backend *cuda, int32_t first, int32_t end, struct error *error);

/* graphs.c */
bool graphs_open(struct graphs *graphs, const struct program *program, const struct step_limits *limits,
                 struct error *error);
void graphs_drop(struct graphs *graphs); /* between steps */
void graphs_close(struct graphs *graphs);
bool graphs_capture_all(struct cuda_backend *cuda, struct error *error);
/* Enqueues the whole bound program on the batch that was sent. */
bool graphs_launch(struct cuda_backend *cuda, struct error *error);
