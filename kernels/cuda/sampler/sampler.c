/* A step: first the round trip of the rows that have hooks, then all rows together. */
#include "kernels/cuda/sampler/sampler.h"

#include "base/util.h"
#include "kernels/cuda/sampler/wave.h"
#include "kernels/sample_math.h"

static bool has_hook(const struct sample_row *row)
{
    return row->hook && row->scored_token < 0;
}

static enum sample_status run_hook(const struct sample_row *row, float *logits, int32_t n_vocab)
{
    if (!row->hook(row->hook_context, logits))
        return SAMPLE_HOOK_FAILED;
    int32_t n_invalid = 0;
    for (int32_t token = 0; token < n_vocab; token++) {
        n_invalid += logits[token] != logits[token];
        logits[token] = MIN(logits[token], FLT_MAX);
    }
    return n_invalid > 0 ? SAMPLE_NOT_A_NUMBER : SAMPLE_OK;
}

/* Between a row's copy on the device and a place in `hooked`. */
static bool move_hooked(const struct cuda_sampler *sampler, int32_t index, int32_t place, enum cudaMemcpyKind direction,
                        struct error *error)
{
    float *device = sampler->copy + index * sampler->padded_vocab;
    float *host = sampler->hooked + place * sampler->padded_vocab;
    bool to_host = direction == cudaMemcpyDeviceToHost;
    return cuda_ok(cudaMemcpyAsync(to_host ? host : device, to_host ? device : host,
                                   sampler->config.n_vocab * sizeof *host, direction, sampler->config.stream),
                   "copying logits for a plug-in", error);
}

/* Leaves each row's status in its result and, unless it failed, its logits in its copy. */
static bool run_hooks(struct wave *wave, const int32_t *indices, int32_t count, struct error *error)
{
    const struct cuda_sampler *sampler = wave->sampler;
    for (int32_t i = 0; i < count; i++)
        if (!wave_add(wave, indices[i], STAGE_BEFORE_HOOK, error))
            return false;
    if (!wave_launch(wave, error))
        return false;
    for (int32_t i = 0; i < count; i++)
        if (!move_hooked(sampler, indices[i], i, cudaMemcpyDeviceToHost, error))
            return false;
    if (!wave_wait(wave, error))
        return false;

    for (int32_t i = 0; i < count; i++) {
        struct sample_result *result = &sampler->result[indices[i]];
        if (result->status == SAMPLE_OK)
            result->status = run_hook(&wave->step->row[indices[i]], sampler->hooked + i * sampler->padded_vocab,
                                      sampler->config.n_vocab);
        if (result->status == SAMPLE_OK && !move_hooked(sampler, indices[i], i, cudaMemcpyHostToDevice, error))
            return false;
    }
    return true;
}

bool cuda_sampler_enqueue(struct cuda_sampler *sampler, const struct step *step, struct error *error)
{
    struct wave wave = {.sampler = sampler, .step = step};
    for (int32_t index = 0; index < step->n_rows;) {
        int32_t hooked[MOST_HOOKED_ROWS], count = 0;
        for (; index < step->n_rows && count < sampler->n_hooked; index++)
            if (has_hook(&step->row[index]))
                hooked[count++] = index;
        if (count > 0 && !run_hooks(&wave, hooked, count, error))
            return false;
    }
    for (int32_t index = 0; index < step->n_rows; index++) {
        bool hooked = has_hook(&step->row[index]);
        if (hooked && sampler->result[index].status != SAMPLE_OK)
            continue;
        if (!wave_add(&wave, index, hooked ? STAGE_AFTER_HOOK : STAGE_WHOLE, error))
            return false;
    }
    return wave_launch(&wave, error);
}

static void collect_reports(const struct cuda_sampler *sampler, const struct sample_row *row, size_t index)
{
    for (int32_t i = 0; i < row->n_named; i++)
        row->named[i].logprob = sampler->named[index * sampler->config.limits.max_top + i].logprob;
    if (row->kept && row->scored_token < 0)
        memcpy(row->kept, sampler->kept + index * sampler->padded_vocab / 32,
               mask_words(sampler->config.n_vocab) * sizeof *row->kept);
}

bool cuda_sampler_collect(struct cuda_sampler *sampler, const struct step *step, struct error *error)
{
    size_t max_top = sampler->config.limits.max_top;
    for (int32_t index = 0; index < step->n_rows; index++) {
        struct sample_result result = sampler->result[index];
        /* The engine indexes tables with these. */
        if (result.status == SAMPLE_OK && (result.token < 0 || result.token >= sampler->config.n_vocab ||
                                           result.n_top > MAX(step->row[index].n_top, 0)))
            return fail_as(error, ERROR_SYSTEM, "the GPU's sampler gave an impossible result");
        step->result[index] = result;
        if (result.n_top > 0)
            memcpy(step->top + index * max_top, sampler->top + index * max_top, result.n_top * sizeof *step->top);
        if (result.status == SAMPLE_OK)
            collect_reports(sampler, &step->row[index], index);
    }
    return true;
}
