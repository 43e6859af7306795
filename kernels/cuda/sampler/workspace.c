#include "kernels/cuda/sampler/workspace.h"

#include <stdlib.h>

#include "base/util.h"
#include "kernels/sample_math.h"

size_t staged_bytes(size_t count, size_t size)
{
    return round_up(count * size, STAGING_ALIGNMENT);
}

size_t staged_row_bytes(const struct cuda_sampler *sampler, int32_t n_edits, bool has_bias, bool has_mask)
{
    size_t edits =
        staged_bytes(n_edits, sizeof(struct token_edit)) + staged_bytes(sampler->n_tiles + 1, sizeof(int32_t));
    return (n_edits > 0 ? edits : 0) + (has_bias ? staged_bytes(sampler->padded_vocab, sizeof(float)) : 0) +
           (has_mask ? staged_bytes(sampler->padded_vocab / 32, sizeof(uint32_t)) : 0);
}

static void set_sizes(struct cuda_sampler *sampler)
{
    int32_t n_vocab = sampler->config.n_vocab, max_rows = sampler->config.limits.max_logits;
    sampler->n_tiles = (int32_t)divide_up(n_vocab, TILE_TOKENS);
    sampler->padded_vocab = round_up(n_vocab, TILE_TOKENS);
    sampler->n_biases = MIN(max_rows, MOST_CACHED_BIASES);
    sampler->n_hooked = MIN(max_rows, MOST_HOOKED_ROWS);
    sampler->staging_bytes = staged_bytes(max_rows, sizeof(struct device_row)) +
                             TASK_LISTS * staged_bytes(TASKS_PER_ROW * max_rows, sizeof(struct view_task)) +
                             MIN(max_rows, STAGED_FULL_ROWS) * staged_row_bytes(sampler, n_vocab, true, true);
}

/* Hands out the parts of one allocation. With no base it only measures. */
struct carver {
    char *base;
    size_t used;
};

static void *carve(struct carver *carver, size_t count, size_t size)
{
    size_t offset = carver->used;
    carver->used += round_up(count * size, 256);
    return carver->base ? carver->base + offset : NULL;
}

static size_t carve_device(struct cuda_sampler *sampler)
{
    struct carver carver = {sampler->device, 0};
    size_t max_rows = sampler->config.limits.max_logits;
    sampler->device_staging = carve(&carver, sampler->staging_bytes, 1);
    sampler->copy = carve(&carver, max_rows * sampler->padded_vocab, sizeof *sampler->copy);
    sampler->bias = carve(&carver, sampler->n_biases * sampler->padded_vocab, sizeof *sampler->bias);
    sampler->mass = carve(&carver, max_rows * sampler->n_tiles, sizeof *sampler->mass);
    sampler->peak = carve(&carver, max_rows * VIEW_COUNT * sampler->n_tiles, sizeof *sampler->peak);
    sampler->tally = carve(&carver, max_rows * TALLY_BINS, sizeof *sampler->tally);
    sampler->copied = carve(&carver, max_rows * sampler->n_tiles, sizeof *sampler->copied);
    return carver.used;
}

static size_t carve_pinned(struct cuda_sampler *sampler)
{
    struct carver carver = {sampler->pinned, 0};
    size_t max_rows = sampler->config.limits.max_logits;
    sampler->staging = carve(&carver, sampler->staging_bytes, 1);
    sampler->hooked = carve(&carver, sampler->n_hooked * sampler->padded_vocab, sizeof *sampler->hooked);
    sampler->result = carve(&carver, max_rows, sizeof *sampler->result);
    sampler->top = carve(&carver, max_rows * sampler->config.limits.max_top, sizeof *sampler->top);
    sampler->named = carve(&carver, max_rows * sampler->config.limits.max_top, sizeof *sampler->named);
    sampler->kept = carve(&carver, max_rows * sampler->padded_vocab / 32, sizeof *sampler->kept);
    return carver.used;
}

size_t cuda_sampler_device_bytes(int32_t n_vocab, const struct step_limits *limits)
{
    struct cuda_sampler sampler = {.config = {.n_vocab = n_vocab, .limits = *limits}};
    set_sizes(&sampler);
    return carve_device(&sampler);
}

/* A call that fails promises nothing about its output, so each handle is kept only after success. */
static bool allocate(struct cuda_sampler *sampler, struct error *error)
{
    void *memory;
    if (!cuda_ok(cudaMalloc(&memory, carve_device(sampler)), "allocating the sampler's memory", error))
        return false;
    sampler->device = memory;
    carve_device(sampler);
    if (!cuda_ok(cudaMallocHost(&memory, carve_pinned(sampler)), "allocating the sampler's pinned memory", error))
        return false;
    sampler->pinned = memory;
    carve_pinned(sampler);

    cudaStream_t stream;
    if (!cuda_ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating the sampler's stream", error))
        return false;
    sampler->upload_stream = stream;
    cudaEvent_t event;
    if (!cuda_ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating the sampler's event", error))
        return false;
    sampler->uploaded = event;
    return true;
}

struct cuda_sampler *cuda_sampler_create(const struct cuda_sampler_config *config, struct error *error)
{
    if (config->n_vocab < 1 || config->n_vocab > SAMPLE_MAX_VOCAB) {
        error_fill(error, ERROR_INVALID, NULL, "the sampler takes 1 to %d tokens, not a vocabulary of %d",
                   SAMPLE_MAX_VOCAB, config->n_vocab);
        return NULL;
    }
    struct cuda_sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler) {
        (void)fail_no_memory(error);
        return NULL;
    }
    sampler->config = *config;
    set_sizes(sampler);
    if (allocate(sampler, error))
        return sampler;
    cuda_sampler_free(sampler);
    return NULL;
}

void cuda_sampler_free(struct cuda_sampler *sampler)
{
    if (!sampler)
        return;
    if (sampler->upload_stream) {
        cuda_ignore(cudaStreamSynchronize(sampler->upload_stream)); /* a failed step may have left uploads behind */
        cuda_ignore(cudaStreamDestroy(sampler->upload_stream));
    }
    if (sampler->uploaded)
        cuda_ignore(cudaEventDestroy(sampler->uploaded));
    if (sampler->pinned)
        cuda_ignore(cudaFreeHost(sampler->pinned));
    cuda_ignore(cudaFree(sampler->device));
    free(sampler);
}
