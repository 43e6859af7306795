/* The matmul of last resort: 64 × 64 tiles in shared memory, 4 × 4 in each thread's registers, no tensor cores. */
#include "kernels/cuda/rows.cuh"

constexpr int TILE = 64, DEPTH = 16, THREADS = 256;
using panel = float[DEPTH][TILE + 4]; /* transposed, so that a thread's four operands are one load */

/* This thread's four elements of the panel that starts at (first_row, first_input), with zeros past the edges. */
static __device__ float4 fetch(const rows &from, int first_row, int n_rows, int first_input, int n_inputs)
{
    int row = first_row + threadIdx.x / 4, input = first_input + threadIdx.x % 4 * 4;
    return row < n_rows && input < n_inputs ? load4(from, row, input) : make_float4(0, 0, 0, 0);
}

static __device__ void place(panel &to, float4 values)
{
    int row = threadIdx.x / 4, input = threadIdx.x % 4 * 4;
    to[input][row] = values.x;
    to[input + 1][row] = values.y;
    to[input + 2][row] = values.z;
    to[input + 3][row] = values.w;
}

static __global__ void __launch_bounds__(THREADS) plain_matmul_kernel(plain_matmul_args args)
{
    __shared__ __align__(16) panel weights[2];
    __shared__ __align__(16) panel inputs[2];
    int first_output = blockIdx.x * TILE, first_row = blockIdx.y * TILE;
    int output = threadIdx.x % 16 * 4, row = threadIdx.x / 16 * 4;

    float4 sums[4] = {};
    float4 next_weights = fetch(args.weights, first_output, args.n_outputs, 0, args.n_inputs);
    float4 next_inputs = fetch(args.input, first_row, args.n_rows, 0, args.n_inputs);
    for (int first = 0, side = 0; first < args.n_inputs; first += DEPTH, side ^= 1) {
        place(weights[side], next_weights);
        place(inputs[side], next_inputs);
        __syncthreads();
        next_weights = fetch(args.weights, first_output, args.n_outputs, first + DEPTH, args.n_inputs);
        next_inputs = fetch(args.input, first_row, args.n_rows, first + DEPTH, args.n_inputs);
#pragma unroll 4
        for (int k = 0; k < DEPTH; k++) {
            float4 w = load4(&weights[side][k][output]);
#pragma unroll
            for (int r = 0; r < 4; r++) {
                float x = inputs[side][k][row + r];
                sums[r] = map4([=](float weight, float sum) { return fmaf(weight, x, sum); }, w, sums[r]);
            }
        }
    }
#pragma unroll
    for (int r = 0; r < 4; r++) {
        int to_row = first_row + row + r, to_column = first_output + output;
        if (to_row < args.n_rows && to_column < args.n_outputs)
            store4(args.output, to_row, to_column,
                   args.accumulates ? add4(sums[r], load4(args.output, to_row, to_column)) : sums[r]);
    }
}

cudaError_t launch_plain_matmul(const plain_matmul_args *args, cudaStream_t stream)
{
    dim3 grid((unsigned)divide_up(args->n_outputs, TILE), (unsigned)divide_up(args->n_rows, TILE));
    return launch(plain_matmul_kernel, grid, dim3(THREADS), 0, stream, *args);
}
