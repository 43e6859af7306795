#include "model/spec/spec.h"

#include <assert.h>

void spec_repeat_layer(struct keys keys, struct model_spec *spec, int32_t count, struct layer_spec layer)
{
    spec->layer = arena_alloc(&spec->arena, count, sizeof *spec->layer);
    spec->n_layers = spec->layer ? count : 0;
    if (!spec->layer)
        keys_fail_no_memory(keys);
    for (int32_t i = 0; i < spec->n_layers; i++)
        spec->layer[i] = layer;
}

static struct sublayer_spec *find_sublayer(struct layer_spec *layer, enum sublayer_kind kind)
{
    struct sublayer_spec *sublayer = layer->sublayer;
    while (sublayer->kind != kind && sublayer + 1 < layer->sublayer + MAX_SUBLAYERS)
        sublayer++;
    assert(sublayer->kind == kind);
    return sublayer;
}

struct attention_spec *spec_attention(const struct model_spec *spec, int32_t layer)
{
    return &find_sublayer(&spec->layer[layer], SUBLAYER_ATTENTION)->attention;
}

struct mlp_spec *spec_mlp(const struct model_spec *spec, int32_t layer)
{
    return &find_sublayer(&spec->layer[layer], SUBLAYER_MLP)->mlp;
}

void spec_set_experts(struct model_spec *spec, int32_t layer, struct experts_spec experts)
{
    struct sublayer_spec *sublayer = find_sublayer(&spec->layer[layer], SUBLAYER_MLP);
    sublayer->kind = SUBLAYER_EXPERTS;
    sublayer->experts = experts;
}

void spec_set_recurrent(struct model_spec *spec, int32_t layer, enum sublayer_kind kind,
                        struct recurrent_spec recurrent)
{
    struct sublayer_spec *sublayer = find_sublayer(&spec->layer[layer], SUBLAYER_ATTENTION);
    sublayer->kind = kind;
    sublayer->recurrent = recurrent;
}

struct norm_spec spec_norm(const struct model_spec *spec, const char *name)
{
    struct norm_spec norm = spec->final_norm;
    norm.name = name;
    return norm;
}

void spec_set_norms_add_one(struct model_spec *spec, bool adds_one)
{
    spec->final_norm.adds_one = adds_one;
    for (int32_t i = 0; i < spec->n_layers; i++)
        for (int j = 0; j < MAX_SUBLAYERS; j++)
            spec->layer[i].sublayer[j].norm.adds_one = spec->layer[i].sublayer[j].post_norm.adds_one = adds_one;
}
