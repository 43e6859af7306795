/* write_logits FOLDER float32|bfloat16 none|int8|int4 [INSTRUCTION_SET]: reads int32 tokens, one sequence, from the
 * standard input and writes the float32 logits of every position to the standard output. The build sets OPEN_BACKEND.
 */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda_module.h"
#include "model/model.h"

enum { MAX_TOKENS = 512 };

static bool write_logits(struct backend *backend, const struct bound_program *bound, struct error *error)
{
    int32_t n_vocab = program_vocab_size(bound->program);
    int32_t tokens[MAX_TOKENS], ascending[MAX_TOKENS];
    int32_t count = (int32_t)fread(tokens, sizeof *tokens, MAX_TOKENS, stdin);
    if (count == 0 || getchar() != EOF)
        return fail_as(error, ERROR_INVALID, "give from 1 to %d tokens", MAX_TOKENS);
    for (int32_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= n_vocab)
            return fail_as(error, ERROR_INVALID, "%d is not a token", tokens[i]);
        ascending[i] = i;
    }
    struct step step = {
        .n_tokens = count,
        .token = tokens,
        .n_spans = 1,
        .span = &(struct span){.n_tokens = count},
        .n_table_blocks = divide_up(count, KV_BLOCK_TOKENS),
        .n_logits = count,
    };
    step.window_slot = step.window_table = ascending;
    step.position = step.kv_slot = step.block_table = step.logit_token = ascending;

    float *logits = calloc((size_t)count * n_vocab, sizeof *logits);
    if (!logits)
        return fail_no_memory(error);
    const struct backend_ops *ops = backend->ops;
    bool done =
        ops->reserve(backend, &(struct step_limits){count, 1, count, 0, count},
                     (struct pools){.n_blocks = step.n_table_blocks, .n_window_blocks = step.n_table_blocks}, error) &&
        ops->run(backend, bound, &step, error) &&
        ops->read_value(backend, bound->program->logits, logits, count, error) &&
        (fwrite(logits, n_vocab * sizeof *logits, count, stdout) == (size_t)count ||
         fail_as(error, ERROR_SYSTEM, "the logits could not be written"));
    free(logits);
    return done;
}

static bool run(const char *folder, struct backend_config settings, struct error *error)
{
    struct model_config *config = model_config_load(folder, (struct config_options){0}, error);
    if (!config)
        return false;
    settings.program = &config->built.program;
    struct backend *backend = OPEN_BACKEND(&settings, error);
    struct model *model = backend ? model_load(folder, config, backend, error) : NULL;
    bool done = model && write_logits(backend, model_program(model), error);
    model_free(model);
    if (backend)
        backend->ops->close(backend);
    model_config_free(config);
    return done;
}

int main(int argc, char **argv)
{
    if (argc != 4 && argc != 5) {
        fputs("usage: write_logits FOLDER float32|bfloat16 none|int8|int4 [INSTRUCTION_SET] <TOKENS >LOGITS\n", stderr);
        return 2;
    }
    struct backend_config settings = {
        .precision = strcmp(argv[2], "float32") == 0 ? PRECISION_FLOAT32 : PRECISION_BFLOAT16,
        .quantization = strcmp(argv[3], "int8") == 0   ? QUANTIZATION_INT8
                        : strcmp(argv[3], "int4") == 0 ? QUANTIZATION_INT4
                                                       : QUANTIZATION_NONE,
        .has_int8_cache = strcmp(argv[3], "int8-cache") == 0, /* with the weights left as they are */
        .instruction_set = argv[4],
    };
    struct error error;
    if (run(argv[1], settings, &error))
        return 0;
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
