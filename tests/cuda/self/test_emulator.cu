/* Kernels with one mistake each, which the harness has to catch, beside their correct forms, which it has to pass. A
 * mistake runs in a process of its own, because a sanitizer's report ends it. */
#include <stdio.h>
#include <unistd.h>

#include <map>
#include <set>

#include "cuda/self/device_array.h"
#include "kernels/cuda/device/ptx.cuh"

#if defined(__SANITIZE_THREAD__)
#define IF_TSAN(yes, no) yes
#else
#define IF_TSAN(yes, no) no
#endif
#if defined(__SANITIZE_ADDRESS__)
#define IF_ASAN(yes, no) yes
#else
#define IF_ASAN(yes, no) no
#endif

constexpr int N = 64;

/* Without a mistake, each of these leaves t in the element of thread t, in each of two blocks. */

static __device__ int *own(int *out)
{
    return out + blockIdx.x * N + threadIdx.x;
}

static __global__ void through_block(int *out, bool mistake)
{
    __shared__ int slots[N];
    slots[threadIdx.x ^ 32] = threadIdx.x ^ 32;
    if (!mistake)
        __syncthreads();
    *own(out) = slots[threadIdx.x];
}

static __global__ void through_warp(int *out, bool mistake)
{
    int *slots = dynamic_shared<int>();
    slots[threadIdx.x ^ 1] = threadIdx.x ^ 1;
    if (!mistake)
        __syncwarp();
    *own(out) = slots[threadIdx.x];
}

static __global__ void reuse_slots(int *out, bool mistake)
{
    __shared__ int slots[N];
    slots[threadIdx.x ^ 32] = threadIdx.x ^ 32;
    __syncthreads();
    *own(out) = slots[threadIdx.x];
    if (!mistake)
        __syncthreads();
    slots[threadIdx.x ^ 32] = 0;
}

static __global__ void keep_between_blocks(int *out, bool mistake)
{
    __shared__ int slots[N];
    if (!mistake || atomicAdd(&out[2 * N], 1) < N - 1) /* only the first block; memory starts as -1 */
        slots[threadIdx.x] = threadIdx.x;
    __syncthreads();
    *own(out) = slots[threadIdx.x];
}

static __global__ void copy_in(int *out, bool mistake)
{
    __shared__ __align__(16) int slots[N];
    *own(out) = threadIdx.x;
    __syncthreads();
    if (threadIdx.x % 4 == 0)
        cp_async_16(&slots[threadIdx.x], own(out));
    cp_async_commit();
    mistake ? cp_async_wait<1>() : cp_async_wait<0>();
    __syncthreads();
    *own(out) = slots[threadIdx.x];
}

static __global__ void overrun_global(int *out, bool mistake)
{
    own(out)[mistake * blockIdx.x * N] = threadIdx.x;
}

static __global__ void overrun_shared(int *out, bool mistake)
{
    *own(out) = dynamic_shared<int>()[threadIdx.x + mistake] = threadIdx.x;
}

static __global__ void split_barrier(int *out, bool mistake)
{
    if (mistake && threadIdx.x < 32)
        __syncthreads();
    __syncthreads();
    *own(out) = threadIdx.x;
}

static __global__ void return_early(int *out, bool mistake)
{
    *own(out) = threadIdx.x;
    if (threadIdx.x < (mistake ? 5u : 32u))
        return;
    __syncthreads();
}

static __global__ void skip_shuffle(int *out, bool mistake)
{
    *own(out) = mistake && threadIdx.x == 7 ? 7 : __shfl_xor_sync(0xffffffff, threadIdx.x ^ 1, 1);
    __syncthreads();
}

static __global__ void load_from_global(int *out, bool mistake)
{
    uint32_t fragment[4];
    ldmatrix_x4(fragment, mistake ? out : dynamic_shared<int>());
    *own(out) = threadIdx.x;
}

#ifdef __SANITIZE_THREAD__
static __global__ void count_threads(int *out, bool mistake)
{
    __shared__ int count;
    if (threadIdx.x == 0)
        count = 0;
    __syncthreads();
    mistake ? count++ : atomicAdd(&count, 1);
    __syncthreads();
    *own(out) = count - N + threadIdx.x;
}

static __global__ void count_blocks(int *out, bool mistake)
{
    if (threadIdx.x == 0)
        mistake ? out[2 * N]++ : atomicAdd(&out[2 * N], 1);
    *own(out) = threadIdx.x;
}

static __global__ void read_from_neighbour(int *out, bool mistake)
{
    *own(out) = threadIdx.x;
    (void)((volatile int *)out)[(blockIdx.x ^ mistake) * N + threadIdx.x];
}
#endif

#ifdef __SANITIZE_ADDRESS__
static __global__ void read_past_array(int *out, bool mistake)
{
    __shared__ int slots[N];
    slots[threadIdx.x] = threadIdx.x;
    __syncthreads();
    *own(out) = ((volatile int *)slots)[threadIdx.x + mistake];
}
#endif

struct Case {
    void (*kernel)(int *, bool);
    const char *finding;
};

static const char *const WRONG = "wrong result", *const RACE = IF_TSAN("ThreadSanitizer: data race", WRONG);
static const std::map<std::string, Case> CASES = {
    {"removed-barrier", {through_block, RACE}},
    {"removed-warp-barrier", {through_warp, RACE}},
    {"removed-second-barrier", {reuse_slots, RACE}},
    {"stale-shared-memory", {keep_between_blocks, WRONG}},
    {"short-wait", {copy_in, WRONG}},
    {"global-overrun", {overrun_global, IF_ASAN("AddressSanitizer", "a write outside an allocation")}},
    {"shared-overrun", {overrun_shared, IF_ASAN("AddressSanitizer", "past the end of dynamic shared memory")}},
    {"split-barrier", {split_barrier, "divergent barrier: threads wait at lines"}},
    {"early-return", {return_early, "divergent barrier: part of warp 0"}},
    {"skipped-shuffle", {skip_shuffle, "deadlock: in warp 0, lanes ffffff7f"}},
    {"ldmatrix-of-global", {load_from_global, "ldmatrix outside shared memory"}},
#ifdef __SANITIZE_THREAD__
    {"missing-atomic", {count_threads, RACE}},
    {"missing-atomic-between-blocks", {count_blocks, "a race between blocks"}},
    {"read-of-another-block", {read_from_neighbour, "a race between blocks"}},
#endif
#ifdef __SANITIZE_ADDRESS__
    {"read-past-array", {read_past_array, "test_emulator.cu:"}}, /* ASan or UBSan names the line */
#endif
};

static bool gives_right_result(const Case &which, bool mistake)
{
    DeviceArray<int> out(2 * N + 1); /* the last is for counting */
    std::vector<int> values(2 * N);
    launch(which.kernel, 2, N, N * sizeof(int), nullptr, out.data, mistake);
    bool right = cudaMemcpy(values.data(), out.data, 2 * N * sizeof(int), cudaMemcpyDeviceToHost) == cudaSuccess;
    for (int t = 0; t < 2 * N; t++)
        right &= values[t] == t % N;
    return right;
}

static std::string output_of_child(const std::string &argument)
{
    char text[4096];
    FILE *child = popen(("/proc/" + std::to_string(getpid()) + "/exe " + argument + " 2>&1").c_str(), "r");
    assert_non_null(child);
    std::string output(text, fread(text, 1, sizeof text, child));
    while (fread(text, 1, sizeof text, child)) {
    }
    return output + (pclose(child) == 0 ? "" : " (failed)");
}

static void test_correct_kernels_pass_under_any_schedule(void **)
{
    for (int seed = 0; seed < 20; seed++) {
        doubles_shuffle(seed);
        for (const auto &[name, which] : CASES)
            if (!gives_right_result(which, false))
                fail_msg("%s, seed %d", name.c_str(), seed);
    }
}

static void test_each_mistake_is_caught(void **)
{
    for (const auto &[name, which] : CASES)
        assert_mentions(output_of_child(name), which.finding);
}

static void test_the_host_cannot_touch_device_memory(void **)
{
    std::string output = output_of_child("host-read");
    assert_mentions(output, "(failed)");
    assert_true(output.find("survived") == std::string::npos);
}

struct Arguments {
    int count;
    int *out;
};

static __global__ void take_struct(Arguments arguments)
{
    *arguments.out = arguments.count;
}

static void test_a_host_pointer_faults_the_device(void **)
{
    std::vector<int> on_heap(N);
    int on_stack;
    assert_ok(launch(overrun_global, 1, N, 0, nullptr, on_heap.data(), false));
    assert_int_equal(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    assert_mentions(doubles_last_complaint(), "overrun_global(int*, bool): an argument is a host pointer");

    doubles_reset(nullptr);
    assert_ok(launch(take_struct, 1, 1, 0, nullptr, {1, &on_stack}));
    assert_int_equal(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    assert_mentions(doubles_last_complaint(), "host pointer");
    doubles_reset(nullptr);
}

static void test_kernels_run_again_after_a_fault(void **)
{
    assert_false(gives_right_result(CASES.at("skipped-shuffle"), true));
    doubles_reset(nullptr);
    assert_true(gives_right_result(CASES.at("skipped-shuffle"), false));
}

static __global__ void note_order(int *order)
{
    order[1 + atomicAdd(order, 1)] = blockIdx.x * N + threadIdx.x;
}

static std::vector<int> order_under(uint64_t seed)
{
    DeviceArray<int> order(std::vector<int>(1 + 3 * N));
    doubles_shuffle(seed);
    assert_ok(launch(note_order, 3, N, 0, nullptr, order.data));
    return order.read();
}

static void test_the_seed_decides_the_order_of_blocks_warps_and_lanes(void **)
{
    assert_true(order_under(7) == order_under(7));
    std::set<int> warps, lanes;
    for (int seed = 0; seed < 100; seed++) {
        int first = order_under(seed)[1];
        warps.insert(first / 32);
        lanes.insert(first % 32);
    }
    assert_int_equal(warps.size(), 6);
    assert_true(lanes.size() > 24);
}

int main(int argc, char **argv)
{
    if (argc == 2 && argv[1] == std::string("host-read"))
        return printf("survived with %d\n", *DeviceArray<int>(1).data) < 0;
    if (argc == 2)
        return puts(gives_right_result(CASES.at(argv[1]), true) ? "missed" : WRONG) < 0;

    const CMUnitTest tests[] = {
        cmocka_unit_test(test_correct_kernels_pass_under_any_schedule),
        cmocka_unit_test(test_each_mistake_is_caught),
        cmocka_unit_test(test_the_host_cannot_touch_device_memory),
        cmocka_unit_test(test_a_host_pointer_faults_the_device),
        cmocka_unit_test(test_kernels_run_again_after_a_fault),
        cmocka_unit_test(test_the_seed_decides_the_order_of_blocks_warps_and_lanes),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
