/* All around the products' own kernels: choosing and launching one, sorting routed pairs, the first half
 * of adapters' terms, and cuBLAS's epilogue. */
#include <initializer_list>

#include "kernels/cuda/product/tile.cuh"

cudaError_t product_prepare(void)
{
    cudaError_t status = cudaSuccess;
    for (const product_kernel *kernel :
         {fma_products, mma_products, decoding_mma_products, integer_products, nibble_products})
        for (; status == cudaSuccess && kernel->function; kernel++)
            status = allow_dynamic_shared(kernel->function, kernel->shared_bytes);
    return status;
}

static int64_t count_across(const product_kernel *kernel, const product_args *args)
{
    return divide_up(args->n_outputs, args->is_gated ? kernel->width / 2 : kernel->width);
}

/* A taller tile must get more rows than the lower one holds. Past the second, it must also fill the chip. */
const product_kernel *product_choose(const product_kernel *kernels, const product_args *args, const gpu *gpu)
{
    int64_t rows_each = divide_up((int64_t)args->n_rows * args->n_segments, args->n_matrices);
    const product_kernel *chosen = kernels;
    for (const product_kernel *next = kernels + 1; next->function && rows_each > chosen->height; next++) {
        int64_t n_blocks = args->n_matrices * divide_up(rows_each, next->height) * count_across(next, args);
        if (chosen == kernels || n_blocks >= gpu->n_multiprocessors)
            chosen = next;
    }
    return chosen;
}

cudaError_t launch_product(const product_kernel *kernel, const product_args *args, cudaStream_t stream)
{
    int64_t n_runs = args->routes.data
                         ? most_pair_runs((int64_t)args->n_rows * args->n_segments, args->n_matrices, kernel->height)
                         : divide_up(args->n_rows, kernel->height) * args->n_matrices;
    int64_t band = MIN(n_runs, BAND_RUNS);
    dim3 grid((unsigned)(band * count_across(kernel, args)), (unsigned)divide_up(n_runs, band));
    return launch(kernel->function, grid, dim3(kernel->n_threads), kernel->shared_bytes, stream, *args);
}

constexpr int MAX_GROUPING_THREADS = 1024;

/* A counting sort, by one block. The order of a matrix's pairs is left to chance, as it changes no bit. */
static __global__ void __launch_bounds__(MAX_GROUPING_THREADS) grouping_kernel(product_args args, int height)
{
    int *count = dynamic_shared<int>(), *next = count + args.n_matrices;
    int n_pairs = *args.n_used_rows * args.n_segments;
    for (int i = threadIdx.x; i < args.n_matrices; i += blockDim.x)
        count[i] = 0;
    __syncthreads();
    for (int pair = threadIdx.x; pair < n_pairs; pair += blockDim.x)
        atomicAdd(&count[matrix_of(args, pair)], 1);
    __syncthreads();
    for (int matrix = threadIdx.x; matrix < args.n_matrices; matrix += blockDim.x) {
        int first = 0, n_runs = 0;
        for (int i = 0; i < matrix; i++) {
            first += count[i];
            n_runs += (count[i] + height - 1) >> (__ffs(height) - 1);
        }
        next[matrix] = first;
        for (int done = 0; done < count[matrix]; done += height)
            args.grouping.run[n_runs++] = {matrix, first + done, min(count[matrix] - done, height)};
        if (matrix == args.n_matrices - 1)
            *args.grouping.n_runs = n_runs;
    }
    __syncthreads();
    for (int pair = threadIdx.x; pair < n_pairs; pair += blockDim.x)
        args.grouping.pair[atomicAdd(&next[matrix_of(args, pair)], 1)] = pair;
}

cudaError_t launch_grouping(const product_args *args, int32_t height, cudaStream_t stream)
{
    int64_t wanted = MAX((int64_t)args->n_rows * args->n_segments / 4, args->n_matrices);
    unsigned threads = (unsigned)MIN(round_up(wanted, WARP_LANES), MAX_GROUPING_THREADS);
    return launch(grouping_kernel, dim3(1), dim3(threads), 2 * args->n_matrices * sizeof(int), stream, *args, height);
}

constexpr int MAX_SHRINKING_THREADS = 256, TEAM_RANKS = 4;

/* hidden = input × down. A block takes a pair, and a team four ranks at a time. */
static __global__ void __launch_bounds__(MAX_SHRINKING_THREADS, 1) shrinking_kernel(product_args args)
{
    const int pair = blockIdx.x, row = pair / args.n_segments;
    if (row >= *args.n_used_rows)
        return;
    const device_terms *terms = terms_of(args.adapting, row, args.adapting.weight + matrix_of(args, pair));
    if (!terms)
        return;
    const rows down = terms->down;
    const int64_t start = input_start_of(args, pair);
    float *hidden = args.adapting.hidden + (int64_t)pair * args.adapting.hidden_stride;
    for (int first = threadIdx.x / TEAM_LANES * TEAM_RANKS; first < terms->n_ranks;
         first += blockDim.x / TEAM_LANES * TEAM_RANKS) {
        float sums[TEAM_RANKS] = {};
#pragma unroll 8
        for (int i = team_lane(); i < args.n_inputs; i += TEAM_LANES) {
            const float input = load1_at(args.input, start + i);
#pragma unroll
            for (int r = 0; r < TEAM_RANKS; r++)
                sums[r] = fmaf(input, load1_at(down, (int64_t)(first + r) * down.stride + i), sums[r]);
        }
        const float4 four = make_float4(sum_team(sums[0]), sum_team(sums[1]), sum_team(sums[2]), sum_team(sums[3]));
        if (team_lane() == 0)
            *reinterpret_cast<float4 *>(hidden + first) = four;
    }
}

cudaError_t launch_shrinking(const product_args *args, cudaStream_t stream)
{
    int64_t wanted = round_up(args->adapting.hidden_stride / TEAM_RANKS * TEAM_LANES, WARP_LANES);
    dim3 block((unsigned)MIN(wanted, MAX_SHRINKING_THREADS));
    return launch(shrinking_kernel, dim3(args->n_rows * args->n_segments), block, 0, stream, *args);
}

/* cuBLAS has no gates, and its GELU is not ours. Leaving the bias out of it too keeps all of its algorithms eligible.
 */
static __global__ void epilogue_kernel(epilogue_args args)
{
    int row = blockIdx.x, column = 4 * thread_in_row();
    if (column >= args.width)
        return;
    auto biased = [&](int at) {
        float4 y = load4(float_row(args.product, row) + at);
        y = add_terms(args.adapting, terms_of(args.adapting, row, args.adapting.weight), row, at, y);
        return args.bias ? add4(y, load4(args.bias + at)) : y;
    };
    float4 y = biased(column);
    store_outputs(args.op, args.output, row, column, y, args.is_gated ? biased(args.width + column) : y);
}

cudaError_t launch_epilogue(const epilogue_args *args, cudaStream_t stream)
{
    return launch_on_rows(epilogue_kernel, args->n_rows, args->width / 4, stream, *args);
}
