/* The CUDA back end's life cycle. Opening refuses what cannot work. Reserving checks the kernels, allocates the
 * buffers, pins the matmuls and gives the cache what is left. A step is then one copy, one graph, the head, the sampler
 * and one wait, all on one stream. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/log.h"
#include "kernels/cuda/sampler/sampler.h"
#include "kernels/cuda/self_check.h"
#include "kernels/cuda/state.h"
#include "kernels/cuda_module.h"

static const float default_utilization = 0.9f;
enum { MOST_HEADROOM = 768 << 20 };

/* Graphs hold the addresses of weights, so any change to the weights drops them. */
static struct matrix *load_matrix(struct backend *backend, const struct matrix_source *source, struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    graphs_drop(&cuda->graphs);
    return gpu_enter(&cuda->gpu, error) ? matrix_upload(&cuda->uploader, source, cuda->config.precision, error) : NULL;
}

static struct vector *load_vector(struct backend *backend, const float *values, int32_t count, struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    graphs_drop(&cuda->graphs);
    return gpu_enter(&cuda->gpu, error) ? vector_upload(&cuda->uploader, values, count, error) : NULL;
}

static void free_matrix(struct backend *backend, struct matrix *matrix)
{
    matrix_release(&cuda_backend_of(backend)->gpu, matrix);
    graphs_drop(&cuda_backend_of(backend)->graphs);
}

static void free_vector(struct backend *backend, struct vector *vector)
{
    vector_release(&cuda_backend_of(backend)->gpu, vector);
    graphs_drop(&cuda_backend_of(backend)->graphs);
}

static struct rows cache_layout(const struct backend_config *config, int32_t cache)
{
    return (struct rows){NULL, config->program->cache[cache].head_dim, config->precision == PRECISION_BFLOAT16};
}

/* That one block takes of the caches before `end`. */
static size_t block_bytes_before(const struct backend_config *config, int32_t end)
{
    size_t bytes = 0;
    for (int32_t i = 1; i < end; i++)
        bytes += rows_bytes(cache_layout(config, i), config->program->cache[i].n_kv_heads * CACHE_ROWS_PER_HEAD);
    return bytes;
}

static size_t block_bytes_of(const struct backend_config *config)
{
    return MAX(block_bytes_before(config, 1 + config->program->n_caches), 1);
}

static int64_t matrix_bytes(struct backend *backend, const struct matrix_source *source)
{
    int32_t n_outputs = 0;
    for (int32_t i = 0; i < source->n_parts; i++)
        n_outputs += source->part[i].n_outputs;
    bool is_bfloat16 = cuda_backend_of(backend)->config.precision == PRECISION_BFLOAT16;
    return (int64_t)rows_bytes((struct rows){NULL, source->part[0].n_inputs, is_bfloat16}, padded_outputs(n_outputs));
}

static int64_t free_device_bytes(struct backend *backend)
{
    struct error error;
    size_t free_bytes;
    if (gpu_enter(&cuda_backend_of(backend)->gpu, &error) && gpu_free_bytes(&free_bytes, &error))
        return (int64_t)free_bytes;
    log_error("%s", error.message);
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
    size_t needed = buffers_device_bytes(&cuda->buffers, limits) + batch_device_bytes(program, limits) +
                    cuda_sampler_device_bytes(program_vocab_size(program), limits) +
                    MIN(gpu->total_bytes / 16, MOST_HEADROOM);
    size_t room = MIN(free_bytes, allowed - MIN(taken, allowed));
    size_t block_bytes = block_bytes_of(&cuda->config);
    if (room >= needed + block_bytes)
        return (int64_t)(room - needed);
    log_warning(
        "the weights take %.0f MiB and steps need %.0f more; --gpu-memory-utilization %g allows %.0f in all, and "
        "%.0f are free",
        in_mebibytes(taken), in_mebibytes(needed), utilization, in_mebibytes(allowed), in_mebibytes(free_bytes));
    return 0;
}

/* All that steps need, but for the cache. */
/* Caches with windows are kept as full ones, which `max_context` makes the same thing. */
static struct cache_room cache_room(struct backend *backend, const struct step_limits *limits)
{
    int64_t bytes = bytes_for_caches(backend, limits);
    return (struct cache_room){
        .block_bytes = (int64_t)block_bytes_of(&cuda_backend_of(backend)->config),
        .wise_bytes = bytes,
        .most_bytes = bytes,
    };
}

static bool reserve_steps(struct cuda_backend *cuda, const struct step_limits *limits, struct error *error)
{
    cuda->limits = *limits;
    return graphs_open(&cuda->graphs, cuda->config.program, limits, error) &&
           buffers_allocate(&cuda->buffers, &cuda->gpu, limits, error) &&
           batch_open(&cuda->batch, &cuda->gpu, &cuda->config, limits, error) && ops_plan_matmuls(cuda, error);
}

/* It is never cleared: attention reads no slot that was not written. */
static bool reserve_cache(struct cuda_backend *cuda, int32_t n_kv_blocks, struct error *error)
{
    const struct backend_config *config = &cuda->config;
    cuda->cache = calloc(1 + config->program->n_caches, sizeof *cuda->cache);
    if (!cuda->cache)
        return fail_no_memory(error);
    cuda->cache_memory =
        gpu_allocate(&cuda->gpu, n_kv_blocks * block_bytes_of(config), "the KV cache (see --kv-cache-tokens)", error);
    for (int32_t i = 1; cuda->cache_memory && i <= config->program->n_caches; i++) {
        cuda->cache[i] = cache_layout(config, i);
        cuda->cache[i].data = (char *)cuda->cache_memory + n_kv_blocks * block_bytes_before(config, i);
    }
    return cuda->cache_memory != NULL;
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

static struct backend *open_scratch(const struct backend_config *config, const struct step_limits *limits,
                                    int32_t n_kv_blocks, struct error *error)
{
    struct backend *scratch = cuda_backend_open(config, error);
    if (!scratch || (reserve_steps(cuda_backend_of(scratch), limits, error) &&
                     reserve_cache(cuda_backend_of(scratch), n_kv_blocks, error)))
        return scratch;
    scratch->ops->close(scratch);
    return NULL;
}

/* The cache comes last, since the checks borrow memory that it will take. */
static bool reserve(struct backend *backend, const struct step_limits *limits, struct pools pools, struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    const struct gpu *gpu = &cuda->gpu;
    if (!gpu_enter(gpu, error) || !self_check_run(&cuda->config, open_scratch, error) ||
        !reserve_steps(cuda, limits, error) || !reserve_sampler(cuda, error) ||
        !reserve_cache(cuda, pools.n_blocks, error))
        return false;
    uint64_t digest = 0;
    for (int32_t i = 0; i < cuda->n_plans; i++) {
        matmul_plan_log(&cuda->plan[i]);
        digest = XXH3_64bits_withSeed(&cuda->plan[i].digest, sizeof digest, digest);
    }
    snprintf(backend->identity, sizeof backend->identity, "cuda %d sm_%d cublas %zu matmul %016" PRIx64 "%s",
             gpu->runtime_version, gpu->architecture, cublasLtGetVersion(), digest,
             cuda->library.unpinned ? " unpinned" : "");
    return true;
}

static bool run(struct backend *backend, const struct bound_program *bound, const struct step *step,
                struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    return gpu_enter(&cuda->gpu, error) &&
           (step->n_tokens == 0 || (batch_send(&cuda->batch, step, error) && graphs_launch(cuda, bound, error))) &&
           (step->n_rows == 0 || cuda_sampler_enqueue(cuda->sampler, step, error)) &&
           gpu_wait(&cuda->gpu, "running a step", error) &&
           (step->n_rows == 0 || cuda_sampler_collect(cuda->sampler, step, error));
}

static bool run_op(struct backend *backend, const struct bound_program *bound, int32_t index, const struct step *step,
                   struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    return gpu_enter(&cuda->gpu, error) && batch_send(&cuda->batch, step, error) &&
           ops_launch(cuda, bound, index, index + 1, error) && gpu_wait(&cuda->gpu, "running an op", error);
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
    gpu_release(cuda->cache_memory);
    free(cuda->cache);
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
    .cache_room = cache_room,
    .reserve = reserve,
    .run = run,
    .run_op = run_op,
    .write_value = write_value,
    .read_value = read_value,
    .close = close_backend,
};

/* Refuses here what is sure to fail later, while --device auto can still take the CPU. */
static bool can_hold(const struct gpu *gpu, const struct backend_config *config, struct error *error)
{
    const struct program *program = config->program;
    bool is_bfloat16 = config->precision == PRECISION_BFLOAT16;
    size_t least_bytes = 0; /* an embedding may be the head's matrix, so it does not count */
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        struct weight_shape matrix =
            op->kind == OP_LINEAR ? program->weight[op->linear.matrix] : (struct weight_shape){0};
        least_bytes += rows_bytes((struct rows){NULL, matrix.n_inputs, is_bfloat16}, matrix.n_outputs);
    }
    if (least_bytes > gpu->free_bytes_at_open)
        return fail_as(error, ERROR_SYSTEM,
                       "%s has too little memory: the weights take %.0f MiB or more, and %.0f are free", gpu->name,
                       in_mebibytes(least_bytes), in_mebibytes(gpu->free_bytes_at_open));
    cudaError_t status = cudaSuccess;
    for (int32_t i = 1; status == cudaSuccess && i <= program->n_caches; i++)
        status = attention_prepare(is_bfloat16, program->cache[i].head_dim);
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
    for (int32_t i = 1; i <= config->program->n_caches; i++) {
        int32_t window = config->program->cache[i].window;
        if (window && (!cuda->base.max_context || window < cuda->base.max_context))
            cuda->base.max_context = window;
    }
    cuda->config = *config;
    struct gpu *gpu = &cuda->gpu;
    if (!ops_check(config->program, error) || !gpu_open(gpu, config->device_index, error) ||
        !can_hold(gpu, config, error) || !buffers_open(&cuda->buffers, &cuda->config, error) ||
        !uploader_open(&cuda->uploader, gpu, config->program, error) ||
        !matmul_library_open(&cuda->library, gpu, unpinned, error)) {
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
const struct cuda_module tombola_cuda_module = {TOMBOLA_VERSION, cuda_backend_open};
