/* How weights, values and the KV cache lie in memory. It is the same for every instruction set.
 *
 * A *chunk* is 16 consecutive values of a row. A *unit* is what 16 columns hold for two consecutive inputs: in float32
 * the 16 values of the first input, then those of the second; in bfloat16 16 words, the first input in the low half.
 *
 * In int8 a *group* of 32 inputs, which share a scale, takes the place of a chunk, and a unit is 16 words of four
 * inputs each. Word q of a group holds its inputs 2q, 2q + 16, 2q + 1 and 2q + 17, as interleaving two chunks leaves
 * them. */
#pragma once

#include "kernels/backend.h"

enum {
    CACHE_LINE = 64,
    CHUNK = 16,
    CHUNK_PAIRS = CHUNK / 2,
    GROUP = 2 * CHUNK,
    GROUP_QUADS = GROUP / 4,
    TILE_ROWS = 12,
    TILE_CHUNK = TILE_ROWS * CHUNK, /* floats in one chunk of each row of a tile */
    PANEL_COLUMNS = 2 * CHUNK,
};

enum format { FORMAT_FLOAT32, FORMAT_BFLOAT16, FORMAT_INT8 };

static inline int64_t unit_bytes(enum format format)
{
    return format == FORMAT_FLOAT32 ? 2 * CACHE_LINE : CACHE_LINE;
}

static inline int32_t chunks_in(int32_t width)
{
    return (width + CHUNK - 1) / CHUNK;
}

/* Panels of 32 columns, in one of two orders, which give the same bits.
 * - Striped: [pair of inputs within a chunk][panel][chunk][2] units. Going through the panels in order reads eight
 *   far-apart stripes from start to end, which a Xeon's core fetches a third faster than a single run.
 * - In a single run: [panel][chunk][pair of inputs][2] units, which Zen 4 fetches faster.
 *
 * A gated matrix has 16 gates and then their 16 ups in each panel. Inputs are padded to whole chunks and outputs to
 * whole panels, with zeros.
 *
 * An int8 matrix goes on with [panel][group] bfloat16 units that pair the scales of the two halves. */
struct matrix {
    char *data;
    int64_t pair_stride, chunk_stride, weight_bytes; /* in bytes; see `matrix_arrange` */
    int32_t n_panels;
    int32_t n_inputs, n_outputs; /* a gate and its up count as one output */
    enum format format;
    bool gated;
    const struct product_kernel *kernel;
    uint32_t **notes;      /* [n_panels], only if it is in the packed form of lossless.h */
    struct slab *slab;     /* where `data` came from */
    struct strips *strips; /* owned. Unless it is NULL, the layout is that of strips.h, and `format` means nothing */
};

/* Groups, in int8. */
static inline int32_t matrix_chunks(const struct matrix *matrix)
{
    return divide_up(matrix->n_inputs, matrix->format == FORMAT_INT8 ? GROUP : CHUNK);
}

static inline void matrix_arrange_pairs(struct matrix *matrix, bool striped, int64_t both_halves)
{
    enum { PAGE = 4096 };
    /* Stripes start at different places in a page, so that they do not compete for the same cache sets. */
    int64_t stripe = both_halves * matrix->n_panels * matrix_chunks(matrix);
    stripe = striped ? round_up(stripe, PAGE) + PAGE / CHUNK_PAIRS : stripe;
    matrix->pair_stride = striped ? stripe : both_halves;
    matrix->chunk_stride = striped ? both_halves : CHUNK_PAIRS * both_halves;
    matrix->weight_bytes = CHUNK_PAIRS * stripe;
}

static inline void matrix_arrange(struct matrix *matrix, bool striped)
{
    matrix_arrange_pairs(matrix, striped, 2 * unit_bytes(matrix->format));
}

static inline int64_t matrix_bytes(const struct matrix *matrix)
{
    int64_t n_scale_units = matrix->format == FORMAT_INT8 ? (int64_t)matrix->n_panels * matrix_chunks(matrix) : 0;
    return matrix->weight_bytes + n_scale_units * CACHE_LINE;
}

static inline char *matrix_scales(const struct matrix *matrix, int32_t panel, int32_t group)
{
    return matrix->data + matrix->weight_bytes + ((int64_t)panel * matrix_chunks(matrix) + group) * CACHE_LINE;
}

/* The first unit of a chunk of a panel. The other half of the columns follows it. */
static inline char *matrix_unit(const struct matrix *matrix, int32_t panel, int32_t chunk)
{
    return matrix->data + ((int64_t)panel * matrix_chunks(matrix) + chunk) * matrix->chunk_stride;
}

struct vector {
    int32_t count;
    float values[]; /* followed by a chunk of zeros */
};

/* A value. Those that a matmul reads are tiled, [tile][chunk][TILE_ROWS][CHUNK], so that its inner loop follows one
 * pointer and nothing needs repacking. The others are plain rows. Whoever writes a tiled row pads its last chunk
 * with zeros. The padding of a plain row may hold anything.
 *
 *     tiled   row 0 chunk 0 | row 1 chunk 0 | ... | row 11 chunk 0 | row 0 chunk 1 | ...
 *     plain   row 0 chunk 0 | row 0 chunk 1 | ... | row 1 chunk 0 | ... */
struct rows {
    float *data;
    int64_t tile_stride, row_stride, chunk_stride; /* in floats */
    int32_t width;
};

static inline float *row_start(const struct rows *rows, int32_t row)
{
    return rows->data + row / TILE_ROWS * rows->tile_stride + row % TILE_ROWS * rows->row_stride;
}

static inline float *element_of(const struct rows *rows, int32_t row, int32_t column)
{
    return row_start(rows, row) + column / CHUNK * rows->chunk_stride + column % CHUNK;
}

static inline void copy_row(const struct rows *to, int32_t to_row, const struct rows *from, int32_t from_row)
{
    for (int32_t chunk = 0; chunk < chunks_in(from->width); chunk++)
        memcpy(row_start(to, to_row) + chunk * to->chunk_stride, row_start(from, from_row) + chunk * from->chunk_stride,
               CHUNK * sizeof(float));
}

/* One group of each row of a tile, as an int8 matmul reads it. */
struct int8_group {
    uint32_t quad[TILE_ROWS][GROUP_QUADS];
    float scale[TILE_ROWS];
    int32_t unbias[TILE_ROWS]; /* -128 times the row's sum: what undoes adding 128 to every weight */
};

/* One of the program's caches. A KV block is [cache][KV head] pages, each the keys and then the values of 16 positions.
 * Keys are [pair of dimensions] units whose columns are the positions. Values are [position][32 dimensions] units that
 * pair dimension i with i + 16.
 *
 * An int8 cache has the pages of int8_cache.h. Its format and the two sizes within a page are then of what they widen
 * to. */
struct kv_cache {
    char *data; /* its first page in block 0 */
    enum format format;
    bool is_int8;
    int32_t n_kv_heads, head_dim, value_dim;
    int32_t window; /* if it has one, its blocks are of the window pool */
    int64_t key_bytes, value_row_bytes, page_bytes;
    int64_t block_bytes; /* of all caches of its pool together */
};

enum { INT8_PAGE_SCALE_BYTES = 2 * CACHE_LINE };

static inline int64_t kv_wide_page_bytes(const struct kv_cache *cache)
{
    return cache->key_bytes + KV_BLOCK_TOKENS * cache->value_row_bytes;
}

static inline char *kv_page(const struct kv_cache *cache, int32_t block, int32_t head)
{
    return cache->data + block * cache->block_bytes + head * cache->page_bytes;
}

/* One of the program's states, in every slot. A slot is all of the states, one after another. */
struct state_pool {
    float *data; /* in slot 0 */
    int64_t slot_floats;
};

static inline float *state_in(const struct state_pool *pool, int32_t slot)
{
    return pool->data + slot * pool->slot_floats;
}

/* NULL where the span starts a sequence, so that its state is zeros. */
static inline const float *state_before(const struct state_pool *pool, const struct step *step, const struct span *span)
{
    return step->position[span->first_token] > 0 ? state_in(pool, span->state) : NULL;
}
