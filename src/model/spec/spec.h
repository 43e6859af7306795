/* What a family says of a model: each layer as a list of sublayers, with their sizes, settings and tensor names. It
 * names no op and no device. Names are of modules, so they lack ".weight" and ".bias", unless they are said to be a
 * tensor's. All are string literals. */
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
    MAX_STACKED = 1 << 16, /* experts, or heads of latent attention, in all layers together */
};

enum { MAX_SUBLAYERS = 3, MAX_MODULES = 3 };

struct norm_spec {
    const char *name;   /* NULL where there is no norm */
    bool is_layer_norm; /* with a bias; otherwise RMSNorm */
    float epsilon;
    bool adds_one;     /* to its weights */
    bool names_tensor; /* and not a module */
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
    bool norms_span_heads;                 /* one norm covers all the queries, and one all the keys */
    bool normalizes_values;
    bool is_gated; /* the queries' module holds each head's query and then a gate for its output */
    bool shares_kv;
    int32_t kv_layer;   /* the earlier one whose keys and values it then reads */
    float soft_cap;     /* or 0 */
    const char *sinks;  /* a tensor, or NULL */
    float query_growth; /* or 0; as in a `store_kv_op` */
    int32_t growth_period;
};

/* Attention whose keys and values all follow from one short vector. A head's query is a plain part and then a RoPE
 * part. */
struct latent_spec {
    const char *module; /* the names inside it are DeepSeek's */
    int32_t n_heads, plain_dim, rope_dim, value_dim;
    int32_t latent_dim, query_rank; /* the second is 0 if queries come straight from the input */
    float scale, epsilon;
    bool has_bias;
    struct rope rope;
};

/* For the gated ones, `up` is the gate and then the up projection. GELU has its tanh form. */
enum mlp_activation { MLP_GELU, MLP_SWIGLU, MLP_GEGLU, MLP_CLAMPED_SWIGLU, MLP_SQUARED_RELU };

struct mlp_spec {
    int32_t width;
    enum mlp_activation activation;
    struct linear_spec up, down;
    float limit, alpha; /* of a clamped SwiGLU */
};

/* The settings after `logit_scale` are those of a `route_op`. A scale of 0 stands for 1. */
struct router_spec {
    struct linear_spec linear;
    struct norm_spec norm; /* of the residual, where the router does not read the sublayer's input */
    float logit_scale;
    bool is_sigmoid, renormalizes;
    int32_t n_groups, n_open_groups;
    float scale;
    const char *correction, *expert_scales; /* tensors, or NULL */
};

/* Tensors that hold all the experts, within their module. The biases may be NULL. */
struct stacked_spec {
    const char *up, *down, *up_bias, *down_bias;
    bool is_input_major;
    bool is_interleaved; /* gates and ups take turns */
};

struct experts_spec {
    int32_t n_experts, n_chosen;
    struct router_spec router;
    const char *module;
    struct mlp_spec expert; /* its names follow the module's and a number. It has none if experts are always stacked */
    struct stacked_spec stacked;

    int32_t latent_width; /* 0, or the experts work between two projections */
    struct linear_spec to_latent, from_latent;

    struct mlp_spec shared;  /* every token goes through it; none if its width is 0 */
    const char *shared_gate; /* a module of one output, or NULL */

    /* Where the two kinds stand apart: the routed ones' own norm of the residual, and a norm on each kind's output. */
    struct norm_spec own_norm, routed_norm, shared_norm;
};

/* A short convolution, which needs only the first four, or a scan that follows one. */
struct recurrent_spec {
    const char *module;
    int32_t n_taps;
    bool has_bias, has_conv_bias;
    int32_t n_heads, n_key_heads, key_dim, value_dim; /* for Mamba-2: heads, groups, state size and head size */
    float least_step, most_step;
    float epsilon;
    bool is_fused; /* the delta rule's inputs are in two modules, not four */
};

enum sublayer_kind {
    SUBLAYER_NONE,
    SUBLAYER_ATTENTION,
    SUBLAYER_LATENT_ATTENTION,
    SUBLAYER_MLP,
    SUBLAYER_EXPERTS,
    SUBLAYER_LAYER_INPUT, /* an `mlp` whose gate meets the layer's own embedding */
    SUBLAYER_SHORT_CONV,
    SUBLAYER_GATED_DELTA,
    SUBLAYER_MAMBA,
};

/* residual += residual_scale * sublayer(norm(residual)), or else += post_norm(sublayer(norm(residual))). */
struct sublayer_spec {
    enum sublayer_kind kind;
    struct norm_spec norm;
    float residual_scale;
    struct norm_spec post_norm;
    union {
        struct attention_spec attention;
        struct latent_spec latent;
        struct mlp_spec mlp;
        struct experts_spec experts;
        struct recurrent_spec recurrent;
    };
};

struct layer_spec {
    struct sublayer_spec sublayer[MAX_SUBLAYERS];
    const char *factor; /* a tensor of one number, which multiplies the residual at the end; or NULL */
};

/* How a checkpoint names what is outside the layers. */
struct checkpoint_style {
    const char *prefix; /* on every name but the head's, unless the model is wrapped or was saved without its head */
    const char *layers; /* a sublayer's names follow this and the layer's number */
    const char *tokens, *head;
    const char *positions; /* learned positions, or NULL */
    const char *unused[3]; /* endings of names that some checkpoints store, and that the model may not need */
    struct {
        const char *from, *to;
    } renames[3];        /* parts of names that some checkpoints spell otherwise */
    bool is_input_major; /* the layers' matrices are stored [input][output] */
};

/* An embedding for each layer. */
struct layer_inputs_spec {
    int32_t width; /* 0 for none */
    int32_t n_vocab;
    const char *tokens, *projection;
    struct norm_spec norm;
};

struct model_spec {
    int32_t asked_context; /* by the operator, or 0 */

    const struct checkpoint_style *style;
    int32_t n_vocab; /* rows of logits, which may exceed the tokenizer's ids */
    int32_t d_model;
    int32_t n_positions;   /* the longest context; the rows of a learned position table */
    int32_t usual_context; /* 0, or a shorter one for an operator who asks for none */
    float embedding_scale, logit_scale;
    float logit_cap; /* or 0 */
    struct norm_spec final_norm;
    struct layer_inputs_spec layer_inputs;
    bool is_tied; /* the embedding and the head may stand in for each other */

    int32_t n_layers;
    int32_t n_spare_layers;   /* that a checkpoint may hold after those, to predict further tokens */
    struct layer_spec *layer; /* [n_layers], in the arena */
    struct arena arena;
};

/* Gives the model `count` copies of a layer, which a family may then change one by one. */
void spec_repeat_layer(struct keys keys, struct model_spec *spec, int32_t count, struct layer_spec layer);

/* A layer's first sublayer of the kind. It must have one. */
struct attention_spec *spec_attention(const struct model_spec *spec, int32_t layer);
struct mlp_spec *spec_mlp(const struct model_spec *spec, int32_t layer);
/* These take the place of a layer's MLP, and of its attention. */
void spec_set_experts(struct model_spec *spec, int32_t layer, struct experts_spec experts);
void spec_set_recurrent(struct model_spec *spec, int32_t layer, enum sublayer_kind kind,
                        struct recurrent_spec recurrent);

/* A norm like the final one. */
struct norm_spec spec_norm(const struct model_spec *spec, const char *name);
/* For the final norm, and those around the sublayers. */
void spec_set_norms_add_one(struct model_spec *spec, bool adds_one);
