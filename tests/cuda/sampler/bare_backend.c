#include "cuda/sampler/bare_backend.h"

#include <stdlib.h>

#include "base/util.h"
#include "cuda/doubles.h"

struct bare_backend {
    struct backend base;
    struct cuda_sampler_config config;
    struct cuda_sampler *sampler;
    uint64_t n_runs;
};

static bool finish(struct bare_backend *bare, struct error *error)
{
    return cuda_ok(cudaStreamSynchronize(bare->config.stream), "waiting", error);
}

static bool reserve(struct backend *backend, const struct step_limits *limits, struct pools pools, struct error *error)
{
    (void)pools;
    struct bare_backend *bare = (struct bare_backend *)backend;
    struct cuda_sampler_config *config = &bare->config;
    config->limits = *limits;
    size_t bytes = limits->max_logits * config->stride * sizeof(float);
    void *logits;
    if (!cuda_ok(cudaMalloc(&logits, bytes), "allocating logits", error))
        return false;
    config->logits = logits;
    /* The padding is NaN. */
    return cuda_ok(cudaMemsetAsync(logits, 0xff, bytes, config->stream), "filling logits", error) &&
           (bare->sampler = cuda_sampler_create(config, error));
}

static bool run(struct backend *backend, const struct bound_program *bound, const struct step *step,
                struct error *error)
{
    (void)bound;
    struct bare_backend *bare = (struct bare_backend *)backend;
    doubles_shuffle(++bare->n_runs * 1000003 + bare->config.n_vocab);
    return cuda_sampler_enqueue(bare->sampler, step, error) && finish(bare, error) &&
           cuda_sampler_collect(bare->sampler, step, error);
}

static bool write_logits(struct backend *backend, int32_t value, const float *rows, int32_t n_rows, struct error *error)
{
    (void)value;
    struct bare_backend *bare = (struct bare_backend *)backend;
    size_t width = bare->config.n_vocab * sizeof *rows;
    return cuda_ok(cudaMemcpy2DAsync(bare->config.logits, bare->config.stride * sizeof *rows, rows, width, width,
                                     n_rows, cudaMemcpyHostToDevice, bare->config.stream),
                   "writing logits", error) &&
           finish(bare, error);
}

static bool read_logits(struct backend *backend, int32_t value, float *rows, int32_t n_rows, struct error *error)
{
    (void)value;
    struct bare_backend *bare = (struct bare_backend *)backend;
    size_t width = bare->config.n_vocab * sizeof *rows;
    return cuda_ok(cudaMemcpy2DAsync(rows, width, bare->config.logits, bare->config.stride * sizeof *rows, width,
                                     n_rows, cudaMemcpyDeviceToHost, bare->config.stream),
                   "reading logits", error) &&
           finish(bare, error);
}

static void close_bare(struct backend *backend)
{
    struct bare_backend *bare = (struct bare_backend *)backend;
    cuda_ignore(cudaStreamSynchronize(bare->config.stream));
    cuda_sampler_free(bare->sampler);
    cuda_ignore(cudaFree(bare->config.logits));
    cuda_ignore(cudaStreamDestroy(bare->config.stream));
    free(bare);
}

struct backend *bare_backend_open(const struct backend_config *config, struct error *error)
{
    static const struct backend_ops ops = {
        .reserve = reserve, .run = run, .write_value = write_logits, .read_value = read_logits, .close = close_bare};
    int n_multiprocessors;
    cudaStream_t stream;
    if (!cuda_ok(cudaDeviceGetAttribute(&n_multiprocessors, cudaDevAttrMultiProcessorCount, 0), "opening", error) ||
        !cuda_ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "opening", error))
        return NULL;
    struct bare_backend *bare = calloc(1, sizeof *bare);
    if (!bare)
        abort();
    bare->base.ops = &ops;
    bare->config = (struct cuda_sampler_config){
        .n_vocab = program_vocab_size(config->program),
        .stride = round_up(program_vocab_size(config->program), 256 / sizeof(float)),
        .stream = stream,
        .n_multiprocessors = config->n_threads > 0 ? config->n_threads : n_multiprocessors,
    };
    return &bare->base;
}

struct backend *bare_backend_for(int32_t n_vocab, struct error *error)
{
    struct program program = {.value = (struct value[]){{0}, {.width = n_vocab}}, .n_values = 1, .logits = 1};
    return bare_backend_open(&(struct backend_config){.program = &program}, error);
}

struct cuda_sampler *bare_backend_sampler(struct backend *backend)
{
    return ((struct bare_backend *)backend)->sampler;
}
