/* Model families, as data: what their config keys and tensors are called, and which options of the one forward pass
 * they use. */
#pragma once

#include "kernels/backend.h"

/* A layer's four matrices. */
enum projection { PROJECTION_QKV, PROJECTION_ATTENDED, PROJECTION_UP, PROJECTION_DOWN, PROJECTION_COUNT };

/* What several families share. Module names lack ".weight" and ".bias". */
struct layout {
    struct {
        const char *n_layers, *d_model, *d_ffn, *n_heads, *max_context, *epsilon, *activation;
    } key;
    const char *activations[3]; /* spellings of the one activation; the first is the default */
    int32_t default_ffn_ratio;  /* to d_model, or 0 if the size must be given */
    float default_epsilon;

    const char *prefix; /* on every name but the head's, unless the model was saved without its head */
    const char *tokens, *final_norm;
    const char *positions; /* learned positions, or NULL for RoPE */
    const char *layers;    /* the names below follow this and the layer's number */
    const char *attention_norm, *mlp_norm, *query_norm, *key_norm;
    const char *projection[PROJECTION_COUNT][MATRIX_MAX_PARTS];
    const char *buffers[3]; /* endings of names that old checkpoints store and that are not weights */

    bool layer_norm;  /* with a bias; otherwise RMSNorm */
    bool gated;       /* SwiGLU; otherwise GELU */
    bool input_major; /* a layer's matrices are stored [input][output] */
};

struct bias_rule {
    bool always;
    const char *key; /* a config flag that turns it on, or NULL */
};

struct family {
    const char *model_type;
    const struct layout *layout;
    struct bias_rule bias[PROJECTION_COUNT];
    bool qk_norm;
    const char *window_switch; /* a config flag without which sliding_window means nothing, or NULL */

    /* What transformers assumes where config.json is silent. */
    int32_t default_context;
    int32_t default_head_dim; /* or 0 for d_model / n_heads */
    int32_t default_window;   /* or 0 */
    bool default_tied;
};

/* An unknown type's error lists the known ones. */
const struct family *family_find(struct str model_type, struct error *error);
