/* Decodes the matrices of coded.h, with the arithmetic of `quantized_widen`. Fetching a unit only starts loads, so a
 * kernel can do it well before it decodes. */
#pragma once

#include "kernels/cuda/device/coded.h"
#include "kernels/cuda/device/rows.cuh"

/* A row of a coded matrix. Its part is NULL for a row of padding. */
struct coded_row {
    const coded_part *part;
    int index;
};

__device__ __forceinline__ coded_row coded_row_of(const coded_matrix &matrix, int row)
{
    for (int i = 0; i < matrix.n_parts && row >= 0; i++)
        if (row < matrix.part[i].first_row + matrix.part[i].n_rows)
            return {&matrix.part[i], row - matrix.part[i].first_row};
    return {nullptr, 0};
}

/* As it is stored. */
struct coded_unit {
    uint4 codes;
    uint32_t scale, min, factor, min_factor, zero;
};

__device__ __forceinline__ uint32_t load_scale_bits(scale_type type, const uint8_t *scales, int64_t index)
{
    if (type == SCALES_FLOAT32)
        return reinterpret_cast<const uint32_t *>(scales)[index];
    return type <= SCALES_BFLOAT16 ? reinterpret_cast<const uint16_t *>(scales)[index] : scales[index];
}

__device__ __forceinline__ coded_unit fetch_unit(coded_row row, int index)
{
    const coded_part &part = *row.part;
    const int64_t at = (int64_t)row.index * part.n_units + index;
    const int64_t group = (int64_t)row.index * part.n_groups + __umulhi(2 * index, part.per_group);
    const int64_t block = (int64_t)row.index * part.n_blocks + __umulhi(2 * index, part.per_block);
    coded_unit unit;
    if (part.bits == 8) {
        unit.codes = reinterpret_cast<const uint4 *>(part.codes)[at];
    } else {
        const uint2 nibbles = reinterpret_cast<const uint2 *>(part.codes)[at];
        unit.codes = make_uint4(nibbles.x, nibbles.y, part.tops ? part.tops[at] : 0, 0);
    }
    unit.scale = load_scale_bits(part.scale_type, part.scales, block);
    unit.min = part.mins ? load_scale_bits(part.scale_type, part.mins, block) : 0;
    unit.factor = part.factors ? part.factors[group] : 1;
    unit.min_factor = part.min_factors ? part.min_factors[group] : 1;
    unit.zero = part.zeros ? part.zeros[group] : 0;
    return unit;
}

/* The product moves the exponent's bias, and is exact for subnormals too. */
__device__ __forceinline__ float e4m3_to_float(uint32_t bits)
{
    return __uint_as_float((bits & 0x7f) << 20 | (bits & 0x80) << 24) * 0x1p120f;
}

__device__ __forceinline__ float scale_from_bits(scale_type type, uint32_t bits)
{
    if (type == SCALES_FLOAT16)
        return __uint_as_float((bits & 0x7fff) << 13 | (bits & 0x8000) << 16) * 0x1p112f;
    if (type == SCALES_E4M3)
        return e4m3_to_float(bits);
    if (type == SCALES_E8M0)
        return bits ? __uint_as_float(bits << 23) : 0x1p-127f;
    return __uint_as_float(type == SCALES_BFLOAT16 ? bits << 16 : bits);
}

/* Of each of a quad's four codes below 16. */
__device__ __forceinline__ uint32_t look_up(const uint32_t (&table)[4], uint32_t quad)
{
    uint32_t nibbles = (quad | quad >> 4) & 0x00ff00ff;
    nibbles = (nibbles | nibbles >> 8) & 0xffff;
    return __byte_perm(__byte_perm(table[0], table[1], nibbles & 0x7777),
                       __byte_perm(table[2], table[3], nibbles & 0x7777), 0x3210 | (nibbles & 0x8888) >> 1);
}

/* weight = scale * level - min */
struct unit_decoder {
    const coded_part &part;
    const coded_unit &unit;
    float scale, min;

    __device__ __forceinline__ unit_decoder(const coded_part &of, const coded_unit &stored) : part(of), unit(stored)
    {
        scale = part.tensor_scale * scale_from_bits(part.scale_type, unit.scale) * (float)(int8_t)unit.factor;
        min = part.mins ? scale_from_bits(part.scale_type, unit.min) * (float)unit.min_factor : 0.0f;
    }

    /* A code in each byte, after any table. */
    __device__ __forceinline__ uint32_t bytes(int quad) const
    {
        const uint4 &codes = unit.codes;
        if (part.bits == 8)
            return quad == 0 ? codes.x : quad == 1 ? codes.y : quad == 2 ? codes.z : codes.w;
        const uint32_t nibbles = (quad < 2 ? codes.x : codes.y) >> quad % 2 * 4 & 0x0f0f0f0f;
        return part.code_type == CODES_TABLE ? look_up(part.table, nibbles)
                                             : nibbles | (codes.z >> 2 * quad & 0x03030303) << 4;
    }

    /* Less any zero. */
    __device__ __forceinline__ float4 levels(int quad) const
    {
        const uint32_t bytes = this->bytes(quad);
        if (part.code_type == CODES_E4M3)
            return make_float4(e4m3_to_float(bytes), e4m3_to_float(bytes >> 8), e4m3_to_float(bytes >> 16),
                               e4m3_to_float(bytes >> 24));
        /* A byte in the mantissa of 2^23 is that much more. */
        constexpr uint32_t BASE = 0x4b000000;
        const float zero = __uint_as_float(BASE + part.zero + unit.zero);
        auto level = [=](int i) { return __uint_as_float(__byte_perm(bytes, BASE, 0x7440 + i)) - zero; };
        return make_float4(level(0), level(1), level(2), level(3));
    }

    __device__ __forceinline__ float4 weights(int quad) const
    {
        return map4([&](float level) { return scale * level - min; }, levels(quad));
    }
};

/* The weights at four places of a row. */
__device__ __forceinline__ float4 decode4(coded_row row, int place)
{
    const coded_unit unit = fetch_unit(row, place / UNIT_CODES);
    return unit_decoder(*row.part, unit).weights(place % UNIT_CODES / 4);
}

/* The weights of four inputs of a row, of any matrix. */
__device__ __forceinline__ float4 load4(const device_weight &matrix, int row, int input)
{
    if (!matrix.coded)
        return load4(matrix.rows, row, input);
    const coded_row own = coded_row_of(*matrix.coded, row);
    if (!matrix.coded->place_of)
        return decode4(own, input);
    float4 four = {};
#pragma unroll 1
    for (int i = 0; i < 4; i++) {
        const int place = matrix.coded->place_of[input + i];
        const float4 near = decode4(own, place / 4 * 4);
        four = make_float4(four.y, four.z, four.w,
                           place % 4 == 0   ? near.x
                           : place % 4 == 1 ? near.y
                           : place % 4 == 2 ? near.z
                                            : near.w);
    }
    return four;
}
