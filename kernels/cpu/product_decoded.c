/* Strips times inputs that are not rounded. Each weight is decoded as `quantized_widen` does it, and each sum is one
 * chain of float32 FMAs, so the bits are those of the widened matrix, from a fraction of the memory. FP8 is always
 * multiplied so, and the other types under float32.
 *
 * Half a piece of the panel is decoded at a time, into the first-level cache, for all the rows of the block. */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/strip_decode.h"

enum { DECODED_INPUTS = PIECE / 2, GROUPS_AHEAD = 8 };

ALWAYS_INLINE struct terms terms_at(struct strip strip, int32_t input)
{
    const char *header = strip_header(strip, input / PIECE);
    return group_terms(strip.part, header, input % PIECE, block_terms(strip.part, header, input % PIECE));
}

/* Where the columns of FP8 strips are, at an input of the group that starts with `lines`. */
ALWAYS_INLINE const char *e4m3_at(const char *lines, int64_t stripe, int32_t input)
{
    return lines + input % GROUP / 4 * stripe + input % 4 * CHUNK;
}

static bool is_e4m3(const struct strip_part *part)
{
    return part->storage == STORAGE_E4M3;
}

/* Writes [CHUNK inputs][CHUNK columns]. */
static void decode_chunk(struct strip strip, int32_t first, float *to)
{
    const struct strip_part *part = strip.part;
    const char *lines = strip_group(strip, first / GROUP);
    struct terms terms = terms_at(strip, first);
    if (is_e4m3(part)) {
        vec scale = vec_mul(terms.scale, vec_set(E4M3_SHORTFALL));
        int64_t stripe = part->stripe_bytes;
        lines = e4m3_at(lines, stripe, first);
        UNROLL
        for (int i = 0; i < CHUNK; i++)
            vec_store(to + i * CHUNK, vec_mul(vec_load_short_e4m3(e4m3_at(lines, stripe, i)), scale));
        return;
    }
    for (int quad = first % GROUP / 4, end = quad + CHUNK / 4; quad < end; quad++) {
        ivec codes = load_quad(part->storage, part->table, lines, part->stripe_bytes, quad);
        UNROLL
        for (int i = 0; i < 4; i++, to += CHUNK) {
            vec code = vec_from_signed(ivec_and(ivec_shift_right(codes, 8 * i), ivec_set(0xff)));
            vec_store(to, vec_sub(vec_mul(terms.scale, vec_sub(code, terms.zero)), terms.min));
        }
    }
}

static void rows_times_piece(const struct strip_product *product, const struct strip strip[2], int32_t input)
{
    _Alignas(CACHE_LINE) float decoded[2][DECODED_INPUTS * CHUNK];
    struct lookahead ahead[] = {look_ahead(product, strip[0], input), look_ahead(product, strip[1], input)};
    for (int32_t first = input; first < MIN(input + PIECE, product->end_input); first += DECODED_INPUTS) {
        struct product floats = {
            .n_chunks = chunks_in(MIN(product->end_input - first, DECODED_INPUTS)),
            .columns = {(const char *)decoded[0], (const char *)decoded[1]},
            .pair_stride = unit_bytes(FORMAT_FLOAT32),
            .chunk_stride = CHUNK_PAIRS * unit_bytes(FORMAT_FLOAT32),
            .resume = first > 0,
            .ahead = {(const char *)decoded[0], (const char *)decoded[1]},
        };
        for (int32_t chunk = 0; chunk < floats.n_chunks; chunk++) {
            fetch_groups(&ahead[chunk % 2], 1);
            for (int half = 0; half < 2; half++)
                decode_chunk(strip[half], first + chunk * CHUNK, decoded[half] + chunk * CHUNK * CHUNK);
        }
        for (int32_t tile = 0; tile * TILE_ROWS < product->n_rows; tile++) {
            floats.rows =
                product->rows + tile * product->tile_bytes + (first - product->first_input) * sizeof(float[TILE_ROWS]);
            floats.sums = product->sums + tile * 2 * TILE_CHUNK;
            VARIANT(product_fma).multiply(FORMAT_FLOAT32, MIN(product->n_rows - tile * TILE_ROWS, TILE_ROWS), &floats);
        }
    }
}

/* One row multiplies FP8 weights as it decodes them. Both strips go together, as each is only one chain. */
static void row_times_e4m3(const struct strip_product *product, const struct strip strip[2])
{
    const float *inputs = (const float *)product->rows;
    vec sum[2], scale[2] = {vec_set(0.0f), vec_set(0.0f)};
    for (int half = 0; half < 2; half++)
        sum[half] = product->first_input > 0 ? vec_load(product->sums + half * TILE_CHUNK) : vec_set(0.0f);
    int32_t in_scale = (1 << MIN(strip[0].part->factor_shift, strip[1].part->factor_shift)) - 1;
    for (int32_t first = product->first_input; first < product->end_input; first += CHUNK, inputs += TILE_CHUNK) {
        const char *line[2];
        UNROLL
        for (int half = 0; half < 2; half++) {
            if ((first & in_scale) == 0)
                scale[half] = vec_mul(terms_at(strip[half], first).scale, vec_set(E4M3_SHORTFALL));
            line[half] = e4m3_at(strip_group(strip[half], first / GROUP), strip[half].part->stripe_bytes, first);
        }
        UNROLL
        for (int i = 0; i < CHUNK; i++) {
            UNROLL
            for (int half = 0; half < 2; half++) {
                const char *codes = e4m3_at(line[half], strip[half].part->stripe_bytes, i);
                if (i % 4 == 0)
                    __builtin_prefetch(codes + GROUPS_AHEAD * CACHE_LINE, 0, 2);
                sum[half] =
                    vec_accumulate(sum[half], vec_set(inputs[i]), vec_mul(vec_load_short_e4m3(codes), scale[half]));
            }
        }
    }
    for (int half = 0; half < 2; half++)
        vec_store(product->sums + half * TILE_CHUNK, sum[half]);
}

static void multiply_strips(const struct strip_product *product)
{
    struct strip strip[] = {strip_at(product->matrix, product->panel, 0), strip_at(product->matrix, product->panel, 1)};
    assert(strip[0].part);
    if (!strip[1].part)
        strip[1] = strip[0]; /* nothing reads those sums */
    if (product->n_rows == 1 && is_e4m3(strip[0].part) && is_e4m3(strip[1].part)) {
        row_times_e4m3(product, strip);
        return;
    }
    for (int32_t input = product->first_input; input < product->end_input; input += PIECE)
        rows_times_piece(product, strip, input);
}

const struct product_kernel VARIANT(product_decoded) = {
    .multiply_strips = multiply_strips,
    .chunk_inputs = CHUNK,
    .chunk_bytes = TILE_CHUNK * sizeof(float),
};
