/* Times the CUDA sampler alone, from its first copy to the results' arrival in pinned memory. */
#include <math.h>
#include <stdio.h>

#include "base/arena.h"
#include "bench/gpu/timing.h"
#include "kernels/cuda/sampler/sampler.h"
#include "support/unit.h"

enum { MAX_ROWS = 4096, MAX_VOCABULARY = 1 << 20 };
enum kind { GREEDY, TOP_K, TOP_P, MIN_P, MIXED };

struct bench {
    struct cuda_sampler_config config;
    struct cuda_sampler *sampler;
    struct step step;
    cudaEvent_t start, end;
    void *ballast;
    size_t ballast_bytes;
    struct arena arena;
};

static void require(bool succeeded, const char *message)
{
    if (!succeeded) {
        fprintf(stderr, "sampler_time: %s\n", message);
        exit(1);
    }
}

static void check(cudaError_t status)
{
    require(status == cudaSuccess, cudaGetErrorString(status));
}

static void *allocate(struct bench *bench, size_t count, size_t size)
{
    void *memory = arena_alloc(&bench->arena, count, size);
    require(memory, "out of memory");
    return memory;
}

/* Normal with a deviation of 3, so that top-p 0.95 keeps about a tenth of the vocabulary. */
static void upload_logits(struct bench *bench)
{
    size_t count = bench->config.limits.max_logits * bench->config.stride;
    float *logits = allocate(bench, count, sizeof *logits);
    uint64_t random = 1;
    for (size_t i = 0; i < count; i++) {
        float radius = sqrtf(-2 * logf((1 - random_signed(&random)) / 2));
        logits[i] = 3 * radius * cosf((float)M_PI * random_signed(&random));
    }
    check(cudaMalloc((void **)&bench->config.logits, count * sizeof *logits));
    check(cudaMemcpyAsync(bench->config.logits, logits, count * sizeof *logits, cudaMemcpyHostToDevice,
                          bench->config.stream));
}

static void open_bench(struct bench *bench, int32_t n_vocab, int32_t max_rows)
{
    *bench = (struct bench){
        .config = {n_vocab, {max_rows, max_rows, max_rows, 1, KV_BLOCK_TOKENS}, .stride = round_up(n_vocab, 64)},
        .ballast_bytes = (size_t)n_vocab << 13,
    };
    check(cudaDeviceGetAttribute(&bench->config.n_multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    check(cudaStreamCreateWithFlags(&bench->config.stream, cudaStreamNonBlocking));
    check(cudaEventCreate(&bench->start));
    check(cudaEventCreate(&bench->end));
    check(cudaMalloc(&bench->ballast, bench->ballast_bytes));
    upload_logits(bench);
    struct error error = {0};
    require((bench->sampler = cuda_sampler_create(&bench->config, &error)), error.message);
    bench->step.row = allocate(bench, max_rows, sizeof *bench->step.row);
    bench->step.result = allocate(bench, max_rows, sizeof *bench->step.result);
    bench->step.top = allocate(bench, max_rows, sizeof *bench->step.top);
}

static void close_bench(struct bench *bench)
{
    cuda_sampler_free(bench->sampler);
    check(cudaFree(bench->ballast));
    check(cudaFree(bench->config.logits));
    check(cudaEventDestroy(bench->start));
    check(cudaEventDestroy(bench->end));
    check(cudaStreamDestroy(bench->config.stream));
    arena_free(&bench->arena);
}

static struct sample_row row_of(enum kind kind, int32_t index, int32_t round)
{
    struct sample_knobs knobs = {
        .cfg_scale = 1,
        .repetition_penalty = 1,
        .temperature = kind == GREEDY ? 0 : 1,
        .top_k = kind == TOP_K ? 40 : 0,
        .top_p = kind == TOP_P ? 0.95f : 1,
        .min_p = kind == MIN_P ? 0.05f : 0,
    };
    return (struct sample_row){index, -1, -1, -1, .knobs = knobs, .seed = index, .position = round};
}

static double time_once(struct bench *bench, enum kind kind, int32_t n_rows, int32_t round)
{
    struct step *step = &bench->step;
    cudaStream_t stream = bench->config.stream;
    step->n_rows = step->n_logits = n_rows;
    for (int32_t i = 0; i < n_rows; i++) /* a mix of one row is its dearest kind */
        step->row[i] = row_of(kind == MIXED ? (enum kind)((TOP_P + i) % MIXED) : kind, i, round);

    /* This stands for the forward pass, during which the host gets ahead. It also empties the L2 cache. */
    check(cudaMemsetAsync(bench->ballast, 0, bench->ballast_bytes, stream));
    struct error error = {0};
    check(cudaEventRecord(bench->start, stream));
    require(cuda_sampler_enqueue(bench->sampler, step, &error), error.message);
    check(cudaEventRecord(bench->end, stream));
    check(cudaStreamSynchronize(stream));
    require(cuda_sampler_collect(bench->sampler, step, &error), error.message);
    for (int32_t i = 0; i < n_rows; i++)
        require(step->result[i].status == SAMPLE_OK, "a row failed");
    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, bench->start, bench->end));
    return milliseconds / 1e3;
}

int main(int argc, char **argv)
{
    const char *usage = "the arguments are ROUNDS VOCABULARY ROWS...";
    require(argc > 3, usage);
    int32_t n_rounds = parse_count(argv[1], MAX_ROUNDS), n_vocab = parse_count(argv[2], MAX_VOCABULARY), max_rows = 0;
    for (int i = 3; i < argc; i++) {
        require(n_rounds && n_vocab > 40 && parse_count(argv[i], MAX_ROWS), usage);
        max_rows = MAX(max_rows, parse_count(argv[i], MAX_ROWS));
    }

    struct bench bench;
    open_bench(&bench, n_vocab, max_rows);
    const char *const names[] = {"greedy", "top-k", "top-p", "min-p", "mixed"};
    for (int i = 3; i < argc; i++) {
        for (enum kind kind = GREEDY; kind <= MIXED; kind++) {
            double seconds[N_WARM_ROUNDS + MAX_ROUNDS];
            for (int32_t round = 0; round < N_WARM_ROUNDS + n_rounds; round++)
                seconds[round] = time_once(&bench, kind, parse_count(argv[i], MAX_ROWS), round);
            printf("%s/%s %.9f\n", names[kind], argv[i], median_after_warm_up(seconds, n_rounds));
        }
    }
    close_bench(&bench);
    return 0;
}
