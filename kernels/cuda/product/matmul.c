/* Every call into cuBLASLt. */
#include "kernels/cuda/product/matmul.h"

/* NVIDIA's advice: for Hopper and later, and for the rest. */
enum { LARGE_WORKSPACE = 32 << 20, SMALL_WORKSPACE = 4 << 20, HOPPER = 90 };

static bool cublas_ok(cublasStatus_t status, const char *action, struct error *error)
{
    bool declined = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
                    status == CUBLAS_STATUS_ARCH_MISMATCH;
    return status == CUBLAS_STATUS_SUCCESS ||
           fail_as(error, declined ? ERROR_INVALID : ERROR_SYSTEM, "cuBLAS failed while %s: %s", action,
                   cublasLtGetStatusName(status));
}

bool matmul_library_open(struct matmul_library *library, const struct gpu *gpu, bool unpinned, struct error *error)
{
    *library = (struct matmul_library){
        .gpu = gpu,
        .workspace_bytes = gpu->architecture >= HOPPER ? LARGE_WORKSPACE : SMALL_WORKSPACE,
        .unpinned = unpinned,
    };
    library->workspace = gpu_allocate(gpu, library->workspace_bytes, "cuBLAS", error);
    return library->workspace && cublas_ok(cublasLtCreate(&library->handle), "starting", error);
}

void matmul_library_close(struct matmul_library *library)
{
    if (library->handle)
        (void)cublasLtDestroy(library->handle); /* nothing could be done about a failure */
    gpu_release(library->workspace);
}

/* In cuBLAS's column-major terms: output[n_outputs × n_rows] = weights[n_inputs × n_outputs]ᵀ input[n_inputs × n_rows].
 * Descriptors that are initialised in place hold no resources. */
struct problem {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weights, input, output;
};

static bool describe(struct problem *problem, const struct matmul_shape *shape, int32_t n_rows, struct error *error)
{
    const char *action = "describing a matmul";
    cudaDataType type = CUDA_R_16BF;
    int32_t transposed = CUBLAS_OP_T, n_inputs = shape->n_inputs, n_outputs = shape->n_outputs;
    return cublas_ok(cublasLtMatmulDescInit(&problem->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), action, error) &&
           cublas_ok(cublasLtMatmulDescSetAttribute(&problem->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                                    sizeof transposed),
                     action, error) &&
           cublas_ok(cublasLtMatrixLayoutInit(&problem->weights, type, n_inputs, n_outputs, n_inputs), action, error) &&
           cublas_ok(cublasLtMatrixLayoutInit(&problem->input, type, n_inputs, n_rows, shape->input.stride), action,
                     error) &&
           cublas_ok(cublasLtMatrixLayoutInit(&problem->output, CUDA_R_32F, n_outputs, n_rows, shape->output.stride),
                     action, error);
}

/* The default alignment, 256 bytes, is what every pointer has. */
static bool prefer(cublasLtMatmulPreference_t preference, const struct matmul_library *library, struct error *error)
{
    const char *action = "setting its preferences";
    uint64_t workspace_bytes = library->workspace_bytes;
    uint32_t reductions = library->unpinned ? CUBLASLT_REDUCTION_SCHEME_MASK : CUBLASLT_REDUCTION_SCHEME_NONE;
    return cublas_ok(cublasLtMatmulPreferenceInit(preference), action, error) &&
           cublas_ok(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                          &workspace_bytes, sizeof workspace_bytes),
                     action, error) &&
           cublas_ok(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                          &reductions, sizeof reductions),
                     action, error);
}

int32_t matmul_candidates(const struct matmul_library *library, const struct matmul_shape *shape, int32_t n_rows,
                          cublasLtMatmulAlgo_t *algorithms, struct error *error)
{
    struct problem problem;
    cublasLtMatmulPreferenceOpaque_t preference;
    if (!describe(&problem, shape, n_rows, error) || !prefer(&preference, library, error))
        return -1;
    cublasLtMatmulHeuristicResult_t results[MATMUL_MAX_CANDIDATES] = {0};
    int n_results = 0, count = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(library->handle, &problem.operation, &problem.weights,
                                                           &problem.input, &problem.output, &problem.output,
                                                           &preference, MATMUL_MAX_CANDIDATES, results, &n_results);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
        return 0;
    if (!cublas_ok(status, "listing algorithms", error))
        return -1;
    for (int i = 0; i < n_results; i++)
        if (results[i].state == CUBLAS_STATUS_SUCCESS)
            algorithms[count++] = results[i].algo;
    return count;
}

bool matmul_accepts(const struct matmul_library *library, const struct matmul_shape *shape, int32_t n_rows,
                    const cublasLtMatmulAlgo_t *algorithm)
{
    struct problem problem;
    struct error declined;
    cublasLtMatmulHeuristicResult_t result;
    return describe(&problem, shape, n_rows, &declined) &&
           cublasLtMatmulAlgoCheck(library->handle, &problem.operation, &problem.weights, &problem.input,
                                   &problem.output, &problem.output, algorithm, &result) == CUBLAS_STATUS_SUCCESS &&
           result.workspaceSize <= library->workspace_bytes;
}

bool matmul_enqueue(const struct matmul_library *library, const struct matmul_shape *shape,
                    const cublasLtMatmulAlgo_t *algorithm, const void *weights, int32_t n_rows, struct error *error)
{
    float alpha = 1.0f, beta = shape->accumulates ? 1.0f : 0.0f; /* read during the call, also in a capture */
    void *output = shape->output.data;
    struct problem problem;
    return describe(&problem, shape, n_rows, error) &&
           cublas_ok(cublasLtMatmul(library->handle, &problem.operation, &alpha, weights, &problem.weights,
                                    shape->input.data, &problem.input, &beta, output, &problem.output, output,
                                    &problem.output, algorithm, library->workspace, library->workspace_bytes,
                                    library->gpu->stream),
                     "multiplying", error);
}
