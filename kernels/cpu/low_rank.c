/* The arithmetic of adapters' terms in a linear op: hidden = input × down, and then sums += scale * hidden × up.
 *
 * The first half has few outputs, so its vectors run along the inputs: each lane is one chain, and `vec_sum` joins
 * them. It is a loop of its own before the product. The second half has few inputs, so its vectors run along the
 * outputs. It happens inside the product, while a tile's sums are at hand, and its weights arrive while the matrix is
 * multiplied.
 *
 * Rows with the same terms share loads. No chain depends on which or how many do. */
#include "kernels/cpu/low_rank.h"
#include "kernels/cpu/tile.h"

/* Rows whose sums fit the registers. */
#ifdef SIMD_AVX512
enum { DOWN_ROWS = 4, UP_ROWS = 4 };
#else
enum { DOWN_ROWS = 2, UP_ROWS = 4 };
#endif

enum { AHEAD_BYTES = 2048 };

/* One pair of ranks for some rows of a bundle. It fetches `ahead` at its own pace, since other rows share that work. */
struct pair_pass {
    const struct adapted_row *const *row;
    int32_t pair;
    int64_t chunk_stride;
    const char *ahead;
    int64_t ahead_stride;
};

ALWAYS_INLINE void shrink_chunk(int n_rows, enum format format, vec sum[DOWN_ROWS][2], const char *unit,
                                const vec input[DOWN_ROWS])
{
    UNROLL
    for (int which = 0; which < 2; which++) {
        vec weights = unit_load(format, unit, which);
        UNROLL
        for (int row = 0; row < n_rows; row++)
            sum[row][which] = vec_accumulate(sum[row][which], input[row], weights);
    }
}

ALWAYS_INLINE void shrink_pair(int n_rows, enum format format, const struct pair_pass *pass)
{
    const struct matrix_terms *terms = pass->row[0]->terms;
    int32_t n_whole = terms->n_inputs / CHUNK, n_left = terms->n_inputs % CHUNK;
    const char *unit = terms->down + pass->pair * (chunks_in(terms->n_inputs) * unit_bytes(format));
    const char *ahead = pass->ahead;
    const float *from[DOWN_ROWS];
    vec sum[DOWN_ROWS][2], input[DOWN_ROWS];
    UNROLL
    for (int row = 0; row < n_rows; row++) {
        from[row] = pass->row[row]->input;
        sum[row][0] = sum[row][1] = vec_set(0.0f);
    }
    int64_t at = 0, chunk_stride = pass->chunk_stride, ahead_stride = pass->ahead_stride;
    for (int32_t chunk = 0; chunk < n_whole; chunk++, at += chunk_stride, unit += unit_bytes(format)) {
        unit_prefetch(format, ahead);
        ahead += ahead_stride;
        UNROLL
        for (int row = 0; row < n_rows; row++)
            input[row] = vec_load(from[row] + at);
        shrink_chunk(n_rows, format, sum, unit, input);
    }
    if (n_left > 0) { /* what follows a segment is another's */
        UNROLL
        for (int row = 0; row < n_rows; row++)
            input[row] = vec_load_masked(from[row] + at, vmask_first(n_left));
        shrink_chunk(n_rows, format, sum, unit, input);
    }
    UNROLL
    for (int row = 0; row < n_rows; row++) {
        pass->row[row]->hidden[2 * pass->pair] = vec_sum(sum[row][0]);
        pass->row[row]->hidden[2 * pass->pair + 1] = vec_sum(sum[row][1]);
    }
}

ALWAYS_INLINE void shrink_slice(enum format format, const struct shrinking *shrinking, int32_t item)
{
    const struct row_bundle *bundle = &shrinking->bundle[item / shrinking->n_slices];
    const struct matrix_terms *terms = bundle->row[0]->terms;
    int32_t slice = item % shrinking->n_slices, end = terms->n_pairs * (slice + 1) / shrinking->n_slices;
    int64_t n_chunks = chunks_in(terms->n_inputs);
    struct pair_pass pass = {
        .pair = terms->n_pairs * slice / shrinking->n_slices,
        .chunk_stride = shrinking->chunk_stride,
        .ahead_stride = unit_bytes(format) / (bundle->n_rows > DOWN_ROWS ? 2 : 1),
    };
    for (; pass.pair < end; pass.pair++) {
        int64_t pair_bytes = n_chunks * unit_bytes(format);
        pass.ahead = terms->down + pass.pair * pair_bytes + (bundle->n_rows > DOWN_ROWS ? pair_bytes : AHEAD_BYTES);
        for (int32_t first = 0, count; first < bundle->n_rows; first += count) {
            pass.row = bundle->row + first;
            count = MIN(bundle->n_rows - first, DOWN_ROWS);
            if (count == DOWN_ROWS) {
                shrink_pair(DOWN_ROWS, format, &pass);
            } else if (count >= 2) {
                shrink_pair(2, format, &pass);
                count = 2;
            } else {
                shrink_pair(1, format, &pass);
            }
            pass.ahead += n_chunks * pass.ahead_stride;
        }
    }
}

void VARIANT(shrink_item)(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct shrinking *shrinking = context;
    if (shrinking->bundle[item / shrinking->n_slices].row[0]->terms->format == FORMAT_FLOAT32)
        shrink_slice(FORMAT_FLOAT32, shrinking, item);
    else
        shrink_slice(FORMAT_BFLOAT16, shrinking, item);
}

ALWAYS_INLINE void expand_chunk(int n_rows, enum format format, const struct adapted_row *rows,
                                const struct packed_term *term, int64_t chunk, float *sums)
{
    const char *unit = term->up + chunk * term->n_pairs * unit_bytes(format);
    const float *hidden[UP_ROWS];
    vec sum[UP_ROWS];
    UNROLL
    for (int row = 0; row < n_rows; row++) {
        hidden[row] = rows[row].hidden + 2 * term->first_pair;
        sum[row] = vec_set(0.0f);
    }
    for (int64_t r = 0, end = 2 * (int64_t)term->n_pairs; r < end; r += 2, unit += unit_bytes(format)) {
        UNROLL
        for (int which = 0; which < 2; which++) {
            vec weights = unit_load(format, unit, which);
            UNROLL
            for (int row = 0; row < n_rows; row++)
                sum[row] = vec_accumulate(sum[row], vec_set(hidden[row][r + which]), weights);
        }
    }
    UNROLL
    for (int row = 0; row < n_rows; row++)
        vec_store(sums + row * CHUNK, vec_fma(sum[row], vec_set(term->scale), vec_load(sums + row * CHUNK)));
}

ALWAYS_INLINE void expand_rows(int n_rows, const struct adapted_row *rows, bool is_gated, int32_t panel, float *sums)
{
    const struct matrix_terms *terms = rows->terms;
    for (const struct packed_term *term = terms->term; term < terms->term + terms->n_terms; term++)
        for (int half = 0; half < 2; half++) {
            int32_t chunk = term_chunk(term, is_gated, panel, half);
            if (chunk >= 0 && terms->format == FORMAT_FLOAT32)
                expand_chunk(n_rows, FORMAT_FLOAT32, rows, term, chunk, sums + half * TILE_CHUNK);
            else if (chunk >= 0)
                expand_chunk(n_rows, FORMAT_BFLOAT16, rows, term, chunk, sums + half * TILE_CHUNK);
        }
}

void VARIANT(expand)(const struct adapted_row *rows, int32_t n_rows, bool is_gated, int32_t panel, float *sums)
{
    for (int32_t first = 0, count; first < n_rows; first += count) {
        for (count = 1; count < MIN(n_rows - first, UP_ROWS) && rows[first + count].terms == rows[first].terms;)
            count++;
        if (!rows[first].terms)
            continue;
        if (count == UP_ROWS) {
            expand_rows(UP_ROWS, rows + first, is_gated, panel, sums + first * CHUNK);
        } else if (count >= 2) {
            expand_rows(2, rows + first, is_gated, panel, sums + first * CHUNK);
            count = 2;
        } else {
            expand_rows(1, rows + first, is_gated, panel, sums + first * CHUNK);
        }
    }
}
