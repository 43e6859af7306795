/* The pages of an int8 KV cache. Each position's key and value are bytes with a float32 scale each, so no position's
 * bits depend on another's. Attention does not read such a page: it widens it to one of layout.h first.
 *
 * A line is 16 words of four bytes, so that byte b of each word makes one vector of the wide page:
 *
 *     scales    one line of the keys', then one of the values'; a word is a position
 *     keys      [dimension / 4] lines; a word is a position, and b is dimension % 4
 *     values    [position / 4][chunk] lines; a word is a dimension, and b is position % 4
 *
 * A byte is its integer plus 128. */
#pragma once

#include "kernels/cpu/quantize.h"
#include "kernels/cpu/tile.h"

enum { WORD_CODES = 4, CODE_BIAS = 128, LARGEST_CODE = 127 };

/* A head's largest element counts as at least this, so that no step is too small for bfloat16 arithmetic. */
#define LEAST_HEAD_SIZE 0x1p-40f

static inline int64_t int8_values_offset(const struct kv_cache *cache)
{
    return INT8_PAGE_SCALE_BYTES + cache->head_dim * KV_BLOCK_TOKENS;
}

/* Leaves each code in the low byte of a word, and returns the scale. A NaN or an infinity makes that NaN. */
static inline float round_head(const float *head, int32_t count, uint32_t *codes)
{
    vec largest = vec_set(LEAST_HEAD_SIZE), poison = vec_set(0.0f);
    for (int32_t i = 0; i < count; i += CHUNK) {
        largest = vec_max(largest, vec_abs(vec_load(head + i)));
        poison = vec_fma(vec_load(head + i), vec_set(0.0f), poison);
    }
    float scale = vec_largest(largest) / LARGEST_CODE;
    for (int32_t i = 0; i < count; i += CHUNK) {
        vec rounded = round_product(vec_load(head + i), vec_set(1 / scale));
        ivec_store(codes + i, ivec_add(vec_to_bits(rounded), ivec_set(CODE_BIAS)));
    }
    return isnan(vec_sum(poison)) ? NAN : scale;
}

/* Other threads may be storing the page's other positions, so this writes no byte but its own. */
static inline void int8_page_store(const struct kv_cache *cache, char *page, int32_t offset, const float *key,
                                   const float *value)
{
    uint32_t codes[MAX_HEAD_DIM];
    float *scales = (float *)page;
    scales[offset] = round_head(key, cache->head_dim, codes);
    uint8_t *bytes = (uint8_t *)page + INT8_PAGE_SCALE_BYTES + offset * WORD_CODES;
    for (int32_t i = 0; i < cache->head_dim; i++)
        bytes[i / WORD_CODES * CACHE_LINE + i % WORD_CODES] = (uint8_t)codes[i];

    scales[KV_BLOCK_TOKENS + offset] = round_head(value, cache->value_dim, codes);
    bytes = (uint8_t *)page + int8_values_offset(cache) + offset / WORD_CODES * WORD_CODES * cache->value_dim;
    for (int32_t i = 0; i < cache->value_dim; i++)
        bytes[i * WORD_CODES + offset % WORD_CODES] = (uint8_t)codes[i];
}

/* `bias` is -128 times the scale, which is exact, so the product is rounded once. */
ALWAYS_INLINE vec widen_byte(const char *line, int place, vec scale, vec bias)
{
    ivec words = place ? ivec_shift_right(ivec_load(line), 8 * place) : ivec_load(line);
    return vec_fma(vec_from_signed(place < 3 ? ivec_and(words, ivec_set(0xff)) : words), scale, bias);
}

/* Cheaper than `unit_store`: ties go away from zero, and the only NaNs are the default ones, which survive that. */
ALWAYS_INLINE void store_widened(enum format format, char *unit, vec first, vec second)
{
    if (format == FORMAT_FLOAT32) {
        unit_store(format, unit, first, second);
        return;
    }
    ivec low = ivec_add(vec_to_bits(first), ivec_set(0x8000)), high = ivec_add(vec_to_bits(second), ivec_set(0x8000));
    ivec_store(unit, ivec_or(ivec_shift_right(low, 16), ivec_and(high, ivec_set(0xffff0000))));
}

/* `next` is the page that will be widened after this one. */
ALWAYS_INLINE void widen_page_as(enum format format, const struct kv_cache *cache, const char *page, const char *next,
                                 char *wide)
{
    const float *scales = (const float *)page;
    const int32_t head_dim = cache->head_dim, value_dim = cache->value_dim;
    const int64_t unit = unit_bytes(format), row_bytes = cache->value_row_bytes;
    const char *line = page + INT8_PAGE_SCALE_BYTES;
    vec scale = vec_load(scales), bias = vec_mul(scale, vec_set(-CODE_BIAS));
    __builtin_prefetch(next);
    __builtin_prefetch(next + CACHE_LINE);
    for (int32_t i = 0; i < head_dim; i += WORD_CODES, line += CACHE_LINE, wide += 2 * unit) {
        __builtin_prefetch(next + (line - page));
        store_widened(format, wide, widen_byte(line, 0, scale, bias), widen_byte(line, 1, scale, bias));
        store_widened(format, wide + unit, widen_byte(line, 2, scale, bias), widen_byte(line, 3, scale, bias));
    }
    for (int32_t position = 0; position < KV_BLOCK_TOKENS; position += WORD_CODES, line += WORD_CODES * value_dim) {
        for (int32_t i = 0; i < value_dim; i += CHUNK)
            __builtin_prefetch(next + (line - page) + i * WORD_CODES);
        UNROLL
        for (int place = 0; place < WORD_CODES; place++, wide += row_bytes) {
            scale = vec_set(scales[KV_BLOCK_TOKENS + position + place]);
            bias = vec_mul(scale, vec_set(-CODE_BIAS));
            char *to = wide;
            for (int32_t i = 0; i < value_dim; i += 2 * CHUNK, to += unit) {
                const char *pair = line + i * WORD_CODES;
                store_widened(format, to, widen_byte(pair, place, scale, bias),
                              i + CHUNK < value_dim ? widen_byte(pair + CACHE_LINE, place, scale, bias)
                                                    : vec_set(0.0f));
            }
        }
    }
}

/* Points `count` pages to wide copies in `room`. Neighbours that are one page share a copy. `after` is only fetched. */
static inline void int8_pages_widen(const struct kv_cache *cache, const char **page, int32_t count, const char *after,
                                    char *room)
{
    const char *previous = NULL;
    for (int32_t i = 0; i < count; i++) {
        if (i > 0 && page[i] == previous) {
            page[i] = page[i - 1];
            continue;
        }
        previous = page[i];
        const char *next = page[count - 1] == previous ? after : page[i + 1];
        if (cache->format == FORMAT_FLOAT32)
            widen_page_as(FORMAT_FLOAT32, cache, previous, next, room);
        else
            widen_page_as(FORMAT_BFLOAT16, cache, previous, next, room);
        page[i] = room;
        room += kv_wide_page_bytes(cache);
    }
}
