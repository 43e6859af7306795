/* Shares a step's rows among the pool's threads. One thread does a whole stage of a row, in a workspace that is
 * allocated at the start, so neither the thread count nor the other rows can change a result. Rows with hooks go in
 * groups of as many as there are workspaces: the pool edits them, the calling thread runs their hooks, and the pool
 * draws. */
#include "kernels/cpu/sampler/sampler.h"

#include <stdlib.h>

#include "kernels/cpu/runtime/instruction_set.h"
#include "kernels/cpu/sampler/row.h"

struct cpu_sampler {
    struct pool *pool;
    int32_t max_top;
    int32_t n_workspaces;            /* one for each thread */
    struct row_workspace *workspace; /* [n_workspaces] */
    int32_t *hooked_row;             /* [n_workspaces] the row that each workspace holds while hooks run */
};

struct batch {
    struct cpu_sampler *sampler;
    const struct step *step;
    const float *logits;
    int64_t stride;
};

static const struct tile_ops *tile_ops_for(enum instruction_set set)
{
    switch (set) {
#ifdef __x86_64__
    case INSTRUCTION_SET_AVX2:
        return &tile_ops_avx2;
    case INSTRUCTION_SET_AVX512:
    case INSTRUCTION_SET_AVX512_VNNI:
    case INSTRUCTION_SET_AVX512_BF16:
        return &tile_ops_avx512;
#elif defined(__aarch64__)
    case INSTRUCTION_SET_NEON:
    case INSTRUCTION_SET_NEON_DOT:
        return &tile_ops_neon;
#endif
    default:
        return &tile_ops_c;
    }
}

static bool allocate_workspaces(struct cpu_sampler *sampler, const struct tile_ops *ops, int32_t n_vocab)
{
    int32_t count = pool_size(sampler->pool);
    sampler->workspace = calloc(count, sizeof *sampler->workspace);
    sampler->hooked_row = calloc(count, sizeof *sampler->hooked_row);
    if (!sampler->workspace || !sampler->hooked_row)
        return false;
    sampler->n_workspaces = count;
    for (int32_t i = 0; i < count; i++)
        if (!row_workspace_init(&sampler->workspace[i], ops, n_vocab))
            return false;
    return true;
}

struct cpu_sampler *cpu_sampler_create(int32_t n_vocab, const struct step_limits *limits, const char *instruction_set,
                                       struct pool *pool, struct error *error)
{
    enum instruction_set set;
    if (!instruction_set_choose(instruction_set, &set, error))
        return NULL;
    if (n_vocab < 1 || n_vocab > SAMPLE_MAX_VOCAB) {
        error_fill(error, ERROR_INVALID, NULL, "the vocabulary has %d tokens, and the sampler takes 1 to %d", n_vocab,
                   SAMPLE_MAX_VOCAB);
        return NULL;
    }
    struct cpu_sampler *sampler = calloc(1, sizeof *sampler);
    if (sampler) {
        sampler->pool = pool;
        sampler->max_top = limits->max_top;
        if (allocate_workspaces(sampler, tile_ops_for(set), n_vocab))
            return sampler;
    }
    cpu_sampler_free(sampler);
    (void)fail_no_memory(error);
    return NULL;
}

void cpu_sampler_free(struct cpu_sampler *sampler)
{
    if (!sampler)
        return;
    for (int32_t i = 0; i < sampler->n_workspaces; i++)
        row_workspace_free(&sampler->workspace[i]);
    free(sampler->workspace);
    free(sampler->hooked_row);
    free(sampler);
}

static void edit(const struct batch *batch, int32_t row, int32_t workspace)
{
    enum sample_status status =
        row_edit(&batch->sampler->workspace[workspace], &batch->step->row[row], batch->logits, batch->stride);
    batch->step->result[row] = (struct sample_result){.status = status};
}

static void draw(const struct batch *batch, int32_t row, int32_t workspace)
{
    const struct step *step = batch->step;
    struct sample_result *result = &step->result[row];
    struct token_logprob *top = step->row[row].n_top > 0 ? step->top + (size_t)row * batch->sampler->max_top : NULL;
    if (result->status == SAMPLE_OK)
        result->status = row_draw(&batch->sampler->workspace[workspace], &step->row[row], result, top);
}

static void sample_unhooked(void *context, int32_t row, int32_t thread)
{
    const struct batch *batch = context;
    if (row_has_hook(&batch->step->row[row]))
        return;
    edit(batch, row, thread);
    draw(batch, row, thread);
}

static void edit_hooked(void *context, int32_t workspace, int32_t thread)
{
    (void)thread;
    const struct batch *batch = context;
    edit(batch, batch->sampler->hooked_row[workspace], workspace);
}

static void draw_hooked(void *context, int32_t workspace, int32_t thread)
{
    (void)thread;
    const struct batch *batch = context;
    draw(batch, batch->sampler->hooked_row[workspace], workspace);
}

/* Only the hooks themselves are confined to this thread. */
static void sample_hooked(struct batch *batch, int32_t count)
{
    struct cpu_sampler *sampler = batch->sampler;
    pool_for(sampler->pool, count, edit_hooked, batch);
    for (int32_t i = 0; i < count; i++) {
        const struct sample_row *row = &batch->step->row[sampler->hooked_row[i]];
        struct sample_result *result = &batch->step->result[sampler->hooked_row[i]];
        if (result->status == SAMPLE_OK && !row->hook(row->hook_context, sampler->workspace[i].edited.copies))
            result->status = SAMPLE_HOOK_FAILED;
    }
    pool_for(sampler->pool, count, draw_hooked, batch);
}

void cpu_sampler_run(struct cpu_sampler *sampler, const struct step *step, const float *logits, int64_t stride)
{
    struct batch batch = {sampler, step, logits, stride};
    pool_for(sampler->pool, step->n_rows, sample_unhooked, &batch);
    for (int32_t row = 0; row < step->n_rows;) {
        int32_t count = 0;
        for (; row < step->n_rows && count < sampler->n_workspaces; row++)
            if (row_has_hook(&step->row[row]))
                sampler->hooked_row[count++] = row;
        sample_hooked(&batch, count);
    }
}
