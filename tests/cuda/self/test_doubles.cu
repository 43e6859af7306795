/* The doubles refuse what CUDA forbids, take the liberties that it allows, and fail on demand. */
#include <cublasLt.h>

#include "cuda/self/device_array.h"

static __global__ void add(int *total, const int *term)
{
    *total += *term;
}

static __global__ void use_shared(int *out)
{
    __shared__ int slots[256];
    slots[threadIdx.x] = 1;
    __syncthreads();
    *out = slots[0];
}

static void reset_with(int64_t doubles_setup::*field, int64_t value)
{
    doubles_setup setup = {};
    setup.*field = value;
    doubles_reset(&setup);
}

static int leaves_nothing_behind(void **)
{
    doubles_reset(nullptr);
    return doubles_count().live_objects;
}

/* A non-blocking stream, and a pinned and a device integer. */
struct Bench {
    cudaStream_t stream;
    int *pinned;
    DeviceArray<int> total{std::vector<int>{0}};

    Bench()
    {
        assert_ok(cudaDeviceSynchronize());
        assert_ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        assert_ok(cudaMallocHost((void **)&pinned, sizeof *pinned));
    }

    ~Bench()
    {
        cudaFreeHost(pinned);
        cudaStreamDestroy(stream);
    }

    int fetch()
    {
        assert_ok(cudaMemcpyAsync(pinned, total.data, sizeof(int), cudaMemcpyDeviceToHost, stream));
        assert_ok(cudaStreamSynchronize(stream));
        return *pinned;
    }
};

static void test_memory_is_poisoned_counted_and_bounded(void **)
{
    size_t before, after, total;
    assert_ok(cudaMemGetInfo(&before, &total));
    DeviceArray<int> array(3 << 20);
    assert_ok(cudaMemGetInfo(&after, &total));
    assert_int_equal(before - after, 12 << 20);
    assert_true(array.read() == std::vector<int>(3 << 20, -1));
    void *more;
    assert_int_equal(cudaMalloc(&more, after + 1), cudaErrorMemoryAllocation);

    int host[2] = {};
    assert_int_equal(cudaMemcpy(host, array.data + array.count - 1, sizeof host, cudaMemcpyDeviceToHost),
                     cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpy(host, array.data, sizeof host, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    assert_int_equal(cudaMemset(host, 0, sizeof host), cudaErrorInvalidValue);
    assert_int_equal(cudaFree(array.data + 1), cudaErrorInvalidValue);
    assert_int_equal(cudaGetLastError(), cudaErrorInvalidValue);
    assert_ok(cudaGetLastError());
}

static void test_work_waits_for_a_synchronisation(void **)
{
    Bench bench;
    int pageable = 1;
    assert_ok(cudaMemcpyAsync(bench.total.data, &pageable, sizeof(int), cudaMemcpyHostToDevice, bench.stream));
    pageable = 2; /* it has been staged */
    assert_int_equal(bench.fetch(), 1);

    *bench.pinned = 3;
    assert_ok(cudaMemcpyAsync(bench.total.data, bench.pinned, sizeof(int), cudaMemcpyHostToDevice, bench.stream));
    *bench.pinned = 4; /* it has not been read yet */
    assert_int_equal(bench.fetch(), 4);

    assert_ok(cudaMemset(bench.total.data, 0, sizeof(int)));
    assert_int_equal(bench.fetch(), 4);
    cudaEvent_t cleared;
    assert_ok(cudaEventCreate(&cleared));
    assert_ok(cudaEventRecord(cleared, nullptr));
    assert_ok(cudaStreamWaitEvent(bench.stream, cleared));
    assert_int_equal(bench.fetch(), 0);
    assert_ok(cudaEventDestroy(cleared));
}

static void test_launch_limits(void **)
{
    DeviceArray<int> out(1);
    for (dim3 grid : {dim3(0), dim3(1, 65536)})
        assert_int_equal(launch(use_shared, grid, 1, 0, nullptr, out.data), cudaErrorInvalidConfiguration);
    assert_int_equal(launch(use_shared, 1, dim3(32, 33), 0, nullptr, out.data), cudaErrorInvalidConfiguration);

    assert_ok(launch(use_shared, 1, 1, 47 << 10, nullptr, out.data));
    assert_int_equal(launch(use_shared, 1, 1, (47 << 10) + 1, nullptr, out.data), cudaErrorInvalidValue);
    assert_ok(allow_dynamic_shared(use_shared, 226 << 10));
    assert_ok(launch(use_shared, 1, 1, 226 << 10, nullptr, out.data));
    assert_int_equal(out.read()[0], 1);
    reset_with(&doubles_setup::compute_capability, 86);
    assert_int_equal(allow_dynamic_shared(use_shared, 99 << 10), cudaErrorInvalidValue);
}

static void test_a_graph_replays_what_was_captured(void **)
{
    Bench bench;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    {
        DeviceArray<int> term(1);
        assert_ok(cudaStreamBeginCapture(bench.stream, cudaStreamCaptureModeThreadLocal));
        assert_ok(cudaMemcpyAsync(term.data, bench.pinned, sizeof(int), cudaMemcpyHostToDevice, bench.stream));
        assert_ok(launch(add, 1, 1, 0, bench.stream, bench.total.data, term.data));
        assert_ok(cudaStreamEndCapture(bench.stream, &graph));
        assert_ok(cudaGraphInstantiate(&replay, graph));
        assert_ok(cudaGraphDestroy(graph));
        assert_int_equal(bench.fetch(), 0);
        for (int expected : {7, 14}) {
            *bench.pinned = 7;
            assert_ok(cudaGraphLaunch(replay, bench.stream));
            assert_int_equal(bench.fetch(), expected);
        }
    }
    assert_ok(cudaGraphLaunch(replay, bench.stream));
    assert_int_equal(cudaStreamSynchronize(bench.stream), cudaErrorIllegalAddress);
    assert_mentions(doubles_last_complaint(), "freed");
    cudaGraphExecDestroy(replay);
}

static void test_what_spoils_a_capture(void **)
{
    Bench bench;
    int pageable = 0;
    void *memory;
    const std::function<cudaError_t()> calls[] = {
        [&] { return cudaMalloc(&memory, 4); },
        [&] { return cudaStreamSynchronize(bench.stream); },
        [&] { return cudaMemset(bench.total.data, 0, 4); },
        [&] { return cudaMemcpyAsync(bench.total.data, &pageable, 4, cudaMemcpyHostToDevice, bench.stream); },
    };
    for (const auto &call : calls) {
        cudaGraph_t graph;
        assert_ok(cudaStreamBeginCapture(bench.stream, cudaStreamCaptureModeGlobal));
        assert_int_equal(call(), cudaErrorStreamCaptureUnsupported);
        assert_int_equal(cudaStreamEndCapture(bench.stream, &graph), cudaErrorStreamCaptureInvalidated);
    }
}

static void test_failures_on_demand(void **)
{
    int count = -5;
    reset_with(&doubles_setup::no_driver, 1);
    assert_int_equal(cudaGetDeviceCount(&count), 35);
    assert_int_equal(count, -5);

    void *memory;
    reset_with(&doubles_setup::failing_allocation, 2);
    DeviceArray<int> out(1);
    assert_int_equal(cudaMalloc(&memory, 4), cudaErrorMemoryAllocation);

    reset_with(&doubles_setup::compute_capability, 75);
    assert_int_equal(launch(use_shared, 1, 1, 0, nullptr, out.data), cudaErrorNoKernelImageForDevice);

    for (auto field : {&doubles_setup::failing_launch, &doubles_setup::failing_sync}) {
        reset_with(field, 2);
        for (cudaError_t expected : {cudaSuccess, cudaErrorLaunchFailure}) {
            assert_ok(launch(use_shared, 1, 1, 0, nullptr, out.data));
            assert_int_equal(cudaDeviceSynchronize(), expected);
        }
        cudaGetLastError();
        assert_int_equal(cudaMalloc(&memory, 4), cudaErrorLaunchFailure);
    }
}

/* Multiplies copies of one row by a matrix of weights. */
struct Multiplier {
    static constexpr int N_INPUTS = 203, N_OUTPUTS = 24, MAX_ROWS = 40;
    std::vector<float> weights = random_values(N_INPUTS * N_OUTPUTS, N_INPUTS *N_OUTPUTS);
    std::vector<float> rows = random_values(N_INPUTS * MAX_ROWS, N_INPUTS);
    DeviceArray<float> a{weights}, b{rows}, d{N_OUTPUTS * MAX_ROWS}, workspace{1 << 16};
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a_layout, b_layout, d_layout;
    cublasLtMatmulHeuristicResult_t chosen;

    static std::vector<float> random_values(int count, int period)
    {
        std::vector<float> values(count);
        uint64_t random = period;
        for (int i = 0; i < count; i++)
            values[i] = i < period ? random_signed(&random) : values[i - period];
        return values;
    }

    Multiplier()
    {
        int32_t transposed = CUBLAS_OP_T;
        assert_ok(cublasLtCreate(&handle));
        assert_ok(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        assert_ok(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, 4));
        assert_ok(cublasLtMatrixLayoutInit(&a_layout, CUDA_R_32F, N_INPUTS, N_OUTPUTS, N_INPUTS));
    }

    ~Multiplier()
    {
        cublasLtDestroy(handle);
    }

    void set_rows(int n_rows)
    {
        assert_ok(cublasLtMatrixLayoutInit(&b_layout, CUDA_R_32F, N_INPUTS, n_rows, N_INPUTS));
        assert_ok(cublasLtMatrixLayoutInit(&d_layout, CUDA_R_32F, N_OUTPUTS, n_rows, N_OUTPUTS));
    }

    void choose_for(int n_rows)
    {
        cublasLtMatmulPreferenceOpaque_t preference;
        uint64_t bytes = workspace.count * sizeof(float);
        int n_found;
        set_rows(n_rows);
        assert_ok(cublasLtMatmulPreferenceInit(&preference));
        assert_ok(
            cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes, 8));
        assert_ok(cublasLtMatmulAlgoGetHeuristic(handle, &operation, &a_layout, &b_layout, &d_layout, &d_layout,
                                                 &preference, 1, &chosen, &n_found));
    }

    cublasStatus_t multiply(int n_rows, const float *input, size_t workspace_bytes)
    {
        float one = 1, zero = 0;
        set_rows(n_rows);
        return cublasLtMatmul(handle, &operation, &one, a.data, &a_layout, input, &b_layout, &zero, d.data, &d_layout,
                              d.data, &d_layout, &chosen.algo, workspace.data, workspace_bytes, nullptr);
    }

    std::vector<float> row_of(int n_rows, int row)
    {
        assert_ok(multiply(n_rows, b.data, workspace.count * sizeof(float)));
        std::vector<float> all = d.read();
        return {all.begin() + row * N_OUTPUTS, all.begin() + (row + 1) * N_OUTPUTS};
    }
};

static void test_only_a_pinned_algorithm_keeps_its_bits(void **)
{
    Multiplier m;
    m.choose_for(1);
    std::vector<float> alone = m.row_of(1, 0);
    for (int output = 0; output < m.N_OUTPUTS; output++) {
        double expected = 0;
        for (int i = 0; i < m.N_INPUTS; i++)
            expected += (double)m.weights[output * m.N_INPUTS + i] * m.rows[i];
        assert_true(fabs(alone[output] - expected) < 1e-5);
    }
    assert_true(m.row_of(40, 37) == alone);
    m.choose_for(40);
    assert_true(m.row_of(40, 0) != alone);

    reset_with(&doubles_setup::matmul, MATMUL_VARIES_BY_COUNT);
    assert_true(m.row_of(40, 0) != m.row_of(1, 0) && m.row_of(40, 0) == m.row_of(40, 37));
    reset_with(&doubles_setup::matmul, MATMUL_VARIES_BY_ROW);
    assert_true(m.row_of(40, 0) != m.row_of(40, 37));
}

static void test_matmul_checks_its_operands(void **)
{
    Multiplier m;
    m.choose_for(1);
    size_t enough = m.chosen.workspaceSize;
    assert_ok(m.multiply(1, m.b.data, enough));
    assert_int_equal(m.multiply(1, m.b.data, enough - 1), CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(m.multiply(1, m.rows.data(), enough), CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(m.multiply(1, m.b.data + 1, enough), CUBLAS_STATUS_NOT_SUPPORTED);
    assert_int_equal(m.multiply(m.MAX_ROWS + 1, m.b.data, 1 << 18), CUBLAS_STATUS_INVALID_VALUE);
}

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_memory_is_poisoned_counted_and_bounded, leaves_nothing_behind),
        cmocka_unit_test_teardown(test_work_waits_for_a_synchronisation, leaves_nothing_behind),
        cmocka_unit_test_teardown(test_launch_limits, leaves_nothing_behind),
        cmocka_unit_test_teardown(test_a_graph_replays_what_was_captured, leaves_nothing_behind),
        cmocka_unit_test_teardown(test_what_spoils_a_capture, leaves_nothing_behind),
        cmocka_unit_test_teardown(test_failures_on_demand, leaves_nothing_behind),
        cmocka_unit_test_teardown(test_only_a_pinned_algorithm_keeps_its_bits, leaves_nothing_behind),
        cmocka_unit_test_teardown(test_matmul_checks_its_operands, leaves_nothing_behind),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
