/* What attend.c shares with the two ways of attending to one split, split_float32.h and split_bfloat16.h. Each defines
 * `store_query` and `attend_split`. */
#pragma once

#include <stdalign.h>

#include "kernels/cpu/activation.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

enum { SPLIT_KEYS = SPLIT_BLOCKS * KV_BLOCK_TOKENS };

struct query_tile {
    float queries[MAX_HEAD_DIM / CHUNK][TILE_CHUNK]; /* as `store_query` leaves them */
    int32_t first_key[LANES], n_keys[LANES];         /* each query sees those between the two; both ascend */
    struct partial total;
    alignas(CACHE_LINE) float scale; /* of the scores; positive */
    float soft_cap;                  /* or 0 */
};

/* One split of one KV head. */
struct split {
    const struct kv_cache *cache;
    int32_t head_dim, value_dim, first_key;
    const char *page[SPLIT_BLOCKS + 2];  /* with two more to prefetch; the first and last that are seen repeat */
    const char *next_page[SPLIT_BLOCKS]; /* of the split that this thread will probably read next */
};

static inline int32_t keys_seen(const struct split *split, const struct query_tile *tile, int32_t row)
{
    return MIN(tile->n_keys[row] - split->first_key, SPLIT_KEYS);
}

/* How many of the split's keys are behind a row's window. */
static inline int32_t keys_hidden(const struct split *split, const struct query_tile *tile, int32_t row)
{
    return MAX(tile->first_key[row] - split->first_key, 0);
}

/* Caps one row's scores from `first` to `end`, unless `limit` is 0, and then hides those before `n_hidden`. */
static inline void cap_and_hide(float *scores, int32_t first, int32_t n_hidden, int32_t end, float limit)
{
    for (int32_t key = first; key < (limit > 0 ? end : n_hidden); key += CHUNK) {
        float *at = scores + key / CHUNK * TILE_CHUNK;
        vec score = limit > 0 ? vec_soft_cap(vec_load(at), limit) : vec_load(at);
        vec_store(at, vec_select(vmask_first(n_hidden - key), vec_set(-INFINITY), score));
    }
}

/* The queries times the keys of two blocks. It has four streams. */
static inline struct product scores_product(const struct split *split, int32_t block, const struct query_tile *tile,
                                            float *scores)
{
    const char *const *page = split->page + block;
    int64_t key_bytes = split->cache->key_bytes, unit = unit_bytes(split->cache->format);
    return (struct product){
        .rows = tile->queries,
        .n_chunks = split->head_dim / CHUNK,
        .columns = {page[0], page[1]},
        .pair_stride = unit,
        .chunk_stride = CHUNK_PAIRS * unit,
        .sums = scores,
        .ahead = {page[2], page[3], page[0] + key_bytes, page[1] + key_bytes},
        .ahead_pair_stride = unit,
        .ahead_chunk_stride = CHUNK_PAIRS * unit,
    };
}

/* Weighted values from `first_key` to `end_key` of a split, added to 32 dimensions of some rows. */
struct mixing {
    const struct split *split;
    int64_t offset; /* of those dimensions in a row of values */
    int32_t first_key, end_key;
    const float *weights; /* at the first row */
    float *sums;          /* at the first row */
    bool resume;          /* or they start from 0 */
};

static inline int64_t offset_in_values(const struct mixing *mixing, uint32_t key)
{
    return mixing->offset + key % CHUNK * mixing->split->cache->value_row_bytes;
}

static inline const char *values_at(const struct mixing *mixing, uint32_t key)
{
    return mixing->split->page[key / CHUNK] + mixing->split->cache->key_bytes + offset_in_values(mixing, key);
}

/* Reading this split's values fetches the next one's keys at the same pace. */
static inline const char *keys_to_prefetch(const struct mixing *mixing, uint32_t key)
{
    return mixing->split->next_page[key / CHUNK] + offset_in_values(mixing, key);
}

/* For every dimension of the rows from `first_row` to `end_row`. `mix_tile` takes up to REGISTER_ROWS of them. */
ALWAYS_INLINE void mix_values(void (*mix_tile)(int32_t n_rows, const struct mixing *mixing), struct mixing mixing,
                              const float *weights, struct partial *latest, int32_t first_row, int32_t end_row)
{
    const struct split *split = mixing.split;
    for (int32_t chunk = 0; chunk * CHUNK < split->value_dim;
         chunk += 2, mixing.offset += unit_bytes(split->cache->format))
        for (int32_t row = first_row; row < end_row; row += REGISTER_ROWS) {
            mixing.weights = weights + row * CHUNK;
            mixing.sums = (float *)latest->mixed + chunk * TILE_CHUNK + row * CHUNK;
            mix_tile(MIN(end_row - row, REGISTER_ROWS), &mixing);
        }
}
