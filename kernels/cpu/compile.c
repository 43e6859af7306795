#include "kernels/cpu/compile.h"

#include <stdlib.h>

#include "kernels/cpu/matmul.h"

/* Those with a window, or those without. Returns the bytes of a block. */
static int64_t lay_out_caches(const struct backend_config *config, bool windowed, struct kv_cache *caches)
{
    const struct program *program = config->program;
    enum format format = config->precision == PRECISION_FLOAT32 ? FORMAT_FLOAT32 : FORMAT_BFLOAT16;
    int64_t block_bytes = 0, n_pages = 0, page_bytes = 0;
    for (int32_t i = 1; i <= program->n_caches; i++) {
        struct cache_shape shape = program->cache[i];
        if ((shape.window > 0) != windowed)
            continue;
        struct kv_cache *cache = &caches[i];
        *cache = (struct kv_cache){
            .format = format,
            .is_int8 = config->has_int8_cache,
            .n_kv_heads = shape.n_kv_heads,
            .head_dim = shape.head_dim,
            .value_dim = cache_value_dim(shape),
            .window = shape.window,
            .key_bytes = shape.head_dim / 2 * unit_bytes(format),
            .value_row_bytes = divide_up(cache_value_dim(shape), 2 * CHUNK) * unit_bytes(format),
        };
        int64_t int8_bytes = INT8_PAGE_SCALE_BYTES + KV_BLOCK_TOKENS * (cache->head_dim + cache->value_dim);
        page_bytes = cache->page_bytes = cache->is_int8 ? int8_bytes : kv_wide_page_bytes(cache);
        block_bytes += shape.n_kv_heads * page_bytes;
        n_pages += shape.n_kv_heads;
    }
    /* With an even number of pages, one head's pages would crowd into a few of the processor's cache sets. */
    return block_bytes + (n_pages % 2 == 0 ? page_bytes : 0);
}

static struct cache_room lay_out_pools(const struct backend_config *config, struct kv_cache *caches)
{
    const struct program *program = config->program;
    struct cache_room room = {
        .block_bytes = lay_out_caches(config, false, caches),
        .window_block_bytes = lay_out_caches(config, true, caches),
    };
    for (int32_t i = 1; i <= program->n_caches; i++)
        room.window = MAX(room.window, program->cache[i].window);
    for (int32_t i = 1; i <= program->n_states; i++)
        room.state_bytes += round_up(program->state[i].n_floats, CHUNK) * (int64_t)sizeof(float);
    return room;
}

/* After the last op that mixes tokens, only the rows that lead to logits need go on. If that op is attention, it needs
 * only their queries itself. It spares a prompt nearly one layer. */
static int32_t find_narrowing_op(const struct program *program)
{
    int32_t last = program->n_ops - 1;
    while (last >= 0 && (op_is_rowwise(program->op[last].kind) || program->op[last].kind == OP_SELECT))
        last--;
    if (last < 0 || program->op[last].kind == OP_EMBED)
        return -1;
    return program->op[last].kind == OP_ATTEND ? last : last + 1;
}

bool compiled_open(struct compiled *compiled, const struct backend_config *config, struct error *error)
{
    const struct program *program = config->program;
    struct workspace *workspace = &compiled->workspace;
    compiled->program = program;
    compiled->placement = calloc(1 + program->n_values, sizeof *compiled->placement);
    workspace->value = calloc(1 + program->n_values, sizeof *workspace->value);
    workspace->cache = calloc(1 + program->n_caches, sizeof *workspace->cache);
    workspace->state = calloc(1 + program->n_states, sizeof *workspace->state);
    workspace->rotations = calloc(1 + program->n_ropes, sizeof *workspace->rotations);
    if (!compiled->placement || !workspace->value || !workspace->cache || !workspace->state || !workspace->rotations)
        return fail_no_memory(error);

    for (int32_t i = 0; i < program->n_ops; i++) {
        enum op_kind kind = program->op[i].kind;
        bool writes_plain_rows = kind == OP_EMBED || kind == OP_ROUTE || kind == OP_JOIN;
        if (writes_plain_rows && program->value[program->op[i].output].is_multiplied) {
            fail_as(error, ERROR_INVALID, "the CPU back end cannot multiply its output until another op has read it");
            return program_fail_at(program, i, error);
        }
    }
    compiled->room = lay_out_pools(config, workspace->cache);
    compiled->narrowing_op = find_narrowing_op(program);
    return true;
}

void compiled_free(struct compiled *compiled)
{
    free(compiled->placement);
    free(compiled->workspace.value);
    free(compiled->workspace.cache);
    free(compiled->workspace.state);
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
    for (int32_t i = 1; i <= program->n_values; i++) {
        struct value value = program->value[i];
        int64_t n_tiles = divide_up(most_rows(limits, value.rows), TILE_ROWS);
        workspace->value[i] = lay_out_rows(value);
        placement[i].bytes = n_tiles * workspace->value[i].tile_stride * sizeof(float);
    }
    program_place_values(program, placement);
    for (int32_t i = 1; i <= program->n_values; i++) {
        int32_t owner = placement[i].buffer;
        workspace->value[i].data = owner == i ? carve(carver, 1, placement[i].bytes) : workspace->value[owner].data;
    }
}

static void place_adapting(struct adapting *adapting, const struct step_limits *limits, int64_t n_places,
                           struct carver *carver)
{
    adapting->token_adapter = carve(carver, limits->max_tokens, sizeof(int32_t));
    adapting->n_with = carve(carver, 2 + adapting->limits.max_in_step, sizeof(int32_t));
    adapting->row = carve(carver, n_places, sizeof *adapting->row);
    adapting->noted = carve(carver, n_places, sizeof(int32_t));
    adapting->sorted = carve(carver, n_places, sizeof(int32_t));
    adapting->bundle = carve(carver, n_places, sizeof *adapting->bundle);
    adapting->hidden =
        carve(carver, n_places * MATRIX_MAX_PARTS * round_up(adapting->limits.max_rank, 2), sizeof(float));
}

/* No kernel's inputs take more room than floats do. */
static void place_products(struct compiled *compiled, const struct step_limits *limits, struct carver *carver)
{
    const struct program *program = compiled->program;
    int64_t most_chunks = 0, most_stacked = 0, most_gathered = 0;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        if (op->kind != OP_LINEAR)
            continue;
        int64_t n_rows = most_rows(limits, program->value[op->output].rows), n_stacked = op->linear.n_stacked;
        int64_t n_tiles = divide_up(n_stacked ? n_rows * program_segments(program, op) : n_rows, TILE_ROWS) + n_stacked;
        most_chunks = MAX(most_chunks, n_tiles * chunks_in(program->weight[op->linear.matrix].n_inputs));
        most_stacked = MAX(most_stacked, n_stacked);
        most_gathered = MAX(most_gathered, n_stacked ? n_tiles * TILE_ROWS : 0);
    }
    struct workspace *workspace = &compiled->workspace;
    workspace->stacked = carve(carver, most_stacked, sizeof(struct matmul));
    workspace->gathered = carve(carver, most_gathered, sizeof(float *));
    workspace->scattered = carve(carver, most_gathered, sizeof(float *));
    workspace->rounded_input = carve(carver, most_chunks, TILE_CHUNK * sizeof(float));
    if (workspace->adapting.limits.max_in_step > 0)
        place_adapting(&workspace->adapting, limits, MAX(most_gathered, MAX(limits->max_tokens, limits->max_logits)),
                       carver);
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
    for (const struct kv_cache *cache = workspace->cache + 1; cache <= workspace->cache + program->n_caches; cache++)
        if (cache->is_int8)
            workspace->wide_split_bytes = MAX(workspace->wide_split_bytes, SPLIT_BLOCKS * kv_wide_page_bytes(cache));
    workspace->wide_splits = carve(&carver, pool_size(workspace->pool), workspace->wide_split_bytes);
    for (int32_t i = 1; i <= program->n_ropes; i++)
        workspace->rotations[i].data = carve(&carver, max_tokens * program->rope[i].width, sizeof(float));
    workspace->bundle = carve(&carver, max_tokens * divide_up(largest_group, BUNDLE_QUERIES), sizeof(struct bundle));
    place_values(compiled, limits, &carver);
    place_products(compiled, limits, &carver);
    workspace->partial = carve(&carver, MAX_PARTIALS, sizeof(struct partial));
    return carver.used;
}

size_t compiled_place_pools(struct compiled *compiled, struct pools pools, char *memory)
{
    const struct program *program = compiled->program;
    struct cache_room room = compiled->room;
    struct carver carver = {memory, 0};
    char *full = carve(&carver, pools.n_blocks, room.block_bytes);
    char *windowed = carve(&carver, pools.n_window_blocks, room.window_block_bytes);
    float *states = carve(&carver, pools.n_states, room.state_bytes);
    for (int32_t i = 1; memory && i <= program->n_caches; i++) {
        struct kv_cache *cache = &compiled->workspace.cache[i];
        char **next = cache->window ? &windowed : &full;
        cache->data = *next;
        cache->block_bytes = cache->window ? room.window_block_bytes : room.block_bytes;
        *next += cache->n_kv_heads * cache->page_bytes;
    }
    for (int32_t i = 1; memory && i <= program->n_states; i++) {
        compiled->workspace.state[i] = (struct state_pool){states, room.state_bytes / (int64_t)sizeof(float)};
        states += round_up(program->state[i].n_floats, CHUNK);
    }
    return carver.used;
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
    if (step->n_adapters > 0)
        adapt_begin_step(workspace);
}

/* Values that are still to be read have their wanted rows moved to the front. Attention's input stays, as that is
 * read by token. */
void compiled_narrow(struct compiled *compiled)
{
    struct workspace *workspace = &compiled->workspace;
    const struct step *step = workspace->step;
    int32_t at = compiled->narrowing_op;
    const struct op *op = &compiled->program->op[at];
    int32_t by_token = op->kind == OP_ATTEND ? op->input : 0;
    if (by_token && compiled->placement[by_token].lifetime.last > at)
        return;
    for (int32_t i = 1; i <= compiled->program->n_values; i++) {
        struct lifetime lifetime = compiled->placement[i].lifetime;
        bool moves = lifetime.first < at && lifetime.last >= at && i != by_token;
        for (int32_t row = 0; moves && row < step->n_logits; row++)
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
        add_bundles(workspace, (struct span){token[row], count, .first_block = span->first_block}, row);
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
