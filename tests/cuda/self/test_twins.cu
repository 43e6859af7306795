/* The intrinsics and PTX wrappers do what NVIDIA describes. On a GPU, the same tests hold the twins to the hardware. */
#include <numeric>

#include "cuda/self/device_array.h"
#include "kernels/cuda/device/ptx.cuh"
#include "kernels/portable_math.h"

constexpr unsigned FULL = 0xffffffff;

struct Collected {
    int from_lane_5, from_above, from_below, from_partner, half_sum, lowest, n_voters, any, all;
    unsigned ballot, peers, ticket;
    long long wide;
};

static __global__ void collect(Collected *out)
{
    __shared__ unsigned tickets;
    int t = threadIdx.y * blockDim.x + threadIdx.x;
    if (t == 0)
        tickets = 0;
    Collected &own = out[t];
    own.n_voters = __syncthreads_count(t % 3 == 0);
    own.any = __syncthreads_or(t == 40);
    own.all = __syncthreads_and(t != 40);
    own.from_lane_5 = __shfl_sync(FULL, t, 5, 16);
    own.from_above = __shfl_down_sync(FULL, t, 3, 8);
    own.from_below = __shfl_up_sync(FULL, t, 2);
    own.from_partner = __shfl_xor_sync(FULL, t, 9);
    own.wide = __shfl_xor_sync(FULL, (long long)t << 40, 1);
    own.ballot = __ballot_sync(FULL, t % 4 == 1);
    own.peers = __match_any_sync(FULL, t / 8);
    own.lowest = __reduce_min_sync(FULL, 10 - t);
    if (t % 32 < 16)
        own.half_sum = __reduce_add_sync(0x0000ffff, t);
    else
        own.half_sum = __reduce_add_sync(0xffff0000, -t);
    own.ticket = atomicAdd(&tickets, 1u);
}

static void test_collectives(void **)
{
    for (int seed = 0; seed < 8; seed++) {
        doubles_shuffle(seed);
        DeviceArray<Collected> out(64);
        assert_ok(launch(collect, 1, dim3(16, 4), 0, nullptr, out.data));
        uint64_t tickets = 0;
        int t = 0;
        for (const Collected &own : out.read()) {
            assert_true(own.n_voters == 22 && own.any && !own.all);
            assert_int_equal(own.from_lane_5, t / 16 * 16 + 5);
            assert_int_equal(own.from_above, t % 8 < 5 ? t + 3 : t);
            assert_int_equal(own.from_below, t % 32 >= 2 ? t - 2 : t);
            assert_int_equal(own.from_partner, t ^ 9);
            assert_int_equal(own.wide, (long long)(t ^ 1) << 40);
            assert_int_equal(own.ballot, 0x22222222);
            assert_int_equal(own.peers, 0xffu << t % 32 / 8 * 8);
            assert_int_equal(own.lowest, 10 - (t | 31));
            assert_int_equal(own.half_sum, (t / 16 * 256 + 120) * (t % 32 < 16 ? 1 : -1));
            tickets |= 1ull << own.ticket;
            t++;
        }
        assert_int_equal(tickets, UINT64_MAX);
    }
}

/* Layouts in the notation of CUTLASS's CuTe, as its traits for these instructions give them: a source apart from the
 * PTX manual's formulas, which the twins follow. Each maps lane + 32 * value to an element's number. */
struct Mode {
    int size, stride;
};
using Layout = std::vector<Mode>;

static int element_of(const Layout &layout, int lane, int value)
{
    int coordinate = lane + 32 * value, element = 0;
    for (Mode mode : layout) {
        element += coordinate % mode.size * mode.stride;
        coordinate /= mode.size;
    }
    return element;
}

struct Fragments {
    uint16_t a[8], b[4];
    float c[4];
};

static __global__ void multiply_fragments(Fragments *fragments)
{
    Fragments &own = fragments[threadIdx.x];
    uint32_t a[4], b[2];
    memcpy(a, own.a, sizeof a);
    memcpy(b, own.b, sizeof b);
    mma_m16n8k16_bf16(own.c, a, b[0], b[1]);
}

static void test_mma_follows_the_layouts_of_cutlass(void **)
{
    const Layout a_layout = {{4, 32}, {8, 1}, {2, 16}, {2, 8}, {2, 128}}; /* m + 16 k */
    const Layout b_layout = {{4, 16}, {8, 1}, {2, 8}, {2, 64}};           /* n + 8 k */
    const Layout c_layout = {{4, 32}, {8, 1}, {2, 16}, {2, 8}};           /* m + 16 n */
    uint64_t random = 1;
    int a[256], b[128], c[128]; /* small integers, whose sums are exact in any order */
    for (int i = 0; i < 256; i++) {
        a[i] = random_below(&random, 200) - 100;
        b[i / 2] = random_below(&random, 200) - 100;
        c[i / 2] = random_below(&random, 200) - 100;
    }
    std::vector<Fragments> given(32);
    for (int lane = 0; lane < 32; lane++) {
        for (int value = 0; value < 8; value++) {
            given[lane].a[value] = bfloat16_from_float(a[element_of(a_layout, lane, value)]);
            given[lane].b[value / 2] = bfloat16_from_float(b[element_of(b_layout, lane, value / 2)]);
            given[lane].c[value / 2] = c[element_of(c_layout, lane, value / 2)];
        }
    }
    DeviceArray<Fragments> fragments(given);
    assert_ok(launch(multiply_fragments, 1, 32, 0, nullptr, fragments.data));
    std::vector<Fragments> got = fragments.read();
    for (int i = 0; i < 128; i++) {
        int element = element_of(c_layout, i % 32, i / 32), expected = c[element];
        for (int k = 0; k < 16; k++)
            expected += a[element % 16 + 16 * k] * b[element / 16 + 8 * k];
        assert_true(got[i % 32].c[i / 32] == (float)expected);
    }
}

struct ByteFragments {
    int8_t a[16], b[8];
    int c[4], dot;
};

static __global__ void multiply_bytes(ByteFragments *fragments)
{
    ByteFragments &own = fragments[threadIdx.x];
    uint32_t a[4], b[2];
    memcpy(a, own.a, sizeof a);
    memcpy(b, own.b, sizeof b);
    mma_m16n8k32_int8(own.c, a, b[0], b[1]);
    own.dot = __dp4a((int)a[0], (int)b[0], 7);
}

static void test_integer_mma_follows_the_layouts_of_cutlass(void **)
{
    const Layout a_layout = {{4, 64}, {8, 1}, {4, 16}, {2, 8}, {2, 256}}; /* m + 16 k */
    const Layout b_layout = {{4, 32}, {8, 1}, {4, 8}, {2, 128}};          /* n + 8 k */
    const Layout c_layout = {{4, 32}, {8, 1}, {2, 16}, {2, 8}};           /* m + 16 n */
    uint64_t random = 1;
    int a[512], b[256], c[128];
    for (int i = 0; i < 512; i++) {
        a[i] = random_below(&random, 256) - 128;
        b[i / 2] = random_below(&random, 256) - 128;
        c[i / 4] = random_below(&random, 1 << 30);
    }
    std::vector<ByteFragments> given(32);
    for (int lane = 0; lane < 32; lane++) {
        for (int value = 0; value < 16; value++) {
            given[lane].a[value] = a[element_of(a_layout, lane, value)];
            given[lane].b[value / 2] = b[element_of(b_layout, lane, value / 2)];
            given[lane].c[value / 4] = c[element_of(c_layout, lane, value / 4)];
        }
    }
    DeviceArray<ByteFragments> fragments(given);
    assert_ok(launch(multiply_bytes, 1, 32, 0, nullptr, fragments.data));
    std::vector<ByteFragments> got = fragments.read();
    for (int i = 0; i < 128; i++) {
        int element = element_of(c_layout, i % 32, i / 32), expected = c[element];
        for (int k = 0; k < 32; k++)
            expected += a[element % 16 + 16 * k] * b[element / 16 + 8 * k];
        assert_int_equal(got[i % 32].c[i / 32], expected);
    }
    for (const ByteFragments &own : got)
        assert_int_equal(own.dot, std::inner_product(own.a, own.a + 4, own.b, 7));
}

struct Loaded {
    uint32_t plain[4], transposed[4], zero_filled, packed;
};

static __global__ void copy_and_load(const uint4 *rows, Loaded *out)
{
    uint4 *shared = dynamic_shared<uint4>();
    int lane = threadIdx.x;
    cp_async_16(&shared[31 - lane], &rows[31 - lane]);
    cp_async_commit();
    cp_async_16(&shared[32 + lane], rows, false);
    cp_async_commit();
    cp_async_wait<1>();
    __syncwarp();
    ldmatrix_x4(out[lane].plain, &shared[lane]);
    ldmatrix_x4_trans(out[lane].transposed, &shared[lane]);
    cp_async_wait<0>();
    out[lane].zero_filled = shared[32 + lane].w;
    out[lane].packed = pack_bf16x2(1.0f + 0x1p-8f, -1.0f - 0x3p-8f); /* both are ties */
}

static void test_ldmatrix_follows_the_layouts_of_cutlass(void **)
{
    const Layout plain = {{32, 2}, {2, 1}, {4, 64}}; /* 8 * source lane + column */
    const Layout transposed = {{4, 16}, {8, 1}, {2, 8}, {4, 64}};
    std::vector<uint16_t> numbers(256);
    for (int i = 0; i < 256; i++)
        numbers[i] = i;
    DeviceArray<uint16_t> rows(numbers);
    DeviceArray<Loaded> out(32);
    assert_ok(launch(copy_and_load, 1, 32, 64 * sizeof(uint4), nullptr, (const uint4 *)rows.data, out.data));
    int lane = 0;
    for (const Loaded &own : out.read()) {
        for (int value = 0; value < 8; value++) {
            assert_int_equal(own.plain[value / 2] >> value % 2 * 16 & 0xffff, element_of(plain, lane, value));
            assert_int_equal(own.transposed[value / 2] >> value % 2 * 16 & 0xffff, element_of(transposed, lane, value));
        }
        assert_int_equal(own.zero_filled, 0);
        assert_int_equal(own.packed, 0xbf823f80);
        lane++;
    }
}

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(test_collectives),
        cmocka_unit_test(test_mma_follows_the_layouts_of_cutlass),
        cmocka_unit_test(test_integer_mma_follows_the_layouts_of_cutlass),
        cmocka_unit_test(test_ldmatrix_follows_the_layouts_of_cutlass),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
