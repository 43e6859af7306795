/* A tile's product in int8. Each group of 32 inputs is summed exactly in integers, scaled, and added to one float chain
 * in the order of the groups. So neither the row count nor the instruction that multiplies can change a bit. */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/quantize.h"
#include "kernels/cpu/tile.h"

/* quads_dot(sum, quads_load(line), word) adds to each lane the dot product of its four signed bytes with those of
 * `word`. No byte is -128, which keeps a pair of products within 16 bits. Where QUADS_BIASED, the line's bytes count as
 * 128 more than they are. */
#if defined(__AVX512VNNI__) && defined(SIMD_AVX512)

enum { QUADS_BIASED = true, QUAD_ROWS = 12, QUAD_WIDE_ROWS = 12 };
typedef ivec quads;

ALWAYS_INLINE quads quads_load(const char *line)
{
    return ivec_xor(ivec_load(line), ivec_set(0x80808080));
}

ALWAYS_INLINE ivec quads_dot(ivec sum, quads columns, uint32_t word)
{
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(columns), "v"(ivec_set(word))); /* as in vec_accumulate */
    return sum;
}

#elif defined(SIMD_AVX512)

enum { QUADS_BIASED = false, QUAD_ROWS = 12, QUAD_WIDE_ROWS = 6 };
typedef struct {
    __m512i size;
    __mmask64 negative;
} quads;

ALWAYS_INLINE quads quads_load(const char *line)
{
    ivec bytes = ivec_load(line);
    return (quads){_mm512_abs_epi8(bytes), _mm512_movepi8_mask(bytes)};
}

ALWAYS_INLINE ivec quads_dot(ivec sum, quads columns, uint32_t word)
{
    ivec factors = _mm512_mask_sub_epi8(ivec_set(word), columns.negative, ivec_set(0), ivec_set(word));
    return ivec_add(sum, _mm512_madd_epi16(_mm512_maddubs_epi16(columns.size, factors), _mm512_set1_epi16(1)));
}

#elif defined(SIMD_AVX2)

enum { QUADS_BIASED = false, QUAD_ROWS = 4, QUAD_WIDE_ROWS = 1 };
typedef ivec quads;

ALWAYS_INLINE quads quads_load(const char *line)
{
    return ivec_load(line);
}

ALWAYS_INLINE __m256i eight_dots(__m256i columns, __m256i factors)
{
    __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(columns), _mm256_sign_epi8(factors, columns));
    return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

ALWAYS_INLINE ivec quads_dot(ivec sum, quads columns, uint32_t word)
{
    ivec factors = ivec_set(word);
    return ivec_add(sum, (ivec){eight_dots(columns.low, factors.low), eight_dots(columns.high, factors.low)});
}

#else

typedef ivec quads;

ALWAYS_INLINE quads quads_load(const char *line)
{
    return ivec_load(line);
}

#ifdef SIMD_NEON

enum { QUADS_BIASED = false, QUAD_ROWS = 6, QUAD_WIDE_ROWS = 2 };

ALWAYS_INLINE ivec quads_dot(ivec sum, quads columns, uint32_t word)
{
    RETURN_PARTS(ivec, four_dots(sum.part[i], columns.part[i], word));
}

#else

/* Biased like VNNI, so that any machine tests that logic. */
enum { QUADS_BIASED = true, QUAD_ROWS = 1, QUAD_WIDE_ROWS = 1 };

ALWAYS_INLINE ivec quads_dot(ivec sum, quads columns, uint32_t word)
{
    for (int shift = 0; shift < 32; shift += 8)
        for (int i = 0; i < LANES; i++)
            sum.lane[i] += ((columns.lane[i] >> shift & 0xff) ^ 0x80) * (uint32_t)(int8_t)(word >> shift);
    return sum;
}

#endif
#endif

/* Around a loop, the compiler copies VNNI's sums from register to register. */
#ifdef __AVX512VNNI__
#define UNROLL_QUADS UNROLL
#else
#define UNROLL_QUADS _Pragma("GCC unroll 1")
#endif

/* Quantizes one row's group of inputs. If any is not finite, the scale is NaN. */
ALWAYS_INLINE void quantize_group(vec low, vec high, struct int8_group *group, int32_t row)
{
    float largest = vec_largest(vec_max(vec_max(vec_abs(low), vec_abs(high)), vec_set(LEAST_GROUP_SIZE)));
    vec inverse = vec_set(INT8_MAX / largest), rounder = vec_set(INTEGER_ROUNDER);
    low = round_product(low, inverse);
    high = round_product(high, inverse);
    ivec_store_halves(group->quad[row], ivec_or(byte_at(low, 0), byte_at(high, 1)));
    float total = vec_sum(vec_add(vec_sub(low, rounder), vec_sub(high, rounder)));
    group->scale[row] = isnan(total) ? NAN : largest * (1.0f / INT8_MAX);
    group->unbias[row] = isnan(total) ? 0 : -128 * (int32_t)total;
}

/* sums += dots * the columns' scales * the rows' scales. */
ALWAYS_INLINE void add_scaled(ivec dot[TILE_ROWS][2], struct registers in_use, const char *column_scales,
                              const float *row_scales, float *sums)
{
    UNROLL
    for (int half = in_use.first; half < in_use.end; half++) {
        vec scales = unit_load(FORMAT_BFLOAT16, column_scales, half);
        UNROLL
        for (int row = 0; row < in_use.n_rows; row++) {
            float *sum = sums + half * TILE_CHUNK + row * CHUNK;
            vec scaled = vec_mul(vec_from_signed(dot[row][half]), scales);
            vec_store(sum, vec_fma(scaled, vec_set(row_scales[row]), vec_load(sum)));
        }
    }
}

/* The registers hold a group's integer sums. The float sums stay in memory, as they change only once a group. */
ALWAYS_INLINE void int8_registers(struct registers in_use, int first_row, struct product product)
{
    const struct int8_group *group = product.rows;
    for (int32_t i = 0; i < product.n_chunks; i++, group++, product.scales += CACHE_LINE) {
        ivec dot[TILE_ROWS][2];
        UNROLL
        for (int row = 0; row < in_use.n_rows; row++)
            dot[row][0] = dot[row][1] = ivec_set(QUADS_BIASED ? group->unbias[first_row + row] : 0);
        __builtin_prefetch(product.scales + 8 * CACHE_LINE, 0, 2);
        int64_t offset = i * product.chunk_stride, ahead = i * product.ahead_chunk_stride;
        UNROLL_QUADS
        for (int quad = 0; quad < GROUP_QUADS; quad++) {
            unit_prefetch(FORMAT_INT8, product.ahead[0] + ahead);
            unit_prefetch(FORMAT_INT8, product.ahead[1] + ahead);
            quads columns[2] = {quads_load(product.columns[0] + offset), quads_load(product.columns[1] + offset)};
            UNROLL
            for (int row = 0; row < in_use.n_rows; row++) {
                UNROLL
                for (int half = in_use.first; half < in_use.end; half++)
                    dot[row][half] = quads_dot(dot[row][half], columns[half], group->quad[first_row + row][quad]);
            }
            offset += product.pair_stride;
            ahead += product.pair_stride;
            __asm__("" : "+r"(offset), "+r"(ahead)); /* there are no registers for a pointer into each stripe */
        }
        add_scaled(dot, in_use, product.scales, group->scale + first_row, product.sums + first_row * CHUNK);
        __asm__("" ::: "memory"); /* or the compiler keeps a second copy of the sums on the stack */
    }
}

ALWAYS_INLINE void int8_rows(int n_rows, int first_row, const struct product *product)
{
    if (n_rows <= QUAD_WIDE_ROWS) {
        int8_registers((struct registers){n_rows, 0, 2}, first_row, *product);
    } else if (n_rows <= QUAD_ROWS) {
        int8_registers((struct registers){n_rows, 0, 1}, first_row, *product);
        int8_registers((struct registers){n_rows, 1, 2}, first_row, *product);
    }
}

/* multiply_tile for an int8 panel, two streams, and rows that are `struct int8_group`s. A "chunk" is a group here. */
static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    assert(format == FORMAT_INT8);
    for (int row = 0; !product->resume && row < n_rows; row++)
        for (int half = 0; half < 2; half++)
            vec_store(product->sums + half * TILE_CHUNK + row * CHUNK, vec_set(0.0f));
    for (int first_row = 0; first_row < n_rows; first_row += QUAD_ROWS)
        WITH_CONSTANT_ROWS(MIN(n_rows - first_row, QUAD_ROWS), int8_rows, first_row, product)
}

static void quantize_tile(const float *tile, int32_t n_rows, int32_t n_inputs, void *rounded)
{
    struct int8_group *group = rounded;
    for (int32_t left = n_inputs; left > 0; left -= GROUP, tile += 2 * TILE_CHUNK, group++)
        for (int32_t row = 0; row < n_rows; row++) {
            const float *low = tile + row * CHUNK;
            quantize_group(vec_load(low), left > CHUNK ? vec_load(low + TILE_CHUNK) : vec_set(0.0f), group, row);
        }
}

const struct product_kernel VARIANT(product_int8) = {
    .multiply = multiply,
    .round_tile = quantize_tile,
    .chunk_inputs = GROUP,
    .chunk_bytes = sizeof(struct int8_group),
};
