/* The CUDA back end's life cycle. */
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

static struct rows cache_layout(const struct backend_config *config)
{
    return (struct rows){NULL, config->shape.head_dim, config->precision == PRECISION_BFLOAT16};
}

static int64_t kv_capacity(struct backend *backend, const struct step_limits *limits)
{
    const struct cuda_backend *cuda = cuda_backend_of(backend);
    const struct model_shape *shape = &cuda->config.shape;
    const struct gpu *gpu = &cuda->gpu;
    struct error error;
    size_t free_bytes;
    if (!gpu_enter(gpu, &error) || !gpu_free_bytes(&free_bytes, &error)) {
        log_error("%s", error.message);
        return 0;
    }
    double utilization = cuda->config.memory_utilization > 0 ? cuda->config.memory_utilization : default_utilization;
    size_t allowed = (size_t)(utilization * (double)gpu->total_bytes);
    size_t taken = gpu->free_bytes_at_open - MIN(free_bytes, gpu->free_bytes_at_open);
    /* The headroom is for what CUDA takes unasked: the context, graphs, and kernels as they are first used. */
    size_t needed = buffers_device_bytes(&cuda->config, limits) + batch_device_bytes(shape, limits) +
                    cuda_sampler_device_bytes(shape->n_vocab, limits) + MIN(gpu->total_bytes / 16, MOST_HEADROOM);
    size_t room = MIN(free_bytes, allowed - MIN(taken, allowed));
    size_t block_bytes =
        rows_bytes(cache_layout(&cuda->config), (int64_t)shape->n_layers * shape->n_kv_heads * CACHE_ROWS_PER_HEAD);
    if (room >= needed + block_bytes)
        return (int64_t)((room - needed) / block_bytes);
    log_warning(
        "the weights take %.0f MiB and steps need %.0f more; --gpu-memory-utilization %g allows %.0f in all, and "
        "%.0f are free",
        in_mebibytes(taken), in_mebibytes(needed), utilization, in_mebibytes(allowed), in_mebibytes(free_bytes));
    return 0;
}

/* All that the forward pass needs, but for the cache. */
static bool reserve_steps(struct cuda_backend *cuda, const struct step_limits *limits, struct error *error)
{
    cuda->limits = *limits;
    return graphs_open(&cuda->graphs, limits, error) &&
           buffers_open(&cuda->buffers, &cuda->gpu, &cuda->config, limits, error) &&
           batch_open(&cuda->batch, &cuda->gpu, &cuda->config, limits, error) && ops_plan_matmuls(cuda, error);
}

/* It is never cleared: attention reads no slot that was not written. */
static bool reserve_cache(struct cuda_backend *cuda, int32_t n_kv_blocks, struct error *error)
{
    const struct model_shape *shape = &cuda->config.shape;
    cuda->layer_rows = (int64_t)n_kv_blocks * shape->n_kv_heads * CACHE_ROWS_PER_HEAD;
    cuda->cache = cache_layout(&cuda->config);
    cuda->cache.data = gpu_allocate(&cuda->gpu, rows_bytes(cuda->cache, shape->n_layers * cuda->layer_rows),
                                    "the KV cache (see --kv-cache-tokens)", error);
    return cuda->cache.data != NULL;
}

static bool reserve_sampler(struct cuda_backend *cuda, struct error *error)
{
    struct rows logits = cuda->buffers.activation[ACTIVATION_LOGITS];
    struct cuda_sampler_config config = {
        .n_vocab = cuda->config.shape.n_vocab,
        .limits = cuda->limits,
        .logits = logits.data,
        .stride = logits.stride,
        .stream = cuda->gpu.stream,
        .n_multiprocessors = cuda->gpu.n_multiprocessors,
    };
    cuda->sampler = cuda_sampler_create(&config, error);
    return cuda->sampler && cuda_sampler_self_check(cuda->sampler, error);
}

static bool check_kernels(const struct backend_config *config, struct error *error)
{
    struct self_check_setup setup = self_check_setup_for(config);
    struct backend *scratch = cuda_backend_open(&setup.config, error);
    if (!scratch)
        return false;
    bool ok = reserve_steps(cuda_backend_of(scratch), &setup.limits, error) &&
              reserve_cache(cuda_backend_of(scratch), setup.n_kv_blocks, error) &&
              self_check_run(scratch, &setup, error);
    scratch->ops->close(scratch);
    return ok;
}

/* The cache comes last, since the checks borrow memory that it will take. */
static bool reserve(struct backend *backend, const struct step_limits *limits, int32_t n_kv_blocks, struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    const struct gpu *gpu = &cuda->gpu;
    if (!gpu_enter(gpu, error) || !check_kernels(&cuda->config, error) || !reserve_steps(cuda, limits, error) ||
        !reserve_sampler(cuda, error) || !reserve_cache(cuda, n_kv_blocks, error))
        return false;
    uint64_t digest = 0;
    for (int i = 0; i < N_MATMUL_SHAPES; i++) {
        matmul_plan_log(&cuda->plan[i]);
        digest = XXH3_64bits_withSeed(&cuda->plan[i].digest, sizeof digest, digest);
    }
    snprintf(backend->identity, sizeof backend->identity, "cuda %d sm_%d cublas %zu matmul %016" PRIx64 "%s",
             gpu->runtime_version, gpu->architecture, cublasLtGetVersion(), digest,
             cuda->library.unpinned ? " unpinned" : "");
    return true;
}

static bool run(struct backend *backend, const struct step *step, forward_fn *forward, const void *model,
                struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    return gpu_enter(&cuda->gpu, error) &&
           (step->n_tokens == 0 ||
            (batch_send(&cuda->batch, step, error) && graphs_forward(cuda, forward, model, error))) &&
           (step->n_rows == 0 || cuda_sampler_enqueue(cuda->sampler, step, error)) &&
           gpu_wait(&cuda->gpu, "running a step", error) &&
           (step->n_rows == 0 || cuda_sampler_collect(cuda->sampler, step, error));
}

static bool write_activation(struct backend *backend, enum activation which, const float *rows, int32_t n_rows,
                             struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    graphs_drop(&cuda->graphs); /* whoever tests ops one by one may well keep them at one address */
    return gpu_enter(&cuda->gpu, error) &&
           upload_floats(&cuda->uploader, rows, n_rows, activation_width(&cuda->config.shape, which),
                         cuda->buffers.activation[which], error);
}

static bool read_activation(struct backend *backend, enum activation which, float *rows, int32_t n_rows,
                            struct error *error)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    return gpu_enter(&cuda->gpu, error) && download_rows(&cuda->gpu, cuda->buffers.activation[which], n_rows,
                                                         activation_width(&cuda->config.shape, which), rows, error);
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
    gpu_release(cuda->cache.data);
    for (int i = 0; i < N_MATMUL_SHAPES; i++)
        matmul_plan_free(&cuda->plan[i]);
    batch_close(&cuda->batch);
    buffers_close(&cuda->buffers);
    matmul_library_close(&cuda->library);
    uploader_close(&cuda->uploader);
    gpu_close(&cuda->gpu);
    free(cuda);
}

static const struct backend_ops cuda_ops = {
    .load_matrix = load_matrix,
    .load_vector = load_vector,
    .free_matrix = free_matrix,
    .free_vector = free_vector,
    .kv_capacity = kv_capacity,
    .reserve = reserve,
    .embed = ops_embed,
    .norm = ops_norm,
    .linear = ops_linear,
    .store_kv = ops_store_kv,
    .attend = ops_attend,
    .run = run,
    .write_activation = write_activation,
    .read_activation = read_activation,
    .close = close_backend,
};

/* Refuses here what is sure to fail later, while --device auto can still take the CPU. */
static bool can_hold(const struct gpu *gpu, const struct backend_config *config, struct error *error)
{
    const struct model_shape *shape = &config->shape;
    if (shape->d_model > NORM_MAX_WIDTH)
        return fail_as(error, ERROR_INVALID, "a hidden size of %d is more than the %d that CUDA kernels take",
                       shape->d_model, NORM_MAX_WIDTH);
    int64_t layer_rows = activation_width(shape, ACTIVATION_QKV) + activation_width(shape, ACTIVATION_ATTENDED) +
                         2 * (int64_t)shape->d_ffn;
    struct rows weights = {NULL, shape->d_model, config->precision == PRECISION_BFLOAT16};
    size_t least_bytes = rows_bytes(weights, shape->n_layers * layer_rows + shape->n_vocab);
    if (least_bytes > gpu->free_bytes_at_open)
        return fail_as(error, ERROR_SYSTEM,
                       "%s has too little memory: the weights take %.0f MiB or more, and %.0f are free", gpu->name,
                       in_mebibytes(least_bytes), in_mebibytes(gpu->free_bytes_at_open));
    cudaError_t status = attention_prepare(weights.is_bfloat16, shape->head_dim);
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
    struct gpu *gpu = &cuda->gpu;
    if (!gpu_open(gpu, config->device_index, error) || !can_hold(gpu, config, error) ||
        !uploader_open(&cuda->uploader, gpu, &config->shape, error) ||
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
