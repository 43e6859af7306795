/* The input is a config.json. What is accepted must be a shape that the kernels take. */
#include <math.h>

#include "fuzz/support.h"
#include "model/config.h"

static void check(const struct model_config *config)
{
    const struct model_shape *shape = &config->shape;
    require(shape->n_vocab > 0 && shape->n_layers > 0 && shape->d_model > 0 && shape->d_ffn > 0);
    require(shape->d_model % 8 == 0 && shape->d_ffn % 8 == 0);
    require(shape->head_dim > 0 && shape->head_dim % 16 == 0 && shape->head_dim <= MODEL_MAX_HEAD_DIM);
    require(shape->n_kv_heads > 0 && shape->n_heads % shape->n_kv_heads == 0);
    require(config->max_context > 0 && config->max_context <= config->n_positions);
    require(isnormal(config->epsilon) && isnormal(config->attention_scale));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {0};
    struct model_config config;
    json_t *root = json_input_parse(fuzz_input(data, size), SIZE_MAX, &error);
    if (root && model_config_parse(root, &config, &error))
        check(&config);
    else
        require_refusal(&error);
    json_decref(root);
    return 0;
}
