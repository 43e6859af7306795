/* The pinned buffer, and its copy on the device, hold in order: an `attention_work` for each size of group, four arrays
 * of the bucket's length, the block table, and the items of the work lists. Only the last two move from step to step,
 * and kernels find the items through offsets in the headers. */
#include "kernels/cuda/batch.h"

#include <assert.h>
#include <stdlib.h>

enum {
    MOST_PARTIALS = 4096,                       /* a million keys being decoded against */
    NARROW_SPAN_ROWS = 4 * ATTENTION_WARP_ROWS, /* a span with more would fill most of a wide block */
    N_TOKEN_ARRAYS = 4,
};

int32_t batch_max_partials(const struct step_limits *limits)
{
    return (int32_t)MIN(limits->max_tokens * divide_up(limits->max_context, ATTENTION_SPLIT_KEYS), MOST_PARTIALS);
}

/* The size of an attend op's groups, if it is the first op to have it; otherwise 0. */
static int32_t new_group_size(const struct program *program, const struct op *op)
{
    int32_t group = op->kind == OP_ATTEND ? program_group_size(program, &op->attend) : 0;
    for (const struct op *earlier = program->op; group && earlier < op; earlier++)
        if (earlier->kind == OP_ATTEND && program_group_size(program, &earlier->attend) == group)
            return 0;
    return group;
}

size_t batch_device_bytes(const struct program *program, const struct step_limits *limits)
{
    int64_t n_integers = N_TOKEN_ARRAYS * bucket_for(limits->max_tokens).n_rows +
                         limits->max_spans * divide_up(limits->max_context, KV_BLOCK_TOKENS);
    size_t bytes = n_integers * sizeof(int32_t);
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        int64_t items_per_token = divide_up(new_group_size(program, op), ATTENTION_WARP_ROWS);
        int64_t n_items = (limits->max_tokens + (int64_t)batch_max_partials(limits)) * items_per_token;
        if (n_items > 0)
            bytes += sizeof(struct attention_work) + n_items * sizeof(struct attention_item) +
                     limits->max_tokens * sizeof(struct merge_item);
    }
    return bytes;
}

bool batch_open(struct batch *batch, const struct gpu *gpu, const struct backend_config *config,
                const struct step_limits *limits, struct error *error)
{
    const struct program *program = config->program;
    bool is_bfloat16 = config->precision == PRECISION_BFLOAT16;
    *batch = (struct batch){
        .gpu = gpu,
        .group = calloc(1 + program->n_ops, sizeof *batch->group),
        .wide_rows = ATTENTION_WARP_ROWS * (is_bfloat16 ? ATTENTION_WIDE_WARPS_BFLOAT16 : ATTENTION_WIDE_WARPS_FLOAT32),
        .max_partials = batch_max_partials(limits),
        .capacity = batch_device_bytes(program, limits),
    };
    if (!batch->group)
        return fail_no_memory(error);
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        int32_t group = new_group_size(program, op);
        if (group)
            batch->group[batch->n_groups++] = group;
    }
    batch->pinned = gpu_allocate_pinned(batch->capacity, error);
    batch->device = batch->pinned ? gpu_allocate(gpu, batch->capacity, "a step", error) : NULL;
    return batch->device != NULL;
}

void batch_close(struct batch *batch)
{
    gpu_release_pinned(batch->pinned);
    gpu_release(batch->device);
    free(batch->group);
}

struct packer {
    const struct batch *batch;
    size_t size;   /* so far */
    int32_t group; /* whose work is being listed */
};

static void *append(struct packer *packer, size_t bytes)
{
    assert(packer->size + bytes <= packer->batch->capacity);
    packer->size += bytes;
    return packer->batch->pinned + packer->size - bytes;
}

/* Returns where the array will be on the device. */
static const int32_t *append_padded(struct packer *packer, const int32_t *values, int32_t count, int32_t n_padded,
                                    int32_t padding)
{
    const int32_t *on_device = (const int32_t *)(packer->batch->device + packer->size);
    int32_t *to = append(packer, n_padded * sizeof *to);
    if (count > 0)
        memcpy(to, values, count * sizeof *to);
    for (int32_t i = count; i < n_padded; i++)
        to[i] = padding;
    return on_device;
}

static void append_item(struct packer *packer, struct work_list *list, const void *item, size_t size)
{
    memcpy(append(packer, size), item, size);
    list->count++;
}

/* `whole` is an item for all of a span's rows; its `n_splits` is 0 if the span takes the wide schedule. */
typedef void list_span_fn(struct packer *packer, struct work_list *list, struct attention_item whole);

/* Last rows first: they see the most keys, and a launch ends soonest if its longest blocks start first. */
static void list_wide(struct packer *packer, struct work_list *list, struct attention_item whole)
{
    struct attention_item item = whole;
    for (int32_t end = whole.n_rows; whole.n_splits == 0 && end > 0; end = item.first_row) {
        item.n_rows = MIN(packer->batch->wide_rows, end);
        item.first_row = end - item.n_rows;
        append_item(packer, list, &item, sizeof item);
    }
}

static void list_narrow(struct packer *packer, struct work_list *list, struct attention_item whole)
{
    struct attention_item item = whole;
    for (item.split = 0; item.split < whole.n_splits; item.split++)
        for (item.first_row = 0; item.first_row < whole.n_rows; item.first_row += ATTENTION_WARP_ROWS) {
            item.n_rows = MIN(ATTENTION_WARP_ROWS, whole.n_rows - item.first_row);
            append_item(packer, list, &item, sizeof item);
        }
}

static void list_merges(struct packer *packer, struct work_list *list, struct attention_item whole)
{
    for (int32_t i = 0; whole.n_splits > 0 && i < whole.n_rows / packer->group; i++) {
        struct merge_item item = {whole.first_token + i, whole.n_splits, whole.first_partial + i * whole.n_splits};
        append_item(packer, list, &item, sizeof item);
    }
}

static void append_list(struct packer *packer, const struct step *step, struct work_list *list, list_span_fn *list_span)
{
    const struct batch *batch = packer->batch;
    *list = (struct work_list){0, (int32_t)(batch->pinned + packer->size - (char *)list)};
    int32_t n_partials = 0;
    for (const struct span *span = step->span; span < step->span + step->n_spans; span++) {
        int32_t position = step->position[span->first_token], n_rows = span->n_tokens * packer->group;
        int32_t n_splits = (int32_t)divide_up(position + span->n_tokens, ATTENTION_SPLIT_KEYS);
        if ((span->n_tokens > 1 && n_rows > NARROW_SPAN_ROWS) ||
            n_partials + span->n_tokens * n_splits > batch->max_partials)
            n_splits = 0;
        struct attention_item whole = {
            .first_token = span->first_token,
            .first_position = position,
            .first_block = span->first_block,
            .n_rows = n_rows,
            .n_splits = n_splits,
            .first_partial = n_partials,
        };
        list_span(packer, list, whole);
        n_partials += span->n_tokens * n_splits;
    }
}

bool batch_send(struct batch *batch, const struct step *step, struct error *error)
{
    struct packer packer = {.batch = batch};
    struct attention_work *work = append(&packer, batch->n_groups * sizeof *work);
    batch->bucket = bucket_for(step->n_tokens);
    batch->n_logits = step->n_logits;

    /* Padding is token 0 at position 0, writes no KV and is in no span. Its results go unread. */
    int32_t n_rows = batch->bucket.n_rows;
    batch->token = append_padded(&packer, step->token, step->n_tokens, n_rows, 0);
    batch->position = append_padded(&packer, step->position, step->n_tokens, n_rows, 0);
    batch->kv_slot = append_padded(&packer, step->kv_slot, step->n_tokens, n_rows, -1);
    batch->logit_token = append_padded(&packer, step->logit_token, MIN(step->n_logits, step->n_tokens), n_rows, 0);
    batch->block_table = append_padded(&packer, step->block_table, step->n_table_blocks, step->n_table_blocks, 0);
    batch->has_wide = batch->has_narrow = false;
    for (int32_t i = 0; i < batch->n_groups; i++, work++) {
        packer.group = batch->group[i];
        append_list(&packer, step, &work->wide, list_wide);
        append_list(&packer, step, &work->narrow, list_narrow);
        append_list(&packer, step, &work->merges, list_merges);
        batch->has_wide |= work->wide.count > 0;
        batch->has_narrow |= work->narrow.count > 0;
    }
    return cuda_ok(
        cudaMemcpyAsync(batch->device, batch->pinned, packer.size, cudaMemcpyHostToDevice, batch->gpu->stream),
        "sending a step", error);
}

const struct attention_work *batch_work(const struct batch *batch, int32_t group)
{
    int32_t i = 0;
    while (batch->group[i] != group)
        i++;
    return (const struct attention_work *)batch->device + i;
}
