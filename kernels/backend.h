/* The seam between the one forward pass and a device. One thread at a time may use a back end.
 *
 * The promise that every back end keeps: a position's logits depend only on the tokens up to it. Batch mates, row
 * order, chunk boundaries, block numbers and thread count change no bit.
 *
 * Life cycle: open, load weights, `kv_capacity`, `reserve`, any number of `run`, free the weights, `close`. Weights
 * may also be loaded and freed between steps. */
#pragma once

#include "base/error.h"
#include "kernels/step.h"

enum dtype { DTYPE_FLOAT32, DTYPE_FLOAT16, DTYPE_BFLOAT16 };

enum precision {
    PRECISION_FLOAT32,  /* float32 throughout */
    PRECISION_BFLOAT16, /* matrices and KV in 16 bits, and matmul inputs may be rounded; the rest stays float32 */
};

enum quantization {
    QUANTIZATION_NONE,
    QUANTIZATION_INT8, /* matrices and matmul inputs in 8 bits, whatever the precision; CPU only */
};

/* head_dim is a multiple of 16, at most 256. d_model and d_ffn are multiples of 8. n_kv_heads divides n_heads. */
struct model_shape {
    int32_t n_layers, d_model, d_ffn;
    int32_t n_heads, n_kv_heads, head_dim;
    int32_t n_vocab; /* rows of logits, which may exceed the tokenizer's ids */
};

struct backend_config {
    struct model_shape shape;
    enum precision precision;

    int32_t n_threads;           /* CPU; 0 takes what affinity and the cgroup quota allow */
    const char *instruction_set; /* CPU; NULL takes the best that this machine has */

    int32_t device_index;     /* CUDA */
    float memory_utilization; /* CUDA: the share of device memory that the process may fill */

    enum quantization quantization;
};

/* A view of checkpoint memory, perhaps unaligned, valid only during the call. Element (output o, input i) is number
 * o * output_stride + i * input_stride; one of the strides is 1. A vector has one input. */
struct host_tensor {
    const void *data;
    enum dtype dtype;
    int32_t n_outputs, n_inputs;
    int64_t output_stride, input_stride;
};

enum { MATRIX_MAX_PARTS = 3 };

struct matrix_source {
    struct host_tensor part[MATRIX_MAX_PARTS]; /* stacked along the outputs: q, k and v make one matrix */
    int32_t n_parts;
    bool gated; /* two equal parts, gate then up, for EPILOGUE_SWIGLU only; a back end may interleave them */
};

/* Weights on the device. Their layout is private to the back end. */
struct matrix;
struct vector; /* always float32 */

/* Float32 rows that the back end owns, one for each token of the step. */
enum activation {
    ACTIVATION_RESIDUAL, /* [n_tokens][d_model] */
    ACTIVATION_NORMED,   /* [n_tokens][d_model] */
    ACTIVATION_QKV,      /* [n_tokens][(n_heads + 2 * n_kv_heads) * head_dim] */
    ACTIVATION_ATTENDED, /* [n_tokens][n_heads * head_dim] */
    ACTIVATION_HIDDEN,   /* [n_tokens][d_ffn] */
    ACTIVATION_FINAL,    /* [n_logits][d_model] */
    ACTIVATION_LOGITS,   /* [n_logits][n_vocab] */
    ACTIVATION_COUNT,
};

/* RESIDUAL = tokens[token] + positions[position]. `tokens` may also serve as the head's matrix. */
struct embed_op {
    const struct matrix *tokens;
    const struct matrix *positions; /* or NULL */
};

/* Normalises RESIDUAL into NORMED, or its `logit_token` rows into FINAL. */
struct norm_op {
    enum activation output;
    bool subtract_mean; /* LayerNorm; otherwise RMSNorm */
    float epsilon;
    const struct vector *weight;
    const struct vector *bias; /* or NULL */
};

/* What becomes of y = input × matrix + bias. */
enum epilogue {
    EPILOGUE_STORE,  /* into QKV or LOGITS */
    EPILOGUE_ADD,    /* RESIDUAL += y */
    EPILOGUE_GELU,   /* HIDDEN = GELU's tanh form of y */
    EPILOGUE_SWIGLU, /* HIDDEN = silu(gate) * up */
};

struct linear_op {
    enum activation input, output;
    enum epilogue epilogue;
    const struct matrix *matrix;
    const struct vector *bias; /* or NULL; one for each output of every part, in the parts' order */
};

/* On QKV: RMSNorm of each query and key head, then RoPE on both, then keys and values go to `kv_slot`. */
struct store_kv_op {
    int32_t layer;
    const struct vector *query_norm, *key_norm; /* [head_dim], or both NULL */
    float epsilon;
    /* [head_dim / 2] or NULL, the same for every layer. Elements i and i + head_dim / 2 turn by the float32 product of
     * the position and frequency i. */
    const struct vector *rope_frequencies;
};

/* ATTENDED = softmax(scale * queries · keys) · values. */
struct attend_op {
    int32_t layer;
    float scale; /* positive */
};

struct backend;

/* Enqueues a model's ops. What it enqueues never depends on the step, so a back end may record it once and replay it
 * for as long as `model` is the same and no weight has been freed. */
typedef void forward_fn(const void *model, struct backend *backend);

struct backend_ops {
    struct matrix *(*load_matrix)(struct backend *backend, const struct matrix_source *source, struct error *error);
    struct vector *(*load_vector)(struct backend *backend, const float *values, int32_t count, struct error *error);
    void (*free_matrix)(struct backend *backend, struct matrix *matrix); /* accepts NULL */
    void (*free_vector)(struct backend *backend, struct vector *vector); /* accepts NULL */

    /* How many KV blocks it is wise to reserve beside the loaded weights and the activations for these limits. */
    int64_t (*kv_capacity)(struct backend *backend, const struct step_limits *limits);
    /* Once. Allocates all that steps need. */
    bool (*reserve)(struct backend *backend, const struct step_limits *limits, int32_t n_kv_blocks,
                    struct error *error);

    /* Only inside a forward_fn. The op is copied. */
    void (*embed)(struct backend *backend, const struct embed_op *op);
    void (*norm)(struct backend *backend, const struct norm_op *op);
    void (*linear)(struct backend *backend, const struct linear_op *op);
    void (*store_kv)(struct backend *backend, const struct store_kv_op *op);
    void (*attend)(struct backend *backend, const struct attend_op *op);

    /* Runs the forward pass on the step, samples its rows and waits for the results. Failure means that the device is
     * lost: only the free calls and `close` may follow. */
    bool (*run)(struct backend *backend, const struct step *step, forward_fn *forward, const void *model,
                struct error *error);

    /* For tests and self-checks: copy the first rows of an activation, without padding, between steps. A `run` whose
     * forward_fn enqueues one op, or none, then exercises that op, or the sampler, alone. */
    bool (*write_activation)(struct backend *backend, enum activation which, const float *rows, int32_t n_rows,
                             struct error *error);
    bool (*read_activation)(struct backend *backend, enum activation which, float *rows, int32_t n_rows,
                            struct error *error);

    void (*close)(struct backend *backend);
};

/* The first member of each back end's own state. */
struct backend {
    const struct backend_ops *ops;
    char description[128]; /* for the log: "CPU (avx512, 2 threads)" */
    char identity[128];    /* for the fingerprint, once `reserve` has run: whatever about the device decides the bits */
    bool is_gpu;
};

typedef struct backend *backend_open_fn(const struct backend_config *config, struct error *error);

backend_open_fn cpu_backend_open;

static inline int32_t activation_width(const struct model_shape *shape, enum activation which)
{
    switch (which) {
    case ACTIVATION_QKV:
        return (shape->n_heads + 2 * shape->n_kv_heads) * shape->head_dim;
    case ACTIVATION_ATTENDED:
        return shape->n_heads * shape->head_dim;
    case ACTIVATION_HIDDEN:
        return shape->d_ffn;
    case ACTIVATION_LOGITS:
        return shape->n_vocab;
    default:
        return shape->d_model;
    }
}
