/* Paged grouped-query attention.
 *
 * Keys are taken in splits of 256, fixed by absolute position. A query's softmax over one split depends on nothing
 * else, and its splits merge in ascending order. So its bits are the same in any bundle, at any row of a tile, and
 * whether one thread takes all of its splits or several share them.
 *
 * An item is a bundle on one KV head. Each split's pages are read once for all of the bundle's tiles:
 *
 *                 keys 0-255    256-511    512-
 *     tile 0       partial  ->  merge  ->  merge  ->  12 queries' results
 *     tile 1       partial  ->  merge  ->  merge
 *
 * Where items are too few for the threads, each split is an item of its own, and a second loop merges them.
 *
 * A window masks, and moves no split. Blocks that are behind the windows of a whole tile are not read. Other keys
 * behind a query's window are its own sequence's, and get a weight of exactly 0, which changes no sum. A sink is the
 * partial that a query starts from. */
#include <assert.h>

#include "kernels/cpu/int8_cache.h"
#ifdef BFLOAT16_CACHE
#include "kernels/cpu/split_bfloat16.h"
#define ATTEND VARIANT(attend_bfloat16)
#else
#include "kernels/cpu/split_float32.h"
#define ATTEND VARIANT(attend_float32)
#endif

enum { BUNDLE_TILES = BUNDLE_QUERIES / TILE_ROWS };

struct scratch {
    float scores[SPLIT_BLOCKS * TILE_CHUNK];
    struct partial latest;
    struct query_tile tile[BUNDLE_TILES];
};

static_assert((int)KV_BLOCK_TOKENS == CHUNK, "a block's scores are one vector");
static_assert(sizeof(struct scratch) <= SCRATCH_BYTES, "a bundle fits the scratch");

struct attention {
    const struct workspace *workspace;
    const struct kv_cache *cache;
    const struct rows *qkv, *output;
    int32_t group; /* query heads for each KV head */
    float scale, soft_cap;
    const float *sinks;         /* or NULL */
    const int32_t *block_table; /* of the cache's pool */
    int32_t n_items;
    int32_t n_splits; /* for each item, when they are shared out; otherwise 1 */
};

static void merge(struct partial *total, const struct partial *latest, int32_t first_row, int32_t n_rows,
                  int32_t value_dim)
{
    vmask rows = vmask_from_bits((1u << n_rows) - (1u << first_row));
    vec before = vec_load_masked(total->largest, rows), now = vec_load_masked(latest->largest, rows);
    vec largest = vec_max(before, now);
    float keep[LANES], take[LANES];
    vec_store(keep, vec_exp_bounded(vec_sub(before, largest)));
    vec_store(take, vec_exp_bounded(vec_sub(now, largest)));
    vec_store_masked(total->largest, rows, largest);
    for (int32_t row = first_row; row < n_rows; row++) {
        total->weight[row] = fmaf(total->weight[row], keep[row], latest->weight[row] * take[row]);
        for (int32_t chunk = 0; chunk < value_dim / CHUNK; chunk++) {
            float *mixed = &total->mixed[chunk][row * CHUNK];
            vec added = vec_mul(vec_load(&latest->mixed[chunk][row * CHUNK]), vec_set(take[row]));
            vec_store(mixed, vec_fma(vec_load(mixed), vec_set(keep[row]), added));
        }
    }
}

static int32_t first_key_for(const struct attention *attention, int32_t token)
{
    int32_t window = attention->cache->window;
    return window ? MAX(attention->workspace->step->position[token] + 1 - window, 0) : 0;
}

static int32_t first_key_of(const struct attention *attention, const struct bundle *bundle)
{
    return first_key_for(attention, bundle->first_token + bundle->first_query / attention->group);
}

/* Where the first split that the bundle sees starts. */
static int32_t start_of(const struct attention *attention, const struct bundle *bundle)
{
    return first_key_of(attention, bundle) / SPLIT_KEYS * SPLIT_KEYS;
}

static void load_queries(const struct attention *attention, const struct bundle *bundle, int32_t kv_head,
                         struct scratch *scratch)
{
    const struct workspace *workspace = attention->workspace;
    int32_t head_dim = attention->cache->head_dim, group = attention->group;
    for (int32_t i = 0; i < bundle->n_queries; i++) {
        int32_t query = bundle->first_query + i, token = bundle->first_token + query / group, row = i % TILE_ROWS;
        int32_t head = kv_head * group + query % group;
        const float *from = row_start(attention->qkv, token) + head * head_dim;
        struct query_tile *tile = &scratch->tile[i / TILE_ROWS];
        tile->scale = attention->scale;
        tile->soft_cap = attention->soft_cap;
        tile->first_key[row] = first_key_for(attention, token);
        tile->n_keys[row] = workspace->step->position[token] + 1;
        tile->total.largest[row] = attention->sinks ? attention->sinks[head] : -INFINITY;
        tile->total.weight[row] = attention->sinks ? 1.0f : 0.0f;
        for (int32_t chunk = 0; chunk < head_dim / CHUNK; chunk++) {
            store_query(tile, row, chunk, vec_load(from + chunk * CHUNK));
            vec_store(&tile->total.mixed[chunk][row * CHUNK], vec_set(0.0f));
        }
    }
}

static void store_results(const struct attention *attention, const struct bundle *bundle, int32_t kv_head,
                          const struct scratch *scratch)
{
    int32_t n_chunks = attention->cache->value_dim / CHUNK, group = attention->group;
    const struct rows *output = attention->output;
    for (int32_t i = 0; i < bundle->n_queries; i++) {
        int32_t query = bundle->first_query + i, row = i % TILE_ROWS;
        float *to = row_start(output, bundle->first_row + query / group);
        to += (kv_head * group + query % group) * n_chunks * output->chunk_stride;
        const struct partial *total = &scratch->tile[i / TILE_ROWS].total;
        vec share = vec_set(1.0f / total->weight[row]);
        for (int32_t chunk = 0; chunk < n_chunks; chunk++)
            vec_store(to + chunk * output->chunk_stride, vec_mul(vec_load(&total->mixed[chunk][row * CHUNK]), share));
    }
}

/* Items run through the bundles for each KV head in turn. */
static const struct bundle *bundle_of(const struct attention *attention, int32_t item)
{
    return &attention->workspace->bundle[item % attention->workspace->n_bundles];
}

static int32_t kv_head_of(const struct attention *attention, int32_t item)
{
    return item / attention->workspace->n_bundles;
}

static void find_pages(const struct attention *attention, int32_t item, int32_t first_key, const char **page,
                       int32_t count)
{
    const struct kv_cache *cache = attention->cache;
    const struct bundle *bundle = bundle_of(attention, item);
    const int32_t *table = attention->block_table + bundle->first_block;
    const char *in_block_zero = kv_page(cache, 0, kv_head_of(attention, item));
    int32_t first = first_key / KV_BLOCK_TOKENS, last = (bundle->n_keys - 1) / KV_BLOCK_TOKENS;
    int32_t oldest = first_key_of(attention, bundle) / KV_BLOCK_TOKENS;
    for (int32_t i = 0; i < count; i++)
        page[i] = in_block_zero + table[MIN(MAX(first + i, oldest), last)] * cache->block_bytes;
}

static void find_split(const struct attention *attention, int32_t item, int32_t first_key, int32_t thread,
                       struct split *split)
{
    split->cache = attention->cache;
    split->head_dim = attention->cache->head_dim;
    split->value_dim = attention->cache->value_dim;
    split->first_key = first_key;
    find_pages(attention, item, first_key, split->page, COUNT_OF(split->page));
    int32_t next_item = item, next_key = first_key + SPLIT_KEYS;
    if (next_key >= bundle_of(attention, item)->n_keys) {
        next_item = MIN(item + 1, attention->n_items - 1);
        next_key = start_of(attention, bundle_of(attention, next_item));
    }
    find_pages(attention, next_item, next_key, split->next_page, SPLIT_BLOCKS);
    const struct workspace *workspace = attention->workspace;
    if (split->cache->is_int8)
        int8_pages_widen(split->cache, split->page, SPLIT_BLOCKS, split->next_page[0],
                         workspace->wide_splits + thread * workspace->wide_split_bytes);
}

/* The rows of a tile that see some key of a split. Earlier ones have not reached it, and later ones have passed it. */
struct row_range {
    int32_t first, end;
};

static struct row_range rows_seeing(const struct query_tile *tile, int32_t n_rows, int32_t first_key)
{
    struct row_range rows = {0, n_rows};
    while (rows.first < rows.end && tile->n_keys[rows.first] <= first_key)
        rows.first++;
    while (rows.first < rows.end && tile->first_key[rows.end - 1] >= first_key + SPLIT_KEYS)
        rows.end--;
    return rows;
}

static void attend_item(void *context, int32_t item, int32_t thread)
{
    const struct attention *attention = context;
    const struct bundle *bundle = bundle_of(attention, item);
    struct scratch *scratch = thread_scratch(attention->workspace, thread);
    load_queries(attention, bundle, kv_head_of(attention, item), scratch);
    for (int32_t first_key = start_of(attention, bundle); first_key < bundle->n_keys; first_key += SPLIT_KEYS) {
        struct split split;
        find_split(attention, item, first_key, thread, &split);
        for (int32_t i = 0; i * TILE_ROWS < bundle->n_queries; i++) {
            struct query_tile *tile = &scratch->tile[i];
            struct row_range rows = rows_seeing(tile, MIN(bundle->n_queries - i * TILE_ROWS, TILE_ROWS), first_key);
            if (rows.first == rows.end)
                continue;
            attend_split(&split, tile, rows.first, rows.end, scratch->scores, &scratch->latest);
            merge(&tile->total, &scratch->latest, rows.first, rows.end, split.value_dim);
        }
    }
    store_results(attention, bundle, kv_head_of(attention, item), scratch);
}

/* One split of an item that has a single tile. */
static void attend_one_split(void *context, int32_t index, int32_t thread)
{
    const struct attention *attention = context;
    int32_t item = index / attention->n_splits;
    const struct bundle *bundle = bundle_of(attention, item);
    int32_t first_key = start_of(attention, bundle) + index % attention->n_splits * SPLIT_KEYS;
    if (first_key >= bundle->n_keys)
        return;
    struct scratch *scratch = thread_scratch(attention->workspace, thread);
    struct split split;
    load_queries(attention, bundle, kv_head_of(attention, item), scratch);
    find_split(attention, item, first_key, thread, &split);
    struct row_range rows = rows_seeing(scratch->tile, bundle->n_queries, first_key);
    attend_split(&split, scratch->tile, rows.first, rows.end, scratch->scores, &attention->workspace->partial[index]);
}

static void merge_splits(void *context, int32_t item, int32_t thread)
{
    const struct attention *attention = context;
    const struct bundle *bundle = bundle_of(attention, item);
    struct scratch *scratch = thread_scratch(attention->workspace, thread);
    load_queries(attention, bundle, kv_head_of(attention, item), scratch);
    const struct partial *partial = &attention->workspace->partial[item * attention->n_splits];
    for (int32_t first_key = start_of(attention, bundle); first_key < bundle->n_keys; first_key += SPLIT_KEYS) {
        struct row_range rows = rows_seeing(scratch->tile, bundle->n_queries, first_key);
        merge(&scratch->tile->total, partial++, rows.first, rows.end, attention->cache->value_dim);
    }
    store_results(attention, bundle, kv_head_of(attention, item), scratch);
}

/* Decoding a few long sequences makes too few items to keep the threads evenly busy. Returns 1 if items stay whole. */
static int32_t splits_to_share(const struct attention *attention)
{
    const struct workspace *workspace = attention->workspace;
    int32_t n_items = attention->n_items;
    int32_t n_threads = pool_size(workspace->pool), n_splits = 1;
    if (n_threads == 1 || n_items >= 4 * n_threads)
        return 1;
    for (int32_t i = 0; i < workspace->n_bundles; i++) {
        const struct bundle *bundle = &workspace->bundle[i];
        if (bundle->n_queries > TILE_ROWS)
            return 1;
        n_splits = MAX(n_splits, divide_up(bundle->n_keys - start_of(attention, bundle), SPLIT_KEYS));
    }
    return n_items * n_splits <= MAX_PARTIALS ? n_splits : 1;
}

op_fn ATTEND; /* tests build further variants */

void ATTEND(struct workspace *workspace, const struct op *op)
{
    const struct kv_cache *cache = &workspace->cache[op->attend.cache];
    int32_t n_items = workspace->n_bundles * cache->n_kv_heads;
    struct attention attention = {
        .workspace = workspace,
        .cache = cache,
        .qkv = &workspace->value[op->input],
        .output = &workspace->value[op->output],
        .group = op->attend.n_heads / cache->n_kv_heads,
        .scale = op->attend.scale,
        .soft_cap = op->attend.soft_cap,
        .sinks = vector_of(workspace, op->attend.sinks),
        .block_table = cache->window ? workspace->step->window_table : workspace->step->block_table,
        .n_items = n_items,
    };
    attention.n_splits = splits_to_share(&attention);
    assert(workspace->bundled_group == attention.group);
    if (attention.n_splits == 1) {
        pool_for(workspace->pool, n_items, attend_item, &attention);
    } else {
        pool_for(workspace->pool, n_items * attention.n_splits, attend_one_split, &attention);
        pool_for(workspace->pool, n_items, merge_splits, &attention);
    }
}
