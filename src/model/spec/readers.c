#include "model/spec/readers.h"

#include <float.h>
#include <math.h>

#include "kernels/program.h"

/* The size may be a default, or follow from other keys, so the message gives the size and not the file's text. */
static void require(struct keys keys, bool holds, const char *key, int32_t size, const char *reason, int32_t number)
{
    json_t *value = holds ? NULL : json_integer(size);
    if (!holds)
        keys_refuse(keys, key, value, "%s %d", reason, number);
    json_decref(value);
}

static int32_t check_multiple(struct keys keys, const char *key, int32_t size, int32_t multiple, int32_t limit)
{
    require(keys, size <= limit, key, size, "it may be at most", limit);
    require(keys, size % multiple == 0, key, size, "it must be a multiple of", multiple);
    return size;
}

int32_t read_width(struct keys keys, const char *key, int32_t fallback)
{
    return check_multiple(keys, key, keys_size(keys, key, fallback, MAX_WIDTH), WIDTH_MULTIPLE, MAX_WIDTH);
}

int32_t read_head_dim(struct keys keys, const char *key, int32_t fallback)
{
    return check_multiple(keys, key, keys_size(keys, key, fallback, MAX_WIDTH), HEAD_DIM_MULTIPLE, MAX_HEAD_DIM);
}

int32_t read_scan_dim(struct keys keys, const char *key, int32_t fallback)
{
    bool is_derived = json_is_text(keys_get(keys, key), "auto");
    int32_t size = is_derived ? MAX(fallback, 1) : keys_size(keys, key, fallback, MAX_WIDTH);
    return check_multiple(keys, key, size, HEAD_DIM_MULTIPLE, MAX_SCAN_DIM);
}

int32_t read_taps(struct keys keys, const char *key, int32_t fallback)
{
    int32_t count = keys_size(keys, key, fallback, MAX_TAPS);
    require(keys, count >= 2, key, count, "it must be at least", 2);
    return count;
}

int32_t read_divisor(struct keys keys, const char *key, int32_t fallback, int32_t whole)
{
    int32_t count = keys_size(keys, key, fallback, MAX_HEADS);
    require(keys, whole % count == 0, key, count, "it must divide", whole);
    return count;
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
    bool has_window =
        keys_get(keys, key) || ((fallback > 0 || keys_has_default(keys, key)) && !keys_is_null(keys, key));
    return has_window ? keys_size(keys, key, fallback, INT32_MAX) : 0;
}

/* transformers writes infinity as a bare word, or as an object that holds the word. */
void read_step_limits(struct keys keys, struct recurrent_spec *mamba)
{
    const json_t *limits = keys_get(keys, "time_step_limit"), *upper = json_array_get(limits, 1);
    if (!limits)
        return;
    double least = json_number_value(json_array_get(limits, 0));
    double most = json_is_text(json_object_get(upper, "__float__"), "Infinity") ? INFINITY : json_number_value(upper);
    if (json_array_size(limits) != 2 || least < 0 || least > FLT_MAX || most < FLT_MIN || most < least) {
        keys_refuse(keys, "time_step_limit", limits, "it must be two ascending numbers, from 0 up");
        return;
    }
    mamba->least_step = least >= FLT_MIN ? (float)least : 0;
    mamba->most_step = most <= FLT_MAX ? (float)most : 0;
}

void expect_silu(struct keys keys, const char *key)
{
    keys_expect(keys, key, (const char *const[]){"silu", "swish", NULL});
}

void expect_gelu(struct keys keys, const char *key)
{
    keys_expect(keys, key, (const char *const[]){"gelu_pytorch_tanh", "gelu_new", "gelu_fast", NULL});
}

const json_t *read_layer_entry(struct keys keys, const char *key, int32_t layer)
{
    const json_t *list = keys_get(keys, key), *entry = json_array_get(list, layer);
    if (list && !entry)
        keys_refuse(keys, key, list, "it must be a list with an entry for each layer");
    return entry;
}

bool read_layer_slides(struct keys keys, int32_t layer, bool fallback)
{
    const json_t *type = read_layer_entry(keys, "layer_types", layer);
    return type ? json_is_text(type, "sliding_attention") : fallback;
}

bool read_layer_is_recurrent(struct keys keys, int32_t layer, bool fallback)
{
    const json_t *type = read_layer_entry(keys, "layer_types", layer);
    return type ? json_is_text(type, "linear_attention") || json_is_text(type, "mamba") || json_is_text(type, "conv")
                : fallback;
}

bool read_layer_is_listed(struct keys keys, const char *key, int32_t layer, bool fallback)
{
    const json_t *list = keys_get(keys, key);
    if (list && (!json_is_array(list) || json_array_size(list) > MAX_LAYERS))
        keys_refuse(keys, key, list, "it must be a list of layers' numbers");
    for (size_t i = 0; i < MIN(json_array_size(list), MAX_LAYERS); i++)
        if (json_is_number(json_array_get(list, i)) && json_number_value(json_array_get(list, i)) == layer)
            return true;
    return !list && fallback;
}

static struct rope_request request_for(struct model_spec *spec, int32_t head_dim)
{
    return (struct rope_request){head_dim, spec->n_positions, spec->asked_context, .arena = &spec->arena};
}

static int32_t as_context(double n_positions)
{
    return (int32_t)fmin(fmax(n_positions, 1), MAX_POSITIONS);
}

/* The usual contexts are vLLM's. Past YaRN's, the operator may ask for all that the factor reaches. */
struct rope read_model_rope(struct keys keys, struct model_spec *spec, int32_t head_dim)
{
    struct rope rope = read_rope(keys, request_for(spec, head_dim));
    if (rope.scaling == ROPE_LINEAR) {
        spec->n_positions = MAX(spec->n_positions, as_context((double)spec->n_positions * rope.factor));
    } else if (rope.scaling == ROPE_YARN) {
        spec->usual_context = spec->n_positions;
        spec->n_positions = MAX(spec->n_positions, as_context((double)rope.original_context * rope.factor));
    } else if (rope.scaling == ROPE_LONG) {
        spec->usual_context = as_context(rope.original_context);
    }
    return rope;
}

void read_window_and_rope(struct keys keys, struct model_spec *spec, int32_t layer, bool slides, const char *theta_key)
{
    struct attention_spec *attention = spec_attention(spec, layer);
    struct rope_request request = request_for(spec, attention->head_dim);
    request.layer_type = slides ? "sliding_attention" : "full_attention";
    request.theta_key = slides ? theta_key : NULL;
    request.is_unscaled = slides;
    attention->rope = read_rope(keys, request);
    int32_t window = read_window(keys, 0);
    attention->window = slides ? window : 0;
    if (attention->rope.scaling == ROPE_LONG)
        keys_refuse(keys, "rope_type", NULL, "longrope is not supported for this model_type");
}

struct experts_spec read_experts(struct keys keys, const char *count_key, const char *width_key)
{
    struct experts_spec experts = {
        .n_experts = keys_size(keys, count_key, REQUIRED, MAX_EXPERTS),
        .module = "mlp.experts",
        .expert = {read_width(keys, width_key, REQUIRED), MLP_SWIGLU, .up.names = {"gate_proj", "up_proj"},
                   .down.names = {"down_proj"}},
        .stacked = {.up = "gate_up_proj", .down = "down_proj"},
        .router.linear.names = {"mlp.gate"},
    };
    experts.n_chosen = keys_size(keys, "num_experts_per_tok", REQUIRED, experts.n_experts);
    return experts;
}
