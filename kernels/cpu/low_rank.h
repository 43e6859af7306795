/* Adapters on the CPU: how their terms lie in memory, and how ops apply them. adapter.c does what needs no vectors, and
 * low_rank.c the arithmetic.
 *
 * Ranks go in pairs, as inputs do in a matrix, and an odd one is padded with zeros. A unit of layout.h holds one chunk
 * for both ranks of a pair. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/runtime/pool.h"

struct packed_term {
    const char *up;                 /* [chunk][pair] units. Outputs that the term lacks are zeros */
    int32_t first_chunk, end_chunk; /* of the matrix's outputs; in a gated one, of its gates or of its ups */
    int32_t first_pair, n_pairs;    /* among those of its matrix */
    float scale;
    bool is_up;
};

/* What one adapter has for one matrix. */
struct matrix_terms {
    const char *down; /* [pair][chunk of inputs] units, for one term after another */
    enum format format;
    int32_t n_inputs, n_pairs, n_terms;
    struct packed_term term[MATRIX_MAX_PARTS];
};

/* A row of a product. */
struct adapted_row {
    const struct matrix_terms *terms; /* or NULL, and then the rest means nothing */
    const float *input;
    float *hidden; /* [2 * n_pairs]: the input times `down` */
    int32_t adapter;
};

enum { SHRUNK_ROWS = 4 };

/* Rows with the same terms, which share a pass over `down`. */
struct row_bundle {
    const struct adapted_row *row[SHRUNK_ROWS];
    int32_t n_rows;
};

/* The first half of a linear op's terms. An item is a bundle times a slice of its pairs. */
struct shrinking {
    const struct row_bundle *bundle;
    int32_t n_slices;
    int64_t chunk_stride; /* of the input */
};

/* The part of the workspace that adapters use. A *place* is a row of a product: see linear.c. */
struct adapting {
    struct adapter_limits limits;
    pool_item_fn *shrink_item; /* its context is a `struct shrinking` */
    int32_t *token_adapter;    /* [max_tokens] */
    int32_t *n_with;           /* [2 + max_in_step] */
    struct adapted_row *row;   /* by place */
    int32_t *noted, *sorted;   /* the places that have terms */
    int32_t n_noted;
    struct row_bundle *bundle;
    float *hidden;
};

struct workspace;

/* Any thread may call these three. */
int64_t cpu_adapter_bytes(const struct program *program, enum precision precision, const struct adapter_source *source);
struct adapter_weights *cpu_adapter_load(const struct program *program, enum precision precision,
                                         const struct adapter_source *source, struct error *error);
void cpu_adapter_free(struct adapter_weights *adapter);

/* The rest is for steps that have adapters. */

void adapt_begin_step(struct workspace *workspace);

/* A linear op notes each of its places. `row` is of the op's output. */
void adapt_note(struct workspace *workspace, const struct op *op, int32_t place, int32_t row, int32_t weight,
                const float *input);
/* It then has their inputs multiplied by `down`. Returns the rows by place, or NULL if none has terms. */
const struct adapted_row *adapt_shrink(struct workspace *workspace, const struct op *op);

/* Adds the terms of one output of a table to a token's plain row. */
void adapt_embedding(const struct workspace *workspace, int32_t token, int32_t weight, int32_t output, float *row);

/* The second half, for one panel of a tile. `sums` is [2][TILE_ROWS][CHUNK]. */
typedef void expand_fn(const struct adapted_row *rows, int32_t n_rows, bool is_gated, int32_t panel, float *sums);

pool_item_fn shrink_item_c, shrink_item_avx2, shrink_item_avx512, shrink_item_neon;
expand_fn expand_c, expand_avx2, expand_avx512, expand_neon;

/* Which of a term's chunks is this half of a panel, or -1. */
static inline int32_t term_chunk(const struct packed_term *term, bool is_gated, int32_t panel, int half)
{
    int32_t chunk = is_gated ? panel : 2 * panel + half;
    bool has_it = chunk >= term->first_chunk && chunk < term->end_chunk && term->is_up == (is_gated && half);
    return has_it ? chunk - term->first_chunk : -1;
}

/* Asks for what an `expand_fn` will read, so that it arrives during the matrix's own product. */
static inline void expand_prefetch(const struct adapted_row *rows, int32_t n_rows, bool is_gated, int32_t panel)
{
    for (int32_t row = 0; row < n_rows; row++) {
        const struct matrix_terms *terms = rows[row].terms;
        if (!terms || (row > 0 && terms == rows[row - 1].terms))
            continue;
        for (const struct packed_term *term = terms->term; term < terms->term + terms->n_terms; term++)
            for (int half = 0; half < 2; half++) {
                int64_t chunk = term_chunk(term, is_gated, panel, half);
                int64_t n_bytes = term->n_pairs * unit_bytes(terms->format);
                for (int64_t at = 0; chunk >= 0 && at < n_bytes; at += CACHE_LINE)
                    __builtin_prefetch(term->up + chunk * n_bytes + at, 0, 2);
            }
    }
}
