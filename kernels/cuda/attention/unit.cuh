/* What the kernels of attention share: a block's unit of work, and the fold of splits. */
#pragma once

#include <float.h>

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/device/rows.cuh"

constexpr float LOG2_E = 0x1.715476p0f;

template <typename Item> __device__ __forceinline__ const Item *items_of(const work_list &list)
{
    return reinterpret_cast<const Item *>(reinterpret_cast<const char *>(&list) + list.offset);
}

/* Four elements of an int8 page. A byte in the mantissa of 2^23 is that much more. */
__device__ __forceinline__ float4 widen_int8(uint32_t bytes, float scale)
{
    auto element = [=](int i) {
        return (__uint_as_float(__byte_perm(bytes ^ 0x80808080, 0x4b000000, 0x7440 + i)) - (0x1p23f + 128)) * scale;
    };
    return make_float4(element(0), element(1), element(2), element(3));
}

/* An item on one KV head. */
struct unit {
    const attention_args &args;
    attention_item item;
    int kv_head;

    __device__ __forceinline__ unit(const attention_args &of, const work_list &list, int index)
        : args(of), item(items_of<attention_item>(list)[index / of.cache.shape.n_kv_heads]),
          kv_head(index % of.cache.shape.n_kv_heads)
    {
    }

    __device__ __forceinline__ int group() const
    {
        return args.n_heads / args.cache.shape.n_kv_heads;
    }
    /* Rows past the item's end stand in for its last, and are never stored. */
    __device__ __forceinline__ int span_row(int row) const
    {
        return item.first_row + min(row, item.n_rows - 1);
    }
    __device__ __forceinline__ int span_token(int row) const
    {
        return span_row(row) / group();
    }
    __device__ __forceinline__ int position(int row) const
    {
        return item.first_position + span_token(row);
    }
    __device__ __forceinline__ int head(int row) const
    {
        return kv_head * group() + span_row(row) % group();
    }
    __device__ __forceinline__ const float *query(int row) const
    {
        return float_row(args.qkv, item.first_token + span_token(row)) + head(row) * args.cache.shape.head_dim;
    }

    /* The first key that a position sees. */
    __device__ __forceinline__ int oldest_seen(int position) const
    {
        return args.cache.shape.window ? max(position + 1 - args.cache.shape.window, 0) : 0;
    }
    __device__ __forceinline__ bool sees(int position, int key) const
    {
        return key <= position && key >= oldest_seen(position);
    }
    /* The keys that any row sees, both included. No other slot may be read: it may not exist. There may be none. */
    __device__ __forceinline__ int first_key() const
    {
        return max(oldest_seen(position(0)), item.split * ATTENTION_SPLIT_KEYS);
    }
    __device__ __forceinline__ int last_key() const
    {
        int last = position(item.n_rows - 1);
        return item.split == ALL_SPLITS ? last : min(last, (item.split + 1) * ATTENTION_SPLIT_KEYS - 1);
    }

    /* Of the sequence's block `index`. */
    __device__ __forceinline__ const char *page(int index) const
    {
        const kv_cache &cache = args.cache;
        int64_t block = items_of<int32_t>(args.work->blocks)[item.first_block + index];
        return cache.pages + (block * cache.shape.n_kv_heads + kv_head) * cache.page_bytes;
    }
    /* Rows from a key to its value. */
    __device__ __forceinline__ int to_values() const
    {
        return args.cache.page_rows - KV_BLOCK_TOKENS;
    }
    __device__ __forceinline__ float int8_scale(const char *page, int row) const
    {
        return reinterpret_cast<const float *>(page + args.cache.page_rows * args.cache.shape.head_dim)[row];
    }
};

/* Of a softmax in progress. The highest score starts finite, so that keys that are all masked change no bit instead of
 * making NaN. */
struct softmax_stats {
    float highest = -FLT_MAX, total = 0.0f;
};

/* Tensor cores keep their scores in base 2. */
template <bool IsExact> __device__ __forceinline__ softmax_stats stats_of_sink(const attention_args &args, int head)
{
    return args.sinks ? softmax_stats{IsExact ? args.sinks[head] : args.sinks[head] * LOG2_E, 1.0f} : softmax_stats{};
}

/* Takes a split's stats into those of the splits before it. Calling it then does the same for a sum of values. */
template <bool IsExact> struct split_fold {
    float earlier_share, split_share;

    split_fold() = default;
    __device__ __forceinline__ split_fold(softmax_stats &earlier, softmax_stats split)
    {
        float highest = fmaxf(earlier.highest, split.highest);
        earlier_share = IsExact ? portable_exp(earlier.highest - highest) : approximate_exp2(earlier.highest - highest);
        split_share = IsExact ? portable_exp(split.highest - highest) : approximate_exp2(split.highest - highest);
        earlier.highest = highest;
        earlier.total = (*this)(earlier.total, split.total);
    }

    __device__ __forceinline__ float operator()(float earlier, float split) const
    {
        return fmaf(earlier, earlier_share, split * split_share);
    }
};

/* Adding zero settles the sign of a zero, which masked keys could otherwise decide. */
__device__ __forceinline__ float attended_value(float sum, float inverse_total)
{
    return sum * inverse_total + 0.0f;
}

/* Where one row's result goes: to the output, or among the partial results. */
struct row_result {
    rows to;
    float inverse_total;
    bool is_whole;

    /* `writes_stats` holds for one thread of the row. */
    __device__ __forceinline__ row_result(const unit &work, int row, softmax_stats stats, bool writes_stats)
        : inverse_total(1.0f / stats.total), is_whole(work.item.split == ALL_SPLITS)
    {
        const attention_args &args = work.args;
        if (is_whole) {
            int64_t at = (int64_t)(work.item.first_token + work.span_token(row)) * args.output.stride +
                         work.head(row) * args.cache.value_dim;
            to = {static_cast<char *>(args.output.data) + at * (args.output.is_bfloat16 ? 2 : 4), 0,
                  args.output.is_bfloat16};
            return;
        }
        int64_t at =
            (int64_t)(work.item.partial + work.span_token(row) * work.item.n_splits) * args.n_heads + work.head(row);
        to = {args.partial_values + at * args.cache.value_dim, 0, false};
        if (writes_stats)
            reinterpret_cast<float2 *>(args.partial_stats)[at] = make_float2(stats.highest, stats.total);
    }

    __device__ __forceinline__ void store(int dim, float a, float b) const
    {
        if (is_whole) {
            a = attended_value(a, inverse_total);
            b = attended_value(b, inverse_total);
        }
        if (to.is_bfloat16)
            *reinterpret_cast<uint32_t *>(static_cast<uint16_t *>(to.data) + dim) = pack_bf16x2(a, b);
        else
            *reinterpret_cast<float2 *>(static_cast<float *>(to.data) + dim) = make_float2(a, b);
    }
};
