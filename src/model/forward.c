/* The one forward pass, for every family and every back end. */
#include "model/weights.h"

static void normalize(const struct model *model, struct backend *backend, const struct norm_weights *weights,
                      enum activation output)
{
    const struct model_config *config = &model->config;
    struct norm_op op = {output, config->family->layout->layer_norm, config->epsilon, weights->weight, weights->bias};
    backend->ops->norm(backend, &op);
}

static void project(struct backend *backend, enum activation input, const struct linear_weights *weights,
                    enum epilogue epilogue, enum activation output)
{
    backend->ops->linear(backend, &(struct linear_op){input, output, epilogue, weights->matrix, weights->bias});
}

void model_forward(const void *opaque, struct backend *backend)
{
    const struct model *model = opaque;
    const struct model_config *config = &model->config;
    enum epilogue nonlinearity = config->family->layout->gated ? EPILOGUE_SWIGLU : EPILOGUE_GELU;

    backend->ops->embed(backend, &(struct embed_op){model->tokens, model->positions});
    for (int32_t i = 0; i < config->shape.n_layers; i++) {
        const struct layer_weights *layer = &model->layers[i];
        struct store_kv_op store = {i, layer->query_norm, layer->key_norm, config->epsilon, model->rope_frequencies};
        struct attend_op attend = {i, config->attention_scale / (float)(config->scale_by_layer ? i + 1 : 1)};

        normalize(model, backend, &layer->attention_norm, ACTIVATION_NORMED);
        project(backend, ACTIVATION_NORMED, &layer->projection[PROJECTION_QKV], EPILOGUE_STORE, ACTIVATION_QKV);
        backend->ops->store_kv(backend, &store);
        backend->ops->attend(backend, &attend);
        project(backend, ACTIVATION_ATTENDED, &layer->projection[PROJECTION_ATTENDED], EPILOGUE_ADD,
                ACTIVATION_RESIDUAL);

        normalize(model, backend, &layer->mlp_norm, ACTIVATION_NORMED);
        project(backend, ACTIVATION_NORMED, &layer->projection[PROJECTION_UP], nonlinearity, ACTIVATION_HIDDEN);
        project(backend, ACTIVATION_HIDDEN, &layer->projection[PROJECTION_DOWN], EPILOGUE_ADD, ACTIVATION_RESIDUAL);
    }
    normalize(model, backend, &model->final_norm, ACTIVATION_FINAL);
    project(backend, ACTIVATION_FINAL, &model->head, EPILOGUE_STORE, ACTIVATION_LOGITS);
}
