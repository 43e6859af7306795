/* Paged grouped-query attention.
 *
 * Keys are taken in stretches of 256, fixed by absolute position. A query's softmax over one stretch depends on nothing
 * else, and its stretches merge in ascending order. So its bits are the same in any bundle, at any row of a tile, and
 * whether one thread takes all of its stretches or several share them. */
#include <assert.h>

#ifdef BFLOAT16_DOT
#include "kernels/cpu/stretch_dot.h"
#else
#include "kernels/cpu/stretch_fma.h"
#endif

enum { BUNDLE_TILES = BUNDLE_QUERIES / TILE_ROWS };

struct scratch {
    float scores[STRETCH_BLOCKS * TILE_CHUNK];
    struct partial latest;
    struct query_tile tile[BUNDLE_TILES];
};

static_assert((int)KV_BLOCK_TOKENS == CHUNK, "a block's scores are one vector");
static_assert(sizeof(struct scratch) <= SCRATCH_BYTES, "a bundle fits the scratch");

struct job {
    const struct workspace *workspace;
    const struct attend_op *op;
    int32_t n_items;     /* each is a bundle on one KV head */
    int32_t n_stretches; /* pieces for each item, when items are split */
};

static void merge(struct partial *total, const struct partial *latest, int32_t first_row, int32_t n_rows,
                  int32_t head_dim)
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
        for (int32_t chunk = 0; chunk < head_dim / CHUNK; chunk++) {
            float *mixed = &total->mixed[chunk][row * CHUNK];
            vec added = vec_mul(vec_load(&latest->mixed[chunk][row * CHUNK]), vec_set(take[row]));
            vec_store(mixed, vec_fma(vec_load(mixed), vec_set(keep[row]), added));
        }
    }
}

static void load_queries(const struct job *job, const struct bundle *bundle, int32_t kv_head, struct scratch *scratch)
{
    const struct workspace *workspace = job->workspace;
    int32_t head_dim = workspace->shape.head_dim, group = workspace->shape.n_heads / workspace->shape.n_kv_heads;
    for (int32_t i = 0; i < bundle->n_queries; i++) {
        int32_t query = bundle->first_query + i, token = bundle->first_token + query / group, row = i % TILE_ROWS;
        const float *from = row_start(&workspace->activation[ACTIVATION_QKV], token);
        from += (kv_head * group + query % group) * head_dim;
        struct query_tile *tile = &scratch->tile[i / TILE_ROWS];
        tile->scale = job->op->scale;
        tile->n_keys[row] = workspace->step->position[token] + 1;
        tile->total.largest[row] = -INFINITY;
        tile->total.weight[row] = 0.0f;
        for (int32_t chunk = 0; chunk < head_dim / CHUNK; chunk++) {
            store_query(tile, row, chunk, vec_load(from + chunk * CHUNK));
            vec_store(&tile->total.mixed[chunk][row * CHUNK], vec_set(0.0f));
        }
    }
}

static void store_results(const struct workspace *workspace, const struct bundle *bundle, int32_t kv_head,
                          const struct scratch *scratch)
{
    int32_t n_chunks = workspace->shape.head_dim / CHUNK,
            group = workspace->shape.n_heads / workspace->shape.n_kv_heads;
    const struct rows *output = &workspace->activation[ACTIVATION_ATTENDED];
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
static const struct bundle *bundle_of(const struct job *job, int32_t item)
{
    return &job->workspace->bundle[item % job->workspace->n_bundles];
}

static int32_t kv_head_of(const struct job *job, int32_t item)
{
    return item / job->workspace->n_bundles;
}

static void find_pages(const struct job *job, int32_t item, int32_t first_key, const char **page, int32_t count)
{
    const struct kv_cache *cache = &job->workspace->kv;
    const struct bundle *bundle = bundle_of(job, item);
    const int32_t *table = job->workspace->step->block_table + bundle->first_block;
    const char *in_block_zero = kv_page(cache, 0, job->op->layer, kv_head_of(job, item));
    int32_t first = first_key / KV_BLOCK_TOKENS, last = (bundle->n_keys - 1) / KV_BLOCK_TOKENS;
    for (int32_t i = 0; i < count; i++)
        page[i] = in_block_zero + table[MIN(first + i, last)] * cache->block_bytes;
}

static void find_stretch(const struct job *job, int32_t item, int32_t first_key, struct stretch *stretch)
{
    stretch->cache = &job->workspace->kv;
    stretch->head_dim = job->workspace->shape.head_dim;
    stretch->first_key = first_key;
    find_pages(job, item, first_key, stretch->page, COUNT_OF(stretch->page));
    if (first_key + STRETCH_KEYS < bundle_of(job, item)->n_keys)
        find_pages(job, item, first_key + STRETCH_KEYS, stretch->next_page, STRETCH_BLOCKS);
    else
        find_pages(job, MIN(item + 1, job->n_items - 1), 0, stretch->next_page, STRETCH_BLOCKS);
}

/* The first row that sees `key`, or `n_rows`. */
static int32_t first_row_seeing(const struct query_tile *tile, int32_t n_rows, int32_t key)
{
    int32_t row = 0;
    while (row < n_rows && tile->n_keys[row] <= key)
        row++;
    return row;
}

static void attend_item(void *context, int32_t item, int32_t thread)
{
    const struct job *job = context;
    const struct bundle *bundle = bundle_of(job, item);
    struct scratch *scratch = thread_scratch(job->workspace, thread);
    load_queries(job, bundle, kv_head_of(job, item), scratch);
    for (int32_t first_key = 0; first_key < bundle->n_keys; first_key += STRETCH_KEYS) {
        struct stretch stretch;
        find_stretch(job, item, first_key, &stretch);
        for (int32_t i = 0; i * TILE_ROWS < bundle->n_queries; i++) {
            struct query_tile *tile = &scratch->tile[i];
            int32_t n_rows = MIN(bundle->n_queries - i * TILE_ROWS, TILE_ROWS);
            int32_t first_row = first_row_seeing(tile, n_rows, first_key);
            if (first_row == n_rows)
                continue;
            attend_stretch(&stretch, tile, first_row, n_rows, scratch->scores, &scratch->latest);
            merge(&tile->total, &scratch->latest, first_row, n_rows, stretch.head_dim);
        }
    }
    store_results(job->workspace, bundle, kv_head_of(job, item), scratch);
}

/* One stretch of an item that has a single tile. */
static void attend_piece(void *context, int32_t piece, int32_t thread)
{
    const struct job *job = context;
    int32_t item = piece / job->n_stretches, first_key = piece % job->n_stretches * STRETCH_KEYS;
    const struct bundle *bundle = bundle_of(job, item);
    if (first_key >= bundle->n_keys)
        return;
    struct scratch *scratch = thread_scratch(job->workspace, thread);
    struct stretch stretch;
    load_queries(job, bundle, kv_head_of(job, item), scratch);
    find_stretch(job, item, first_key, &stretch);
    attend_stretch(&stretch, scratch->tile, first_row_seeing(scratch->tile, bundle->n_queries, first_key),
                   bundle->n_queries, scratch->scores, &job->workspace->piece[piece]);
}

static void merge_pieces(void *context, int32_t item, int32_t thread)
{
    const struct job *job = context;
    const struct bundle *bundle = bundle_of(job, item);
    struct scratch *scratch = thread_scratch(job->workspace, thread);
    load_queries(job, bundle, kv_head_of(job, item), scratch);
    const struct partial *piece = &job->workspace->piece[item * job->n_stretches];
    for (int32_t first_key = 0; first_key < bundle->n_keys; first_key += STRETCH_KEYS)
        merge(&scratch->tile->total, piece++, first_row_seeing(scratch->tile, bundle->n_queries, first_key),
              bundle->n_queries, job->workspace->shape.head_dim);
    store_results(job->workspace, bundle, kv_head_of(job, item), scratch);
}

/* Decoding a few long sequences makes too few items to keep the threads evenly busy. Returns 1 if items stay whole. */
static int32_t pieces_for_each_item(const struct workspace *workspace, int32_t n_items)
{
    int32_t n_threads = pool_size(workspace->pool), n_stretches = 1;
    if (n_threads == 1 || n_items >= 4 * n_threads)
        return 1;
    for (int32_t i = 0; i < workspace->n_bundles; i++) {
        if (workspace->bundle[i].n_queries > TILE_ROWS)
            return 1;
        n_stretches = MAX(n_stretches, divide_up(workspace->bundle[i].n_keys, STRETCH_KEYS));
    }
    return n_items * n_stretches <= MAX_PIECES ? n_stretches : 1;
}

attend_fn VARIANT(attend); /* tests build further variants */

void VARIANT(attend)(struct workspace *workspace, const struct attend_op *op)
{
    int32_t n_items = workspace->n_bundles * workspace->shape.n_kv_heads;
    struct job job = {workspace, op, n_items, pieces_for_each_item(workspace, n_items)};
    if (job.n_stretches == 1) {
        pool_for(workspace->pool, n_items, attend_item, &job);
    } else {
        pool_for(workspace->pool, n_items * job.n_stretches, attend_piece, &job);
        pool_for(workspace->pool, n_items, merge_pieces, &job);
    }
}
