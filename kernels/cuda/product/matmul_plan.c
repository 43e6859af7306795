/* Chooses a shape's algorithms by the rule in matmul.h. The test input repeats a few rows down the batch, and every
 * output of every row is compared, since an algorithm may treat only its last tiles differently. */
#include <stdlib.h>
#include <xxhash.h>

#include "kernels/cuda/device/log.h"
#include "kernels/cuda/product/matmul.h"
#include "kernels/cuda/product/probe.h"

enum { PERIOD = 3 }; /* shares no factor with a tile's height, so each test row visits each place in a tile */
enum { N_SAMPLES = 48 };
enum { WEIGHT_SEED = 1, INPUT_SEED, OUTPUT_SEED };

enum verdict { VERDICT_GOOD, VERDICT_BAD, VERDICT_FAILED /* the device did, and the error says how */ };

struct trial {
    const struct matmul_library *library;
    const struct matmul_shape *shape;
    struct rows weights;
    float *expected;      /* [PERIOD][output stride] on the device: the pinned bits */
    uint32_t *differs;    /* on the device */
    float *host_expected; /* a copy */
    struct error *error;
};

static const char action[] = "testing matmuls";

static struct probe_area area_of(const struct trial *trial, struct rows rows, int32_t n_rows, int32_t width,
                                 int32_t period)
{
    return (struct probe_area){rows, n_rows, width, period, MIN(n_rows, 8 * trial->library->gpu->n_multiprocessors)};
}

static bool fill(const struct trial *trial, struct probe_area area, uint32_t seed)
{
    return cuda_ok(launch_probe_fill(&area, seed, trial->library->gpu->stream), action, trial->error);
}

static enum verdict multiply(const struct trial *trial, const cublasLtMatmulAlgo_t *algorithm, int32_t n_rows)
{
    const struct matmul_shape *shape = trial->shape;
    if (!fill(trial, area_of(trial, shape->output, n_rows, shape->n_outputs, PERIOD), OUTPUT_SEED))
        return VERDICT_FAILED;
    if (matmul_enqueue(trial->library, shape, algorithm, trial->weights.data, n_rows, trial->error))
        return VERDICT_GOOD;
    return trial->error->kind == ERROR_INVALID ? VERDICT_BAD : VERDICT_FAILED;
}

static enum verdict compare_bits(const struct trial *trial, int32_t n_rows)
{
    const struct gpu *gpu = trial->library->gpu;
    struct probe_area area = area_of(trial, trial->shape->output, n_rows, trial->shape->n_outputs, PERIOD);
    uint32_t differs;
    if (!cuda_ok(cudaMemsetAsync(trial->differs, 0, sizeof differs, gpu->stream), action, trial->error) ||
        !cuda_ok(launch_probe_compare(&area, trial->expected, trial->differs, gpu->stream), action, trial->error) ||
        !gpu_download(gpu, &differs, trial->differs, sizeof differs, trial->error))
        return VERDICT_FAILED;
    return differs ? VERDICT_BAD : VERDICT_GOOD;
}

static double operand(uint32_t seed, int32_t row, int32_t column)
{
    return bfloat16_to_float(bfloat16_from_float(probe_value(seed, row, column)));
}

/* Against double precision, on outputs from the first to the last. Tensor cores truncate as they add. */
static bool is_accurate(const struct trial *trial)
{
    const struct matmul_shape *shape = trial->shape;
    for (int32_t sample = 0; sample < N_SAMPLES; sample++) {
        int32_t row = sample % PERIOD, output = (int32_t)((int64_t)sample * (shape->n_outputs - 1) / (N_SAMPLES - 1));
        double sum = shape->accumulates ? probe_value(OUTPUT_SEED, row, output) : 0, squares = sum * sum;
        for (int32_t i = 0; i < shape->n_inputs; i++) {
            double term = operand(WEIGHT_SEED, output, i) * operand(INPUT_SEED, row, i);
            sum += term;
            squares += term * term;
        }
        double miss = fabs(trial->host_expected[row * shape->output.stride + output] - sum);
        if (!(miss <= 2e-3 * sqrt(squares)))
            return false;
    }
    return true;
}

/* Takes the algorithm's first rows as the expected bits, and holds its other rows to them. */
static enum verdict try_as_pinned(const struct trial *trial, const cublasLtMatmulAlgo_t *algorithm)
{
    const struct gpu *gpu = trial->library->gpu;
    size_t bytes = rows_bytes(trial->shape->output, PERIOD);
    enum verdict verdict = multiply(trial, algorithm, MATMUL_PINNED_ROWS);
    if (verdict != VERDICT_GOOD)
        return verdict;
    if (!cuda_ok(
            cudaMemcpyAsync(trial->expected, trial->shape->output.data, bytes, cudaMemcpyDeviceToDevice, gpu->stream),
            action, trial->error) ||
        !gpu_download(gpu, trial->host_expected, trial->expected, bytes, trial->error))
        return VERDICT_FAILED;
    return is_accurate(trial) ? compare_bits(trial, MATMUL_PINNED_ROWS) : VERDICT_BAD;
}

static enum verdict pin(const struct trial *trial, cublasLtMatmulAlgo_t *pinned)
{
    cublasLtMatmulAlgo_t candidates[MATMUL_MAX_CANDIDATES];
    int32_t count = matmul_candidates(trial->library, trial->shape, MATMUL_PINNED_ROWS, candidates, trial->error);
    enum verdict verdict = count < 0 ? VERDICT_FAILED : VERDICT_BAD;
    for (int32_t i = 0; i < count && verdict == VERDICT_BAD; i++) {
        *pinned = candidates[i];
        verdict = try_as_pinned(trial, pinned);
    }
    return verdict;
}

static enum verdict choose_algorithm(const struct trial *trial, const cublasLtMatmulAlgo_t *pinned, int32_t n_rows,
                                     cublasLtMatmulAlgo_t *chosen)
{
    cublasLtMatmulAlgo_t candidates[MATMUL_MAX_CANDIDATES + 1];
    int32_t count = matmul_candidates(trial->library, trial->shape, n_rows, candidates, trial->error);
    if (count < 0)
        return VERDICT_FAILED;
    if (matmul_accepts(trial->library, trial->shape, n_rows, pinned))
        candidates[count++] = *pinned;
    enum verdict verdict = VERDICT_BAD;
    for (int32_t i = 0; i < count && verdict == VERDICT_BAD; i++) {
        *chosen = candidates[i];
        verdict = multiply(trial, chosen, n_rows);
        if (verdict == VERDICT_GOOD && !trial->library->unpinned)
            verdict = compare_bits(trial, n_rows);
    }
    return verdict;
}

static bool choose_algorithms(const struct trial *trial, struct matmul_plan *plan)
{
    const struct matmul_shape *shape = trial->shape;
    if (!fill(trial, area_of(trial, trial->weights, shape->n_outputs, shape->n_inputs, shape->n_outputs),
              WEIGHT_SEED) ||
        !fill(trial, area_of(trial, shape->input, matmul_padded_rows(shape->max_rows), shape->n_inputs, PERIOD),
              INPUT_SEED))
        return false;
    cublasLtMatmulAlgo_t pinned;
    enum verdict verdict = pin(trial, &pinned);
    for (int32_t i = 0, n_rows = 0; verdict == VERDICT_GOOD && n_rows < shape->max_rows; i++) {
        n_rows = next_bucket_rows(n_rows);
        verdict = choose_algorithm(trial, &pinned, n_rows, &plan->algorithm[i]);
    }
    plan->is_safe = verdict == VERDICT_GOOD;
    for (int32_t row = 0; plan->is_safe && row < PERIOD; row++)
        plan->digest = XXH3_64bits_withSeed(trial->host_expected + row * shape->output.stride,
                                            shape->n_outputs * sizeof(float), plan->digest);
    return verdict != VERDICT_FAILED;
}

bool matmul_plan_make(struct matmul_plan *plan, const struct matmul_library *library, const struct matmul_shape *shape,
                      struct error *error)
{
    *plan = (struct matmul_plan){.shape = *shape};
    plan->algorithm = calloc(bucket_for(shape->max_rows).index + 1, sizeof *plan->algorithm);
    struct trial trial = {library, shape, {NULL, shape->n_inputs, shape->input.is_bfloat16}, .error = error};
    size_t weight_bytes = round_up((int64_t)rows_bytes(trial.weights, shape->n_outputs), 256);
    size_t expected_bytes = rows_bytes(shape->output, PERIOD);
    trial.host_expected = malloc(expected_bytes);

    char *memory = NULL;
    if (plan->algorithm && trial.host_expected)
        memory = gpu_allocate(library->gpu, weight_bytes + expected_bytes + sizeof(uint32_t), action, error);
    else
        fail_no_memory(error);
    bool ok = memory != NULL;
    if (ok) {
        trial.weights.data = memory;
        trial.expected = (float *)(memory + weight_bytes);
        trial.differs = (uint32_t *)(memory + weight_bytes + expected_bytes);
        ok = choose_algorithms(&trial, plan) && gpu_wait(library->gpu, action, error);
    }
    if (!ok)
        cuda_ignore(cudaStreamSynchronize(library->gpu->stream));
    gpu_release(memory);
    free(trial.host_expected);
    return ok;
}

void matmul_plan_free(struct matmul_plan *plan)
{
    free(plan->algorithm);
}

void matmul_plan_log(const struct matmul_plan *plan)
{
    if (!plan->is_safe)
        cuda_log.warning("%d by %d matmuls use Tombola's own kernel: no algorithm of cuBLAS is both accurate and the "
                         "same for every row at every batch size",
                         plan->shape.n_outputs, plan->shape.n_inputs);
}
