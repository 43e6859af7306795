/* The inner loop of matmuls and of attention's scores: up to 12 rows times 32 columns, summed in registers.
 *
 * Every sum is one chain of FMAs in a fixed order of the inputs, whatever the row count or the shape of the registers.
 * That is the whole reason why a row's bits do not depend on its neighbours.
 *
 * The sums are a grid of vectors, [row][half of the columns]. For each input the loop loads the two halves' weights,
 * broadcasts each row's factor, and adds their products, so 2 loads feed up to 24 FMAs. Where the registers cannot hold
 * that grid, it is covered in several passes: fewer rows at a time, and then one half at a time. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/simd/vec.h"

/* The most rows whose sums fit the registers, and the most for which both halves of the 32 columns do. */
#if defined(SIMD_AVX512)
enum { REGISTER_ROWS = 12, WIDE_ROWS = 12 };
#elif defined(SIMD_AVX2) || defined(SIMD_NEON)
enum { REGISTER_ROWS = 6, WIDE_ROWS = 2 };
#else
enum { REGISTER_ROWS = 1, WIDE_ROWS = 1 };
#endif

/* AVX2 does so little for each iteration of the loop that a core shared with another thread runs out of issue slots. */
#ifdef SIMD_AVX2
enum { UNROLLED_ROWS = REGISTER_ROWS };
#else
enum { UNROLLED_ROWS = 0 };
#endif

#ifdef UNTUNED_BUILD /* the sums stay in memory anyway */

#define UNROLL
#define WITH_CONSTANT_ROWS(count, function, ...) function(count, __VA_ARGS__);

#else

#define UNROLL _Pragma("GCC unroll 16")

/* Calls `function(count, ...)` with the count as a constant, so that its loops unroll into registers. */
#define ROWS_CASE(count, function, ...)                                                                                \
    case count:                                                                                                        \
        if ((count) <= REGISTER_ROWS)                                                                                  \
            function(count, __VA_ARGS__);                                                                              \
        break
#define WITH_CONSTANT_ROWS(count, ...)                                                                                 \
    switch (count) {                                                                                                   \
        ROWS_CASE(1, __VA_ARGS__);                                                                                     \
        ROWS_CASE(2, __VA_ARGS__);                                                                                     \
        ROWS_CASE(3, __VA_ARGS__);                                                                                     \
        ROWS_CASE(4, __VA_ARGS__);                                                                                     \
        ROWS_CASE(5, __VA_ARGS__);                                                                                     \
        ROWS_CASE(6, __VA_ARGS__);                                                                                     \
        ROWS_CASE(7, __VA_ARGS__);                                                                                     \
        ROWS_CASE(8, __VA_ARGS__);                                                                                     \
        ROWS_CASE(9, __VA_ARGS__);                                                                                     \
        ROWS_CASE(10, __VA_ARGS__);                                                                                    \
        ROWS_CASE(11, __VA_ARGS__);                                                                                    \
        ROWS_CASE(12, __VA_ARGS__);                                                                                    \
    }

#endif

/* Rows from 0 to `n_rows` and halves from `first` to `end`, of sums that are [2][TILE_ROWS][CHUNK] in memory. */
struct registers {
    int n_rows, first, end;
};

ALWAYS_INLINE void sums_load(vec sum[TILE_ROWS][2], struct registers in_use, const float *from, bool resume)
{
    UNROLL
    for (int row = 0; row < in_use.n_rows; row++) {
        UNROLL
        for (int half = in_use.first; half < in_use.end; half++)
            sum[row][half] = resume ? vec_load(from + half * TILE_CHUNK + row * CHUNK) : vec_set(0.0f);
    }
}

ALWAYS_INLINE void sums_store(vec sum[TILE_ROWS][2], struct registers in_use, float *to)
{
    UNROLL
    for (int row = 0; row < in_use.n_rows; row++) {
        UNROLL
        for (int half = in_use.first; half < in_use.end; half++)
            vec_store(to + half * TILE_CHUNK + row * CHUNK, sum[row][half]);
    }
}

/* One link of every chain: row r's factor is `factors[r * CHUNK]`. */
ALWAYS_INLINE void sums_add(vec sum[TILE_ROWS][2], struct registers in_use, const float *factors, const vec columns[2])
{
    UNROLL
    for (int row = 0; row < in_use.n_rows; row++) {
        vec factor = vec_set(factors[row * CHUNK]);
        UNROLL
        for (int half = in_use.first; half < in_use.end; half++)
            sum[row][half] = vec_accumulate(sum[row][half], factor, columns[half]);
    }
}

/* In bfloat16 arithmetic a factor below this counts as 0. Every product is then a multiple of 2^-110, and so is every
 * sum. No denormal can arise, so it does not matter which processors flush them. */
#define LEAST_FACTOR 0x1p-48f

ALWAYS_INLINE vec vec_flush_tiny(vec x)
{
    vec size = vec_from_bits(ivec_and(vec_to_bits(x), ivec_set(0x7fffffff)));
    return vec_select(vec_less(size, vec_set(LEAST_FACTOR)), vec_set(0.0f), x);
}

/* A factor of bfloat16 arithmetic, as a float. */
ALWAYS_INLINE vec vec_round_factor(vec x)
{
    return vec_from_bits(ivec_shift_left(vec_to_bfloat16(vec_flush_tiny(x)), 16));
}

/* The first (0) or second (1) of the two vectors in a unit. */
ALWAYS_INLINE vec unit_load(enum format format, const char *unit, int which)
{
    if (format == FORMAT_FLOAT32)
        return vec_load((const float *)unit + which * CHUNK);
    ivec words = ivec_load(unit);
#ifdef SIMD_AVX2
    static const uint32_t high_half = 0xffff0000;
    if (which) {
        __m256i mask; /* loaded each time, as no register is left to hold it */
        __asm__ volatile("vpbroadcastd %1, %0" : "=x"(mask) : "m"(high_half));
        return vec_from_bits(ivec_and(words, (ivec){mask, mask}));
    }
#endif
    return vec_from_bits(which ? ivec_and(words, ivec_set(0xffff0000)) : ivec_shift_left(words, 16));
}

ALWAYS_INLINE void unit_store(enum format format, char *unit, vec first, vec second)
{
    if (format == FORMAT_FLOAT32) {
        vec_store((float *)unit, first);
        vec_store((float *)unit + CHUNK, second);
    } else {
        ivec_store(unit, ivec_or(vec_to_bfloat16(first), ivec_shift_left(vec_to_bfloat16(second), 16)));
    }
}

/* Asks for a unit's worth of bytes to be brought to the second-level cache. */
ALWAYS_INLINE void unit_prefetch(enum format format, const char *unit)
{
    __builtin_prefetch(unit, 0, 2);
    if (format == FORMAT_FLOAT32)
        __builtin_prefetch(unit + CACHE_LINE, 0, 2);
}

enum { MAX_STREAMS = 4 };

struct product {
    const void *rows; /* one tile, from its first chunk to use */
    int32_t n_chunks;
    const char *columns[2];            /* the first unit of each half */
    int64_t pair_stride, chunk_stride; /* bytes to the unit of the next pair in a chunk, and to the next chunk's */
    const char *scales;                /* int8 only: those of the first group */
    struct unpacker *unpacker;         /* where the weights are packed, in place of the columns; or NULL */
    float *sums;                       /* [2][TILE_ROWS][CHUNK] */
    bool resume;                       /* continue the chains in `sums` rather than start from 0 */

    /* Memory that will be wanted soon. Each stream is fetched like a half of the columns, but at its own pace. */
    const char *ahead[MAX_STREAMS];
    int64_t ahead_pair_stride, ahead_chunk_stride;
};

/* What the compiler must know of a product. */
struct product_form {
    enum format format;
    int n_streams;
    bool second_first; /* of each pair of inputs */
};

/* Two links of every chain: the inputs of one unit, which is `*offset` bytes into the columns. */
ALWAYS_INLINE void multiply_pair(vec sum[TILE_ROWS][2], struct registers in_use, struct product_form form,
                                 const struct product *product, const float *factors, int64_t *offset, int64_t *ahead)
{
    UNROLL
    for (int stream = 0; stream < form.n_streams; stream++)
        unit_prefetch(form.format, product->ahead[stream] + *ahead);
    UNROLL
    for (int i = 0; i < 2; i++) {
        int input = form.second_first ? 1 - i : i;
        vec columns[2];
        UNROLL
        for (int half = in_use.first; half < in_use.end; half++)
            columns[half] = unit_load(form.format, product->columns[half] + *offset, input);
        sums_add(sum, in_use, factors + input, columns);
        __asm__("" : "+r"(*offset)); /* load the units again: there are no registers to keep them in */
    }
    *offset += product->pair_stride;
    *ahead += product->ahead_pair_stride;
}

ALWAYS_INLINE void multiply_registers(struct registers in_use, int first_row, struct product_form form,
                                      const struct product *product)
{
    vec sum[TILE_ROWS][2];
    sums_load(sum, in_use, product->sums + first_row * CHUNK, product->resume);
    const float *factors = (const float *)product->rows + first_row * CHUNK;
    for (int32_t chunk = 0; chunk < product->n_chunks; chunk++, factors += TILE_CHUNK) {
        int64_t offset = chunk * product->chunk_stride, ahead = chunk * product->ahead_chunk_stride;
        if (in_use.n_rows == UNROLLED_ROWS) {
            UNROLL
            for (int input = 0; input < CHUNK; input += 2)
                multiply_pair(sum, in_use, form, product, factors + input, &offset, &ahead);
        } else {
#pragma GCC unroll 1
            for (const float *pair = factors; pair < factors + CHUNK; pair += 2)
                multiply_pair(sum, in_use, form, product, pair, &offset, &ahead);
        }
    }
    sums_store(sum, in_use, product->sums + first_row * CHUNK);
}

ALWAYS_INLINE void multiply_rows(int n_rows, int first_row, struct product_form form, const struct product *product)
{
    if (n_rows <= WIDE_ROWS) {
        multiply_registers((struct registers){n_rows, 0, 2}, first_row, form, product);
    } else {
        multiply_registers((struct registers){n_rows, 0, 1}, first_row, form, product);
        form.n_streams = 0;
        multiply_registers((struct registers){n_rows, 1, 2}, first_row, form, product);
    }
}

/* sums = rows × columns. This expands to much code, so give each form one function of its own. */
ALWAYS_INLINE void multiply_tile(int32_t n_rows, struct product_form form, const struct product *product)
{
    for (int first_row = 0; first_row < n_rows; first_row += REGISTER_ROWS)
        WITH_CONSTANT_ROWS(MIN(n_rows - first_row, REGISTER_ROWS), multiply_rows, first_row, form, product)
}
