/* Products in which each sum is one chain of FMAs in the order of the inputs. Slices of the tile's inputs and weights
 * pass through shared memory as float32, while the next are on their way to registers. A thread has four columns of
 * `ThreadRows` rows. */
#include "kernels/cuda/product/tile.cuh"

template <int Height, int Width, int ThreadRows, int Depth> struct fma_shape {
    static constexpr int HEIGHT = Height, WIDTH = Width, THREAD_ROWS = ThreadRows, DEPTH = Depth;
    static constexpr int THREADS = Height / ThreadRows * (Width / 4);
    static constexpr int LINES_AT_ONCE = THREADS / (Depth / 4);
    using slice = float[Height + Width][Depth + 4]; /* the inputs' lines, then the weights' */
};

template <typename Shape> static __global__ void __launch_bounds__(Shape::THREADS) fma_product_kernel(product_args args)
{
    constexpr int HEIGHT = Shape::HEIGHT, WIDTH = Shape::WIDTH, AT_ONCE = Shape::LINES_AT_ONCE;
    constexpr int LOADS = (HEIGHT + WIDTH) / AT_ONCE, INPUT_LOADS = HEIGHT / AT_ONCE;
    const product_tile<HEIGHT, WIDTH> tile(args);
    if (tile.run.count <= 0)
        return;
    const rows matrix = args.matrix[tile.run.matrix];
    const int line = threadIdx.x / (Shape::DEPTH / 4), along = threadIdx.x % (Shape::DEPTH / 4) * 4;
    int64_t start[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; i++)
        start[i] = i < INPUT_LOADS ? tile.input_start(line + i * AT_ONCE)
                                   : (int64_t)tile.matrix_row(line + i * AT_ONCE - HEIGHT) * matrix.stride;
    float4 next[LOADS];
    auto fetch = [&](int first) {
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            next[i] = start[i] >= 0 && first + along < args.n_inputs
                          ? load4_at(i < INPUT_LOADS ? args.input : matrix, start[i] + first + along)
                          : make_float4(0, 0, 0, 0);
    };

    const int column = threadIdx.x % (WIDTH / 4), row = threadIdx.x / (WIDTH / 4) * Shape::THREAD_ROWS;
    float sums[Shape::THREAD_ROWS][4] = {};
    fetch(0);
    for (int first = 0, side = 0; first < args.n_inputs; first += Shape::DEPTH, side ^= 1) {
        auto &slice = dynamic_shared<typename Shape::slice>()[side];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            *reinterpret_cast<float4 *>(&slice[line + i * AT_ONCE][along]) = next[i];
        __syncthreads();
        fetch(first + Shape::DEPTH);
        if (row >= tile.run.count)
            continue;
#pragma unroll 4
        for (int k = 0; k < Shape::DEPTH; k += 4)
#pragma unroll
            for (int c = 0; c < 4; c++) {
                float4 weights = load4(&slice[HEIGHT + column + c * (WIDTH / 4)][k]);
#pragma unroll
                for (int r = 0; r < Shape::THREAD_ROWS; r++)
                    sums[r][c] = add_products(load4(&slice[row + r][k]), weights, sums[r][c]);
            }
    }
    __syncthreads();
    auto *all = dynamic_shared<typename product_tile<HEIGHT, WIDTH>::sums>();
#pragma unroll
    for (int i = 0; i < 4 * Shape::THREAD_ROWS; i++)
        (*all)[row + i / 4][column + i % 4 * (WIDTH / 4)] = sums[i / 4][i % 4];
    __syncthreads();
    tile.template finish<1>(all);
}

template <typename Shape> static constexpr product_kernel instance()
{
    constexpr size_t BYTES = 2 * sizeof(typename Shape::slice);
    static_assert(sizeof(typename product_tile<Shape::HEIGHT, Shape::WIDTH>::sums) <= BYTES, "sums replace the slices");
    return {fma_product_kernel<Shape>, Shape::HEIGHT, Shape::WIDTH, Shape::THREADS, BYTES};
}

const product_kernel fma_products[] = {
    instance<fma_shape<PRODUCT_LEAST_HEIGHT, 32, 1, 64>>(),
    instance<fma_shape<64, 64, 4, 32>>(),
    {},
};
