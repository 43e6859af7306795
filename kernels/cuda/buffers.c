#include "kernels/cuda/buffers.h"

#include <stdlib.h>

#include "kernels/cuda/batch.h"
#include "kernels/cuda/matmul.h"
#include "kernels/portable_math.h"

enum { N_BUFFERS = ACTIVATION_COUNT + 4, ROW_ALIGNMENT = 256 };

static struct rows *buffer_at(struct buffers *buffers, int index)
{
    struct rows *scratch[] = {&buffers->product, &buffers->turns, &buffers->partial_values, &buffers->partial_stats};
    return index < ACTIVATION_COUNT ? &buffers->activation[index] : scratch[index - ACTIVATION_COUNT];
}

static struct rows aligned_rows(int32_t width, bool is_bfloat16)
{
    struct rows rows = {NULL, 0, is_bfloat16};
    rows.stride = (int32_t)round_up(width, ROW_ALIGNMENT / (int64_t)rows_element_size(rows));
    return rows;
}

/* Sets all but the data pointers, and gives each buffer's size in the order of `buffer_at`. */
static void lay_out(struct buffers *buffers, const struct backend_config *config, const struct step_limits *limits,
                    size_t bytes[N_BUFFERS])
{
    const struct model_shape *shape = &config->shape;
    int32_t token_rows = matmul_padded_rows(limits->max_tokens), logit_rows = matmul_padded_rows(limits->max_logits);
    *buffers = (struct buffers){
        .product = aligned_rows(2 * shape->d_ffn, false),
        .turns = {.stride = shape->head_dim},
        .partial_values = {.stride = shape->n_heads * shape->head_dim},
        .partial_stats = {.stride = shape->n_heads * 2},
    };
    for (int which = 0; which < ACTIVATION_COUNT; which++) {
        bool is_matmul_output = which == ACTIVATION_RESIDUAL || which == ACTIVATION_QKV || which == ACTIVATION_LOGITS;
        buffers->activation[which] =
            aligned_rows(activation_width(shape, which), config->precision == PRECISION_BFLOAT16 && !is_matmul_output);
        *bytes++ = rows_bytes(buffers->activation[which], has_logit_rows(which) ? logit_rows : token_rows);
    }
    *bytes++ = rows_bytes(buffers->product, token_rows);
    *bytes++ = rows_bytes(buffers->turns, token_rows);
    *bytes++ = rows_bytes(buffers->partial_values, batch_max_partials(limits));
    *bytes = rows_bytes(buffers->partial_stats, batch_max_partials(limits));
}

size_t buffers_device_bytes(const struct backend_config *config, const struct step_limits *limits)
{
    struct buffers buffers;
    size_t bytes[N_BUFFERS], sum = 0;
    lay_out(&buffers, config, limits, bytes);
    for (int i = 0; i < N_BUFFERS; i++)
        sum += bytes[i];
    return sum;
}

bool buffers_open(struct buffers *buffers, const struct gpu *gpu, const struct backend_config *config,
                  const struct step_limits *limits, struct error *error)
{
    size_t bytes[N_BUFFERS];
    lay_out(buffers, config, limits, bytes);
    for (int i = 0; i < N_BUFFERS; i++) {
        void *data = gpu_allocate(gpu, bytes[i], "the activations (see --max-num-batched-tokens)", error);
        buffer_at(buffers, i)->data = data;
        if (!data || !cuda_ok(cudaMemsetAsync(data, 0, bytes[i], gpu->stream), "clearing the activations", error))
            return false;
    }
    return true;
}

void buffers_close(struct buffers *buffers)
{
    for (int i = 0; i < N_BUFFERS; i++)
        gpu_release(buffer_at(buffers, i)->data);
}

bool download_rows(const struct gpu *gpu, struct rows from, int32_t n_rows, int32_t width, float *to,
                   struct error *error)
{
    if (n_rows == 0)
        return true;
    void *copy = malloc(rows_bytes(from, n_rows));
    bool ok = copy ? gpu_download(gpu, copy, from.data, rows_bytes(from, n_rows), error) : fail_no_memory(error);
    for (int64_t row = 0; ok && row < n_rows; row++)
        for (int64_t at = row * from.stride; at < row * from.stride + width; at++)
            *to++ = from.is_bfloat16 ? bfloat16_to_float(((uint16_t *)copy)[at]) : ((float *)copy)[at];
    free(copy);
    return ok;
}
