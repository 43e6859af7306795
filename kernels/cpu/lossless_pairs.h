/* One pair of inputs of a panel, to and from the packed form of lossless.h; and the product that reads that form. */
#pragma once

#include "kernels/cpu/lossless.h"
#include "kernels/cpu/tile.h"

enum {
    CHUNK_WEIGHTS = CHUNK * PANEL_COLUMNS,
    UNIT_WEIGHTS = 2 * CHUNK,
    PAIR_WEIGHTS = 2 * UNIT_WEIGHTS,
    TOP_CODE = 7,
    PACKED_CHUNKS_AHEAD = 8,
};

/* `squeeze_pair` packs 64 words whose high bytes are codes, and `unpack_unit` undoes half of that, through a
 * `table_for` a base. */
#if defined(SIMD_AVX2) || defined(SIMD_AVX512)

typedef __m256i code_table;

ALWAYS_INLINE code_table table_for(uint8_t base)
{
    __m256i signs = _mm256_broadcastsi128_si256(_mm_set_epi64x((int64_t)0x8080808080808080, 0));
    return _mm256_or_si256(_mm256_set1_epi64x((int64_t)magnitudes_from(base)), signs);
}

ALWAYS_INLINE void squeeze_pair(const uint16_t *coded, uint8_t *packed)
{
    __m256i_u *to = (__m256i_u *)packed;
    __m256i codes[2], low_bytes = _mm256_set1_epi16(0xff);
    for (int unit = 0; unit < 2; unit++) {
        const __m256i_u *from = (const __m256i_u *)coded + 2 * unit;
        codes[unit] = _mm256_packus_epi16(_mm256_srli_epi16(from[0], 8), _mm256_srli_epi16(from[1], 8));
        to[1 + unit] = _mm256_packus_epi16(_mm256_and_si256(from[0], low_bytes), _mm256_and_si256(from[1], low_bytes));
    }
    to[0] = _mm256_or_si256(codes[0], _mm256_slli_epi16(codes[1], 4));
}

ALWAYS_INLINE ivec unpack_unit(const uint8_t *packed, code_table table, int half)
{
    const __m256i_u *from = (const __m256i_u *)packed;
    __m256i codes = _mm256_and_si256(half ? _mm256_srli_epi16(from[0], 4) : from[0], _mm256_set1_epi8(0xf));
    __m256i low = from[1 + half], high = _mm256_shuffle_epi8(table, codes);
    __m256i first = _mm256_unpacklo_epi8(low, high), second = _mm256_unpackhi_epi8(low, high);
#ifdef SIMD_AVX512
    return _mm512_inserti64x4(_mm512_castsi256_si512(first), second, 1);
#else
    return (ivec){first, second};
#endif
}

#else

/* Where a unit's weight i has its bytes: the middle quarters change places, as AVX2 leaves them. */
static inline int place_of(int i)
{
    return (i & 7) | (i & 8) << 1 | (i & 16) >> 1;
}

ALWAYS_INLINE void squeeze_pair(const uint16_t *coded, uint8_t *packed)
{
    for (int i = 0; i < UNIT_WEIGHTS; i++) {
        uint8_t *to = packed + place_of(i);
        to[0] = (uint8_t)(coded[i] >> 8 | coded[UNIT_WEIGHTS + i] >> 8 << 4);
        to[UNIT_WEIGHTS] = (uint8_t)coded[i];
        to[PAIR_WEIGHTS] = (uint8_t)coded[UNIT_WEIGHTS + i];
    }
}

#ifdef SIMD_NEON

typedef uint8x16_t code_table;

ALWAYS_INLINE code_table table_for(uint8_t base)
{
    return vreinterpretq_u8_u64(vdupq_n_u64(magnitudes_from(base)) | (uint64x2_t){0, 0x8080808080808080});
}

ALWAYS_INLINE ivec unpack_unit(const uint8_t *packed, code_table table, int half)
{
    ivec unit;
    UNROLL
    for (int i = 0; i < 2; i++) {
        uint8x16_t codes = vld1q_u8(packed + i * 16), low = vld1q_u8(packed + (1 + half) * UNIT_WEIGHTS + i * 16);
        uint8x16_t high = vqtbl1q_u8(table, half ? codes >> 4 : codes & 0xf);
        unit.part[i] = vreinterpretq_u32_u8(vzip1q_u8(low, high));
        unit.part[2 + i] = vreinterpretq_u32_u8(vzip2q_u8(low, high));
    }
    return unit;
}

#else

typedef uint64_t code_table;

ALWAYS_INLINE code_table table_for(uint8_t base)
{
    return magnitudes_from(base);
}

ALWAYS_INLINE ivec unpack_unit(const uint8_t *packed, code_table table, int half)
{
    uint16_t plain[UNIT_WEIGHTS];
    for (int i = 0; i < UNIT_WEIGHTS; i++) {
        int code = packed[place_of(i)] >> 4 * half, magnitude = (uint8_t)(table >> 8 * (code & TOP_CODE));
        plain[i] = (uint16_t)((code & 8) << 12 | magnitude << 8 | packed[(1 + half) * UNIT_WEIGHTS + place_of(i)]);
    }
    return ivec_load(plain);
}

#endif
#endif

/* Into `plain`, which holds `count` weights from number `first`. Returns the next exception. */
static inline const uint32_t *put_exceptions(const uint32_t *exception, uint32_t first, uint32_t count, char *plain)
{
    for (; *exception >> 8 < first + count; exception++)
        plain[2 * ((*exception >> 8) - first) + 1] = (char)*exception;
    return exception;
}

/* Up to these rows a product waits for memory, and unpacks in its registers. AVX2 is faster at four rows if it
 * unpacks first. */
enum { PACKED_ROWS = MIN(REGISTER_ROWS, WIDE_ROWS < 4 ? 3 : 4) };

/* Adds two links to the chains of one half. `factors` is the chunk's, in the form of the product's kernel. */
typedef void add_unit_fn(vec sum[TILE_ROWS][2], int n_rows, int half, const void *factors, int pair, ivec unit);

struct packed_form {
    add_unit_fn *add_unit;
    int64_t chunk_bytes;
};

/* `first` is the number of the pair's first weight. Returns the next exception. */
static __attribute__((noinline, unused)) const uint32_t *
unpack_exceptional_pair(const uint8_t *packed, uint8_t base, uint32_t first, const uint32_t *exception, char *plain)
{
    for (int half = 0; half < 2; half++)
        ivec_store(plain + half * CACHE_LINE, unpack_unit(packed, table_for(base), half));
    return put_exceptions(exception, first, PAIR_WEIGHTS, plain);
}

/* Pairs from `first` to `end`, counted from the panel's start, which have no exception. */
ALWAYS_INLINE void multiply_packed_run(struct registers in_use, struct packed_form form, const struct product *product,
                                       uint32_t first, uint32_t end, bool resume)
{
    struct unpacker at = *product->unpacker;
    int64_t ahead = PACKED_CHUNKS_AHEAD * at.chunk_stride;
    vec sum[TILE_ROWS][2];
    sums_load(sum, in_use, product->sums, resume);
    while (first < end) {
        uint32_t chunk = first / CHUNK_PAIRS, pair = first % CHUNK_PAIRS,
                 end_pair = MIN(end - chunk * CHUNK_PAIRS, CHUNK_PAIRS);
        const char *factors = (const char *)product->rows + (chunk - at.chunk) * form.chunk_bytes;
        const uint8_t *packed = at.packed + (chunk - at.chunk) * at.chunk_stride + pair * at.pair_stride;
        code_table table = table_for(at.bases[chunk]);
#pragma GCC unroll 1
        for (; pair < end_pair; pair++, packed += at.pair_stride) {
            UNROLL
            for (int half = in_use.first; half < in_use.end; half++) {
                for (int line = 0; half == 0 && line < 2; line++)
                    __builtin_prefetch(packed + ahead + line * CACHE_LINE, 0, 2);
                form.add_unit(sum, in_use.n_rows, half, factors, (int)pair, unpack_unit(packed, table, half));
            }
        }
        first = chunk * CHUNK_PAIRS + end_pair;
    }
    sums_store(sum, in_use, product->sums);
}

ALWAYS_INLINE void multiply_packed_rows(int n_rows, struct packed_form form, const struct product *product)
{
    const struct unpacker *at = product->unpacker;
    const uint32_t *exception = at->exception;
    struct registers both = {n_rows, 0, 2};
    bool resume = product->resume;
    for (uint32_t first = at->chunk * CHUNK_PAIRS, end = first + product->n_chunks * CHUNK_PAIRS; first < end;
         resume = true) {
        uint32_t stop = MIN(MIN(end, (*exception >> 8) / PAIR_WEIGHTS),
                            n_rows <= WIDE_ROWS ? end : first + PACKED_CHUNKS_AHEAD * CHUNK_PAIRS);
        if (n_rows <= WIDE_ROWS) {
            multiply_packed_run(both, form, product, first, stop, resume);
        } else {
            multiply_packed_run((struct registers){n_rows, 0, 1}, form, product, first, stop, resume);
            multiply_packed_run((struct registers){n_rows, 1, 2}, form, product, first, stop, resume);
        }
        first = stop;
        if (stop == end || stop < (*exception >> 8) / PAIR_WEIGHTS)
            continue;

        char plain[PLAIN_PAIR_BYTES];
        uint32_t chunk = stop / CHUNK_PAIRS - at->chunk, pair = stop % CHUNK_PAIRS;
        const uint8_t *packed = at->packed + chunk * at->chunk_stride + pair * at->pair_stride;
        exception =
            unpack_exceptional_pair(packed, at->bases[stop / CHUNK_PAIRS], stop * PAIR_WEIGHTS, exception, plain);
        vec sum[TILE_ROWS][2];
        sums_load(sum, both, product->sums, true);
        UNROLL
        for (int half = 0; half < 2; half++)
            form.add_unit(sum, n_rows, half, (const char *)product->rows + chunk * form.chunk_bytes, (int)pair,
                          ivec_load(plain + half * CACHE_LINE));
        sums_store(sum, both, product->sums);
        first++;
    }
}

/* A `product_kernel`'s `multiply_packed`. It goes from one exception to the next in runs that test for none. */
ALWAYS_INLINE void multiply_packed_tile(int32_t n_rows, struct packed_form form, const struct product *product)
{
    UNROLL
    for (int count = 1; count <= PACKED_ROWS; count++)
        if (n_rows == count)
            multiply_packed_rows(count, form, product);
}
