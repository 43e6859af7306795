#include "tests/kernels/forward/toy_model.h"

#include <math.h>
#include <stdlib.h>

struct toy_layer {
    struct norm_op attention_norm, ffn_norm;
    struct linear_op qkv, attention_out, ffn_in, ffn_out;
    struct store_kv_op store_kv;
    struct attend_op attend;
};

struct toy_model {
    struct embed_op embed;
    struct norm_op final_norm;
    struct linear_op head;
    int32_t n_layers;
    struct toy_layer layer[];
};

static struct matrix *random_matrix(struct rig *rig, int32_t n_outputs, int32_t n_inputs, bool gated)
{
    size_t count = (size_t)n_outputs * n_inputs;
    float *values = malloc(2 * count * sizeof *values), scale = 3.0f / sqrtf((float)n_inputs);
    assert_non_null(values);
    struct matrix_source source = {.n_parts = gated ? 2 : 1, .gated = gated};
    for (size_t i = 0; i < source.n_parts * count; i++)
        values[i] = random_signed(&rig->random) * scale;
    for (int32_t i = 0; i < source.n_parts; i++)
        source.part[i] = (struct host_tensor){values + i * count, DTYPE_FLOAT32, n_outputs, n_inputs, n_inputs, 1};
    struct matrix *matrix = rig_matrix(rig, &source);
    free(values);
    return matrix;
}

static struct vector *random_vector(struct rig *rig, int32_t count)
{
    return rig_vector(rig, rig_random(rig, count, 1.5f), count);
}

static struct norm_op random_norm(struct rig *rig, enum toy_style style, enum activation output)
{
    struct norm_op op = {output, style == TOY_GPT2, 1e-5f, random_vector(rig, rig->config.shape.d_model), NULL};
    if (style == TOY_GPT2)
        op.bias = random_vector(rig, rig->config.shape.d_model);
    return op;
}

static struct linear_op random_linear(struct rig *rig, enum toy_style style, enum activation input,
                                      enum activation output, enum epilogue epilogue)
{
    int32_t n_inputs = activation_width(&rig->config.shape, input);
    int32_t n_outputs = activation_width(&rig->config.shape, output);
    struct matrix *matrix = random_matrix(rig, n_outputs, n_inputs, epilogue == EPILOGUE_SWIGLU);
    return (struct linear_op){input, output, epilogue, matrix,
                              style == TOY_GPT2 ? random_vector(rig, n_outputs) : NULL};
}

static struct vector *rope_frequencies(struct rig *rig)
{
    int32_t count = rig->config.shape.head_dim / 2;
    float *values = rig_alloc(rig, count, sizeof *values);
    for (int32_t i = 0; i < count; i++)
        values[i] = powf(10000.0f, -(float)i / (float)count);
    return rig_vector(rig, values, count);
}

static void load_layer(struct rig *rig, enum toy_style style, int32_t index, const struct vector *frequencies,
                       struct toy_layer *layer)
{
    int32_t head_dim = rig->config.shape.head_dim;
    layer->attention_norm = random_norm(rig, style, ACTIVATION_NORMED);
    layer->qkv = random_linear(rig, style, ACTIVATION_NORMED, ACTIVATION_QKV, EPILOGUE_STORE);
    layer->store_kv = (struct store_kv_op){.layer = index, .epsilon = 1e-6f, .rope_frequencies = frequencies};
    if (style == TOY_QWEN) {
        layer->store_kv.query_norm = random_vector(rig, head_dim);
        layer->store_kv.key_norm = random_vector(rig, head_dim);
    }
    layer->attend = (struct attend_op){index, 1.0f / sqrtf((float)head_dim)};
    layer->attention_out = random_linear(rig, style, ACTIVATION_ATTENDED, ACTIVATION_RESIDUAL, EPILOGUE_ADD);
    layer->ffn_norm = random_norm(rig, style, ACTIVATION_NORMED);
    layer->ffn_in = random_linear(rig, style, ACTIVATION_NORMED, ACTIVATION_HIDDEN,
                                  style == TOY_GPT2 ? EPILOGUE_GELU : EPILOGUE_SWIGLU);
    layer->ffn_out = random_linear(rig, style, ACTIVATION_HIDDEN, ACTIVATION_RESIDUAL, EPILOGUE_ADD);
}

const struct toy_model *toy_model_load(struct rig *rig, enum toy_style style)
{
    const struct model_shape *shape = &rig->config.shape;
    struct toy_model *model = rig_alloc(rig, 1, sizeof *model + shape->n_layers * sizeof(struct toy_layer));
    rig->random = style;
    model->n_layers = shape->n_layers;
    model->embed.tokens = random_matrix(rig, shape->n_vocab, shape->d_model, false);
    if (style == TOY_GPT2)
        model->embed.positions = random_matrix(rig, rig->limits.max_context, shape->d_model, false);
    const struct vector *frequencies = style == TOY_GPT2 ? NULL : rope_frequencies(rig);
    for (int32_t i = 0; i < shape->n_layers; i++)
        load_layer(rig, style, i, frequencies, &model->layer[i]);
    model->final_norm = random_norm(rig, style, ACTIVATION_FINAL);
    model->head = (struct linear_op){ACTIVATION_FINAL, ACTIVATION_LOGITS, EPILOGUE_STORE, model->embed.tokens, NULL};
    return model;
}

void toy_forward(const void *model, struct backend *backend)
{
    const struct toy_model *toy = model;
    const struct backend_ops *ops = backend->ops;
    ops->embed(backend, &toy->embed);
    for (const struct toy_layer *layer = toy->layer; layer < toy->layer + toy->n_layers; layer++) {
        ops->norm(backend, &layer->attention_norm);
        ops->linear(backend, &layer->qkv);
        ops->store_kv(backend, &layer->store_kv);
        ops->attend(backend, &layer->attend);
        ops->linear(backend, &layer->attention_out);
        ops->norm(backend, &layer->ffn_norm);
        ops->linear(backend, &layer->ffn_in);
        ops->linear(backend, &layer->ffn_out);
    }
    ops->norm(backend, &toy->final_norm);
    ops->linear(backend, &toy->head);
}
