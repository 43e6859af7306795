/* What a family says of a model: each layer as a list of sublayers, with their sizes, settings and tensor names. It
 * names no op and no device. Names are of modules, so they lack ".weight" and ".bias", and they are string literals. */
#pragma once

#include "base/arena.h"
#include "model/spec/rope.h"

/* Far above real models, and low enough that widths fit int32_t and positions are exact as floats. */
enum {
    MAX_LAYERS = 1 << 10,
    MAX_HEADS = 1 << 10,
    MAX_WIDTH = 1 << 18,
    MAX_VOCAB = 1 << 22,
    MAX_POSITIONS = 1 << 24,
};

enum { MAX_SUBLAYERS = 2, MAX_MODULES = 3 };

struct norm_spec {
    const char *name;   /* NULL where there is no norm */
    bool is_layer_norm; /* with a bias; otherwise RMSNorm */
    float epsilon;
};

/* One matrix, stored as one module or stacked from several. */
struct linear_spec {
    const char *names[MAX_MODULES];
    bool has_bias;
};

struct attention_spec {
    int32_t n_heads, n_kv_heads, head_dim;
    float scale;    /* of the scores */
    int32_t window; /* the positions that a query sees, or 0 for all */
    struct rope rope;
    struct linear_spec qkv, output;
    struct norm_spec query_norm, key_norm; /* RMSNorm of each head: both or neither */
};

enum mlp_activation {
    ACTIVATION_GELU,   /* its tanh form */
    ACTIVATION_SWIGLU, /* `up` is the gate and then the up projection */
};

struct mlp_spec {
    int32_t width;
    enum mlp_activation activation;
    struct linear_spec up, down;
};

enum sublayer_kind { SUBLAYER_NONE, SUBLAYER_ATTENTION, SUBLAYER_MLP };

/* residual += residual_scale * sublayer(norm(residual)) */
struct sublayer_spec {
    enum sublayer_kind kind;
    struct norm_spec norm;
    float residual_scale;
    union {
        struct attention_spec attention;
        struct mlp_spec mlp;
    };
};

struct layer_spec {
    struct sublayer_spec sublayer[MAX_SUBLAYERS];
};

/* How a checkpoint names what is outside the layers. */
struct checkpoint_style {
    const char *prefix; /* on every name but the head's, unless the model was saved without its head */
    const char *layers; /* a sublayer's names follow this and the layer's number */
    const char *tokens, *head;
    const char *positions;  /* learned positions, or NULL */
    const char *buffers[3]; /* endings of names that old checkpoints store and that are not weights */
    bool is_input_major;    /* the layers' matrices are stored [input][output] */
};

struct model_spec {
    const struct checkpoint_style *style;
    int32_t n_vocab; /* rows of logits, which may exceed the tokenizer's ids */
    int32_t d_model;
    int32_t n_positions; /* the context before any window limits it; the rows of a learned position table */
    float embedding_scale, logit_scale;
    struct norm_spec final_norm;
    bool is_tied; /* the embedding and the head may stand in for each other */

    int32_t n_layers;
    struct layer_spec *layer; /* [n_layers], in the arena */
    struct arena arena;
};

/* Gives the model `count` copies of a layer, which a family may then change one by one. */
void spec_repeat_layer(struct keys keys, struct model_spec *spec, int32_t count, struct layer_spec layer);

/* A layer's first sublayer of the kind. It must have one. */
struct attention_spec *spec_attention(const struct model_spec *spec, int32_t layer);
struct mlp_spec *spec_mlp(const struct model_spec *spec, int32_t layer);

/* Readers for what many families spell alike. Each refuses a size that no kernel takes, by its key. */

int32_t read_width(struct keys keys, const char *key, int32_t fallback);
int32_t read_head_dim(struct keys keys, int32_t fallback);
int32_t read_kv_heads(struct keys keys, int32_t n_heads);
/* `sliding_window`, or 0 for none. Here null differs from absent: it overrides the fallback. */
int32_t read_window(struct keys keys, int32_t fallback);
/* Whether `layer_types` gives a layer a window; `fallback` where there is no such list. */
bool read_layer_slides(struct keys keys, int32_t layer, bool fallback);
