/* The ops in which no element of a row waits for another. A thread takes four. */
#include "kernels/cuda/device/coded.cuh"
#include "kernels/cuda/device/low_rank.cuh"
#include "kernels/cuda/layers/layers.h"

static __global__ void embed_kernel(embed_args args)
{
    int row = blockIdx.x, column = 4 * thread_in_row();
    if (column >= args.width)
        return;
    const int token = args.token[row];
    float4 sum = load4(args.tokens, token, column);
    sum = add_table_terms(terms_of(args.adapting, row, args.tokens_weight), token, column, sum);
    sum = map4([&](float x) { return x * args.scale; }, sum);
    if (args.positions_weight) {
        const int position = args.position[row];
        sum = add4(sum, load4(args.positions, position, column));
        sum = add_table_terms(terms_of(args.adapting, row, args.positions_weight), position, column, sum);
    }
    store4(args.output, row, column, sum);
}

cudaError_t launch_embed(const embed_args *args, cudaStream_t stream)
{
    return launch_on_rows(embed_kernel, args->n_rows, args->width / 4, stream, *args);
}

static __global__ void pointwise_kernel(pointwise_args args)
{
    const operands &values = args.operands;
    int row = blockIdx.x, column = 4 * thread_in_row();
    if (column >= values.width)
        return;
    const float *input = float_row(values.input, row);
    float4 y = values.input_width > 1 ? load4(input + column) : make_float4(*input, *input, *input, *input);
    y = map4([&](float x) { return activate(args.op.activation, x); }, y);
    if (values.other.data) {
        const float *other = float_row(values.other, row) + args.op.other_offset + column; /* perhaps unaligned */
        y = map4([&](float x, float second) { return args.op.adds ? x + second : x * second; }, y,
                 make_float4(other[0], other[1], other[2], other[3]));
    }
    float scale = args.factor ? args.op.scale * *args.factor : args.op.scale;
    store4(values.output, row, column, map4([=](float x) { return x * scale; }, y));
}

cudaError_t launch_pointwise(const pointwise_args *args, cudaStream_t stream)
{
    return launch_on_rows(pointwise_kernel, args->operands.n_rows, args->operands.width / 4, stream, *args);
}

static __global__ void combine_kernel(combine_args args)
{
    const operands &values = args.operands;
    int row = blockIdx.x, column = 4 * thread_in_row(), n_chosen = values.other_width / 2;
    if (column >= values.width)
        return;
    const float *segment = float_row(values.input, row) + column, *weights = float_row(values.other, row) + n_chosen;
    float4 sum = make_float4(0, 0, 0, 0);
#pragma unroll 4
    for (int i = 0; i < n_chosen; i++, segment += values.width) {
        float weight = weights[i];
        sum = map4([=](float x, float so_far) { return fmaf(x, weight, so_far); }, load4(segment), sum);
    }
    float4 before = args.op.adds ? load4(values.output, row, column) : make_float4(0, 0, 0, 0);
    store4(values.output, row, column, map4([&](float x, float y) { return fmaf(x, args.op.scale, y); }, sum, before));
}

cudaError_t launch_combine(const combine_args *args, cudaStream_t stream)
{
    return launch_on_rows(combine_kernel, args->operands.n_rows, args->operands.width / 4, stream, *args);
}

/* A segment may end anywhere among a thread's four. */
static __global__ void join_kernel(join_args args)
{
    const operands &values = args.operands;
    int row = blockIdx.x, column = 4 * thread_in_row();
    if (column >= values.width)
        return;
    int left = values.input_width / args.n_segments, right = values.other_width / args.n_segments;
    auto element = [&](int at) {
        int segment = at / (left + right), within = at % (left + right);
        return within < left ? float_row(values.input, row)[segment * left + within]
                             : float_row(values.other, row)[segment * right + within - left];
    };
    store4(values.output, row, column,
           make_float4(element(column), element(column + 1), element(column + 2), element(column + 3)));
}

cudaError_t launch_join(const join_args *args, cudaStream_t stream)
{
    return launch_on_rows(join_kernel, args->operands.n_rows, args->operands.width / 4, stream, *args);
}
