/* The CUDA back end's life cycle. Opening refuses what cannot work. Reserving checks the kernels, allocates the
 * buffers, pins the matmuls and gives the cache what is left. A step is then one copy, one graph, the head, the sampler
 * and one wait, all on one stream. */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "kernels/cuda/device/log.h"
#include "kernels/cuda/sampler/sampler.h"
#include "kernels/cuda/self_check.h"
#include "kernels/cuda/state.h"
#include "kernels/cuda_module.h"

static const float default_utilization = 0.9f;
enum { MOST_HEADROOM = 768 << 20 };

/* Graphs and the table hold the addresses of weights, so any change to the weights calls this. */
static struct cuda_backend *unbind(struct backend *backend)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    graphs_drop(&cuda->graphs);
    cuda->bound = NULL;
    return cuda;
}

static bool bind(struct cuda_backend *cuda, const struct bound_program *bound, struct error *error)
{
    if (!gpu_enter(&cuda->gpu, error))
        return false;
    if (cuda->bound == bound)
        return true;
    unbind(&cuda->base)->bound = bound;
    return weight_table_fill(&cuda->weights, &cuda->gpu, bound, error);
}

static struct matrix *load_matrix(struct backend *backend, const struct matrix_source *source, struct error *error)
{
    struct cuda_backend *cuda = unbind(backend);
    return gpu_enter(&cuda->gpu, error) ? matrix_upload(&cuda->uploader, &cuda->config, source, error) : NULL;
}

static struct vector *load_vector(struct backend *backend, const float *values, int32_t count, struct error *error)
{
    struct cuda_backend *cuda = unbind(backend);
    return gpu_enter(&cuda->gpu, error) ? vector_upload(&cuda->uploader, values, count, error) : NULL;
}

static void free_matrix(struct backend *backend, struct matrix *matrix)
{
    matrix_release(&cuda_backend_of(backend)->uploader, matrix);
    unbind(backend);
}

static void free_vector(struct backend *backend, struct vector *vector)
{
    vector_release(&cuda_backend_of(backend)->gpu, vector);
    unbind(backend);
}

static int64_t matrix_bytes(struct backend *backend, const struct matrix_source *source)
{
    return matrix_device_bytes(&cuda_backend_of(backend)->config, source);
}

static int64_t adapter_bytes(struct backend *backend, const struct adapter_source *source)
{
    return adapter_device_bytes(&cuda_backend_of(backend)->config, source);
}

static struct adapter_weights *load_adapter(struct backend *backend, const struct adapter_source *source,
                                            struct error *error)
{
    return adapter_upload(&cuda_backend_of(backend)->adapters, source, error);
}

static void free_adapter(struct backend *backend, struct adapter_weights *adapter)
{
    adapter_release(&cuda_backend_of(backend)->adapters, adapter);
}

static int64_t free_device_bytes(struct backend *backend)
{
    struct error error;
    size_t free_bytes;
    if (gpu_enter(&cuda_backend_of(backend)->gpu, &error) && gpu_free_bytes(&free_bytes, &error))
        return (int64_t)free_bytes;
    cuda_log.error("%s", error.message);
    return 0;
}

static int64_t bytes_for_caches(struct backend *backend, const struct step_limits *limits)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    const struct program *program = cuda->config.program;
    const struct gpu *gpu = &cuda->gpu;
    size_t free_bytes = (size_t)free_device_bytes(backend);
    double utilization = cuda->config.memory_utilization > 0 ? cuda->config.memory_utilization : default_utilization;
    size_t allowed = (size_t)(utilization * (double)gpu->total_bytes);
    size_t taken = gpu->free_bytes_at_open - MIN(free_bytes, gpu->free_bytes_at_open);
    /* The headroom is for what CUDA takes unasked: the context, graphs, and kernels as they are first used. */
    size_t needed = buffers_device_bytes(&cuda->buffers, limits) + batch_device_bytes(&cuda->batch, program, limits) +
                    cuda_sampler_device_bytes(program_vocab_size(program), limits) +
                    MIN(gpu->total_bytes / 16, MOST_HEADROOM);
    size_t room = MIN(free_bytes, allowed - MIN(taken, allowed));
    if (room > needed)
        return (int64_t)(room - needed);
    cuda_log.warning(
        "the weights take %.0f MiB and steps need %.0f more; --gpu-memory-utilization %g allows %.0f in all, and "
        "%.0f are free",
        in_mebibytes(taken), in_mebibytes(needed), utilization, in_mebibytes(allowed), in_mebibytes(free_bytes));
    return 0;
}

static struct cache_room cache_room(struct backend *backend, const struct step_limits *limits)
{
    struct cache_room room = cuda_backend_of(backend)->pools.room;
    room.wise_bytes = room.most_bytes = bytes_for_caches(backend, limits);
    return room;
}

/* All that steps need, but for the pools. */
static bool reserve_steps(struct cuda_backend *cuda, const struct step_limits *limits, struct error *error)
{
    const struct program *program = cuda->config.program;
    cuda->limits = *limits;
    return graphs_open(&cuda->graphs, program, limits, error) &&
           buffers_allocate(&cuda->buffers, &cuda->gpu, limits, error) &&
           batch_allocate(&cuda->batch, program, limits, error) && linear_plan_matmuls(cuda, error);
}

static bool reserve_pools(struct cuda_backend *cuda, struct pools pools, struct error *error)
{
    return device_pools_allocate(&cuda->pools, &cuda->gpu, cuda->config.program, pools, error);
}

static bool reserve_sampler(struct cuda_backend *cuda, struct error *error)
{
    struct rows logits = cuda->buffers.value[cuda->config.program->logits];
    struct cuda_sampler_config config = {
        .n_vocab = program_vocab_size(cuda->config.program),
        .limits = cuda->limits,
        .logits = logits.data,
        .stride = logits.stride,
        .stream = cuda->gpu.stream,
        .n_multiprocessors = cuda->gpu.n_multiprocessors,
    };
    cuda->sampler = cuda_sampler_create(&config, error);
    return cuda->sampler && cuda_sampler_self_check(cuda->sampler, error);
}

/* With one multiprocessor, a few rows take the tallest tiles. */
static struct backend *open_scratch(const struct backend_config *config, const struct step_limits *limits,
                                    struct pools pools, struct error *error)
{
    struct backend *scratch = cuda_backend_open(config, error);
    if (!scratch)
        return NULL;
    struct cuda_backend *cuda = cuda_backend_of(scratch);
    cuda->gpu.n_multiprocessors = 1;
    if (reserve_steps(cuda, limits, error) && reserve_pools(cuda, pools, error))
        return scratch;
    scratch->ops->close(scratch);
    return NULL;
}

/* In float32 the bits are the CPU's, and so is the name. */
static void name_arithmetic(struct cuda_backend *cuda)
{
    static const char *const roundings[] = {
        [QUANTIZATION_NONE] = "", [QUANTIZATION_INT8] = " int8", [QUANTIZATION_INT4] = " int4"};
    const char *rounding = roundings[cuda->config.quantization];
    const char *cache = cuda->config.has_int8_cache ? ", int8 cache" : "";
    char *identity = cuda->base.identity;
    if (cuda->config.precision == PRECISION_FLOAT32) {
        snprintf(identity, sizeof cuda->base.identity, "cpu float32%s%s", rounding, cache);
        return;
    }
    uint64_t digest = 0;
    for (int32_t i = 0; i < cuda->n_plans; i++)
        digest = XXH3_64bits_withSeed(&cuda->plan[i].digest, sizeof digest, digest);
    snprintf(identity, sizeof cuda->base.identity, "cuda %d sm_%d cublas %zu matmul %016" PRIx64 "%s%s%s",
             cuda->gpu.runtime_version, cuda->gpu.architecture, cublasLtGetVersion(), digest, rounding, cache,
             cuda->library.unpinned ? " unpinned" : "");
}

/* The pools come last, since the checks borrow memory that they will take. */
static bool reserve(struct backend *backend, const struct step_limits *limits, struct pools pools, struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    if (!gpu_enter(&cuda->gpu, error) || !self_check_run(&cuda->config, open_scratch, error) ||
        !known_answer_check(&cuda->config, open_scratch, error) || !reserve_steps(cuda, limits, error) ||
        !reserve_sampler(cuda, error) || !reserve_pools(cuda, pools, error))
        return false;
    for (int32_t i = 0; i < cuda->n_plans; i++)
        matmul_plan_log(&cuda->plan[i]);
    name_arithmetic(cuda);
    return true;
}

static bool warm_up(struct backend *backend, const struct bound_program *bound, struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    return bind(cuda, bound, error) && graphs_capture_all(cuda, error);
}

/* Waits for the stream. */
static bool report_experts(const struct cuda_backend *cuda, const struct step *step, struct error *error)
{
    assert(step->n_token_experts == cuda->buffers.n_token_experts);
    size_t bytes = (size_t)step->n_tokens * step->n_token_experts * sizeof *step->experts;
    return gpu_download(&cuda->gpu, step->experts, cuda->buffers.experts, bytes, error);
}

static bool run(struct backend *backend, const struct bound_program *bound, const struct step *step,
                struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    return bind(cuda, bound, error) &&
           (step->n_tokens == 0 || (batch_send(&cuda->batch, step, error) && graphs_launch(cuda, error))) &&
           (step->n_rows == 0 || cuda_sampler_enqueue(cuda->sampler, step, error)) &&
           gpu_wait(&cuda->gpu, "running a step", error) && (!step->experts || report_experts(cuda, step, error)) &&
           (step->n_rows == 0 || cuda_sampler_collect(cuda->sampler, step, error));
}

static bool run_op(struct backend *backend, const struct bound_program *bound, int32_t index, const struct step *step,
                   struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    return bind(cuda, bound, error) && batch_send(&cuda->batch, step, error) &&
           ops_launch(cuda, index, index + 1, error) && gpu_wait(&cuda->gpu, "running an op", error);
}

static bool write_value(struct backend *backend, int32_t value, const float *rows, int32_t n_rows, struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    int32_t width = cuda->config.program->value[value].width;
    return gpu_enter(&cuda->gpu, error) &&
           upload_floats(&cuda->uploader, rows, n_rows, width, cuda->buffers.value[value], error);
}

static bool read_value(struct backend *backend, int32_t value, float *rows, int32_t n_rows, struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    int32_t width = cuda->config.program->value[value].width;
    return gpu_enter(&cuda->gpu, error) &&
           download_rows(&cuda->gpu, cuda->buffers.value[value], n_rows, width, rows, error);
}

static void close_backend(struct backend *backend)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    if (cuda->gpu.stream) {
        cuda_ignore(cudaSetDevice(cuda->gpu.index));
        cuda_ignore(cudaStreamSynchronize(cuda->gpu.stream));
    }
    graphs_close(&cuda->graphs);
    cuda_sampler_free(cuda->sampler);
    device_pools_close(&cuda->pools);
    weight_table_close(&cuda->weights);
    for (int32_t i = 0; i < cuda->n_plans; i++)
        matmul_plan_free(&cuda->plan[i]);
    free(cuda->plan);
    batch_close(&cuda->batch);
    buffers_close(&cuda->buffers);
    matmul_library_close(&cuda->library);
    uploader_close(&cuda->uploader);
    gpu_close(&cuda->gpu);
    free(cuda);
}

static const struct backend_ops cuda_ops = {
    .matrix_bytes = matrix_bytes,
    .free_bytes = free_device_bytes,
    .load_matrix = load_matrix,
    .load_vector = load_vector,
    .free_matrix = free_matrix,
    .free_vector = free_vector,
    .adapter_bytes = adapter_bytes,
    .load_adapter = load_adapter,
    .free_adapter = free_adapter,
    .cache_room = cache_room,
    .reserve = reserve,
    .warm_up = warm_up,
    .run = run,
    .run_op = run_op,
    .write_value = write_value,
    .read_value = read_value,
    .close = close_backend,
};

/* Refuses here what is sure to fail later, while --device auto can still take the CPU. An embedding may be the head's
 * matrix, so it does not count. The loader knows the exact figure, and checks again. */
static bool can_hold(const struct gpu *gpu, const struct backend_config *config, struct error *error)
{
    const struct program *program = config->program;
    size_t least_bytes = 0,
           least_bits = config->is_stored_quantized || config->quantization != QUANTIZATION_NONE ? 4 : 16;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        if (op->kind != OP_LINEAR)
            continue;
        struct weight_shape matrix = program->weight[op->linear.matrix];
        least_bytes += (size_t)MAX(op->linear.n_stacked, 1) * matrix.n_outputs * matrix.n_inputs * least_bits / 8;
    }
    return least_bytes <= gpu->free_bytes_at_open ||
           fail_as(error, ERROR_SYSTEM,
                   "%s has too little memory: the weights take %.0f MiB or more, and %.0f are free", gpu->name,
                   in_mebibytes(least_bytes), in_mebibytes(gpu->free_bytes_at_open));
}

static bool prepare_kernels(const struct cuda_backend *cuda, struct error *error)
{
    const struct gpu *gpu = &cuda->gpu;
    cudaError_t status = product_prepare();
    for (int32_t i = 1; status == cudaSuccess && i <= cuda->config.program->n_caches; i++)
        status = attention_prepare(&cuda->pools.cache[i], gpu->shared_bytes);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction)
        return fail_as(error, ERROR_SYSTEM, "this build has no kernels for %s: add %d to Meson's gpu_targets",
                       gpu->name, gpu->architecture);
    return cuda_ok(status, "loading the kernels", error);
}

static struct backend *open_backend(const struct backend_config *config, bool unpinned, struct error *error)
{
    struct cuda_backend *cuda = calloc(1, sizeof *cuda);
    if (!cuda) {
        fail_no_memory(error);
        return NULL;
    }
    cuda->base = (struct backend){.ops = &cuda_ops, .is_gpu = true};
    cuda->config = *config;
    cuda->adapters = (struct adapter_loader){&cuda->gpu, &cuda->config, PTHREAD_MUTEX_INITIALIZER};
    const struct program *program = config->program;
    struct gpu *gpu = &cuda->gpu;
    if (!ops_check(program, error) || !gpu_open(gpu, config->device_index, error) || !can_hold(gpu, config, error) ||
        !device_pools_open(&cuda->pools, config, error) || !prepare_kernels(cuda, error) ||
        !buffers_open(&cuda->buffers, &cuda->config, error) ||
        !batch_open(&cuda->batch, gpu, config, cuda->pools.cache, error) ||
        !weight_table_reserve(&cuda->weights, gpu, program, error) ||
        !uploader_open(&cuda->uploader, gpu, program, error) ||
        (config->precision == PRECISION_BFLOAT16 && !matmul_library_open(&cuda->library, gpu, unpinned, error))) {
        close_backend(&cuda->base);
        return NULL;
    }
    snprintf(cuda->base.description, sizeof cuda->base.description, "GPU %d (%s, sm_%d, %.0f MiB)", gpu->index,
             gpu->name, gpu->architecture, in_mebibytes(gpu->total_bytes));
    return &cuda->base;
}

struct backend *cuda_backend_open(const struct backend_config *config, struct error *error)
{
    return open_backend(config, false, error);
}

struct backend *cuda_backend_open_unpinned(const struct backend_config *config, struct error *error)
{
    return open_backend(config, true, error);
}

__attribute__((visibility("default")))
const struct cuda_module tombola_cuda_module = {TOMBOLA_VERSION, cuda_backend_open, &cuda_log};
