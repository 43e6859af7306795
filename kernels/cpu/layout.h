/* How weights, activations and the KV cache lie in memory. It is the same for every instruction set.
 *
 * A *chunk* is 16 consecutive values of a row. A *unit* is what 16 columns hold for two consecutive inputs: in float32
 * the 16 values of the first input, then those of the second; in bfloat16 16 words, the first input in the low half. */
#pragma once

#include "kernels/backend.h"

enum {
    CACHE_LINE = 64,
    CHUNK = 16,
    CHUNK_PAIRS = CHUNK / 2,
    TILE_ROWS = 12,
    TILE_CHUNK = TILE_ROWS * CHUNK, /* floats in one chunk of each row of a tile */
    PANEL_COLUMNS = 2 * CHUNK,
    MAX_HEAD_DIM = 256,
};

enum format { FORMAT_FLOAT32, FORMAT_BFLOAT16 };

static inline int64_t unit_bytes(enum format format)
{
    return format == FORMAT_FLOAT32 ? 2 * CACHE_LINE : CACHE_LINE;
}

static inline int32_t chunks_in(int32_t width)
{
    return (width + CHUNK - 1) / CHUNK;
}

/* Panels of 32 columns, as [pair of inputs within a chunk][panel][chunk][2] units. Going through the panels in order
 * thus reads eight far-apart stripes from start to end, which one core can fetch a third faster than a single run.
 *
 * A gated matrix has 16 gates and then their 16 ups in each panel. Inputs are padded to whole chunks and outputs to
 * whole panels, with zeros. */
struct matrix {
    char *data;
    int64_t stripe_bytes;
    int32_t n_panels;
    int32_t n_inputs, n_outputs; /* a gate and its up count as one output */
    enum format format;
    bool gated;
    struct slab *slab; /* where `data` came from */
};

/* The first unit of a chunk of a panel. The other half of the columns follows it. */
static inline char *matrix_unit(const struct matrix *matrix, int32_t panel, int32_t chunk)
{
    return matrix->data + ((int64_t)panel * chunks_in(matrix->n_inputs) + chunk) * 2 * unit_bytes(matrix->format);
}

struct vector {
    int32_t count;
    float values[]; /* followed by a chunk of zeros */
};

/* An activation. Those that a matmul reads are tiled, [tile][chunk][TILE_ROWS][CHUNK], so that its inner loop follows
 * one pointer and nothing needs repacking; their last chunk is padded with zeros. The others are plain rows. */
struct rows {
    float *data;
    int64_t tile_stride, row_stride, chunk_stride; /* in floats */
};

static inline float *row_start(const struct rows *rows, int32_t row)
{
    return rows->data + row / TILE_ROWS * rows->tile_stride + row % TILE_ROWS * rows->row_stride;
}

/* [block][layer][KV head] pages, each the keys and then the values of 16 positions. Keys are [pair of dimensions] units
 * whose columns are the positions. Values are [position][32 dimensions] units that pair dimension i with i + 16. */
struct kv_cache {
    char *data;
    enum format format;
    int64_t key_bytes, value_row_bytes, page_bytes, layer_bytes, block_bytes;
};

static inline char *kv_page(const struct kv_cache *cache, int32_t block, int32_t layer, int32_t head)
{
    return cache->data + block * cache->block_bytes + layer * cache->layer_bytes + head * cache->page_bytes;
}
