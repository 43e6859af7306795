/* Reads codes and headers out of strips, for both kinds of product. */
#pragma once

#include "kernels/cpu/simd/narrow.h"
#include "kernels/cpu/strips.h"
#include "kernels/cpu/tile.h"

ALWAYS_INLINE ivec in_each_byte(uint8_t value)
{
    return ivec_set(value * 0x01010101u);
}

/* Bits of each byte from `first` on, moved to bit 4 and masked. */
ALWAYS_INLINE ivec top_bits(const char *line, int first, uint8_t mask)
{
    ivec bytes = ivec_load(line);
    return ivec_and(first < 4 ? ivec_shift_left(bytes, 4 - first) : ivec_shift_right(bytes, first - 4),
                    in_each_byte(mask));
}

/* One quad of the group whose first line is `lines`, through the table if there is one. Not for FP8. */
ALWAYS_INLINE ivec load_quad(enum storage storage, const uint8_t *table, const char *lines, int64_t stripe, int quad)
{
    if (storage == STORAGE_8)
        return ivec_load(lines + quad * stripe);
    ivec bytes = ivec_load(lines + quad / 2 * stripe);
    ivec nibbles = ivec_and(quad % 2 ? ivec_shift_right(bytes, 4) : bytes, in_each_byte(15));
    if (storage == STORAGE_5)
        return ivec_or(nibbles, top_bits(lines + 4 * stripe, quad, 0x10));
    if (storage == STORAGE_6)
        return ivec_or(nibbles, top_bits(lines + (4 + quad / 4) * stripe, quad % 4 * 2, 0x30));
    return storage == STORAGE_TABLE ? ivec_look_up(table, nibbles) : nibbles;
}

/* The 16 columns' values at row `index` of a header's scales or mins. */
ALWAYS_INLINE vec load_scales(enum scale_type type, const char *scales, int32_t index)
{
    switch (type) {
    case SCALES_FLOAT16:
        return vec_load_float16(scales + index * 2 * CHUNK);
    case SCALES_BFLOAT16:
        return vec_from_bits(ivec_shift_left(ivec_load_halves(scales + index * 2 * CHUNK), 16));
    case SCALES_E4M3:
        return vec_mul(vec_load_short_e4m3(scales + index * CHUNK), vec_set(E4M3_SHORTFALL));
    case SCALES_E8M0:
        return vec_max(vec_from_bits(ivec_shift_left(ivec_load_bytes(scales + index * CHUNK), 23)), vec_set(0x1p-127f));
    default:
        return vec_from_bits(ivec_load(scales + index * 4 * CHUNK));
    }
}

/* weight = scale * (code - zero) - min */
struct terms {
    vec scale, zero, min;
};

/* What the terms of a block's groups have in common. `input` counts from the start of the header's piece. */
ALWAYS_INLINE struct terms block_terms(const struct strip_part *part, const char *header, int32_t input)
{
    int32_t block = input >> part->scale_shift;
    return (struct terms){
        .scale = vec_mul(vec_set(part->tensor_scale), load_scales(part->scales, header, block)),
        .zero = vec_set((float)part->zero),
        .min = part->mins_at ? load_scales(part->scales, header + part->mins_at, block) : vec_set(0.0f),
    };
}

ALWAYS_INLINE struct terms group_terms(const struct strip_part *part, const char *header, int32_t input,
                                       struct terms terms)
{
    header += (input >> part->factor_shift) * CHUNK;
    if (part->factors_at)
        terms.scale = vec_mul(terms.scale, vec_from_signed(ivec_load_signed_bytes(header + part->factors_at)));
    if (part->min_factors_at)
        terms.min = vec_mul(terms.min, vec_from_signed(ivec_load_bytes(header + part->min_factors_at)));
    if (part->zeros_at)
        terms.zero = vec_from_signed(ivec_load_bytes(header + part->zeros_at));
    return terms;
}

/* Fetches a strip's next piece in instalments, so that memory is busy while the rows go through this one. */
struct lookahead {
    const char *codes, *header;
    int64_t stripe_bytes;
    int n_lines, header_bytes;
    int n_fetched; /* groups */
};

ALWAYS_INLINE struct lookahead look_ahead(const struct strip_product *product, struct strip strip, int32_t input)
{
    input += PIECE;
    if (input >= product->end_input) {
        input = product->first_input;
        strip.index = MIN(strip.index + (product->matrix->gated ? 1 : 2), strip.part->n_strips - 1);
    }
    return (struct lookahead){
        .codes = strip_group(strip, input / GROUP),
        .header = strip_header(strip, input / PIECE),
        .stripe_bytes = strip.part->stripe_bytes,
        .n_lines = lines_in_group(strip.part->storage),
        .header_bytes = strip.part->header_bytes,
    };
}

ALWAYS_INLINE void fetch_groups(struct lookahead *ahead, int count)
{
    for (int end = MIN(ahead->n_fetched + count, PIECE_GROUPS); ahead->n_fetched < end; ahead->n_fetched++) {
        for (int line = 0; line < ahead->n_lines; line++)
            __builtin_prefetch(ahead->codes + line * ahead->stripe_bytes + ahead->n_fetched * CACHE_LINE, 0, 2);
        __builtin_prefetch(ahead->header + ahead->n_fetched * ahead->header_bytes / PIECE_GROUPS, 0, 2);
    }
}
