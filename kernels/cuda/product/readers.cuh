/* How integer products read a coded matrix. A thread's reader takes a group of each of `ROWS` neighbouring rows at a
 * time. `fetch` only starts loads, so a kernel can call it well before `unpack`, which gives signed bytes with
 *
 *     weight = scale * byte_unit * byte + offset
 *
 * What a reader gives for padding, or for a group past the rows' end, is of no use but does no harm. */
#pragma once

#include "kernels/cuda/device/coded.cuh"

/* A group's signed bytes. The terms of inputs are their scale, their total, and the total of each half. Those of
 * weights are the scale and the offset of each half, of which a whole run takes the first. */
struct byte_group {
    uint4 half[2];
    float4 terms;
};

constexpr uint32_t EACH_BYTE = 0x01010101, SIGN_BITS = 0x80 * EACH_BYTE;

/* For every type. Padding has a scale of 0. */
struct any_reader {
    static constexpr int ROWS = 1, RUNS = 2; /* the most in a group */

    coded_part part;
    int row; /* in the part, or negative */
    coded_unit unit[2] = {};

    __device__ __forceinline__ any_reader(const coded_matrix &matrix, int matrix_row)
    {
        const coded_row found = coded_row_of(matrix, matrix_row);
        part = found.part ? *found.part : matrix.part[0];
        row = found.part ? found.index : -1;
    }

    __device__ __forceinline__ float byte_unit() const
    {
        return 1.0f;
    }

    /* Past the row's end its last unit stands in, and meets zeros. */
    __device__ __forceinline__ void fetch(int group)
    {
        if (row < 0 || 2 * group >= part.n_units)
            return;
        unit[0] = fetch_unit({&part, row}, 2 * group);
        unit[1] = fetch_unit({&part, row}, min(2 * group + 1, part.n_units - 1));
    }

    __device__ __forceinline__ void unpack(byte_group *to) const
    {
        const unit_decoder first(part, unit[0]), second(part, unit[1]);
        auto centred = [&](const unit_decoder &of) {
            auto quad = [&](int q) { return (of.bytes(q) + (128 - part.centre) * EACH_BYTE) ^ SIGN_BITS; };
            return make_uint4(quad(0), quad(1), quad(2), quad(3));
        };
        auto offset = [&](const unit_decoder &of) {
            return of.scale * (float)(part.centre - part.zero - (int)of.unit.zero) - of.min;
        };
        *to = {{centred(first), centred(second)},
               make_float4(first.scale, offset(first), second.scale, offset(second))};
    }
};

/* For WEIGHTS_NIBBLES. Memory delivers those faster than `any_reader` can tell what they are, so this asks once for
 * four rows. An integer nibble becomes a signed byte by a shift to its top, or if it has no centre, to just below. */
struct nibble_reader {
    static constexpr int ROWS = 4, RUNS = 1;
    using each_row = uint32_t[ROWS];

    coded_part part;
    each_row row; /* in the part, whose last stands in for padding */
    uint4 codes[ROWS] = {};
    each_row scale = {}, min = {}, factor = {}, min_factor = {}, zero = {};

    __device__ __forceinline__ nibble_reader(const coded_matrix &matrix, int matrix_row)
    {
        const coded_row found = coded_row_of(matrix, matrix_row);
        part = found.part ? *found.part : matrix.part[0];
        each([&](int i) { row[i] = ::min(found.index + i, part.n_rows - 1); });
#pragma unroll
        for (uint32_t &levels : part.table)
            levels ^= SIGN_BITS; /* which takes TABLE_BIAS off */
    }

    template <typename Work> static __device__ __forceinline__ void each(Work work)
    {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            work(i);
    }

    /* Gives `work` the type as a constant. */
    template <typename Work> __device__ __forceinline__ void with_scale_type(Work work) const
    {
        if (part.scale_type == SCALES_FLOAT16)
            work(SCALES_FLOAT16);
        else if (part.scale_type == SCALES_BFLOAT16)
            work(SCALES_BFLOAT16);
        else if (part.scale_type == SCALES_E8M0)
            work(SCALES_E8M0);
        else
            work(part.scale_type);
    }

    __device__ __forceinline__ float byte_unit() const
    {
        return part.code_type == CODES_TABLE ? 1.0f : part.centre ? 0x1p-4f : 0x1p-3f;
    }

    /* No array has more elements than the matrix has groups, so 32 bits number them. */
    __device__ __forceinline__ void fetch(uint32_t group)
    {
        const uint32_t n_groups = (uint32_t)part.n_units / 2;
        if (group >= n_groups)
            return;
        each([&](int i) {
            codes[i] = __ldcs(reinterpret_cast<const uint4 *>(part.codes) + (row[i] * n_groups + group));
        });
        const uint32_t block = __umulhi(4 * group, part.per_block), own = __umulhi(4 * group, part.per_group);
        with_scale_type([&](scale_type type) {
            each([&](int i) { scale[i] = load_scale_bits(type, part.scales, row[i] * part.n_blocks + block); });
            if (part.mins)
                each([&](int i) { min[i] = load_scale_bits(type, part.mins, row[i] * part.n_blocks + block); });
        });
        if (!part.factors && !part.zeros)
            return;
        auto load_bytes = [&](each_row &to, const uint8_t *from) {
            if (from)
                each([&](int i) { to[i] = from[row[i] * part.n_groups + own]; });
        };
        load_bytes(factor, part.factors);
        load_bytes(min_factor, part.min_factors);
        load_bytes(zero, part.zeros);
    }

    /* The nibbles select as they stand, which gives the two quads' bytes in turn. */
    __device__ __forceinline__ uint2 look_up_word(uint32_t word) const
    {
        const uint32_t within = word & 0x77777777, side = 0x32103210 | (word >> 1 & 0x44444444);
        auto four = [&](int shift) {
            return __byte_perm(__byte_perm(part.table[0], part.table[1], within >> shift),
                               __byte_perm(part.table[2], part.table[3], within >> shift), side >> shift);
        };
        const uint32_t first = four(0), second = four(16);
        return make_uint2(__byte_perm(first, second, 0x6420), __byte_perm(first, second, 0x7531));
    }

    __device__ __forceinline__ void unpack(byte_group *to) const
    {
        /* `quads` makes a word's two. */
        auto spread = [&](auto quads) {
            each([&](int i) {
                const uint2 a = quads(codes[i].x), b = quads(codes[i].y), c = quads(codes[i].z), d = quads(codes[i].w);
                to[i].half[0] = make_uint4(a.x, a.y, b.x, b.y);
                to[i].half[1] = make_uint4(c.x, c.y, d.x, d.y);
            });
        };
        if (part.code_type == CODES_TABLE)
            spread([&](uint32_t word) { return look_up_word(word); });
        else if (const uint32_t signs = 16 * part.centre * EACH_BYTE) /* in a register, one instruction does both */
            spread([=](uint32_t word) {
                return make_uint2((word << 4 & 0xf0 * EACH_BYTE) ^ signs, (word & 0xf0 * EACH_BYTE) ^ signs);
            });
        else
            spread(
                [](uint32_t word) { return make_uint2(word << 3 & 0x78 * EACH_BYTE, word >> 1 & 0x78 * EACH_BYTE); });

        float scales[ROWS], mins[ROWS] = {};
        with_scale_type([&](scale_type type) {
            each([&](int i) { scales[i] = part.tensor_scale * scale_from_bits(type, scale[i]); });
            if (part.mins)
                each([&](int i) { mins[i] = scale_from_bits(type, min[i]); });
        });
        if (part.factors)
            each([&](int i) { scales[i] *= (float)(int8_t)factor[i]; });
        if (part.min_factors)
            each([&](int i) { mins[i] *= (float)min_factor[i]; });
        each([&](int i) {
            const float offset = scales[i] * (float)(part.centre - part.zero - (int)zero[i]) - mins[i];
            to[i].terms = make_float4(scales[i], offset, 0, 0);
        });
    }
};
