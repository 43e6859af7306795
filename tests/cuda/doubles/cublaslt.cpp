/* cuBLASLt for column-major products of bfloat16 or float32, summed in float32, with no epilogue. */
#include <cublasLt.h>
#include <string.h>

#include "cuda/doubles/matmul.h"
#include "cuda/doubles/runtime.h"
#include "cuda/emulator/emulator.h"

struct cublasLtContext {
};

using namespace doubles;

namespace
{

/* Each of these lives in NVIDIA's opaque struct, behind a tag that tells it from memory that was never initialised. */

struct Layout {
    static constexpr uint32_t TAG = 0x4c61796f;
    uint32_t tag;
    cudaDataType type;
    int64_t rows, columns, leading;
};

struct Operation {
    static constexpr uint32_t TAG = 0x4f706572;
    uint32_t tag;
    cublasComputeType_t compute;
    cudaDataType scale;
    int32_t transpose[2];
};

struct Preference {
    static constexpr uint32_t TAG = 0x50726566;
    uint32_t tag, reductions;
    uint64_t workspace_bytes;
    uint32_t alignment[4];
};

struct Algorithm {
    static constexpr uint32_t TAG = 0x416c676f;
    uint32_t tag;
    int32_t id, n_splits;
    uint32_t reduction;
    uint32_t alignment[4]; /* that the preference promised for A, B, C and D */
};

constexpr int N_ALGORITHMS = 4;

template <typename State, typename Opaque> State *state_of(const Opaque *opaque)
{
    static_assert(sizeof(State) <= sizeof(Opaque));
    State *state = reinterpret_cast<State *>(const_cast<Opaque *>(opaque));
    return state && state->tag == State::TAG ? state : nullptr;
}

cublasStatus_t refuse(cublasStatus_t status, const std::string &text)
{
    complain(cudaSuccess, "cuBLASLt: " + text);
    return status;
}

template <typename State, typename Opaque> cublasStatus_t initialise(Opaque *opaque, size_t bytes, const State &state)
{
    Call call;
    if (!opaque || bytes < sizeof *opaque)
        return refuse(CUBLAS_STATUS_ALLOC_FAILED, "no room for a descriptor");
    *opaque = {};
    memcpy(opaque, &state, sizeof state);
    return CUBLAS_STATUS_SUCCESS;
}

template <typename Value> cublasStatus_t copy_attribute(void *target, const void *source, size_t bytes)
{
    if (!target || !source || bytes != sizeof(Value))
        return refuse(CUBLAS_STATUS_INVALID_VALUE, "an attribute's buffer has the wrong size");
    memcpy(target, source, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t unknown_attribute(int attribute)
{
    return refuse(CUBLAS_STATUS_INVALID_VALUE,
                  "a bad descriptor, or the doubles lack attribute " + std::to_string(attribute));
}

size_t element_bytes(cudaDataType type)
{
    return type == CUDA_R_32F ? 4 : 2;
}

struct Problem {
    const Operation *operation;
    const Layout *layout[4];

    Problem(cublasLtMatmulDesc_t desc, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
            cublasLtMatrixLayout_t d)
        : operation(state_of<Operation>(desc)), layout{state_of<Layout>(a), state_of<Layout>(b), state_of<Layout>(c),
                                                       state_of<Layout>(d)}
    {
    }

    bool transposed(int which) const
    {
        return which < 2 && operation->transpose[which] != CUBLAS_OP_N;
    }

    int64_t rows(int which) const
    {
        return transposed(which) ? layout[which]->columns : layout[which]->rows;
    }

    int64_t columns(int which) const
    {
        return transposed(which) ? layout[which]->rows : layout[which]->columns;
    }

    Matrix matrix(int which, const void *data) const
    {
        int64_t leading = layout[which]->leading;
        return {data, layout[which]->type, transposed(which) ? leading : 1, transposed(which) ? 1 : leading};
    }

    size_t workspace_bytes(const Algorithm &algorithm) const
    {
        return algorithm.n_splits > 1 ? algorithm.n_splits * rows(3) * columns(3) * sizeof(float) : 0;
    }

    cublasStatus_t check(cublasLtHandle_t handle) const
    {
        if (!Handles<cublasLtContext>::find(handle))
            return refuse(CUBLAS_STATUS_NOT_INITIALIZED, "not a live handle");
        if (!operation || !layout[0] || !layout[1] || !layout[2] || !layout[3])
            return refuse(CUBLAS_STATUS_INVALID_VALUE, "a descriptor is not initialised");
        for (const Layout *each : layout)
            if (each->rows < 1 || each->columns < 1 || each->leading < each->rows)
                return refuse(CUBLAS_STATUS_INVALID_VALUE, "a matrix is empty, or its leading dimension too small");
        if (columns(0) != rows(1) || rows(0) != rows(3) || columns(1) != columns(3) || rows(2) != rows(3) ||
            columns(2) != columns(3))
            return refuse(CUBLAS_STATUS_INVALID_VALUE, "the shapes do not agree");
        cudaDataType in = layout[0]->type, out = layout[3]->type;
        bool in_float32 = operation->compute == CUBLAS_COMPUTE_32F || operation->compute == CUBLAS_COMPUTE_32F_PEDANTIC;
        if (!in_float32 || operation->scale != CUDA_R_32F || layout[1]->type != in || layout[2]->type != out ||
            (in != CUDA_R_32F && in != CUDA_R_16BF) || (out != CUDA_R_32F && out != in))
            return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this combination of types");
        return CUBLAS_STATUS_SUCCESS;
    }
};

/* Like the real heuristic, it ranks the algorithms anew as the row count grows, and splits K where rows are few. */
Algorithm ranked_algorithm(const Problem &problem, const Preference &preference, int rank)
{
    int64_t n_rows = problem.columns(3);
    int size_class = (n_rows > 2) + (n_rows > 16) + (n_rows > 64);
    Algorithm algorithm = {Algorithm::TAG,
                           (rank + size_class) % N_ALGORITHMS,
                           rank ? 1 : 8 >> size_class,
                           CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
                           {}};
    if (algorithm.n_splits == 1 || !(preference.reductions & algorithm.reduction) ||
        problem.workspace_bytes(algorithm) > preference.workspace_bytes) {
        algorithm.n_splits = 1;
        algorithm.reduction = CUBLASLT_REDUCTION_SCHEME_NONE;
    }
    memcpy(algorithm.alignment, preference.alignment, sizeof algorithm.alignment);
    return algorithm;
}

cublasStatus_t check_operands(const Problem &problem, const Algorithm &algorithm, const void *const data[4])
{
    for (int which = 0; which < 4; which++) {
        const Layout &layout = *problem.layout[which];
        size_t bytes = (layout.leading * (layout.columns - 1) + layout.rows) * element_bytes(layout.type);
        std::string name(1, "ABCD"[which]);
        if (space_of(data[which], bytes) != Space::DEVICE)
            return refuse(CUBLAS_STATUS_INVALID_VALUE, name + " is not within a device allocation");
        if ((uintptr_t)data[which] % algorithm.alignment[which])
            return refuse(CUBLAS_STATUS_NOT_SUPPORTED, name + " is less aligned than the preference promised");
    }
    if (data[3] == data[0] || data[3] == data[1] ||
        (data[3] == data[2] && problem.layout[2]->leading != problem.layout[3]->leading))
        return refuse(CUBLAS_STATUS_INVALID_VALUE, "D overlaps an input");
    return CUBLAS_STATUS_SUCCESS;
}

Product plan(const Problem &problem, const Algorithm &algorithm, const void *const data[4], float alpha, float beta)
{
    int64_t behaviour = device().setup.matmul, n_rows = problem.columns(3);
    bool by_count = behaviour == MATMUL_VARIES_BY_COUNT || behaviour == MATMUL_VARIES_BY_ROW;
    int first_lane = algorithm.id + (by_count ? 63 - __builtin_clzll(n_rows) : 0);
    return {problem.rows(3),
            n_rows,
            problem.columns(0),
            problem.matrix(0, data[0]),
            problem.matrix(1, data[1]),
            problem.matrix(2, data[2]),
            problem.matrix(3, data[3]),
            alpha,
            beta,
            algorithm.n_splits,
            first_lane,
            behaviour == MATMUL_VARIES_BY_ROW,
            behaviour == MATMUL_WRONG};
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    Call call;
    if (call.status || forbid_during_capture("cublasLtCreate"))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    cublasLtContext *context = Handles<cublasLtContext>::create();
    if (!context)
        return CUBLAS_STATUS_ALLOC_FAILED;
    *lightHandle = context;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    Call call;
    bool known = Handles<cublasLtContext>::destroy(lightHandle);
    return known ? CUBLAS_STATUS_SUCCESS : refuse(CUBLAS_STATUS_NOT_INITIALIZED, "not a live handle");
}

size_t cublasLtGetVersion()
{
    return CUBLAS_VERSION;
}

const char *cublasLtGetStatusName(cublasStatus_t status)
{
#define NAME(name)                                                                                                     \
    case name:                                                                                                         \
        return #name
    switch (status) {
        NAME(CUBLAS_STATUS_SUCCESS);
        NAME(CUBLAS_STATUS_NOT_INITIALIZED);
        NAME(CUBLAS_STATUS_ALLOC_FAILED);
        NAME(CUBLAS_STATUS_INVALID_VALUE);
        NAME(CUBLAS_STATUS_EXECUTION_FAILED);
        NAME(CUBLAS_STATUS_NOT_SUPPORTED);
    default:
        return "CUBLAS_STATUS_INTERNAL_ERROR";
    }
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return cublasLtGetStatusName(status);
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t ld)
{
    return initialise(matLayout, size, Layout{Layout::TAG, type, (int64_t)rows, (int64_t)cols, ld});
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType, cudaDataType_t scaleType)
{
    return initialise(matmulDesc, size, Operation{Operation::TAG, computeType, scaleType, {CUBLAS_OP_N, CUBLAS_OP_N}});
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size)
{
    return initialise(pref, size, Preference{Preference::TAG, CUBLASLT_REDUCTION_SCHEME_MASK, 0, {256, 256, 256, 256}});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes)
{
    Call call;
    Operation *operation = state_of<Operation>(matmulDesc);
    if (!operation || (attr != CUBLASLT_MATMUL_DESC_TRANSA && attr != CUBLASLT_MATMUL_DESC_TRANSB))
        return unknown_attribute(attr);
    return copy_attribute<int32_t>(&operation->transpose[attr == CUBLASLT_MATMUL_DESC_TRANSB], buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes)
{
    Call call;
    Preference *preference = state_of<Preference>(pref);
    unsigned matrix = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (preference && attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return copy_attribute<uint64_t>(&preference->workspace_bytes, buf, sizeInBytes);
    if (preference && attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return copy_attribute<uint32_t>(&preference->reductions, buf, sizeInBytes);
    if (preference && matrix < 4)
        return copy_attribute<uint32_t>(&preference->alignment[matrix], buf, sizeInBytes);
    return unknown_attribute(attr);
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr, void *buf,
                                                    size_t sizeInBytes, size_t *sizeWritten)
{
    Call call;
    const Algorithm *algorithm = state_of<Algorithm>(algo);
    if (!algorithm || attr > CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID)
        return unknown_attribute(attr);
    uint32_t value = attr == CUBLASLT_ALGO_CONFIG_ID                 ? algorithm->id
                     : attr == CUBLASLT_ALGO_CONFIG_SPLITK_NUM       ? algorithm->n_splits
                     : attr == CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME ? algorithm->reduction
                                                                     : 0;
    if (sizeWritten)
        *sizeWritten = sizeInBytes;
    return attr >= CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID ? copy_attribute<uint16_t>(buf, &value, sizeInBytes)
                                                       : copy_attribute<uint32_t>(buf, &value, sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount)
{
    Call call;
    Problem problem(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
    if (cublasStatus_t status = problem.check(lightHandle))
        return status;
    const Preference *wishes = state_of<Preference>(preference);
    if (!wishes || requestedAlgoCount < 1)
        return refuse(CUBLAS_STATUS_INVALID_VALUE, "a bad preference, or no algorithm requested");
    *returnAlgoCount =
        device().setup.matmul == MATMUL_HAS_NO_ALGORITHM ? 0 : std::min(requestedAlgoCount, N_ALGORITHMS);
    for (int rank = 0; rank < *returnAlgoCount; rank++) {
        Algorithm algorithm = ranked_algorithm(problem, *wishes, rank);
        heuristicResultsArray[rank] = {{}, problem.workspace_bytes(algorithm), CUBLAS_STATUS_SUCCESS, 1.0f, {}};
        memcpy(&heuristicResultsArray[rank].algo, &algorithm, sizeof algorithm);
    }
    return *returnAlgoCount ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t *algo, cublasLtMatmulHeuristicResult_t *result)
{
    Call call;
    Problem problem(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
    if (cublasStatus_t status = problem.check(lightHandle))
        return status;
    const Algorithm *algorithm = state_of<Algorithm>(algo);
    if (!algorithm)
        return refuse(CUBLAS_STATUS_INVALID_VALUE, "the algorithm is not initialised");
    result->workspaceSize = problem.workspace_bytes(*algorithm);
    result->state = CUBLAS_STATUS_SUCCESS;
    result->wavesCount = 1.0f;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *A, cublasLtMatrixLayout_t Adesc, const void *B, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream)
{
    Call call;
    Problem problem(computeDesc, Adesc, Bdesc, Cdesc, Ddesc);
    if (cublasStatus_t status = call.status ? CUBLAS_STATUS_EXECUTION_FAILED : problem.check(lightHandle))
        return status;
    if (algo && !state_of<Algorithm>(algo))
        return refuse(CUBLAS_STATUS_INVALID_VALUE, "the algorithm is not initialised");
    Preference implied = {Preference::TAG, CUBLASLT_REDUCTION_SCHEME_MASK, workspaceSizeInBytes, {16, 16, 16, 16}};
    Algorithm algorithm = algo ? *state_of<Algorithm>(algo) : ranked_algorithm(problem, implied, 0);

    const void *const data[4] = {A, B, C, D};
    if (cublasStatus_t status = check_operands(problem, algorithm, data))
        return status;
    size_t scratch_bytes = problem.workspace_bytes(algorithm);
    if (scratch_bytes > workspaceSizeInBytes || (uintptr_t)workspace % 256 ||
        (workspaceSizeInBytes && space_of(workspace, workspaceSizeInBytes) != Space::DEVICE))
        return refuse(CUBLAS_STATUS_INVALID_VALUE, "the workspace is too small, misaligned or not on the device");

    Product product = plan(problem, algorithm, data, *(const float *)alpha, *(const float *)beta);
    cudaError_t error = enqueue(stream, [product, workspace, scratch_bytes] {
        for (const Matrix &matrix : {product.a, product.b, product.d}) {
            if (space_of(matrix.data, 1) != Space::DEVICE) {
                device().fault = complain(cudaErrorIllegalAddress, "cuBLASLt: a matmul runs on freed memory");
                return;
            }
        }
        device().counts.matmuls++;
        multiply(product);
        if (scratch_bytes)
            memset(workspace, emulator::POISON, scratch_bytes);
    });
    return error ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
