/* Measures what this machine can read and multiply on all of its CPUs. Prints bytes a second, then FLOP a second
 * by the fastest instruction that takes float32 or bfloat16. */
#include <stdio.h>
#include <stdlib.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "base/clock.h"
#include "base/host.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/runtime/pool.h"

enum {
    BYTES = 1 << 30, /* far more than any cache */
    N_STREAMS = 8,   /* some cores fetch several runs faster than one */
    LINE = 64,
    N_SUMS = 12, /* enough to hide the latency of an FMA */
    N_FMA_ROUNDS = 5000000,
    N_TRIES = 15,
};

struct trial {
    const char *memory;
    int64_t stream_bytes;
};

static void read_one_run(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct trial *trial = context;
    int64_t size = N_STREAMS * trial->stream_bytes;
    const volatile char *share = trial->memory + item * size;
    for (int64_t at = 0; at < size; at += LINE)
        (void)share[at];
}

static void read_streams(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct trial *trial = context;
    const char *share = trial->memory + item * N_STREAMS * trial->stream_bytes;
    for (int64_t at = 0; at < trial->stream_bytes; at += LINE)
        for (int64_t stream = 0; stream < N_STREAMS; stream++) {
            __builtin_prefetch(share + stream * trial->stream_bytes + at + 16 * LINE, 0, 2);
            (void)*(const volatile char *)(share + stream * trial->stream_bytes + at);
        }
}

/* Built with contraction on, so each statement of the loop is one FMA. */
#define DEFINE_MULTIPLY(name, n_lanes, attribute)                                                                      \
    attribute static void name(void *context, int32_t item, int32_t thread)                                            \
    {                                                                                                                  \
        (void)context;                                                                                                 \
        typedef float lanes __attribute__((vector_size((n_lanes) * sizeof(float))));                                   \
        lanes sum[N_SUMS], factor = (lanes){0} + 1.0f / (float)(2 + item + thread);                                    \
        for (int i = 0; i < N_SUMS; i++)                                                                               \
            sum[i] = factor + (float)i;                                                                                \
        for (int round = 0; round < N_FMA_ROUNDS; round++) {                                                           \
            _Pragma("GCC unroll 12") for (int i = 0; i < N_SUMS; i++) sum[i] = sum[i] * factor + factor;               \
        }                                                                                                              \
        __asm__("" : : "m"(sum));                                                                                      \
    }

DEFINE_MULTIPLY(multiply_4, 4, )
#ifdef __x86_64__
DEFINE_MULTIPLY(multiply_8, 8, __attribute__((target("avx2,fma"))))
DEFINE_MULTIPLY(multiply_16, 16, __attribute__((target("avx512f"))))

__attribute__((target("avx512f,avx512bf16"))) static void multiply_pairs(void *context, int32_t item, int32_t thread)
{
    (void)context;
    __m512 sum[N_SUMS];
    __m512bh pairs = (__m512bh)_mm512_set1_epi16((int16_t)(0x3c00 + item + thread));
    for (int i = 0; i < N_SUMS; i++)
        sum[i] = _mm512_set1_ps((float)i);
    for (int round = 0; round < N_FMA_ROUNDS; round++) {
#pragma GCC unroll 12
        for (int i = 0; i < N_SUMS; i++)
            sum[i] = _mm512_dpbf16_ps(sum[i], pairs, pairs);
    }
    __asm__("" : : "m"(sum));
}
#endif

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(struct pool *pool, pool_item_fn *run, struct trial *trial)
{
    double seconds[N_TRIES];
    for (int i = 0; i < N_TRIES; i++) {
        double start = clock_seconds();
        pool_for(pool, pool_size(pool), run, trial);
        seconds[i] = clock_seconds() - start;
    }
    qsort(seconds, N_TRIES, sizeof *seconds, compare_doubles);
    return seconds[N_TRIES / 2];
}

static double flop_rate(struct pool *pool)
{
    double flops_a_lane = 2.0 * N_SUMS * N_FMA_ROUNDS * pool_size(pool);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) {
        double by_fma = 16 * flops_a_lane / median_seconds(pool, multiply_16, NULL);
        double by_dot =
            __builtin_cpu_supports("avx512bf16") ? 32 * flops_a_lane / median_seconds(pool, multiply_pairs, NULL) : 0;
        return MAX(by_fma, by_dot);
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return 8 * flops_a_lane / median_seconds(pool, multiply_8, NULL);
#endif
    return 4 * flops_a_lane / median_seconds(pool, multiply_4, NULL);
}

int main(void)
{
    struct error error;
    struct mapping memory;
    struct pool *pool = pool_create(host_usable_cpus(""), &error);
    if (!pool || !mapping_create(&memory, BYTES)) {
        fputs("out of memory or threads\n", stderr);
        return EXIT_FAILURE;
    }
    memset(memory.data, 1, BYTES);
    /* Streams start at different places in a page, so that they do not compete for the same cache sets. */
    int64_t n_streams = (int64_t)N_STREAMS * pool_size(pool);
    struct trial trial = {memory.data, (BYTES / n_streams / 4096 - 2) * 4096 + 4096 / N_STREAMS};
    double as_streams = median_seconds(pool, read_streams, &trial), as_one = median_seconds(pool, read_one_run, &trial);
    printf("%g\n", (double)(n_streams * trial.stream_bytes) / MIN(as_streams, as_one));
    printf("%g\n", flop_rate(pool));
    mapping_free(&memory);
    pool_free(pool);
    return EXIT_SUCCESS;
}
