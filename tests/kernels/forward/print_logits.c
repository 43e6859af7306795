/* Prints the back end that this machine chooses, then the exact logits of toy models, for comparing two builds. */
#include <math.h>
#include <stdio.h>

#include "tests/kernels/forward/random_quantized.h"

/* Chunks from 1 token up reach every size of tile, and the end reaches a second split of keys. */
enum { LONGEST_CHUNK = 23, LENGTH = LONGEST_CHUNK * (LONGEST_CHUNK + 1) / 2 };

static void print_logits(struct backend_config config, enum toy_style style, struct toy_shape shape,
                         bool is_stored_quantized, bool describe)
{
    struct rig rig;
    rig_open(&rig, (struct rig_setup){
                       .target = &(struct target){.open = cpu_backend_open},
                       .config = config,
                       .program = toy_program(style, shape, LENGTH),
                       .limits = {LONGEST_CHUNK, 1, LONGEST_CHUNK, 0, LENGTH},
                       .n_blocks = divide_up(LENGTH, KV_BLOCK_TOKENS),
                       .n_states = 1,
                   });
    for (int32_t i = 1; is_stored_quantized && i <= rig.program.n_weights; i++)
        rig_load_quantized(&rig, i, &quantized_types[i % n_quantized_types]);
    if (describe)
        puts(rig.backend->description);
    const int32_t *blocks = rig_shuffled(&rig, rig.n_blocks);
    int32_t tokens[LENGTH];
    for (int32_t i = 0; i < LENGTH; i++)
        tokens[i] = random_below(&rig.random, shape.n_vocab);
    for (int32_t first = 0, count = 1; first < LENGTH; first += count++) {
        rig_add_span(&rig, tokens, blocks, first, count, 1)->save[0].n_tokens = count;
        rig_run(&rig);
        const float *logit = rig_logits(&rig, count);
        for (int32_t row = 0; row < count; row++) {
            printf("%s, style %d, position %d:", rig.backend->identity, style, first + row);
            for (int32_t i = 0; i < shape.n_vocab; i++, logit++) {
                assert_true(isfinite(*logit));
                printf(" %a", *logit);
            }
            putchar('\n');
        }
    }
    rig_close(&rig);
}

int main(void)
{
    static const struct toy_shape shapes[] = {
        [TOY_LLAMA] = {2, 24, 40, 3, 1, 16, 37}, [TOY_QWEN] = {1, 40, 24, 2, 1, 48, 20},
        [TOY_GPT2] = {1, 32, 72, 2, 2, 16, 20},  [TOY_MIXED] = {2, 24, 16, .n_vocab = 12},
        [TOY_SPARSE] = {4, 16, 8, 1, 1, 16, 12}, [TOY_HYBRID] = {4, 16, 8, 1, 1, 16, 12},
    };
    struct backend_config configs[] = {
        {.precision = PRECISION_FLOAT32},
        {.precision = PRECISION_BFLOAT16},
        {.precision = PRECISION_BFLOAT16, .quantization = QUANTIZATION_INT8, .has_int8_cache = true},
    };
    for (size_t i = 0; i < COUNT_OF(configs); i++)
        for (enum toy_style style = TOY_LLAMA; style <= TOY_HYBRID; style++) {
            configs[i].n_threads = 1;
            print_logits(configs[i], style, shapes[style], false, i == 0 && style == TOY_LLAMA);
        }
    struct backend_config config = {.n_threads = 1};
    for (config.precision = PRECISION_FLOAT32; config.precision <= PRECISION_BFLOAT16; config.precision++)
        print_logits(config, TOY_SPARSE, shapes[TOY_SPARSE], true, false);
    config = (struct backend_config){.n_threads = 1, .quantization = QUANTIZATION_INT4};
    print_logits(config, TOY_LLAMA, shapes[TOY_LLAMA], false, false);
    return 0;
}
