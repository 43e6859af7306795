/* Times a checkpoint's forward pass on the CUDA back end: from the host's call to its return, without the sampler. */
#include <stdio.h>
#include <time.h>

#include "bench/gpu/timing.h"
#include "kernels/cuda_module.h"
#include "model/model.h"
#include "tests/kernels/forward/rig.h"

enum { MAX_SHAPES = 16, MAX_COUNT = 1 << 14, MAX_DEPTH = 1 << 17 };

struct shape {
    int32_t n_sequences, n_tokens, depth, n_blocks_each;
};

static bool parse_shape(const char *text, struct shape *shape)
{
    char sequences[8], tokens[8], depth[8], rest;
    if (sscanf(text, "%7[0-9]x%7[0-9]@%7[0-9]%c", sequences, tokens, depth, &rest) != 3)
        return false;
    *shape = (struct shape){parse_count(sequences, MAX_COUNT), parse_count(tokens, MAX_COUNT),
                            parse_count(depth, MAX_DEPTH), 0};
    shape->n_blocks_each = divide_up(shape->depth + shape->n_tokens, KV_BLOCK_TOKENS);
    return shape->n_sequences && shape->n_tokens && (shape->depth || strcmp(depth, "0") == 0);
}

static double time_shape(struct rig *rig, struct shape shape, int32_t n_rounds)
{
    const int32_t *blocks = rig_shuffled(rig, rig->n_blocks);
    double seconds[N_WARM_ROUNDS + MAX_ROUNDS];
    for (int32_t round = 0; round < N_WARM_ROUNDS + n_rounds; round++) {
        struct step *step = &rig->step;
        for (int32_t i = 0; i < shape.n_sequences; i++) {
            rig_add_span(rig, NULL, blocks + i * shape.n_blocks_each, shape.depth, shape.n_tokens, 0);
            step->logit_token[step->n_logits++] = step->n_tokens - 1;
        }
        for (int32_t i = 0; i < step->n_tokens; i++)
            step->token[i] = random_below(&rig->random, program_vocab_size(rig->config.program));
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        rig_run(rig);
        clock_gettime(CLOCK_MONOTONIC, &end);
        seconds[round] = (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
    }
    return median_after_warm_up(seconds, n_rounds);
}

static int complain(const char *message)
{
    fprintf(stderr, "forward_time: %s\n", message);
    return 1;
}

int main(int argc, char **argv)
{
    const char *usage = "the arguments are ROUNDS pinned|unpinned|int4 FOLDER SEQUENCESxTOKENS@DEPTH...";
    int32_t n_shapes = argc - 4, n_blocks = 0;
    if (n_shapes < 1 || n_shapes > MAX_SHAPES || !parse_count(argv[1], MAX_ROUNDS) ||
        (strcmp(argv[2], "pinned") != 0 && strcmp(argv[2], "unpinned") != 0 && strcmp(argv[2], "int4") != 0))
        return complain(usage);
    struct shape shape[MAX_SHAPES];
    struct step_limits limits = {KV_BLOCK_TOKENS, .max_top = 1};
    for (int32_t i = 0; i < n_shapes; i++) {
        if (!parse_shape(argv[4 + i], &shape[i]))
            return complain(usage);
        limits.max_tokens = MAX(limits.max_tokens, shape[i].n_sequences * shape[i].n_tokens);
        limits.max_spans = limits.max_logits = MAX(limits.max_spans, shape[i].n_sequences);
        limits.max_context = MAX(limits.max_context, shape[i].n_blocks_each * KV_BLOCK_TOKENS);
        n_blocks = MAX(n_blocks, shape[i].n_sequences * shape[i].n_blocks_each);
    }

    struct error error = {0};
    struct model_config *config = model_config_load(argv[3], (struct config_options){0}, &error);
    if (!config)
        return complain(error.message);
    struct target target = {.open = strcmp(argv[2], "unpinned") == 0 ? cuda_backend_open_unpinned : cuda_backend_open};
    struct rig rig;
    struct rig_setup setup = {&target, .config.precision = PRECISION_BFLOAT16, .limits = limits, .n_blocks = n_blocks};
    setup.config.quantization = strcmp(argv[2], "int4") == 0 ? QUANTIZATION_INT4 : QUANTIZATION_NONE;
    rig_open_bare(&rig, setup, &config->built.program);
    struct model *model = model_load(argv[3], config, rig.backend, &error);
    if (!model)
        return complain(error.message);
    rig.bound = *model_program(model);
    rig_fill_cache(&rig, 2); /* a GPU draws less power, and so runs faster, on constant data */
    for (int32_t i = 0; i < n_shapes; i++)
        printf("%s %.9f\n", argv[4 + i], time_shape(&rig, shape[i], parse_count(argv[1], MAX_ROUNDS)));
    model_free(model);
    rig_close(&rig);
    model_config_free(config);
    return 0;
}
