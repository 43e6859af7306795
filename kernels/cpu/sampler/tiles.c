/* Plain loops over the formulas of sample_math.h, shaped for the compiler to vectorise. They reduce only integers, so
 * the vector width cannot change a bit, and no formula is written twice. */
#include "kernels/cpu/sampler/tiles.h"

#include "kernels/cpu/simd/vec.h"

static uint32_t tile_peak(const float *tile)
{
    uint32_t peak = 0;
    for (int32_t i = 0; i < TILE_TOKENS; i++) {
        uint32_t key = sample_key(tile[i]);
        peak = key > peak ? key : peak;
    }
    return peak;
}

/* Few instruction sets convert floats to 64-bit integers, so a weight is taken in two exact halves of 20 bits. */
struct weight_halves {
    int32_t high, low;
};

static inline struct weight_halves split_weight(float logit, struct sample_curve curve)
{
    float weight = sample_unrounded_weight(logit, curve);
    int32_t high = (int32_t)(weight * 0x1p-20f);
    return (struct weight_halves){high, (int32_t)fmaf((float)high, -0x1p20f, weight)};
}

static inline uint64_t join_weight(struct weight_halves halves)
{
    return ((uint64_t)(uint32_t)halves.high << 20) + (uint32_t)halves.low;
}

static uint64_t tile_mass(const float *tile, struct sample_curve curve)
{
    int32_t high = 0, low = 0;
    for (int32_t i = 0; i < TILE_TOKENS; i++) {
        struct weight_halves weight = split_weight(tile[i], curve);
        high += weight.high;
        low += weight.low;
    }
    return join_weight((struct weight_halves){high, low});
}

static int32_t tile_count(const float *tile, float lowest)
{
    int32_t count = 0;
    for (int32_t i = 0; i < TILE_TOKENS; i++)
        count += tile[i] >= lowest;
    return count;
}

/* Bit i says whether logit i of 64 is at least `lowest`. */
static inline uint64_t compare_64(const float *logits, float lowest)
{
    uint64_t hits = 0;
    for (int32_t i = 0; i < 64; i += LANES)
        hits |= (uint64_t)vmask_to_bits(vec_less_equal(vec_set(lowest), vec_load(logits + i))) << i;
    return hits;
}

static int32_t tile_gather(const float *tile, float lowest, int32_t first_token, uint64_t *standings)
{
    int32_t count = 0;
    for (int32_t start = 0; start < TILE_TOKENS; start += 64) {
        for (uint64_t hits = compare_64(tile + start, lowest); hits; hits &= hits - 1) {
            int32_t i = start + __builtin_ctzll(hits);
            standings[count++] = sample_standing(sample_key(tile[i]), first_token + i);
        }
    }
    return count;
}

static uint64_t list_weigh(const uint64_t *restrict standings, int32_t count, struct sample_curve curve,
                           uint64_t *restrict weights)
{
    uint64_t total = 0;
    for (int32_t i = 0; i < count; i++) {
        weights[i] = join_weight(split_weight(sample_standing_logit(standings[i]), curve));
        total += weights[i];
    }
    return total;
}

static void tile_guide(float *restrict output, const float *restrict tile, const float *restrict negative_tile,
                       const struct guidance *restrict guidance)
{
    for (int32_t i = 0; i < TILE_TOKENS; i++)
        output[i] =
            sample_guide(tile[i], guidance->conditional, negative_tile[i], guidance->unconditional, guidance->scale);
}

static void tile_add_bias(float *restrict tile, const float *restrict bias, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        tile[i] += bias[i];
}

static void tile_mask(float *restrict tile, const uint32_t *restrict words)
{
    for (int32_t word = 0; word < TILE_MASK_WORDS; word++, tile += 32) {
        uint32_t allowed = words[word];
        for (uint32_t bit = 0; bit < 32; bit++)
            tile[bit] = allowed >> bit & 1 ? tile[bit] : -INFINITY;
    }
}

const struct tile_ops VARIANT(tile_ops) = {
    .peak = tile_peak,
    .mass = tile_mass,
    .count = tile_count,
    .gather = tile_gather,
    .weigh = list_weigh,
    .guide = tile_guide,
    .add_bias = tile_add_bias,
    .mask = tile_mask,
};
