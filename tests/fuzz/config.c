/* The input is a config.json. What is accepted must give a sound program, which the same config gives again. */
#include "model/config.h"
#include "fuzz/support.h"

static void check(const json_t *root, const struct model_config *config)
{
    struct error error = {0};
    const struct program *program = &config->built.program;
    require(program_check(program, &error));
    require(program_vocab_size(program) == config->spec.n_vocab && program->n_caches <= config->spec.n_layers);
    require(config->max_context > 0 && config->max_context <= config->spec.n_positions);

    struct model_config *again = model_config_parse(root, (struct config_options){0}, &error);
    uint64_t hash = 0, hash_again = 1;
    require(again && model_config_check_same(config, again, config->max_context, &error));
    require(program_hash(program, &hash) && program_hash(&again->built.program, &hash_again) && hash == hash_again);
    model_config_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {0};
    json_t *root = json_input_parse(fuzz_input(data, size), SIZE_MAX, &error);
    struct model_config *config = root ? model_config_parse(root, (struct config_options){0}, &error) : NULL;
    if (config)
        check(root, config);
    else
        require_refusal(&error);
    model_config_free(config);
    json_decref(root);
    return 0;
}
