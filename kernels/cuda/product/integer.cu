/* Integer products, with the bits of kernels/cpu/product_codes.c. A first launch rounds each pair's inputs to bytes.
 * Then, for each run of each output, in the order of the runs,
 *
 *     sum = fma(dot * scale, the inputs' scale, sum)
 *     sum = fma(offset, the inputs' total, sum)          if the part has offsets
 *
 * `dot` is an exact integer, so any instruction may compute it. Only the chain is bound to an order:
 *
 *     few rows     a warp reads 32 groups of an output side by side, with `dp4a`, so that even a small matrix keeps
 *                  memory busy. The scaled dots meet in shared memory, where one thread has each sum
 *     many rows    slices are unpacked into shared memory, a run is one `mma`, and the chains stay in registers */
#include "kernels/cuda/product/readers.cuh"
#include "kernels/cuda/product/tile.cuh"

/* A dot that starts from these bits is a float that much too large, which saves a slow conversion. */
constexpr float ROUNDER = 0x1.8p23f;
constexpr int ROUNDER_BITS = 0x4b400000;
static_assert(sizeof(byte_group) == BYTE_GROUP_BYTES, "the host sizes their room");

static __host__ __device__ int count_groups(const product_args &args)
{
    return (args.n_inputs - 1) / ROUNDED_GROUP + 1;
}

static __device__ __forceinline__ byte_group *groups_of_pair(const product_args &args, int pair)
{
    return static_cast<byte_group *>(args.rounded) + (int64_t)pair * count_groups(args);
}

constexpr int GROUP_LANES = ROUNDED_GROUP / 4;

/* A thread has four inputs. If any of a group's is not finite, its scale is NaN. */
static __global__ void round_inputs_kernel(product_args args)
{
    const int pair = blockIdx.x, first = 4 * thread_in_row();
    if (pair / args.n_segments >= *args.n_used_rows)
        return;
    const device_weight &matrix = args.matrix[matrix_of(args, pair)];
    if (!is_integer(matrix))
        return;
    const int32_t *input_at = matrix.coded->input_at;
    float4 four = {};
    if (first < args.n_inputs)
        four = input_at ? gather4(args.input, input_start_of(args, pair), input_at + first)
                        : load4_at(args.input, input_start_of(args, pair) + first);

    float largest = fmaxf(fmaxf(fmaxf(fabsf(four.x), fabsf(four.y)), fmaxf(fabsf(four.z), fabsf(four.w))), 0x1p-100f);
#pragma unroll
    for (int distance = 1; distance < GROUP_LANES; distance *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
    const float inverse = INT8_MAX / largest;
    four = map4([=](float x) { return fmaf(x, inverse, ROUNDER); }, four);
    const float4 levels = map4([](float x) { return x - ROUNDER; }, four);
    const float own_half = sum_lanes(levels.x + levels.y + levels.z + levels.w, GROUP_LANES / 2);
    const float other_half = __shfl_xor_sync(ALL_LANES, own_half, GROUP_LANES / 2), total = own_half + other_half;
    if (first / ROUNDED_GROUP >= count_groups(args))
        return;

    byte_group &group = groups_of_pair(args, pair)[first / ROUNDED_GROUP];
    auto two_bytes = [](float a, float b) { return __byte_perm(__float_as_uint(a), __float_as_uint(b), 0x40); };
    reinterpret_cast<uint32_t *>(group.half)[threadIdx.x % GROUP_LANES] =
        __byte_perm(two_bytes(four.x, four.y), two_bytes(four.z, four.w), 0x5410);
    const float scale = total == total ? largest * (1.0f / INT8_MAX) : NAN;
    if (first % ROUNDED_GROUP == 0)
        group.terms = make_float4(scale, scale * total, scale * own_half, scale * other_half);
}

cudaError_t launch_round_inputs(const product_args *args, cudaStream_t stream)
{
    return launch_on_rows(round_inputs_kernel, args->n_rows * args->n_segments, count_groups(*args) * GROUP_LANES,
                          stream, *args);
}

/* `unit` is a power of two, so only the second product rounds. */
static __device__ __forceinline__ float scale_dot(int dot, float scale, float unit = 1.0f)
{
    return fmaf(__int_as_float(dot), unit, -ROUNDER * unit) * scale;
}

/* Few rows */

constexpr int FEW_HEIGHT = PRODUCT_LEAST_HEIGHT, FEW_WIDTH = 8;
using few_tile = product_tile<FEW_HEIGHT, FEW_WIDTH>;
template <typename Reader> constexpr int FEW_THREADS = FEW_WIDTH / Reader::ROWS *WARP_LANES;

/* For each lane's group. The padding spreads the chains over the banks. */
template <int Runs> struct few_scratch {
    float4 input_terms[FEW_HEIGHT][WARP_LANES + 1];
    float scaled_dots[FEW_HEIGHT][FEW_WIDTH][WARP_LANES + 1][Runs];
    float offsets[FEW_WIDTH][WARP_LANES + 1][Runs];
    const byte_group *inputs[FEW_HEIGHT];
    few_tile::sums sums;

    template <bool HasHalves> __device__ __forceinline__ void add_runs(int row, int column, int count, bool has_offsets)
    {
        float sum = sums[row][column];
#pragma unroll 8
        for (int i = 0; i < count; i++) {
            const float4 input = input_terms[row][i];
#pragma unroll
            for (int run = 0; run < (HasHalves ? Runs : 1); run++) {
                sum = fmaf(scaled_dots[row][column][i][run], input.x, sum);
                if (has_offsets)
                    sum = fmaf(offsets[column][i][run], !HasHalves ? input.y : run == 0 ? input.z : input.w, sum);
            }
        }
        sums[row][column] = sum;
    }
};

static __device__ __forceinline__ int add_dots(uint4 a, uint4 b, int sum)
{
    sum = __dp4a((int)a.y, (int)b.y, __dp4a((int)a.x, (int)b.x, sum));
    return __dp4a((int)a.w, (int)b.w, __dp4a((int)a.z, (int)b.z, sum));
}

/* Fills a group's runs. */
template <typename Reader>
static __device__ __forceinline__ void multiply_group(const Reader &reader, const byte_group &weights, uint4 first,
                                                      uint4 second, float (&scaled)[Reader::RUNS])
{
    const int dot = add_dots(weights.half[0], first, ROUNDER_BITS);
    if (Reader::RUNS > 1 && reader.part.has_halves) {
        scaled[0] = scale_dot(dot, weights.terms.x);
        scaled[Reader::RUNS - 1] = scale_dot(add_dots(weights.half[1], second, ROUNDER_BITS), weights.terms.z);
    } else {
        scaled[0] = scale_dot(add_dots(weights.half[1], second, dot), weights.terms.x, reader.byte_unit());
    }
}

template <typename Reader>
static __global__ void __launch_bounds__(FEW_THREADS<Reader>, Reader::ROWS > 1 ? 6 : 2)
    few_integer_product_kernel(product_args args)
{
    constexpr int ROWS = Reader::ROWS, RUNS = Reader::RUNS, THREADS = FEW_THREADS<Reader>;
    const few_tile tile(args);
    if (tile.run.count <= 0 || !is_integer(args.matrix[tile.run.matrix]))
        return;
    auto &scratch = *dynamic_shared<few_scratch<RUNS>>();
    const coded_matrix &matrix = *args.matrix[tile.run.matrix].coded;
    const int column = threadIdx.x / WARP_LANES * ROWS, lane = threadIdx.x % WARP_LANES, n_groups = count_groups(args);
    Reader reader(matrix, tile.matrix_row(column));
    reader.fetch(lane);
    if ((int)threadIdx.x < tile.run.count)
        scratch.inputs[threadIdx.x] = groups_of_pair(args, tile.pair(threadIdx.x));

    /* This thread's sums are of one column. */
    const int sum_column = threadIdx.x % FEW_WIDTH;
    const coded_part *summed = coded_row_of(matrix, tile.matrix_row(sum_column)).part;
    const bool has_halves = RUNS > 1 && summed && summed->has_halves, has_offsets = summed && summed->has_offsets;
    for (int row = threadIdx.x / FEW_WIDTH; row < tile.run.count; row += THREADS / FEW_WIDTH)
        scratch.sums[row][sum_column] = 0.0f;
#pragma unroll 1
    for (int first = 0; first < n_groups; first += WARP_LANES) {
        const int group = first + lane;
        byte_group weights[ROWS];
        reader.unpack(weights);
        reader.fetch(group + WARP_LANES);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < ROWS * RUNS; i++)
            scratch.offsets[column + i / RUNS][lane][i % RUNS] =
                i % RUNS == 0 ? weights[i / RUNS].terms.y : weights[i / RUNS].terms.w;
#pragma unroll 1
        for (int row = 0; row < tile.run.count && group < n_groups; row++) {
            const byte_group inputs = scratch.inputs[row][group];
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                multiply_group(reader, weights[i], inputs.half[0], inputs.half[1],
                               scratch.scaled_dots[row][column + i][lane]);
            if (column == 0)
                scratch.input_terms[row][lane] = inputs.terms;
        }
        __syncthreads();
        const int count = min(n_groups - first, WARP_LANES);
#pragma unroll 1
        for (int row = threadIdx.x / FEW_WIDTH; summed && row < tile.run.count; row += THREADS / FEW_WIDTH)
            if (has_halves)
                scratch.template add_runs<true>(row, sum_column, count, has_offsets);
            else
                scratch.template add_runs<false>(row, sum_column, count, has_offsets);
    }
    __syncthreads();
    tile.finish<1>(&scratch.sums);
}

/* Many rows */

/* A thread unpacks one group of each slice. */
template <int Height, int Width, int WarpHeight, int WarpWidth, int Groups> struct many_shape {
    static constexpr int HEIGHT = Height, WIDTH = Width, GROUPS = Groups, THREADS = Width * Groups;
    static constexpr int DOWN = WarpHeight / 16, ACROSS = WarpWidth / 8; /* a warp's `mma` tiles */
    static_assert(Height / WarpHeight * (Width / WarpWidth) * WARP_LANES == THREADS, "the warps cover the tile");

    /* The padding spreads eight lines over all banks. */
    struct line {
        byte_group group[Groups];
        uint4 padding;
    };
    using slice = line[Height + Width]; /* the inputs' lines, then the weights' */
};

/* A warp's share of a tile. */
template <typename Shape> struct warp_sums {
    static constexpr int DOWN = Shape::DOWN, ACROSS = Shape::ACROSS;

    int row, column;
    uint32_t has_halves = 0, has_offsets = 0; /* a bit for each eight columns, which are all of one type */
    float sums[ACROSS][DOWN][4] = {};
    uint32_t inputs[DOWN][4];
    float4 input_terms[DOWN][2];

    /* `Half` is 0 or 1, or -1 for a whole group. */
    template <int Half> __device__ __forceinline__ void add_run(int n, uint32_t low, uint32_t high, const float4 *terms)
    {
#pragma unroll
        for (int m = 0; m < DOWN; m++) {
            int dots[4] = {ROUNDER_BITS, ROUNDER_BITS, ROUNDER_BITS, ROUNDER_BITS};
            mma_m16n8k32_int8(dots, inputs[m], Half == 1 ? 0 : low, Half == 0 ? 0 : high);
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums[n][m][i] = fmaf(scale_dot(dots[i], Half == 1 ? terms[i % 2].z : terms[i % 2].x),
                                     input_terms[m][i / 2].x, sums[n][m][i]);
        }
        if (!(has_offsets >> n & 1))
            return;
#pragma unroll
        for (int i = 0; i < 4 * DOWN; i++) {
            const float4 &input = input_terms[i / 4][i % 4 / 2];
            const float total = Half < 0 ? input.y : Half == 0 ? input.z : input.w;
            sums[n][i / 4][i % 4] = fmaf(Half == 1 ? terms[i % 2].w : terms[i % 2].y, total, sums[n][i / 4][i % 4]);
        }
    }

    __device__ __forceinline__ void add_group(const typename Shape::slice &slice, int group)
    {
        const int lane = threadIdx.x % WARP_LANES;
#pragma unroll
        for (int m = 0; m < DOWN; m++) {
            ldmatrix_x4(inputs[m], &slice[row + 16 * m + lane % 16].group[group].half[lane / 16]);
            input_terms[m][0] = slice[row + 16 * m + lane / 4].group[group].terms;
            input_terms[m][1] = slice[row + 16 * m + lane / 4 + 8].group[group].terms;
        }
        uint32_t weights[4];
#pragma unroll
        for (int n = 0; n < ACROSS; n++) {
            const auto *lines = &slice[Shape::HEIGHT + column + 8 * n];
            if (n % 2 == 0)
                ldmatrix_x4(weights, &lines[lane / 16 * 8 + lane % 8].group[group].half[lane / 8 % 2]);
            const float4 terms[2] = {lines[lane % 4 * 2].group[group].terms,
                                     lines[lane % 4 * 2 + 1].group[group].terms};
            const uint32_t low = weights[n % 2 * 2], high = weights[n % 2 * 2 + 1];
            if (has_halves >> n & 1) {
                add_run<0>(n, low, high, terms);
                add_run<1>(n, low, high, terms);
            } else {
                add_run<-1>(n, low, high, terms);
            }
        }
    }
};

template <typename Shape>
static __global__ void __launch_bounds__(Shape::THREADS, 1) many_integer_product_kernel(product_args args)
{
    constexpr int HEIGHT = Shape::HEIGHT, WIDTH = Shape::WIDTH, GROUPS = Shape::GROUPS;
    const product_tile<HEIGHT, WIDTH> tile(args);
    if (tile.run.count <= 0 || !is_integer(args.matrix[tile.run.matrix]))
        return;
    auto *stages = dynamic_shared<typename Shape::slice>();
    const coded_matrix &matrix = *args.matrix[tile.run.matrix].coded;
    const int n_groups = count_groups(args), own_line = threadIdx.x / GROUPS, own_group = threadIdx.x % GROUPS;
    any_reader reader(matrix, tile.matrix_row(own_line));

    /* A row that the tile lacks is not copied. What lies there reaches only sums that nobody reads. */
    constexpr int LINE_THREADS = Shape::THREADS / HEIGHT, GROUP_CHUNKS = sizeof(byte_group) / sizeof(uint4);
    const int copied_row = threadIdx.x / LINE_THREADS;
    const byte_group *source = copied_row < tile.run.count ? groups_of_pair(args, tile.pair(copied_row)) : nullptr;
    auto prefetch = [&](int first, typename Shape::slice &slice) {
        auto *to = reinterpret_cast<uint4 *>(slice[copied_row].group);
#pragma unroll
        for (int i = 0; i < GROUPS * GROUP_CHUNKS; i += LINE_THREADS)
            if (int chunk = i + threadIdx.x % LINE_THREADS; source && first + chunk / GROUP_CHUNKS < n_groups)
                cp_async_16(to + chunk, reinterpret_cast<const uint4 *>(source + first) + chunk);
        cp_async_commit();
        reader.fetch(first + own_group);
    };

    constexpr int WARPS_ACROSS = WIDTH / (8 * Shape::ACROSS);
    warp_sums<Shape> warp;
    warp.row = threadIdx.x / WARP_LANES / WARPS_ACROSS * 16 * Shape::DOWN;
    warp.column = threadIdx.x / WARP_LANES % WARPS_ACROSS * 8 * Shape::ACROSS;
#pragma unroll 1
    for (int n = 0; n < Shape::ACROSS; n++)
        if (const coded_part *part = coded_row_of(matrix, tile.matrix_row(warp.column + 8 * n)).part) {
            warp.has_halves |= part->has_halves << n;
            warp.has_offsets |= part->has_offsets << n;
        }
    const bool has_work = warp.row < tile.run.count && tile.matrix_row(warp.column) >= 0;
    prefetch(0, stages[0]);
#pragma unroll 1
    for (int first = 0, side = 0; first < n_groups; first += GROUPS, side ^= 1) {
        reader.unpack(&stages[side][HEIGHT + own_line].group[own_group]);
        /* One barrier says both that this slice is whole and that the other stage is free. */
        cp_async_wait<0>();
        __syncthreads();
        prefetch(first + GROUPS, stages[side ^ 1]);
#pragma unroll 1
        for (int group = 0; has_work && group < min(n_groups - first, GROUPS); group++)
            warp.add_group(stages[side], group);
    }
    __syncthreads();
    auto *all = dynamic_shared<typename product_tile<HEIGHT, WIDTH>::sums>();
    const int lane = threadIdx.x % WARP_LANES;
#pragma unroll
    for (int i = 0; i < Shape::ACROSS * Shape::DOWN * 2; i++) {
        const int n = i / 2 / Shape::DOWN, m = i / 2 % Shape::DOWN;
        *reinterpret_cast<float2 *>(
            &(*all)[warp.row + 16 * m + i % 2 * 8 + lane / 4][warp.column + 8 * n + lane % 4 * 2]) =
            make_float2(warp.sums[n][m][i % 2 * 2], warp.sums[n][m][i % 2 * 2 + 1]);
    }
    __syncthreads();
    tile.template finish<1>(all);
}

template <typename Reader> static constexpr product_kernel few_instance()
{
    return {few_integer_product_kernel<Reader>, FEW_HEIGHT, FEW_WIDTH, FEW_THREADS<Reader>,
            sizeof(few_scratch<Reader::RUNS>)};
}

template <typename Shape> static constexpr product_kernel many_instance()
{
    constexpr size_t SLICES = 2 * sizeof(typename Shape::slice);
    constexpr size_t SUMS = sizeof(typename product_tile<Shape::HEIGHT, Shape::WIDTH>::sums);
    constexpr size_t BYTES = SLICES > SUMS ? SLICES : SUMS;
    static_assert(BYTES <= 99 * 1024, "sm_86, sm_89 and sm_120 give a block no more");
    return {many_integer_product_kernel<Shape>, Shape::HEIGHT, Shape::WIDTH, Shape::THREADS, BYTES};
}

using middle_integer_shape = many_shape<64, 32, 16, 16, 8>;
using tall_integer_shape = many_shape<128, 128, 64, 32, 2>;

const product_kernel integer_products[] = {
    few_instance<any_reader>(),
    many_instance<middle_integer_shape>(),
    many_instance<tall_integer_shape>(),
    {},
};

const product_kernel nibble_products[] = {
    few_instance<nibble_reader>(),
    many_instance<middle_integer_shape>(),
    many_instance<tall_integer_shape>(),
    {},
};
