/* The seam between a model's program and a device. One thread at a time may use a back end, but to load adapters.
 *
 * The promise that every back end keeps: a position's logits depend only on the tokens up to it and their
 * adapter. Batch mates, row order, chunk boundaries, block numbers and thread count change no bit.
 *
 * Life cycle: open, which compiles the program, load weights, `cache_room`, `reserve`, any number of `run`, free the
 * weights, `close`. Weights may also be loaded and freed between steps. */
#pragma once

#include "kernels/adapter.h"
#include "kernels/program.h"
#include "kernels/step.h"

enum dtype { DTYPE_FLOAT32, DTYPE_FLOAT16, DTYPE_BFLOAT16 };

static inline int64_t dtype_bytes(enum dtype dtype)
{
    return dtype == DTYPE_FLOAT32 ? 4 : 2;
}

enum precision {
    PRECISION_FLOAT32,  /* float32 throughout */
    PRECISION_BFLOAT16, /* matrices and KV in 16 bits, and matmul inputs may be rounded; the rest stays float32 */
};

enum quantization {
    QUANTIZATION_NONE,
    QUANTIZATION_INT8, /* matrices and matmul inputs in 8 bits, whatever the precision */
    QUANTIZATION_INT4, /* the same, with matrices in 4 bits. Neither touches a matrix that is stored quantized */
};

struct backend_config {
    const struct program *program; /* has passed `program_check`, and outlives the back end */
    enum precision precision;

    int32_t n_threads;           /* CPU; 0 takes what affinity and the cgroup quota allow */
    const char *instruction_set; /* CPU; NULL takes the best that this machine has */

    int32_t device_index;     /* CUDA */
    float memory_utilization; /* CUDA: the share of device memory that the process may fill */

    enum quantization quantization;
    bool has_int8_cache; /* whatever the precision */
    struct adapter_limits adapters;
    bool keeps_weights_plain; /* CPU: bfloat16 is not packed into 12 bits, which changes no result */
    bool is_stored_quantized; /* CUDA: so the matrices may be far smaller than the program suggests */
};

/* A view of checkpoint memory, perhaps unaligned, valid only during the call. Element (output o, input i) is number
 * o * output_stride + i * input_stride; one of the strides is 1. A vector has one input. */
struct host_tensor {
    const void *data;
    enum dtype dtype;
    int32_t n_outputs, n_inputs;
    int64_t output_stride, input_stride;
    const struct quantized_tensor *quantized; /* quantized.h; if it is not NULL, only it and the shape count */
};

enum { MATRIX_MAX_PARTS = 3 };

struct matrix_source {
    struct host_tensor part[MATRIX_MAX_PARTS]; /* stacked along the outputs: q, k and v make one matrix */
    int32_t n_parts;
    bool gated;      /* two equal parts, gate then up, for a gated epilogue only; a back end may interleave them */
    bool is_precise; /* small, and it decides much, as a router does: worth more bits than the others get */
};

/* Weights on the device. Their layout is private to the back end. */
struct matrix;
struct vector; /* always float32 */

/* Which of the two it is follows from the program's `weight_shape`. */
union weight {
    struct matrix *matrix;
    struct vector *vector;
};

/* What a step runs. The program is the one that the back end compiled, or one of the same shape: that is how weights
 * are replaced. A back end may record a step and replay it until it is given another of these, or any weight is loaded
 * or freed. */
struct bound_program {
    const struct program *program;
    const union weight *weight; /* [1 + n_weights]; element 0 is NULL, and two may be the same */
};

/* What the pools of step.h cost, and what there is to spend on them. A kind that the program lacks takes 0 bytes. The
 * numbers of full blocks are used even then. */
struct cache_room {
    int64_t block_bytes, window_block_bytes, state_bytes;
    int32_t window;     /* the widest in the window pool: a position reads this many, its own included */
    int64_t wise_bytes; /* for all three pools together */
    int64_t most_bytes; /* if one sequence of the longest context needs more than that */
};

struct backend;

struct backend_ops {
    /* What `load_matrix` would take, from all but the parts' data, and what the device has left for weights. */
    int64_t (*matrix_bytes)(struct backend *backend, const struct matrix_source *source);
    int64_t (*free_bytes)(struct backend *backend);

    struct matrix *(*load_matrix)(struct backend *backend, const struct matrix_source *source, struct error *error);
    struct vector *(*load_vector)(struct backend *backend, const float *values, int32_t count, struct error *error);
    void (*free_matrix)(struct backend *backend, struct matrix *matrix); /* accepts NULL */
    void (*free_vector)(struct backend *backend, struct vector *vector); /* accepts NULL */

    /* Only if the config allows adapters. Any thread may call these at any time, and no step waits for them. Free an
     * adapter, or NULL, once no step has it, and before `close`. `adapter_bytes` reads only the terms. */
    int64_t (*adapter_bytes)(struct backend *backend, const struct adapter_source *source);
    struct adapter_weights *(*load_adapter)(struct backend *backend, const struct adapter_source *source,
                                            struct error *error);
    void (*free_adapter)(struct backend *backend, struct adapter_weights *adapter);

    /* Beside the loaded weights and the values for these limits. */
    struct cache_room (*cache_room)(struct backend *backend, const struct step_limits *limits);
    /* Once. Allocates all that steps need. */
    bool (*reserve)(struct backend *backend, const struct step_limits *limits, struct pools pools, struct error *error);

    /* May be NULL. After `reserve`: does now what the first steps of this program would otherwise wait for. */
    bool (*warm_up)(struct backend *backend, const struct bound_program *bound, struct error *error);

    /* Runs the program on the step, samples its rows and waits for the results. Failure means that the device is lost:
     * only the free calls and `close` may follow. */
    bool (*run)(struct backend *backend, const struct bound_program *bound, const struct step *step,
                struct error *error);

    /* For tests and self-checks: run one op alone, and copy the first rows of a value, without padding. Values share
     * buffers, so write an op's operands just before it runs and read its output just after. Of a whole step only the
     * logits remain. */
    bool (*run_op)(struct backend *backend, const struct bound_program *bound, int32_t index, const struct step *step,
                   struct error *error);
    bool (*write_value)(struct backend *backend, int32_t value, const float *rows, int32_t n_rows, struct error *error);
    bool (*read_value)(struct backend *backend, int32_t value, float *rows, int32_t n_rows, struct error *error);

    void (*close)(struct backend *backend);
};

/* The first member of each back end's own state. */
struct backend {
    const struct backend_ops *ops;
    char description[128]; /* for the log: "CPU (avx512, 2 threads)" */
    char identity[128];    /* for the fingerprint, once `reserve` has run: whatever about the device decides the bits */
    bool is_gpu;
};

/* Refuses, by name, an op that the device cannot run. */
typedef struct backend *backend_open_fn(const struct backend_config *config, struct error *error);

backend_open_fn cpu_backend_open;

/* `weight` is as in a `bound_program`, and may be partly loaded. */
static inline void backend_free_weights(struct backend *backend, const struct program *program,
                                        const union weight *weight)
{
    for (int32_t i = 1; i <= program->n_weights; i++)
        if (program->weight[i].n_inputs > 0)
            backend->ops->free_matrix(backend, weight[i].matrix);
        else
            backend->ops->free_vector(backend, weight[i].vector);
}

static inline int32_t most_rows(const struct step_limits *limits, enum row_set rows)
{
    return rows == ROWS_OF_LOGITS ? limits->max_logits : limits->max_tokens;
}
