/* Chooses a shape's algorithms by the rule in matmul.h. The test input repeats a few rows down the batch, and every
 * output of every row is compared, since an algorithm may treat only its last tiles differently. */
#include <stdlib.h>
#include <xxhash.h>

#include "base/log.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/probe.h"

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

static enum verdict multiply(const struct trial *trial, const struct matmul_route *route, int32_t n_rows)
{
    const struct matmul_shape *shape = trial->shape;
    if (!fill(trial, area_of(trial, shape->output, n_rows, shape->n_outputs, PERIOD), OUTPUT_SEED))
        return VERDICT_FAILED;
    if (matmul_enqueue(trial->library, shape, route, trial->weights.data, n_rows, trial->error))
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

static double operand(const struct matmul_shape *shape, uint32_t seed, int32_t row, int32_t column)
{
    float value = probe_value(seed, row, column);
    return shape->input.is_bfloat16 ? bfloat16_to_float(bfloat16_from_float(value)) : value;
}

/* Against double precision, on outputs from the first to the last. The bound for float32 is far below TF32's error; the
 * other allows for tensor cores, which truncate as they add. */
static bool is_accurate(const struct trial *trial)
{
    const struct matmul_shape *shape = trial->shape;
    for (int32_t sample = 0; sample < N_SAMPLES; sample++) {
        int32_t row = sample % PERIOD, output = (int32_t)((int64_t)sample * (shape->n_outputs - 1) / (N_SAMPLES - 1));
        double sum = shape->accumulates ? probe_value(OUTPUT_SEED, row, output) : 0, squares = sum * sum;
        for (int32_t i = 0; i < shape->n_inputs; i++) {
            double term = operand(shape, WEIGHT_SEED, output, i) * operand(shape, INPUT_SEED, row, i);
            sum += term;
            squares += term * term;
        }
        double miss = fabs(trial->host_expected[row * shape->output.stride + output] - sum);
        if (!(miss <= (shape->input.is_bfloat16 ? 2e-3 : 5e-5) * sqrt(squares)))
            return false;
    }
    return true;
}

/* Takes the route's first rows as the expected bits, and holds the rest of a slab to them. */
static enum verdict try_as_pinned(const struct trial *trial, const struct matmul_route *route)
{
    const struct gpu *gpu = trial->library->gpu;
    size_t bytes = rows_bytes(trial->shape->output, PERIOD);
    enum verdict verdict = multiply(trial, route, MATMUL_SLAB_ROWS);
    if (verdict != VERDICT_GOOD)
        return verdict;
    if (!cuda_ok(
            cudaMemcpyAsync(trial->expected, trial->shape->output.data, bytes, cudaMemcpyDeviceToDevice, gpu->stream),
            action, trial->error) ||
        !gpu_download(gpu, trial->host_expected, trial->expected, bytes, trial->error))
        return VERDICT_FAILED;
    return is_accurate(trial) ? compare_bits(trial, MATMUL_SLAB_ROWS) : VERDICT_BAD;
}

static bool pin(const struct trial *trial, struct matmul_route *pinned)
{
    cublasLtMatmulAlgo_t candidates[MATMUL_MAX_CANDIDATES];
    int32_t count = matmul_candidates(trial->library, trial->shape, MATMUL_SLAB_ROWS, candidates, trial->error);
    enum verdict verdict = count < 0 ? VERDICT_FAILED : VERDICT_BAD;
    for (int32_t i = 0; i <= count && verdict == VERDICT_BAD; i++) {
        *pinned = i < count ? (struct matmul_route){MATMUL_IN_SLABS, candidates[i]}
                            : (struct matmul_route){.method = MATMUL_PLAIN};
        verdict = try_as_pinned(trial, pinned);
    }
    if (verdict == VERDICT_BAD)
        return fail_as(trial->error, ERROR_SYSTEM, "the GPU failed its self-check: every %d by %d matmul is wrong",
                       trial->shape->n_outputs, trial->shape->n_inputs);
    return verdict == VERDICT_GOOD;
}

static bool choose_route(const struct trial *trial, const struct matmul_route *pinned, int32_t n_rows,
                         struct matmul_route *route)
{
    cublasLtMatmulAlgo_t candidates[MATMUL_MAX_CANDIDATES + 1];
    int32_t count = matmul_candidates(trial->library, trial->shape, n_rows, candidates, trial->error);
    if (count < 0)
        return false;
    if (matmul_accepts(trial->library, trial->shape, n_rows, &pinned->algorithm))
        candidates[count++] = pinned->algorithm;
    for (int32_t i = 0; i < count; i++) {
        *route = (struct matmul_route){MATMUL_AT_ONCE, candidates[i]};
        enum verdict verdict = multiply(trial, route, n_rows);
        if (verdict == VERDICT_GOOD && !trial->library->unpinned)
            verdict = compare_bits(trial, n_rows);
        if (verdict != VERDICT_BAD)
            return verdict == VERDICT_GOOD;
    }
    *route = *pinned;
    return true;
}

static bool choose_routes(const struct trial *trial, struct matmul_plan *plan)
{
    const struct matmul_shape *shape = trial->shape;
    struct matmul_route pinned;
    if (!fill(trial, area_of(trial, trial->weights, shape->n_outputs, shape->n_inputs, shape->n_outputs),
              WEIGHT_SEED) ||
        !fill(trial, area_of(trial, shape->input, matmul_padded_rows(shape->max_rows), shape->n_inputs, PERIOD),
              INPUT_SEED) ||
        !pin(trial, &pinned))
        return false;
    for (int32_t row = 0; row < PERIOD; row++)
        plan->digest = XXH3_64bits_withSeed(trial->host_expected + row * shape->output.stride,
                                            shape->n_outputs * sizeof(float), plan->digest);
    for (int32_t i = 0, n_rows = 0; i < plan->n_buckets; i++) {
        n_rows = next_bucket_rows(n_rows);
        plan->route[i] = pinned;
        if (pinned.method != MATMUL_PLAIN && !choose_route(trial, &pinned, n_rows, &plan->route[i]))
            return false;
    }
    return true;
}

bool matmul_plan_make(struct matmul_plan *plan, const struct matmul_library *library, const struct matmul_shape *shape,
                      struct error *error)
{
    *plan = (struct matmul_plan){.shape = *shape, .n_buckets = bucket_for(shape->max_rows).index + 1};
    plan->route = calloc(plan->n_buckets, sizeof *plan->route);
    struct trial trial = {library, shape, {NULL, shape->n_inputs, shape->input.is_bfloat16}, .error = error};
    size_t weight_bytes = round_up((int64_t)rows_bytes(trial.weights, shape->n_outputs), 256);
    size_t expected_bytes = rows_bytes(shape->output, PERIOD);
    trial.host_expected = malloc(expected_bytes);

    char *memory = NULL;
    if (plan->route && trial.host_expected)
        memory = gpu_allocate(library->gpu, weight_bytes + expected_bytes + sizeof(uint32_t), action, error);
    else
        fail_no_memory(error);
    bool ok = memory != NULL;
    if (ok) {
        trial.weights.data = memory;
        trial.expected = (float *)(memory + weight_bytes);
        trial.differs = (uint32_t *)(memory + weight_bytes + expected_bytes);
        ok = choose_routes(&trial, plan) && gpu_wait(library->gpu, action, error);
    }
    if (!ok)
        cuda_ignore(cudaStreamSynchronize(library->gpu->stream));
    gpu_release(memory);
    free(trial.host_expected);
    return ok;
}

void matmul_plan_free(struct matmul_plan *plan)
{
    free(plan->route);
}

void matmul_plan_log(const struct matmul_plan *plan)
{
    const struct matmul_shape *shape = &plan->shape;
    int32_t n_in_slabs = 0;
    for (int32_t i = 0; i < plan->n_buckets; i++)
        n_in_slabs += plan->route[i].method == MATMUL_IN_SLABS;
    if (plan->route[0].method == MATMUL_PLAIN)
        log_warning("%d by %d matmuls use Tombola's plain kernel, which is much slower: no algorithm of cuBLAS is both "
                    "accurate and the same for every row",
                    shape->n_outputs, shape->n_inputs);
    else if (n_in_slabs > 0)
        log_warning("%d by %d matmuls run in slabs of %d rows at %d of %d batch sizes, where cuBLAS would change bits",
                    shape->n_outputs, shape->n_inputs, MATMUL_SLAB_ROWS, n_in_slabs, plan->n_buckets);
}
