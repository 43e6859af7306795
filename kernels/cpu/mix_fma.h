/* Attention's weighted sum of values, in FMAs. In bfloat16 the second key of each pair goes first, as tile_dot.h says.
 */
#pragma once

#include "kernels/cpu/split.h"

ALWAYS_INLINE void mix_key(vec sum[TILE_ROWS][2], struct registers in_use, enum format format, const float *weights,
                           const char *unit, const char *next_keys)
{
    if (in_use.first == 0)
        unit_prefetch(format, next_keys);
    vec values[2];
    UNROLL
    for (int half = in_use.first; half < in_use.end; half++)
        values[half] = unit_load(format, unit, half);
    sums_add(sum, in_use, weights, values);
}

ALWAYS_INLINE void mix_two_keys(vec sum[TILE_ROWS][2], struct registers in_use, enum format format,
                                const float *weights, const char *unit, const char *next_keys, int64_t stride)
{
    UNROLL
    for (int i = 0; i < 2; i++) {
        int key = format == FORMAT_BFLOAT16 ? 1 - i : i;
        mix_key(sum, in_use, format, weights + key, unit + key * stride, next_keys + key * stride);
    }
}

ALWAYS_INLINE void mix_registers(struct registers in_use, enum format format, const struct mixing *mixing)
{
    vec sum[TILE_ROWS][2];
    sums_load(sum, in_use, mixing->sums, mixing->resume);
    int64_t stride = mixing->split->cache->value_row_bytes;
    for (uint32_t key = mixing->first_key, end = mixing->end_key; key < end;) {
        uint32_t block = key / CHUNK, count = MIN(end, (block + 1) * CHUNK) - key;
        const char *unit = values_at(mixing, key), *next_keys = keys_to_prefetch(mixing, key);
        const float *weights = mixing->weights + block * TILE_CHUNK + key % CHUNK;
        if (in_use.n_rows == UNROLLED_ROWS && count == CHUNK) {
            UNROLL
            for (int i = 0; i < CHUNK; i += 2, unit += 2 * stride, next_keys += 2 * stride)
                mix_two_keys(sum, in_use, format, weights + i, unit, next_keys, stride);
        } else {
#pragma GCC unroll 1
            for (const float *last = weights + count / 2 * 2; weights < last;
                 weights += 2, unit += 2 * stride, next_keys += 2 * stride)
                mix_two_keys(sum, in_use, format, weights, unit, next_keys, stride);
            if (count % 2)
                mix_key(sum, in_use, format, weights, unit, next_keys);
        }
        key += count;
    }
    sums_store(sum, in_use, mixing->sums);
}

ALWAYS_INLINE void mix_rows(int n_rows, enum format format, const struct mixing *mixing)
{
    if (n_rows <= WIDE_ROWS) {
        mix_registers((struct registers){n_rows, 0, 2}, format, mixing);
    } else {
        mix_registers((struct registers){n_rows, 0, 1}, format, mixing);
        mix_registers((struct registers){n_rows, 1, 2}, format, mixing);
    }
}
