/* Codes are packed for SIMD: a run of bytes holds its neighbouring codes in the same bits of each, and the next run of
 * codes in the bits above. Types of 3, 5 and 6 bits keep their high bits in a second such field. The comment on each
 * type lists its fields, with their bytes. */
#include "weights/gguf/layouts.h"

/* Inlined into the loop over blocks, where the constant counts let the compiler use vectors. */
#define INLINE static inline __attribute__((always_inline))

/* Cuts `width` bytes into runs of codes of `bits` bits. */
INLINE void spread(const uint8_t *restrict bytes, int width, int bits, uint8_t *restrict codes)
{
    int n_runs = 8 / bits;
#pragma GCC unroll 8
    for (int run = 0; run < n_runs; run++)
        for (int i = 0; i < width; i++)
            codes[run * width + i] = bytes[i] >> run * bits & ((1 << bits) - 1);
}

/* The same, into the bits above the lowest `n_low` of each code. */
INLINE void spread_above(const uint8_t *restrict bytes, int width, int bits, int n_low, uint8_t *restrict codes)
{
    int n_runs = 8 / bits;
#pragma GCC unroll 8
    for (int run = 0; run < n_runs; run++)
        for (int i = 0; i < width; i++)
            codes[run * width + i] |= (bytes[i] >> run * bits & ((1 << bits) - 1)) << n_low;
}

/* Here bit i belongs to code i. */
INLINE void add_fifth_bits(const uint8_t *restrict bits, uint8_t *restrict codes)
{
    static const uint8_t masks[] = {1, 2, 4, 8, 16, 32, 64, 128};
    for (int byte = 0; byte < 4; byte++)
        for (int i = 0; i < 8; i++)
            codes[8 * byte + i] |= bits[byte] & masks[i] ? 16 : 0;
}

/* Eight factors and eight for the mins, of 6 bits. The last four of each borrow the top bits of the first four. */
INLINE void split_factors(const uint8_t *packed, int8_t *factors, uint8_t *min_factors)
{
    for (int i = 0; i < 4; i++) {
        factors[i] = (int8_t)(packed[i] & 63);
        min_factors[i] = packed[4 + i] & 63;
        factors[4 + i] = (int8_t)((packed[8 + i] & 15) | packed[i] >> 6 << 4);
        min_factors[4 + i] = packed[8 + i] >> 4 | packed[4 + i] >> 6 << 4;
    }
}

struct block {
    const uint8_t *bytes;
    uint8_t *codes;
    int8_t *factors;
    uint8_t *min_factors;
};

/* Defines NAME_blocks, and opens the function that does one of them. */
#define UNPACKER(name, n_inputs, n_bytes, n_factors)                                                                   \
    enum { name##_inputs = (n_inputs), name##_bytes = (n_bytes) };                                                     \
    INLINE void name##_block(struct block block);                                                                      \
    static void name##_blocks(const uint8_t *blocks, int32_t count, uint8_t *codes, int8_t *factors,                   \
                              uint8_t *min_factors)                                                                    \
    {                                                                                                                  \
        for (int64_t i = 0; i < count; i++)                                                                            \
            name##_block((struct block){blocks + i * (n_bytes), codes + i * (n_inputs), factors + i * (n_factors),     \
                                        min_factors + i * (n_factors)});                                               \
    }                                                                                                                  \
    INLINE void name##_block(struct block block)

UNPACKER(q4_0, 32, 18, 0) /* scale 2, codes 16 */
{
    spread(block.bytes + 2, 16, 4, block.codes);
}

UNPACKER(q4_1, 32, 20, 0) /* scale 2, min 2, codes 16 */
{
    spread(block.bytes + 4, 16, 4, block.codes);
}

UNPACKER(q5_0, 32, 22, 0) /* scale 2, high bits 4, codes 16 */
{
    spread(block.bytes + 6, 16, 4, block.codes);
    add_fifth_bits(block.bytes + 2, block.codes);
}

UNPACKER(q5_1, 32, 24, 0) /* scale 2, min 2, high bits 4, codes 16 */
{
    spread(block.bytes + 8, 16, 4, block.codes);
    add_fifth_bits(block.bytes + 4, block.codes);
}

UNPACKER(q8_0, 32, 34, 0) /* scale 2, signed codes 32 */
{
    spread(block.bytes + 2, 32, 8, block.codes);
    for (int i = 0; i < 32; i++)
        block.codes[i] ^= 0x80;
}

UNPACKER(q2_k, 256, 84, 16) /* both factors 16, codes 64, scale 2, min 2 */
{
    for (int i = 0; i < 16; i++) {
        block.factors[i] = (int8_t)(block.bytes[i] & 15);
        block.min_factors[i] = block.bytes[i] >> 4;
    }
    for (int half = 0; half < 2; half++)
        spread(block.bytes + 16 + 32 * half, 32, 2, block.codes + 128 * half);
}

UNPACKER(q3_k, 256, 110, 16) /* high bits 32, codes 64, factors 8, their high bits 4, scale 2 */
{
    uint8_t factors[16];
    spread(block.bytes + 96, 8, 4, factors);
    spread_above(block.bytes + 104, 4, 2, 4, factors);
    for (int i = 0; i < 16; i++)
        block.factors[i] = (int8_t)(factors[i] - 32);
    for (int half = 0; half < 2; half++)
        spread(block.bytes + 32 + 32 * half, 32, 2, block.codes + 128 * half);
    spread_above(block.bytes, 32, 1, 2, block.codes);
}

UNPACKER(q4_k, 256, 144, 8) /* scale 2, min 2, factors 12, codes 128 */
{
    split_factors(block.bytes + 4, block.factors, block.min_factors);
    for (int quarter = 0; quarter < 4; quarter++)
        spread(block.bytes + 16 + 32 * quarter, 32, 4, block.codes + 64 * quarter);
}

UNPACKER(q5_k, 256, 176, 8) /* scale 2, min 2, factors 12, high bits 32, codes 128 */
{
    split_factors(block.bytes + 4, block.factors, block.min_factors);
    for (int quarter = 0; quarter < 4; quarter++)
        spread(block.bytes + 48 + 32 * quarter, 32, 4, block.codes + 64 * quarter);
    spread_above(block.bytes + 16, 32, 1, 4, block.codes);
}

UNPACKER(q6_k, 256, 210, 16) /* codes 128, high bits 64, signed factors 16, scale 2 */
{
    memcpy(block.factors, block.bytes + 192, 16);
    for (int half = 0; half < 2; half++) {
        spread(block.bytes + 64 * half, 64, 4, block.codes + 128 * half);
        spread_above(block.bytes + 128 + 32 * half, 32, 2, 4, block.codes + 128 * half);
    }
}

UNPACKER(iq4_xs, 256, 136, 8) /* scale 2, the factors' high bits 2, factors 4, codes 128 */
{
    for (int i = 0; i < 8; i++) {
        int low = block.bytes[4 + i / 2] >> i % 2 * 4 & 15, high = block.bytes[2 + i / 4] >> i % 4 * 2 & 3;
        block.factors[i] = (int8_t)((low | high << 4) - 32);
        spread(block.bytes + 8 + 16 * i, 16, 4, block.codes + 32 * i);
    }
}

UNPACKER(mxfp4, 32, 17, 0) /* scale 1, codes 16 */
{
    spread(block.bytes + 1, 16, 4, block.codes);
}

UNPACKER(nvfp4, 64, 36, 0) /* scales 4, codes 32 */
{
    for (int i = 0; i < 4; i++)
        spread(block.bytes + 4 + 8 * i, 8, 4, block.codes + 16 * i);
}

#define BLOCKS(name) .n_inputs = name##_inputs, .n_bytes = name##_bytes, .unpack = name##_blocks
#define INTEGERS(n_bits, its_zero) .codes = CODES_INTEGER, .bits = (n_bits), .zero = (its_zero)
#define IQ4_LEVELS                                                                                                     \
    .codes = CODES_TABLE, .bits = 4,                                                                                   \
    .levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
#define DOUBLED_FP4_LEVELS                                                                                             \
    .codes = CODES_TABLE, .bits = 4, .levels = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
#define GROUPS(count, n_inputs)                                                                                        \
    .block_groups = (count), .group_inputs = (n_inputs), .has_factors = (count) > 1, .scales = SCALES_FLOAT16

const struct block_layout block_layouts[] = {
    {"Q8_0", 8, BLOCKS(q8_0), .form = {INTEGERS(8, 128), GROUPS(1, 32)}},
    {"Q6_K", 14, BLOCKS(q6_k), .form = {INTEGERS(6, 32), GROUPS(16, 16)}, .scales_at = 208},
    {"Q5_K", 13, BLOCKS(q5_k), .form = {INTEGERS(5, 0), GROUPS(8, 32), .has_mins = true}, .min_at = 2},
    {"Q5_0", 6, BLOCKS(q5_0), .form = {INTEGERS(5, 16), GROUPS(1, 32)}},
    {"Q5_1", 7, BLOCKS(q5_1), .form = {INTEGERS(5, 0), GROUPS(1, 32), .has_mins = true}, .min_at = 2, .adds_min = true},
    {"Q4_K", 12, BLOCKS(q4_k), .form = {INTEGERS(4, 0), GROUPS(8, 32), .has_mins = true}, .min_at = 2},
    {"Q4_0", 2, BLOCKS(q4_0), .form = {INTEGERS(4, 8), GROUPS(1, 32)}},
    {"Q4_1", 3, BLOCKS(q4_1), .form = {INTEGERS(4, 0), GROUPS(1, 32), .has_mins = true}, .min_at = 2, .adds_min = true},
    {"Q3_K", 11, BLOCKS(q3_k), .form = {INTEGERS(3, 4), GROUPS(16, 16)}, .scales_at = 108},
    {"Q2_K", 10, BLOCKS(q2_k), .form = {INTEGERS(2, 0), GROUPS(16, 16), .has_mins = true}, .scales_at = 80,
     .min_at = 82},
    {"IQ4_NL", 20, BLOCKS(q4_0), .form = {IQ4_LEVELS, GROUPS(1, 32)}},
    {"IQ4_XS", 23, BLOCKS(iq4_xs), .form = {IQ4_LEVELS, GROUPS(8, 32)}},
    {"MXFP4", 39, BLOCKS(mxfp4),
     .form = {DOUBLED_FP4_LEVELS, .block_groups = 1, .group_inputs = 32, .scales = SCALES_E8M0}},
    {"NVFP4", 40, BLOCKS(nvfp4),
     .form = {DOUBLED_FP4_LEVELS, .block_groups = 1, .group_inputs = 16, .scales = SCALES_E4M3}},
    {0},
};
