/* What each warp collective computes. Layouts follow the PTX manual's fragments for mma and ldmatrix. */
#include "cuda/emulator/emulator.h"
#include "kernels/portable_math.h"

namespace emulator
{

bool mma_is_wrong;

namespace
{

template <typename Operand, typename Visit> void each_lane(uint32_t lanes, void *const operands[], Visit visit)
{
    for (; lanes; lanes &= lanes - 1)
        visit(*static_cast<Operand *>(operands[__builtin_ctz(lanes)]), __builtin_ctz(lanes));
}

void broadcast(uint32_t lanes, void *const operands[], uint64_t value)
{
    each_lane<Exchange>(lanes, operands, [&](Exchange &own, int) { own.taken = value; });
}

template <typename Combine> void reduce(uint32_t lanes, void *const operands[], int64_t total, Combine combine)
{
    each_lane<Exchange>(lanes, operands, [&](Exchange &own, int) { total = combine(total, (int64_t)own.given); });
    broadcast(lanes, operands, total);
}

void require_whole_warp(uint32_t lanes, const char *instruction)
{
    if (lanes != ALL_LANES)
        fault("%s needs all 32 lanes, and has %08x", instruction, lanes);
}

uint32_t word_of_row(void *const operands[], int row, int word)
{
    uint32_t bits;
    memcpy(&bits, (const char *)&static_cast<MatrixRow *>(operands[row])->row + word * sizeof bits, sizeof bits);
    return bits;
}

} // namespace

/* CUDA leaves the value undefined where the source takes no part. */
void shuffle(uint32_t lanes, void *const operands[])
{
    each_lane<Exchange>(lanes, operands, [&](Exchange &own, int) {
        own.taken = lanes >> own.source_lane & 1 ? static_cast<Exchange *>(operands[own.source_lane])->given : ~0ull;
    });
}

void ballot(uint32_t lanes, void *const operands[])
{
    uint32_t votes = 0;
    each_lane<Exchange>(lanes, operands, [&](Exchange &own, int l) { votes |= (uint32_t)(own.given != 0) << l; });
    broadcast(lanes, operands, votes);
}

void match_any(uint32_t lanes, void *const operands[])
{
    while (lanes) {
        uint64_t value = static_cast<Exchange *>(operands[__builtin_ctz(lanes)])->given;
        uint32_t equal = 0;
        each_lane<Exchange>(lanes, operands,
                            [&](Exchange &own, int l) { equal |= (uint32_t)(own.given == value) << l; });
        broadcast(equal, operands, equal);
        lanes &= ~equal;
    }
}

void reduce_add(uint32_t lanes, void *const operands[])
{
    reduce(lanes, operands, 0, std::plus<>());
}

void reduce_min(uint32_t lanes, void *const operands[])
{
    reduce(lanes, operands, INT64_MAX, [](int64_t a, int64_t b) { return a < b ? a : b; });
}

void reduce_max(uint32_t lanes, void *const operands[])
{
    reduce(lanes, operands, INT64_MIN, [](int64_t a, int64_t b) { return a > b ? a : b; });
}

void reduce_and(uint32_t lanes, void *const operands[])
{
    reduce(lanes, operands, -1, std::bit_and<>());
}

void reduce_or(uint32_t lanes, void *const operands[])
{
    reduce(lanes, operands, 0, std::bit_or<>());
}

void reduce_xor(uint32_t lanes, void *const operands[])
{
    reduce(lanes, operands, 0, std::bit_xor<>());
}

/* Products are exact. A tensor core's order and rounding of their sum are unspecified, and are not imitated. */
void mma(uint32_t lanes, void *const operands[])
{
    require_whole_warp(lanes, "mma");
    using Row = float __attribute__((vector_size(8 * sizeof(float))));
    float a[16][16];
    Row b[16], sum[16];
    each_lane<MmaFragments>(lanes, operands, [&](MmaFragments &own, int l) {
        int group = l / 4, pair = l % 4 * 2;
        for (int i = 0; i < 8; i++)
            a[group + (i & 2) * 4][pair + i % 2 + (i & 4) * 2] = bfloat16_to_float(own.a[i / 2] >> i % 2 * 16);
        for (int i = 0; i < 4; i++)
            b[pair + i % 2 + (i & 2) * 4][group] = bfloat16_to_float(own.b[i / 2] >> i % 2 * 16);
    });
    for (int m = 0; m < 16; m++) {
        Row row = (mma_is_wrong ? 0 : a[m][0]) * b[0];
        for (int k = 1; k < 16; k++)
            row += a[m][k] * b[k];
        sum[m] = row;
    }
    each_lane<MmaFragments>(lanes, operands, [&](MmaFragments &own, int l) {
        for (int i = 0; i < 4; i++)
            own.c[i] += sum[l / 4 + (i & 2) * 4][l % 4 * 2 + i % 2];
    });
}

void integer_mma(uint32_t lanes, void *const operands[])
{
    require_whole_warp(lanes, "mma");
    int8_t a[16][32], b[8][32];
    each_lane<IntegerFragments>(lanes, operands, [&](IntegerFragments &own, int l) {
        int group = l / 4, quad = l % 4 * 4;
        for (int i = 0; i < 4; i++)
            memcpy(&a[group + i % 2 * 8][quad + i / 2 * 16], &own.a[i], 4);
        for (int i = 0; i < 2; i++)
            memcpy(&b[group][quad + i * 16], &own.b[i], 4);
    });
    each_lane<IntegerFragments>(lanes, operands, [&](IntegerFragments &own, int l) {
        for (int i = 0; i < 4; i++) {
            int dot = 0;
            for (int k = 0; k < 32; k++)
                dot += a[l / 4 + (i & 2) * 4][k] * b[l % 4 * 2 + i % 2][k];
            own.c[i] += dot;
        }
    });
}

void ldmatrix(uint32_t lanes, void *const operands[])
{
    require_whole_warp(lanes, "ldmatrix");
    each_lane<MatrixRow>(lanes, operands, [&](MatrixRow &own, int l) {
        for (int m = 0; m < 4; m++)
            own.fragment[m] = word_of_row(operands, 8 * m + l / 4, l % 4);
    });
}

void ldmatrix_transposed(uint32_t lanes, void *const operands[])
{
    require_whole_warp(lanes, "ldmatrix");
    each_lane<MatrixRow>(lanes, operands, [&](MatrixRow &own, int l) {
        int column = l / 4, pair = l % 4 * 2;
        auto element = [&](int row) { return word_of_row(operands, row, column / 2) >> column % 2 * 16 & 0xffff; };
        for (int m = 0; m < 4; m++)
            own.fragment[m] = element(8 * m + pair) | element(8 * m + pair + 1) << 16;
    });
}

} // namespace emulator
