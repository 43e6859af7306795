#include "kernels/cuda/batch.h"

#include <assert.h>

enum {
    MOST_PARTIALS = 4096,                       /* a million keys being decoded against */
    NARROW_SPAN_ROWS = 4 * ATTENTION_WARP_ROWS, /* a span with more would fill most of a wide block */
    N_TOKEN_ARRAYS = 4,
};

int32_t batch_max_partials(const struct step_limits *limits)
{
    return (int32_t)MIN(limits->max_tokens * divide_up(limits->max_context, ATTENTION_SPLIT_KEYS), MOST_PARTIALS);
}

size_t batch_device_bytes(const struct model_shape *shape, const struct step_limits *limits)
{
    int64_t items_per_token = divide_up(shape->n_heads / shape->n_kv_heads, ATTENTION_WARP_ROWS);
    int64_t n_items = (limits->max_tokens + (int64_t)batch_max_partials(limits)) * items_per_token;
    int64_t n_integers = N_TOKEN_ARRAYS * bucket_for(limits->max_tokens).n_rows +
                         limits->max_spans * divide_up(limits->max_context, KV_BLOCK_TOKENS);
    return sizeof(struct attention_work) + n_integers * sizeof(int32_t) + n_items * sizeof(struct attention_item) +
           limits->max_tokens * sizeof(struct merge_item);
}

bool batch_open(struct batch *batch, const struct gpu *gpu, const struct backend_config *config,
                const struct step_limits *limits, struct error *error)
{
    bool is_bfloat16 = config->precision == PRECISION_BFLOAT16;
    *batch = (struct batch){
        .gpu = gpu,
        .group = config->shape.n_heads / config->shape.n_kv_heads,
        .wide_rows = ATTENTION_WARP_ROWS * (is_bfloat16 ? ATTENTION_WIDE_WARPS_BFLOAT16 : ATTENTION_WIDE_WARPS_FLOAT32),
        .max_partials = batch_max_partials(limits),
        .capacity = batch_device_bytes(&config->shape, limits),
    };
    batch->pinned = gpu_allocate_pinned(batch->capacity, error);
    batch->device = batch->pinned ? gpu_allocate(gpu, batch->capacity, "a step", error) : NULL;
    return batch->device != NULL;
}

void batch_close(struct batch *batch)
{
    gpu_release_pinned(batch->pinned);
    gpu_release(batch->device);
}

struct packer {
    const struct batch *batch;
    size_t size; /* so far */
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
    for (int32_t i = 0; whole.n_splits > 0 && i < whole.n_rows / packer->batch->group; i++) {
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
        int32_t position = step->position[span->first_token], n_rows = span->n_tokens * batch->group;
        int32_t n_splits = (int32_t)divide_up(position + span->n_tokens, ATTENTION_SPLIT_KEYS);
        if ((span->n_tokens > 1 && n_rows > NARROW_SPAN_ROWS) ||
            n_partials + span->n_tokens * n_splits > batch->max_partials)
            n_splits = 0;
        list_span(packer, list,
                  (struct attention_item){span->first_token, position, span->first_block, 0, n_rows, 0, n_splits,
                                          n_partials});
        n_partials += span->n_tokens * n_splits;
    }
}

bool batch_send(struct batch *batch, const struct step *step, struct error *error)
{
    struct packer packer = {batch, 0};
    struct attention_work *work = append(&packer, sizeof *work);
    batch->work = (const struct attention_work *)batch->device;
    batch->bucket = bucket_for(step->n_tokens);
    batch->n_logits = step->n_logits;

    /* Padding is token 0 at position 0, writes no KV and is in no span. Its results go unread. */
    int32_t n_rows = batch->bucket.n_rows;
    batch->token = append_padded(&packer, step->token, step->n_tokens, n_rows, 0);
    batch->position = append_padded(&packer, step->position, step->n_tokens, n_rows, 0);
    batch->kv_slot = append_padded(&packer, step->kv_slot, step->n_tokens, n_rows, -1);
    batch->logit_token = append_padded(&packer, step->logit_token, MIN(step->n_logits, step->n_tokens), n_rows, 0);
    batch->block_table = append_padded(&packer, step->block_table, step->n_table_blocks, step->n_table_blocks, 0);
    append_list(&packer, step, &work->wide, list_wide);
    append_list(&packer, step, &work->narrow, list_narrow);
    append_list(&packer, step, &work->merges, list_merges);
    batch->has_wide = work->wide.count > 0;
    batch->has_narrow = work->narrow.count > 0;
    return cuda_ok(
        cudaMemcpyAsync(batch->device, batch->pinned, packer.size, cudaMemcpyHostToDevice, batch->gpu->stream),
        "sending a step", error);
}
