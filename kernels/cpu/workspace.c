#include "kernels/cpu/workspace.h"

struct kv_cache kv_cache_layout(const struct model_shape *shape, enum precision precision)
{
    struct kv_cache cache = {.format = precision == PRECISION_FLOAT32 ? FORMAT_FLOAT32 : FORMAT_BFLOAT16};
    cache.key_bytes = shape->head_dim / 2 * unit_bytes(cache.format);
    cache.value_row_bytes = divide_up(shape->head_dim, 2 * CHUNK) * unit_bytes(cache.format);
    cache.page_bytes = cache.key_bytes + KV_BLOCK_TOKENS * cache.value_row_bytes;
    cache.layer_bytes = shape->n_kv_heads * cache.page_bytes;
    /* With an even number of pages, one head's pages would crowd into a few of the processor's cache sets. */
    cache.block_bytes = ((int64_t)shape->n_layers * shape->n_kv_heads | 1) * cache.page_bytes;
    return cache;
}

struct carver {
    char *memory;
    size_t used;
};

static void *carve(struct carver *carver, int64_t count, size_t size)
{
    char *start = carver->memory ? carver->memory + carver->used : NULL;
    carver->used += round_up(count * (int64_t)size, 2 * CACHE_LINE);
    return start;
}

static int32_t group_size(const struct model_shape *shape)
{
    return shape->n_heads / shape->n_kv_heads;
}

size_t workspace_place(struct workspace *workspace, const struct step_limits *limits, char *memory)
{
    const struct model_shape *shape = &workspace->shape;
    struct carver carver = {memory, 0};
    int64_t max_tokens = limits->max_tokens;
    workspace->scratch = carve(&carver, pool_size(workspace->pool), SCRATCH_BYTES);
    workspace->rotations = carve(&carver, max_tokens * shape->head_dim, sizeof(float));
    workspace->bundle =
        carve(&carver, max_tokens * divide_up(group_size(shape), BUNDLE_QUERIES), sizeof(struct bundle));

    size_t largest_input = 0; /* in bytes, once rounded */
    for (enum activation which = 0; which < ACTIVATION_COUNT; which++) {
        bool tiled = which != ACTIVATION_RESIDUAL && which != ACTIVATION_QKV && which != ACTIVATION_LOGITS;
        bool for_logits = which == ACTIVATION_FINAL || which == ACTIVATION_LOGITS;
        int64_t n_chunks = chunks_in(activation_width(shape, which));
        /* An odd number of cache lines keeps a tile's plain rows in different cache sets. */
        int64_t row_floats = (tiled ? n_chunks : n_chunks | 1) * CHUNK;
        int64_t n_floats = round_up(for_logits ? limits->max_logits : max_tokens, TILE_ROWS) * row_floats;
        workspace->activation[which] = (struct rows){
            .data = carve(&carver, n_floats, sizeof(float)),
            .tile_stride = TILE_ROWS * row_floats,
            .row_stride = tiled ? CHUNK : row_floats,
            .chunk_stride = tiled ? TILE_CHUNK : CHUNK,
        };
        int64_t n_groups = n_floats / (TILE_ROWS * row_floats) * divide_up(row_floats, GROUP);
        if (tiled)
            largest_input = MAX(largest_input, MAX(n_floats * sizeof(uint16_t), n_groups * sizeof(struct int8_group)));
    }
    workspace->rounded_input = carve(&carver, 1, largest_input);
    workspace->piece = carve(&carver, MAX_PIECES, sizeof(struct partial));
    return carver.used;
}

static void add_bundles(struct workspace *workspace, struct span tokens, int32_t first_row)
{
    int32_t group = group_size(&workspace->shape), n_queries = tokens.n_tokens * group;
    for (int32_t query = 0; query < n_queries; query += BUNDLE_QUERIES) {
        int32_t end = MIN(query + BUNDLE_QUERIES, n_queries);
        workspace->bundle[workspace->n_bundles++] = (struct bundle){
            .first_token = tokens.first_token,
            .first_row = first_row,
            .first_block = tokens.first_block,
            .first_query = query,
            .n_queries = end - query,
            .n_keys = workspace->step->position[tokens.first_token + (end - 1) / group] + 1,
        };
    }
}

void workspace_begin_step(struct workspace *workspace, const struct step *step)
{
    workspace->step = step;
    workspace->n_rows = step->n_tokens;
    workspace->narrowed = workspace->has_rotations = false;
    workspace->n_bundles = 0;
    for (int32_t i = 0; i < step->n_spans; i++)
        add_bundles(workspace, step->span[i], step->span[i].first_token);
}

void workspace_narrow(struct workspace *workspace)
{
    const struct step *step = workspace->step;
    const int32_t *token = step->logit_token;
    workspace->n_rows = step->n_logits;
    workspace->narrowed = true;

    workspace->n_bundles = 0;
    const struct span *span = step->span;
    for (int32_t row = 0, count; row < step->n_logits; row += count) {
        while (token[row] >= span->first_token + span->n_tokens)
            span++;
        int32_t most = MIN(span->first_token + span->n_tokens - token[row], step->n_logits - row);
        for (count = 1; count < most && token[row + count] == token[row] + count;)
            count++;
        add_bundles(workspace, (struct span){token[row], count, span->first_block}, row);
    }

    const struct rows *residual = &workspace->activation[ACTIVATION_RESIDUAL];
    for (int32_t row = 0; row < step->n_logits; row++)
        if (token[row] != row)
            memcpy(row_start(residual, row), row_start(residual, token[row]), workspace->shape.d_model * sizeof(float));
}

static float *element(const struct rows *rows, int32_t row, int32_t column)
{
    return row_start(rows, row) + column / CHUNK * rows->chunk_stride + column % CHUNK;
}

void workspace_write(struct workspace *workspace, enum activation which, const float *rows, int32_t n_rows)
{
    int64_t width = activation_width(&workspace->shape, which);
    for (int32_t row = 0; row < n_rows; row++)
        for (int32_t column = 0; column < round_up(width, CHUNK); column++)
            *element(&workspace->activation[which], row, column) = column < width ? rows[row * width + column] : 0.0f;
}

void workspace_read(const struct workspace *workspace, enum activation which, float *rows, int32_t n_rows)
{
    int64_t width = activation_width(&workspace->shape, which);
    for (int32_t row = 0; row < n_rows; row++)
        for (int32_t column = 0; column < width; column++)
            rows[row * width + column] = *element(&workspace->activation[which], row, column);
}
