/* bfloat16 weights in 12 bits each, with no bit lost. Decoding waits for memory, so reading a quarter less is a third
 * faster.
 *
 * A weight's high byte is its sign and all but the last bit of its exponent. Neighbouring weights are of like size, so
 * in a chunk of a panel (512 weights) that byte takes few values. Each weight keeps its low byte and a *code* of four
 * bits: the sign, and then 0 to 7 for the eight largest magnitudes, counted from the chunk's *base*. In a chunk that
 * has zeros, code 0 stands for a high byte of 0 instead. One byte shuffle turns codes back into high bytes. About one
 * real weight in 12,000 is too small for that. It gets code 0, and its panel lists it as an *exception*.
 *
 *     a pair of inputs, plain    | 64 bytes: first half of the columns | 64 bytes: second half |
 *     packed                     | 32 bytes of codes for both | 32 low bytes | 32 low bytes |
 *
 * A product of a few rows unpacks in its registers. Others unpack a few chunks into the first-level cache, and then
 * multiply those as plain ones. */
#pragma once

#include "base/buffer.h"
#include "kernels/cpu/layout.h"

enum {
    PLAIN_CHUNK_BYTES = CHUNK * PANEL_COLUMNS * 2,
    PLAIN_PAIR_BYTES = PLAIN_CHUNK_BYTES / CHUNK_PAIRS,
    PACKED_PAIR_BYTES = PLAIN_PAIR_BYTES / 4 * 3,
    HAS_ZEROS = 0x80,              /* added to a base */
    LOSSLESS_MAX_INPUTS = 1 << 18, /* so that an exception can number its weight */
};

/* A panel's `notes` are a base for each chunk, padded to whole words, and then its exceptions in ascending order. Each
 * is a word: 256 times the number of its weight in the plain panel, plus its high byte. This one ends them. */
#define NO_MORE_EXCEPTIONS UINT32_MAX

/* The high bytes of codes 0 to 7, the first lowest. */
static inline uint64_t magnitudes_from(uint8_t base)
{
    uint64_t magnitudes = (base & ~HAS_ZEROS) * UINT64_C(0x0101010101010101) + UINT64_C(0x0706050403020100);
    return base & HAS_ZEROS ? magnitudes & ~UINT64_C(0xff) : magnitudes;
}

static inline int32_t words_of_bases(const struct matrix *matrix)
{
    return divide_up(matrix_chunks(matrix), sizeof(uint32_t));
}

/* Goes through a panel from some chunk on. */
struct unpacker {
    const uint8_t *packed;
    int64_t pair_stride, chunk_stride;
    const uint8_t *bases;
    const uint32_t *exception;
    int32_t chunk;
};

static inline struct unpacker unpacker_at(const struct matrix *matrix, int32_t panel, int32_t chunk)
{
    const uint32_t *notes = matrix->notes[panel], *exception = notes + words_of_bases(matrix);
    while (*exception >> 8 < (uint32_t)chunk * CHUNK * PANEL_COLUMNS)
        exception++;
    return (struct unpacker){
        .packed = (const uint8_t *)matrix_unit(matrix, panel, chunk),
        .pair_stride = matrix->pair_stride,
        .chunk_stride = matrix->chunk_stride,
        .bases = (const uint8_t *)notes,
        .exception = exception,
        .chunk = chunk,
    };
}

/* Writes the next `n_chunks` as a single run. */
typedef void unpack_fn(struct unpacker *unpacker, int32_t n_chunks, char *plain);
/* Packs one chunk of a single run. `notes` starts with room for the bases, and gains the exceptions. */
typedef void squeeze_fn(const uint16_t *plain, const struct matrix *matrix, int32_t panel, int32_t chunk,
                        struct buffer *notes);

unpack_fn unpack_c, unpack_avx2, unpack_avx512, unpack_neon;
squeeze_fn squeeze_c, squeeze_avx2, squeeze_avx512, squeeze_neon;
