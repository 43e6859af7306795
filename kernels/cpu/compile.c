#include "kernels/cpu/compile.h"

#include <stdlib.h>

/* Returns the bytes of a block. */
static int64_t lay_out_caches(const struct program *program, enum format format, struct kv_cache *caches)
{
    int64_t block_bytes = 0, n_pages = 0;
    for (int32_t i = 1; i <= program->n_caches; i++) {
        struct cache_shape shape = program->cache[i];
        struct kv_cache *cache = &caches[i];
        *cache = (struct kv_cache){
            .format = format,
            .n_kv_heads = shape.n_kv_heads,
            .head_dim = shape.head_dim,
            .key_bytes = shape.head_dim / 2 * unit_bytes(format),
            .value_row_bytes = divide_up(shape.head_dim, 2 * CHUNK) * unit_bytes(format),
        };
        cache->page_bytes = cache->key_bytes + KV_BLOCK_TOKENS * cache->value_row_bytes;
        block_bytes += shape.n_kv_heads * cache->page_bytes;
        n_pages += shape.n_kv_heads;
    }
    /* With an even number of pages, one head's pages would crowd into a few of the processor's cache sets. */
    if (n_pages % 2 == 0)
        block_bytes += MAX(caches[program->n_caches].page_bytes, CACHE_LINE);
    return block_bytes;
}

/* After the last attend op no token reads another's rows, so only those that lead to logits need go on. That op itself
 * needs only their queries. It spares a prompt nearly one layer. */
static int32_t find_narrowing_op(const struct program *program)
{
    for (int32_t i = program->n_ops - 1; i >= 0; i--) {
        enum op_kind kind = program->op[i].kind;
        if (kind != OP_NORM && kind != OP_LINEAR && kind != OP_SELECT)
            return kind == OP_ATTEND ? i : -1;
    }
    return -1;
}

bool compiled_open(struct compiled *compiled, const struct program *program, enum precision precision,
                   struct error *error)
{
    struct workspace *workspace = &compiled->workspace;
    compiled->program = program;
    compiled->placement = calloc(1 + program->n_values, sizeof *compiled->placement);
    workspace->value = calloc(1 + program->n_values, sizeof *workspace->value);
    workspace->cache = calloc(1 + program->n_caches, sizeof *workspace->cache);
    workspace->rotations = calloc(1 + program->n_ropes, sizeof *workspace->rotations);
    if (!compiled->placement || !workspace->value || !workspace->cache || !workspace->rotations)
        return fail_no_memory(error);

    for (int32_t i = 0; i < program->n_ops; i++)
        if (program->op[i].kind == OP_EMBED && program->value[program->op[i].output].is_multiplied) {
            fail_as(error, ERROR_INVALID, "the CPU back end cannot multiply an embedding that no norm has read");
            return program_fail_at(program, i, error);
        }
    enum format format = precision == PRECISION_FLOAT32 ? FORMAT_FLOAT32 : FORMAT_BFLOAT16;
    compiled->block_bytes = lay_out_caches(program, format, workspace->cache);
    compiled->narrowing_op = find_narrowing_op(program);
    return true;
}

void compiled_free(struct compiled *compiled)
{
    free(compiled->placement);
    free(compiled->workspace.value);
    free(compiled->workspace.cache);
    free(compiled->workspace.rotations);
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

static struct rows lay_out_rows(struct value value)
{
    bool tiled = value.is_multiplied;
    int64_t n_chunks = chunks_in(value.width);
    /* An odd number of cache lines keeps a tile's plain rows in different cache sets. */
    int64_t row_floats = (tiled ? n_chunks : n_chunks | 1) * CHUNK;
    return (struct rows){
        .tile_stride = TILE_ROWS * row_floats,
        .row_stride = tiled ? CHUNK : row_floats,
        .chunk_stride = tiled ? TILE_CHUNK : CHUNK,
        .width = value.width,
    };
}

static void place_values(struct compiled *compiled, const struct step_limits *limits, struct carver *carver)
{
    const struct program *program = compiled->program;
    struct workspace *workspace = &compiled->workspace;
    struct placement *placement = compiled->placement;
    int64_t most_chunks = 0; /* of a matmul's input */
    for (int32_t i = 1; i <= program->n_values; i++) {
        struct value value = program->value[i];
        int64_t n_tiles = divide_up(most_rows(limits, value.rows), TILE_ROWS);
        workspace->value[i] = lay_out_rows(value);
        placement[i].bytes = n_tiles * workspace->value[i].tile_stride * sizeof(float);
        if (value.is_multiplied)
            most_chunks = MAX(most_chunks, n_tiles * chunks_in(value.width));
    }
    program_place_values(program, placement);
    for (int32_t i = 1; i <= program->n_values; i++) {
        int32_t owner = placement[i].buffer;
        workspace->value[i].data = owner == i ? carve(carver, 1, placement[i].bytes) : workspace->value[owner].data;
    }
    const struct product_kernel *product = workspace->product;
    workspace->rounded_input = carve(carver, product->round_tile ? most_chunks : 0, product->chunk_bytes);
}

size_t compiled_place(struct compiled *compiled, const struct step_limits *limits, char *memory)
{
    const struct program *program = compiled->program;
    struct workspace *workspace = &compiled->workspace;
    struct carver carver = {memory, 0};
    int64_t max_tokens = limits->max_tokens, largest_group = 0;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        if (op->kind == OP_ATTEND)
            largest_group = MAX(largest_group, program_group_size(program, &op->attend));

    workspace->scratch = carve(&carver, pool_size(workspace->pool), SCRATCH_BYTES);
    for (int32_t i = 1; i <= program->n_ropes; i++)
        workspace->rotations[i].data = carve(&carver, max_tokens * program->rope[i].head_dim, sizeof(float));
    workspace->bundle = carve(&carver, max_tokens * divide_up(largest_group, BUNDLE_QUERIES), sizeof(struct bundle));
    place_values(compiled, limits, &carver);
    workspace->partial = carve(&carver, MAX_PARTIALS, sizeof(struct partial));
    return carver.used;
}

void compiled_place_caches(struct compiled *compiled, char *memory)
{
    for (int32_t i = 1; i <= compiled->program->n_caches; i++) {
        struct kv_cache *cache = &compiled->workspace.cache[i];
        cache->data = memory;
        cache->block_bytes = compiled->block_bytes;
        memory += cache->n_kv_heads * cache->page_bytes;
    }
}

void compiled_begin_step(struct compiled *compiled, const struct bound_program *bound, const struct step *step)
{
    struct workspace *workspace = &compiled->workspace;
    workspace->bound = bound;
    workspace->step = step;
    workspace->is_narrowed = false;
    workspace->bundled_group = 0;
    for (int32_t i = 1; i <= compiled->program->n_ropes; i++)
        workspace->rotations[i].is_filled = false;
}

/* Values that outlive the op have their wanted rows moved to the front. Its own input stays: it reads that by token. */
void compiled_narrow(struct compiled *compiled)
{
    struct workspace *workspace = &compiled->workspace;
    const struct step *step = workspace->step;
    int32_t at = compiled->narrowing_op;
    if (compiled->placement[compiled->program->op[at].input].lifetime.last > at)
        return;
    for (int32_t i = 1; i <= compiled->program->n_values; i++) {
        struct lifetime lifetime = compiled->placement[i].lifetime;
        for (int32_t row = 0; lifetime.first < at && lifetime.last > at && row < step->n_logits; row++)
            if (step->logit_token[row] != row)
                copy_row(&workspace->value[i], row, &workspace->value[i], step->logit_token[row]);
    }
    workspace->is_narrowed = true;
    workspace->bundled_group = 0;
}

static void add_bundles(struct workspace *workspace, struct span tokens, int32_t first_row)
{
    int32_t group = workspace->bundled_group, n_queries = tokens.n_tokens * group;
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

/* For each run of wanted tokens that are neighbours in one span. */
static void add_narrowed_bundles(struct workspace *workspace)
{
    const struct step *step = workspace->step;
    const int32_t *token = step->logit_token;
    const struct span *span = step->span;
    for (int32_t row = 0, count; row < step->n_logits; row += count) {
        while (token[row] >= span->first_token + span->n_tokens)
            span++;
        int32_t most = MIN(span->first_token + span->n_tokens - token[row], step->n_logits - row);
        for (count = 1; count < most && token[row + count] == token[row] + count;)
            count++;
        add_bundles(workspace, (struct span){token[row], count, span->first_block}, row);
    }
}

/* Layers with one size of group share the list. */
void compiled_list_bundles(struct compiled *compiled, const struct attend_op *op)
{
    struct workspace *workspace = &compiled->workspace;
    const struct step *step = workspace->step;
    int32_t group = program_group_size(compiled->program, op);
    if (workspace->bundled_group == group)
        return;
    workspace->bundled_group = group;
    workspace->n_bundles = 0;
    if (workspace->is_narrowed)
        add_narrowed_bundles(workspace);
    else
        for (int32_t i = 0; i < step->n_spans; i++)
            add_bundles(workspace, step->span[i], step->span[i].first_token);
}
