/* One matrix times some rows, cut into items for the pool. linear.c lays products out, and matmul.c does their items.
 */
#pragma once

#include "kernels/cpu/ops.h"

enum { BLOCK_TILES = 10, GROUP_PANELS = 8 };

struct matmul {
    const struct workspace *workspace;
    const struct linear_op *op;
    const struct matrix *matrix;
    const float *bias; /* or NULL */
    char *factors;     /* the input, as the matrix's kernel reads it */
    const struct rows *output;
    float *const *scattered; /* [n_rows], where each row's outputs start; or NULL if they are the output's own rows */
    const struct adapted_row *adapted; /* [n_rows], or NULL if no row has an adapter's terms */
    int32_t n_rows, n_tiles, n_chunks;
    int32_t n_blocks, n_groups, group_panels, slice_chunks; /* an item is a block times a group */
    int32_t first_tile, first_item;                         /* among those of a stack */
};

static inline int32_t rows_in_tile(const struct matmul *matmul, int32_t tile)
{
    return MIN(matmul->n_rows - tile * TILE_ROWS, TILE_ROWS);
}

static inline char *factors_at(const struct matmul *matmul, int32_t tile, int32_t chunk)
{
    return matmul->factors + ((int64_t)tile * matmul->n_chunks + chunk) * matmul->matrix->kernel->chunk_bytes;
}
