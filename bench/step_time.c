/* Times the CPU back end's forward pass on random weights, without a server or the sampler.
 *
 *     ninja -C build tests/kernels/forward/step_time
 *     build/tests/kernels/forward/step_time [options] SEQUENCESxTOKENS@DEPTH...
 *
 * 32x1@64 is a step that decodes 32 sequences at position 64, and 1x512@0 is the first chunk of a prompt. Each sequence
 * gets one row of logits. The rates are from the best round, and count what a plain forward pass would read and do. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "tests/kernels/forward/random_quantized.h"

enum { MAX_WORKLOADS = 32, MAX_ROUNDS = 1000 };

struct workload {
    int32_t n_sequences, n_tokens, depth;
};

struct options {
    struct toy_shape shape;
    struct backend_config config;
    int32_t n_rounds, n_workloads;
    clockid_t timer;
    const struct quantized_type *type; /* of every matrix, or NULL */
    double weight_bytes;               /* of all the matrices */
    struct workload workload[MAX_WORKLOADS];
};

static double now_seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int32_t blocks_of_one(struct workload workload)
{
    return divide_up(workload.depth + workload.n_tokens, KV_BLOCK_TOKENS);
}

static void report(const struct options *options, struct workload workload, double best, double median)
{
    const struct backend_config *config = &options->config;
    const struct toy_shape *shape = &options->shape;
    double attended = shape->n_heads * shape->head_dim, qkv = attended + 2 * shape->n_kv_heads * shape->head_dim;
    double body = (qkv + attended + 3.0 * shape->d_ffn) * shape->d_model * shape->n_layers;
    double head = (double)shape->n_vocab * shape->d_model, n_tokens = workload.n_sequences * workload.n_tokens;
    double cached = (qkv - attended) * shape->n_layers * workload.n_sequences * (workload.depth + workload.n_tokens);
    double mean_keys = workload.depth + (workload.n_tokens + 1) / 2.0;
    double flops = 2 * (n_tokens * (body + 2 * attended * mean_keys * shape->n_layers) + workload.n_sequences * head);
    double value_bytes = config->precision == PRECISION_FLOAT32 ? 4 : 2;
    double weight_bytes = config->quantization == QUANTIZATION_INT8 ? 34.0 / 32 : value_bytes;
    double bytes = (options->type ? options->weight_bytes : (body + head) * weight_bytes) + cached * value_bytes;
    printf("%4d x %4d @ %5d  best %9.3f ms  median %9.3f ms  %8.1f tokens/s  %6.1f GB/s  %7.1f GFLOP/s\n",
           workload.n_sequences, workload.n_tokens, workload.depth, best * 1e3, median * 1e3, n_tokens / best,
           bytes / best / 1e9, flops / best / 1e9);
}

static void time_workload(struct rig *rig, const struct options *options, struct workload workload)
{
    int32_t n_rounds = options->n_rounds;
    const int32_t *blocks = rig_shuffled(rig, rig->n_blocks);
    int32_t *tokens = rig_alloc(rig, rig->limits.max_context, sizeof *tokens);
    for (int32_t i = 0; i < rig->limits.max_context; i++)
        tokens[i] = random_below(&rig->random, options->shape.n_vocab);
    double seconds[MAX_ROUNDS];
    for (int32_t round = 0; round < n_rounds; round++) {
        for (int32_t i = 0; i < workload.n_sequences; i++) {
            rig_add_span(rig, tokens, blocks + i * blocks_of_one(workload), workload.depth, workload.n_tokens, 0);
            rig->step.logit_token[rig->step.n_logits++] = rig->step.n_tokens - 1;
        }
        double start = now_seconds(options->timer);
        rig_run(rig);
        seconds[round] = now_seconds(options->timer) - start;
    }
    qsort(seconds, n_rounds, sizeof *seconds, compare_doubles);
    report(options, workload, seconds[0], seconds[n_rounds / 2]);
}

/* Reads small numbers with the given separators between them. */
static bool parse_numbers(const char *text, const char *separators, int32_t *numbers)
{
    for (char *end;; text = end + 1) {
        long number = strtol(text, &end, 10);
        if (end == text || *end != *separators || number < 0 || number > 1 << 20)
            return false;
        *numbers++ = (int32_t)number;
        if (*separators++ == '\0')
            return true;
    }
}

static bool parse_options(int argc, char **argv, struct options *options)
{
    struct backend_config *config = &options->config;
    int32_t n[7];
    for (int letter; (letter = getopt(argc, argv, "s:i:t:r:w:fqcp")) != -1;) {
        if (letter == 's' && parse_numbers(optarg, ",,,,,,", n))
            options->shape = (struct toy_shape){n[0], n[1], n[2], n[3], n[4], n[5], n[6]};
        else if (letter == 'i')
            config->instruction_set = optarg;
        else if (letter == 'w' && quantized_type_named(optarg))
            options->type = quantized_type_named(optarg);
        else if (letter == 'c')
            options->timer = CLOCK_THREAD_CPUTIME_ID;
        else if (letter == 'q')
            config->quantization = QUANTIZATION_INT8;
        else if (letter == 'p')
            config->keeps_weights_plain = true;
        else if (letter == 'f')
            config->precision = PRECISION_FLOAT32;
        else if ((letter != 't' && letter != 'r') ||
                 !parse_numbers(optarg, "", letter == 't' ? &config->n_threads : &options->n_rounds))
            return false;
    }
    for (; optind < argc; optind++) {
        if (options->n_workloads == MAX_WORKLOADS || !parse_numbers(argv[optind], "x@", n) || !n[0] || !n[1])
            return false;
        options->workload[options->n_workloads++] = (struct workload){n[0], n[1], n[2]};
    }
    return options->n_workloads > 0 && options->n_rounds > 0 && options->n_rounds <= MAX_ROUNDS;
}

int main(int argc, char **argv)
{
    struct options options = {
        .shape = {30, 576, 1536, 9, 3, 64, 49152},
        .config.precision = PRECISION_BFLOAT16,
        .n_rounds = 5,
        .timer = CLOCK_MONOTONIC,
    };
    if (!parse_options(argc, argv, &options)) {
        fputs("usage: step_time [-s LAYERS,WIDTH,FFN,HEADS,KV_HEADS,HEAD_SIZE,VOCABULARY] [-i INSTRUCTION_SET]\n"
              "                 [-t THREADS] [-r ROUNDS] [-w TYPE] [-f] [-q] [-c] [-p] SEQUENCESxTOKENS@DEPTH...\n"
              "The default shape is SmolLM2-135M's, in bfloat16; -f asks for float32, and -q for int8.\n"
              "-w stores the matrices in a type of tests/kernels/forward/random_quantized.c, such as Q4_K.\n"
              "-p keeps weights plain. -c counts CPU time, which with -t 1 is usable on a busy machine.\n",
              stderr);
        return 2;
    }
    struct step_limits limits = {.max_tokens = KV_BLOCK_TOKENS, .max_context = KV_BLOCK_TOKENS};
    int32_t n_blocks = 0;
    for (int32_t i = 0; i < options.n_workloads; i++) {
        struct workload workload = options.workload[i];
        limits.max_tokens = MAX(limits.max_tokens, workload.n_sequences * workload.n_tokens);
        limits.max_spans = limits.max_logits = MAX(limits.max_spans, workload.n_sequences);
        limits.max_context = MAX(limits.max_context, workload.depth + workload.n_tokens);
        n_blocks = MAX(n_blocks, workload.n_sequences * blocks_of_one(workload));
    }
    struct rig rig;
    struct target target = {.open = cpu_backend_open, .instruction_set = options.config.instruction_set};
    struct program program = toy_program(TOY_LLAMA, options.shape, limits.max_context);
    rig_open(&rig, (struct rig_setup){&target, options.config, program, limits, .n_blocks = n_blocks});
    for (int32_t i = 1; options.type && i <= rig.program.n_weights; i++)
        options.weight_bytes +=
            i == rig.program.op->embed.tokens ? 0 : (double)rig_load_quantized(&rig, i, options.type);
    rig_fill_cache(&rig, 0.5f);
    puts(rig.backend->description);
    for (int32_t i = 0; i < options.n_workloads; i++)
        time_workload(&rig, &options, options.workload[i]);
    rig_close(&rig);
    return 0;
}
