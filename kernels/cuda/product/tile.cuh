/* What the kernels of product.h share: which tile a block has, and what becomes of its sums. */
#pragma once

#include "kernels/cuda/device/coded.cuh"
#include "kernels/cuda/device/low_rank.cuh"
#include "kernels/cuda/product/product.h"

/* So many runs of pairs go through the matrix side by side, and share its trips from memory to L2. */
constexpr int BAND_RUNS = 8;

__device__ __forceinline__ bool is_integer(const device_weight &matrix)
{
    return matrix.weight_class >= WEIGHTS_INTEGER;
}

/* The self-check must survive routes that hold anything. */
__device__ __forceinline__ int matrix_of(const product_args &args, int pair)
{
    if (!args.routes.data)
        return pair % args.n_segments;
    float number = float_row(args.routes, pair / args.n_segments)[pair % args.n_segments];
    return number >= 0 && number < (float)args.n_matrices ? (int)number : 0;
}

/* The element at which a pair's inputs start. */
__device__ __forceinline__ int64_t input_start_of(const product_args &args, int pair)
{
    return (int64_t)(pair / args.n_segments) * args.input.stride + pair % args.n_segments * args.input_step;
}

/* `up` counts only in the gated ones. */
__device__ __forceinline__ float nonlinear_epilogue(const linear_op &op, float y, float up)
{
    if (op.epilogue == EPILOGUE_SQUARED_RELU)
        return y < 0.0f ? 0.0f : y * y;
    if (op.epilogue == EPILOGUE_SOFT_CAP)
        return portable_soft_cap(y, op.limit, 2.0f / op.limit);
    if (op.epilogue == EPILOGUE_CLAMPED_SWIGLU) {
        y = op.limit < y ? op.limit : y;
        up = op.limit < up ? op.limit : up < -op.limit ? -op.limit : up;
        return portable_times_sigmoid(y, y * op.alpha) * (up + 1.0f);
    }
    y = op.epilogue == EPILOGUE_SWIGLU ? portable_silu(y) : portable_gelu(y);
    return op.epilogue == EPILOGUE_GELU ? y : y * up;
}

/* `y` and `up` have their biases. */
__device__ __forceinline__ void store_outputs(const linear_op &op, const rows &to, int row, int column, float4 y,
                                              float4 up)
{
    if (op.epilogue == EPILOGUE_STORE)
        y = map4([&](float x) { return x * op.scale; }, y);
    else if (op.epilogue == EPILOGUE_ADD)
        y = map4([&](float x, float sum) { return fmaf(x, op.scale, sum); }, y, load4(to, row, column));
    else
        y = map4([&](float x, float second) { return nonlinear_epilogue(op, x, second); }, y, up);
    store4(to, row, column, y);
}

/* Of a gated matrix, the first half of a tile's columns are gates, and the second half their ups. */
template <int Height, int Width> struct product_tile {
    static constexpr int SUM_STRIDE = Width + 8;
    using sums = float[Height][SUM_STRIDE];

    const product_args &args;
    pair_run run; /* its count is not positive if the block has nothing to do */
    int n_across; /* outputs that it has room for */
    int first_output;

    __device__ __forceinline__ explicit product_tile(const product_args &of) : args(of)
    {
        n_across = args.is_gated ? Width / 2 : Width;
        int band = gridDim.x / ((args.n_outputs - 1) / n_across + 1);
        int index = blockIdx.y * band + blockIdx.x % band;
        first_output = blockIdx.x / band * n_across;
        if (args.routes.data) {
            run = index < *args.grouping.n_runs ? args.grouping.run[index] : pair_run{};
        } else {
            int first = index / args.n_matrices * Height;
            run = {index % args.n_matrices, first, min(*args.n_used_rows - first, Height)};
        }
    }

    __device__ __forceinline__ int pair(int row) const
    {
        return args.routes.data ? args.grouping.pair[run.first + row]
                                : (run.first + row) * args.n_segments + run.matrix;
    }

    /* -1 for a row that the tile lacks. */
    __device__ __forceinline__ int64_t input_start(int row) const
    {
        return row < run.count ? input_start_of(args, pair(row)) : -1;
    }

    /* The row of the matrix that makes a column, or -1. */
    __device__ __forceinline__ int matrix_row(int column) const
    {
        int is_up = column >= n_across, output = first_output + column - is_up * n_across;
        return output < args.n_outputs ? output + is_up * args.n_outputs : -1;
    }

    /* By the whole block, once it can see all sums. The parts are added in order. */
    template <int Parts> __device__ __forceinline__ void finish(const sums *part) const
    {
        const float *bias = args.bias ? static_cast<const float *>(args.bias[run.matrix].rows.data) : nullptr;
        auto biased = [&](int row, int column) {
            float4 y = load4(&part[0][row][column]);
#pragma unroll
            for (int i = 1; i < Parts; i++)
                y = add4(y, load4(&part[i][row][column]));
            if (args.adapting.adapter) {
                const int own = pair(row), weight = args.adapting.weight + run.matrix;
                y = add_terms(args.adapting, terms_of(args.adapting, own / args.n_segments, weight), own,
                              matrix_row(column), y);
            }
            return add4(y, bias ? load4(bias + matrix_row(column)) : make_float4(0, 0, 0, 0));
        };
        int n_quads = min(n_across, args.n_outputs - first_output) / 4;
#pragma unroll 1
        for (int i = threadIdx.x; i < run.count * n_quads; i += blockDim.x) {
            int row = i / n_quads, column = i % n_quads * 4, own = pair(row);
            float4 y = biased(row, column), up = args.is_gated ? biased(row, n_across + column) : y;
            store_outputs(args.op, args.output, own / args.n_segments,
                          own % args.n_segments * args.n_outputs + first_output + column, y, up);
        }
    }
};
