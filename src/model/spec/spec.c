#include "model/spec/spec.h"

#include <assert.h>

#include "kernels/program.h"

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

/* The size may be a default, or follow from other keys, so the message gives the size and not the file's text. */
static void require(struct keys keys, bool holds, const char *key, int32_t size, const char *reason, int32_t number)
{
    json_t *value = holds ? NULL : json_integer(size);
    if (!holds)
        keys_refuse(keys, key, value, "%s %d", reason, number);
    json_decref(value);
}

int32_t read_width(struct keys keys, const char *key, int32_t fallback)
{
    int32_t width = keys_size(keys, key, fallback, MAX_WIDTH);
    require(keys, width % WIDTH_MULTIPLE == 0, key, width, "it must be a multiple of", WIDTH_MULTIPLE);
    return width;
}

int32_t read_head_dim(struct keys keys, int32_t fallback)
{
    int32_t size = keys_size(keys, "head_dim", MAX(fallback, 1), MAX_WIDTH);
    require(keys, size <= MAX_HEAD_DIM, "head_dim", size, "it may be at most", MAX_HEAD_DIM);
    require(keys, size % HEAD_DIM_MULTIPLE == 0, "head_dim", size, "it must be a multiple of", HEAD_DIM_MULTIPLE);
    return size;
}

int32_t read_kv_heads(struct keys keys, int32_t n_heads)
{
    const char *key = "num_key_value_heads";
    int32_t count = keys_is_null(keys, key) ? n_heads : keys_size(keys, key, n_heads, MAX_HEADS);
    require(keys, n_heads % count == 0, key, count, "it must divide the number of attention heads,", n_heads);
    return count;
}

int32_t read_window(struct keys keys, int32_t fallback)
{
    const char *key = "sliding_window";
    bool has_window = keys_get(keys, key) || (fallback > 0 && !keys_is_null(keys, key));
    return has_window ? keys_size(keys, key, fallback, INT32_MAX) : 0;
}

bool read_layer_slides(struct keys keys, int32_t layer, bool fallback)
{
    const json_t *types = keys_get(keys, "layer_types");
    return types ? json_is_text(json_array_get(types, layer), "sliding_attention") : fallback;
}
