/* The activations and scratch memory of a step. What only matmuls read is kept in the matmuls' type. */
#pragma once

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/kernels.h"

struct buffers {
    struct rows activation[ACTIVATION_COUNT];
    struct rows product;        /* [tokens][2 * d_ffn]: a matmul's result, before its nonlinearity */
    struct rows turns;          /* as in rope_args */
    struct rows partial_values; /* these two as in attention_args */
    struct rows partial_stats;
};

static inline bool has_logit_rows(enum activation which)
{
    return which == ACTIVATION_FINAL || which == ACTIVATION_LOGITS;
}

size_t buffers_device_bytes(const struct backend_config *config, const struct step_limits *limits);

/* Each is an allocation of its own, so that a memory checker sees an overrun. They start as zeros. */
bool buffers_open(struct buffers *buffers, const struct gpu *gpu, const struct backend_config *config,
                  const struct step_limits *limits, struct error *error);
void buffers_close(struct buffers *buffers); /* also when zeroed, or after a failed open */

/* The first rows, as [n_rows][width] floats. */
bool download_rows(const struct gpu *gpu, struct rows from, int32_t n_rows, int32_t width, float *to,
                   struct error *error);
