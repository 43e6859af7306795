/* Products on tensor cores. The inputs are cut into four parts, by their number alone. Each part is one chain of
 * `mma`, and the parts are added in order. That is all that defines the bits, and it can be scheduled in two ways:
 *
 *     few rows     four warps take a part each, so that tiles can be narrow and a small matrix still fills the chip
 *     many rows    a warp takes the parts one after another, and adds them in registers
 *
 * Slices of the tile's inputs and weights reach shared memory through `cp.async`, several stages ahead. Coded
 * weights come through registers instead, a slice ahead, and are decoded into the same place. */
#include "kernels/cuda/product/tile.cuh"

constexpr int N_PARTS = 4, PART_MULTIPLE = 64;

template <int Height, int Width, int WarpHeight, int WarpWidth, int SideParts, int Depth, int Stages> struct mma_shape {
    static constexpr int HEIGHT = Height, WIDTH = Width, DEPTH = Depth, STAGES = Stages;
    static constexpr int SIDE_PARTS = SideParts; /* that are summed side by side: 1 or N_PARTS */
    static constexpr int DOWN = WarpHeight / 16, ACROSS = WarpWidth / 8; /* a warp's `mma` tiles */
    static constexpr int PART_THREADS = Height / WarpHeight * (Width / WarpWidth) * WARP_LANES;
    static constexpr int LINES_AT_ONCE = PART_THREADS / (Depth / 8);
    /* The inputs' lines, then the weights'. The padding spreads eight lines over all banks. */
    using slice = uint16_t[Height + Width][Depth + 8];
    using fragments = float[DOWN][ACROSS][4];
};

static __device__ __forceinline__ uint4 pack_eight(float4 a, float4 b)
{
    return make_uint4(pack_bf16x2(a.x, a.y), pack_bf16x2(a.z, a.w), pack_bf16x2(b.x, b.y), pack_bf16x2(b.z, b.w));
}

template <typename Shape>
static __device__ __forceinline__ void multiply_slice(const typename Shape::slice &slice, int row, int column,
                                                      typename Shape::fragments &sums)
{
    const int lane = threadIdx.x % WARP_LANES;
#pragma unroll
    for (int k = 0; k < Shape::DEPTH; k += 16) {
        uint32_t inputs[Shape::DOWN][4];
#pragma unroll
        for (int m = 0; m < Shape::DOWN; m++)
            ldmatrix_x4(inputs[m], &slice[row + 16 * m + lane % 16][k + lane / 16 * 8]);
#pragma unroll
        for (int n = 0; n < Shape::ACROSS; n += 2) {
            uint32_t weights[4];
            ldmatrix_x4(weights,
                        &slice[Shape::HEIGHT + column + 8 * n + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
#pragma unroll
            for (int m = 0; m < Shape::DOWN; m++) {
                mma_m16n8k16_bf16(sums[m][n], inputs[m], weights[0], weights[1]);
                mma_m16n8k16_bf16(sums[m][n + 1], inputs[m], weights[2], weights[3]);
            }
        }
    }
}

/* A thread's share of one line of coded weights. */
template <typename Shape> struct coded_line {
    static constexpr int THREADS = Shape::PART_THREADS / Shape::WIDTH, UNITS = Shape::DEPTH / UNIT_CODES / THREADS;

    coded_row row; /* without a part if there is nothing to decode */
    int line, along;
    coded_unit units[UNITS];

    /* Of the slice that starts at input `first`. Past the row's end its last unit stands in, and meets zeros. */
    __device__ __forceinline__ void fetch(int first)
    {
#pragma unroll
        for (int i = 0; i < UNITS; i++)
            units[i] = fetch_unit(row, min((first + along) / UNIT_CODES + i, row.part->n_units - 1));
    }

    __device__ __forceinline__ void decode(typename Shape::slice &slice) const
    {
#pragma unroll
        for (int i = 0; i < UNITS; i++) {
            const unit_decoder decoder(*row.part, units[i]);
#pragma unroll
            for (int q = 0; q < 4; q += 2)
                *reinterpret_cast<uint4 *>(&slice[Shape::HEIGHT + line][along + UNIT_CODES * i + 4 * q]) =
                    pack_eight(decoder.weights(q), decoder.weights(q + 1));
        }
    }
};

template <typename Shape, bool Decodes>
static __global__ void __launch_bounds__(Shape::PART_THREADS *Shape::SIDE_PARTS, 1)
    mma_product_kernel(product_args args)
{
    constexpr int HEIGHT = Shape::HEIGHT, WIDTH = Shape::WIDTH, DEPTH = Shape::DEPTH, AT_ONCE = Shape::LINES_AT_ONCE;
    constexpr int COPIES = (HEIGHT + WIDTH) / AT_ONCE, STAGES = Shape::STAGES, SIDE_PARTS = Shape::SIDE_PARTS;
    const product_tile<HEIGHT, WIDTH> tile(args);
    if (tile.run.count <= 0 || is_integer(args.matrix[tile.run.matrix]))
        return;
    const int part = threadIdx.x / Shape::PART_THREADS, thread = threadIdx.x % Shape::PART_THREADS;
    const int part_inputs = ((args.n_inputs - 1) / (N_PARTS * PART_MULTIPLE) + 1) * PART_MULTIPLE;
    const int n_inputs = SIDE_PARTS > 1 ? min(part_inputs, args.n_inputs - part * part_inputs) : args.n_inputs;
    const int n_slices = ((SIDE_PARTS > 1 ? part_inputs : n_inputs) - 1) / DEPTH + 1;
    auto *stages = dynamic_shared<typename Shape::slice>() + part * STAGES;

    /* A line that the tile lacks is not copied. What lies there reaches only sums that nobody reads. */
    const rows matrix = args.matrix[tile.run.matrix].rows;
    const coded_matrix *coded = Decodes ? args.matrix[tile.run.matrix].coded : nullptr;
    const int32_t *input_at = coded ? coded->input_at : nullptr;
    const int line = thread / (DEPTH / 8), along = thread % (DEPTH / 8) * 8;
    const uint16_t *source[COPIES];
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
        bool is_input = i < HEIGHT / AT_ONCE;
        int64_t start = is_input ? tile.input_start(line + i * AT_ONCE)
                                 : (int64_t)tile.matrix_row(line + i * AT_ONCE - HEIGHT) * matrix.stride;
        source[i] = start < 0 || (coded && !is_input)
                        ? nullptr
                        : static_cast<const uint16_t *>(is_input ? args.input.data : matrix.data) + start;
    }
    auto prefetch = [&](int index) {
        bool is_inside = index * DEPTH + along < n_inputs;
        int offset = is_inside ? part * part_inputs + index * DEPTH + along : 0;
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            uint16_t *to = &stages[index % STAGES][line + i * AT_ONCE][along];
            if (!source[i] || index * DEPTH >= n_inputs)
                continue;
            if (i < HEIGHT / AT_ONCE && input_at && is_inside) {
                const rows inputs = {const_cast<uint16_t *>(source[i]), 0, true};
                *reinterpret_cast<uint4 *>(to) =
                    pack_eight(gather4(inputs, 0, input_at + offset), gather4(inputs, 0, input_at + offset + 4));
            } else {
                cp_async_16(to, source[i] + offset, is_inside);
            }
        }
        cp_async_commit();
    };

    coded_line<Shape> codes;
    codes.line = thread / codes.THREADS;
    codes.along = thread % codes.THREADS * codes.UNITS * UNIT_CODES;
    codes.row = coded ? coded_row_of(*coded, tile.matrix_row(codes.line)) : coded_row{};
    if (codes.row.part)
        codes.fetch(part * part_inputs);

    constexpr int WARPS_ACROSS = WIDTH / (8 * Shape::ACROSS), N_SUMS = Shape::DOWN * Shape::ACROSS * 4;
    const int row = thread / WARP_LANES / WARPS_ACROSS * 16 * Shape::DOWN;
    const int column = thread / WARP_LANES % WARPS_ACROSS * 8 * Shape::ACROSS;
    const bool has_work = row < tile.run.count && tile.matrix_row(column) >= 0;
    typename Shape::fragments sums = {}, totals = {};
    auto element = [](typename Shape::fragments &of, int i) -> float & {
        return of[i / 4 / Shape::ACROSS][i / 4 % Shape::ACROSS][i % 4];
    };
#pragma unroll 1
    for (int index = 0; index < STAGES - 1; index++)
        prefetch(index);
#pragma unroll 1
    for (int index = 0; index < n_slices;) {
#pragma unroll 1
        for (int end = min(index + part_inputs / DEPTH, n_slices); index < end; index++) {
            if (codes.row.part && index * DEPTH < n_inputs) {
                codes.decode(stages[index % STAGES]);
                codes.fetch(part * part_inputs + (index + 1) * DEPTH);
            }
            /* One barrier says both that this slice has arrived and that the previous one's stage is free. */
            cp_async_wait<STAGES - 2>();
            __syncthreads();
            prefetch(index + STAGES - 1);
            if (has_work && index * DEPTH < n_inputs)
                multiply_slice<Shape>(stages[index % STAGES], row, column, sums);
        }
#pragma unroll
        for (int i = 0; i < N_SUMS; i++) {
            element(totals, i) += element(sums, i);
            element(sums, i) = 0.0f;
        }
    }
    __syncthreads();
    auto *all = dynamic_shared<typename product_tile<HEIGHT, WIDTH>::sums>();
    const int lane = threadIdx.x % WARP_LANES;
#pragma unroll
    for (int i = 0; i < N_SUMS; i += 2)
        *reinterpret_cast<float2 *>(&all[part][row + i / 4 / Shape::ACROSS * 16 + i % 4 * 4 + lane / 4]
                                        [column + i / 4 % Shape::ACROSS * 8 + lane % 4 * 2]) =
            make_float2(element(totals, i), element(totals, i + 1));
    __syncthreads();
    tile.template finish<SIDE_PARTS>(all);
}

template <typename Shape, bool Decodes> static constexpr product_kernel instance()
{
    constexpr size_t BYTES = Shape::SIDE_PARTS * Shape::STAGES * sizeof(typename Shape::slice);
    static_assert(Shape::SIDE_PARTS * sizeof(typename product_tile<Shape::HEIGHT, Shape::WIDTH>::sums) <= BYTES,
                  "sums replace the slices");
    static_assert(BYTES <= 99 * 1024, "sm_86, sm_89 and sm_120 give a block no more");
    return {mma_product_kernel<Shape, Decodes>, Shape::HEIGHT, Shape::WIDTH, Shape::PART_THREADS * Shape::SIDE_PARTS,
            BYTES};
}

using low_shape = mma_shape<PRODUCT_LEAST_HEIGHT, 32, 16, 32, N_PARTS, 64, 3>;
using middle_shape = mma_shape<64, 64, 32, 32, 1, 32, 4>;
using tall_shape = mma_shape<128, 128, 64, 32, 1, 32, 4>;

const product_kernel mma_products[] = {
    instance<low_shape, false>(),
    instance<middle_shape, false>(),
    instance<tall_shape, false>(),
    {},
};

const product_kernel decoding_mma_products[] = {
    instance<low_shape, true>(),
    instance<middle_shape, true>(),
    instance<tall_shape, true>(),
    {},
};
