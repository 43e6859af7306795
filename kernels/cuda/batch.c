/* The pinned buffer, and its copy on the device, hold in order: the adapters, the counts, an `attention_work` for each
 * shape, the arrays of the bucket's length, the block tables, and the items of the work lists. Only the last two move
 * from step to step, and kernels find them through offsets in the headers. */
#include "kernels/cuda/batch.h"

#include <assert.h>
#include <stdlib.h>

enum {
    MOST_PARTIALS = 16384, /* four million keys being decoded against */
    LEAST_PARTIALS = 1024,
    MOST_PARTIAL_BYTES = 256 << 20,
    NARROW_SPAN_ROWS = 4 * ATTENTION_NARROW_ROWS, /* a span with more is better served by a wide block */
    LEAST_SPLITS_TO_CUT = 3,
    N_TOKEN_ARRAYS = 7,
};

int32_t batch_max_partials(const struct program *program, const struct step_limits *limits)
{
    int64_t bytes_each = 1;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        if (op->kind == OP_ATTEND)
            bytes_each = MAX(bytes_each, program->value[op->output].width * (int64_t)sizeof(float));
    int64_t most = MIN(MAX(MOST_PARTIAL_BYTES / bytes_each, LEAST_PARTIALS), MOST_PARTIALS);
    return (int32_t)MIN(limits->max_tokens * divide_up(limits->max_context, ATTENTION_SPLIT_KEYS), most);
}

struct work_shape work_shape_of(const struct gpu *gpu, const struct kv_cache *cache, const struct attend_op *op)
{
    return (struct work_shape){
        .group = op->n_heads / cache->shape.n_kv_heads,
        .n_kv_heads = cache->shape.n_kv_heads,
        .window = cache->shape.window,
        .wide_rows = attention_choose(cache, true, gpu->shared_bytes).n_rows,
    };
}

/* Or `n_shapes`. */
static int32_t find_shape(const struct batch *batch, struct work_shape shape)
{
    int32_t i = 0;
    while (i < batch->n_shapes && memcmp(&batch->shape[i], &shape, sizeof shape) != 0)
        i++;
    return i;
}

const struct attention_work *batch_work(const struct batch *batch, struct work_shape shape)
{
    return batch->work + find_shape(batch, shape);
}

bool batch_open(struct batch *batch, const struct gpu *gpu, const struct backend_config *config,
                const struct kv_cache *cache, struct error *error)
{
    const struct program *program = config->program;
    *batch = (struct batch){
        .max_adapters = config->adapters.max_in_step,
        .gpu = gpu,
        .shape = calloc(1 + program->n_ops, sizeof *batch->shape),
        .has_states = program->n_states > 0,
    };
    if (!batch->shape)
        return fail_no_memory(error);
    for (int32_t i = 1; i <= program->n_caches; i++)
        batch->has_windows |= program->cache[i].window > 0;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        if (op->kind != OP_ATTEND)
            continue;
        struct work_shape shape = work_shape_of(gpu, &cache[op->attend.cache], &op->attend);
        if (find_shape(batch, shape) == batch->n_shapes)
            batch->shape[batch->n_shapes++] = shape;
    }
    return true;
}

size_t batch_device_bytes(const struct batch *batch, const struct program *program, const struct step_limits *limits)
{
    int64_t n_table_blocks = limits->max_spans * divide_up(limits->max_context, KV_BLOCK_TOKENS);
    int64_t n_integers =
        N_TOKEN_ARRAYS * bucket_for(limits->max_tokens).n_rows + (1 + batch->has_windows) * n_table_blocks;
    size_t bytes = sizeof(struct step_counts) + n_integers * sizeof(int32_t) + limits->max_spans * sizeof(struct span) +
                   (1 + batch->max_adapters) * sizeof(device_adapter);
    for (int32_t i = 0; i < batch->n_shapes; i++) {
        int64_t items_per_token = divide_up(batch->shape[i].group, ATTENTION_NARROW_ROWS);
        int64_t n_items = (limits->max_tokens + (int64_t)batch_max_partials(program, limits)) * items_per_token;
        bytes += sizeof(struct attention_work) + n_items * sizeof(struct attention_item) +
                 limits->max_tokens * sizeof(struct merge_item);
    }
    return bytes;
}

bool batch_allocate(struct batch *batch, const struct program *program, const struct step_limits *limits,
                    struct error *error)
{
    batch->max_partials = batch_max_partials(program, limits);
    batch->max_spans = limits->max_spans;
    batch->capacity = batch_device_bytes(batch, program, limits);
    batch->pinned = gpu_allocate_pinned(batch->capacity, error);
    batch->device = batch->pinned ? gpu_allocate(batch->gpu, batch->capacity, "a step", error) : NULL;
    return batch->device != NULL;
}

void batch_close(struct batch *batch)
{
    gpu_release_pinned(batch->pinned);
    gpu_release(batch->device);
    free(batch->shape);
}

struct packer {
    struct batch *batch;
    const struct step *step;
    size_t size;             /* so far */
    struct work_shape shape; /* whose work is being listed */
};

static void *append(struct packer *packer, size_t bytes)
{
    assert(packer->size + bytes <= packer->batch->capacity);
    packer->size += bytes;
    return packer->batch->pinned + packer->size - bytes;
}

static const void *on_device(const struct packer *packer, const void *pinned)
{
    return packer->batch->device + ((const char *)pinned - packer->batch->pinned);
}

static int32_t *append_padded(struct packer *packer, const int32_t *values, int32_t count, int32_t n_padded,
                              int32_t padding)
{
    int32_t *to = append(packer, n_padded * sizeof *to);
    if (count > 0)
        memcpy(to, values, count * sizeof *to);
    for (int32_t i = count; i < n_padded; i++)
        to[i] = padding;
    return to;
}

static const int32_t *append_rows(struct packer *packer, const int32_t *values, int32_t count, int32_t padding)
{
    return on_device(packer, append_padded(packer, values, count, packer->batch->bucket.n_rows, padding));
}

static void append_spans(struct packer *packer)
{
    struct batch *batch = packer->batch;
    const struct step *step = packer->step;
    int32_t *span_of = append_padded(packer, NULL, 0, batch->bucket.n_rows, -1);
    struct span *span = append(packer, batch->max_spans * sizeof *span);
    for (int32_t i = 0; i < step->n_spans; i++) {
        span[i] = step->span[i];
        for (int32_t token = 0; token < span[i].n_tokens; token++)
            span_of[span[i].first_token + token] = i;
    }
    batch->span_of = on_device(packer, span_of);
    batch->span = on_device(packer, span);
}

static void append_adapters_of_tokens(struct packer *packer)
{
    const struct step *step = packer->step;
    int32_t *adapter_of = append_padded(packer, NULL, 0, packer->batch->bucket.n_rows, 0);
    for (int32_t i = 0; i < step->n_spans; i++)
        for (int32_t token = 0; token < step->span[i].n_tokens; token++)
            adapter_of[step->span[i].first_token + token] = step->span[i].adapter;
    packer->batch->adapter_of = on_device(packer, adapter_of);
}

/* How one span is attended to. */
struct span_work {
    struct attention_item whole; /* for all of its rows; `n_splits` is 0 if it is not cut */
    int32_t first_split;
    bool is_narrow;
};

/* A span is cut into its splits if it has few rows, or too few blocks for the chip and a long way for each to go. */
static struct span_work plan_span(const struct packer *packer, const struct span *span, int32_t n_partials)
{
    struct work_shape shape = packer->shape;
    int32_t position = packer->step->position[span->first_token], n_rows = span->n_tokens * shape.group;
    int32_t first_split = shape.window ? MAX(position + 1 - shape.window, 0) / ATTENTION_SPLIT_KEYS : 0;
    int32_t n_splits = (int32_t)divide_up(position + span->n_tokens, ATTENTION_SPLIT_KEYS) - first_split;
    bool has_room = n_partials + (int64_t)span->n_tokens * n_splits <= packer->batch->max_partials;
    bool is_narrow = has_room && n_rows <= NARROW_SPAN_ROWS;
    int64_t n_blocks = divide_up(n_rows, shape.wide_rows) * shape.n_kv_heads;
    bool is_short_turn = 2 * n_blocks <= packer->batch->gpu->n_multiprocessors && n_splits >= LEAST_SPLITS_TO_CUT;
    struct attention_item whole = {
        .first_token = span->first_token,
        .first_position = position,
        .first_block = span->first_block,
        .n_rows = n_rows,
        .split = ALL_SPLITS,
        .partial = n_partials,
        .n_splits = is_narrow || (has_room && (is_short_turn || span->n_tokens == 1)) ? n_splits : 0,
    };
    return (struct span_work){whole, first_split, is_narrow};
}

static void append_item(struct packer *packer, struct work_list *list, const void *item, size_t size)
{
    memcpy(append(packer, size), item, size);
    list->count++;
}

/* Last rows first: they see the most keys, and a launch ends soonest if its longest blocks start first. */
static void list_items(struct packer *packer, struct work_list *list, struct span_work work, int32_t most_rows)
{
    struct attention_item item = work.whole;
    for (int32_t i = 0; i < MAX(work.whole.n_splits, 1); i++, item.partial++) {
        item.split = work.whole.n_splits ? work.first_split + i : ALL_SPLITS;
        for (int32_t end = work.whole.n_rows; end > 0; end = item.first_row) {
            item.n_rows = MIN(most_rows, end);
            item.first_row = end - item.n_rows;
            append_item(packer, list, &item, sizeof item);
        }
    }
}

typedef void list_span_fn(struct packer *packer, struct work_list *list, struct span_work work);

static void list_wide(struct packer *packer, struct work_list *list, struct span_work work)
{
    if (!work.is_narrow)
        list_items(packer, list, work, packer->shape.wide_rows);
}

static void list_narrow(struct packer *packer, struct work_list *list, struct span_work work)
{
    if (work.is_narrow)
        list_items(packer, list, work, ATTENTION_NARROW_ROWS);
}

static void list_merges(struct packer *packer, struct work_list *list, struct span_work work)
{
    struct attention_item whole = work.whole;
    for (int32_t i = 0; whole.n_splits > 0 && i < whole.n_rows / packer->shape.group; i++) {
        struct merge_item item = {whole.first_token + i, whole.n_splits, whole.partial + i * whole.n_splits};
        append_item(packer, list, &item, sizeof item);
    }
}

static void point_list_at(struct work_list *list, const void *items, int32_t count)
{
    *list = (struct work_list){count, (int32_t)((const char *)items - (char *)list)};
}

static void append_list(struct packer *packer, struct work_list *list, list_span_fn *list_span)
{
    const struct step *step = packer->step;
    point_list_at(list, append(packer, 0), 0);
    int32_t n_partials = 0;
    for (int32_t i = 0; i < step->n_spans; i++) {
        struct span_work work = plan_span(packer, &step->span[i], n_partials);
        list_span(packer, list, work);
        n_partials += step->span[i].n_tokens * work.whole.n_splits;
    }
}

static void append_work(struct packer *packer, struct attention_work *work)
{
    struct batch *batch = packer->batch;
    const struct step *step = packer->step;
    int32_t n_blocks = step->n_table_blocks;
    const int32_t *blocks = append_padded(packer, step->block_table, n_blocks, n_blocks, 0);
    const int32_t *window_blocks =
        batch->has_windows ? append_padded(packer, step->window_table, n_blocks, n_blocks, 0) : blocks;
    for (int32_t i = 0; i < batch->n_shapes; i++, work++) {
        packer->shape = batch->shape[i];
        point_list_at(&work->blocks, packer->shape.window ? window_blocks : blocks, n_blocks);
        append_list(packer, &work->wide, list_wide);
        append_list(packer, &work->narrow, list_narrow);
        append_list(packer, &work->merges, list_merges);
        batch->kind |= work->wide.count > 0 ? STEP_HAS_WIDE_ATTENTION : 0;
    }
}

/* Returns the bytes. Padding is token 0 at position 0, writes no KV and is in no span. Its results go unread. */
static size_t lay_out(struct batch *batch, const struct step *step, struct bucket bucket)
{
    struct packer packer = {.batch = batch, .step = step};
    assert(step->n_adapters <= batch->max_adapters);
    device_adapter *adapter = append(&packer, (1 + batch->max_adapters) * sizeof *adapter);
    for (int32_t i = 1; i <= step->n_adapters; i++)
        adapter[i] = (device_adapter)step->adapter[i];
    batch->adapter = on_device(&packer, adapter);
    batch->kind = step->n_adapters > 0 ? STEP_HAS_ADAPTERS : 0;
    struct step_counts *counts = append(&packer, sizeof *counts);
    struct attention_work *work = append(&packer, batch->n_shapes * sizeof *work);
    *counts = (struct step_counts){step->n_tokens, step->n_logits, step->n_spans};
    batch->counts = on_device(&packer, counts);
    batch->work = on_device(&packer, work);
    batch->bucket = bucket;
    batch->n_logits = step->n_logits;
    batch->token = append_rows(&packer, step->token, step->n_tokens, 0);
    batch->position = append_rows(&packer, step->position, step->n_tokens, 0);
    batch->kv_slot = append_rows(&packer, step->kv_slot, step->n_tokens, -1);
    batch->logit_token = append_rows(&packer, step->logit_token, MIN(step->n_logits, step->n_tokens), 0);
    if (batch->has_windows)
        batch->window_slot = append_rows(&packer, step->window_slot, step->n_tokens, -1);
    if (batch->has_states)
        append_spans(&packer);
    if (batch->max_adapters > 0)
        append_adapters_of_tokens(&packer);
    append_work(&packer, work);
    return packer.size;
}

void batch_pretend(struct batch *batch, struct bucket bucket, int32_t kind)
{
    lay_out(batch, &(struct step){0}, bucket);
    batch->kind = kind;
}

bool batch_send(struct batch *batch, const struct step *step, struct error *error)
{
    size_t bytes = lay_out(batch, step, bucket_for(step->n_tokens));
    return cuda_ok(cudaMemcpyAsync(batch->device, batch->pinned, bytes, cudaMemcpyHostToDevice, batch->gpu->stream),
                   "sending a step", error);
}
