/* What the sublayers are built with: weights by their names, and ops by their inputs. A lack of memory sticks in the
 * program, so no caller checks for it. A function that adds an op returns its output. */
#pragma once

#include "model/build/built.h"

enum { NO_LAYER = -1 };

struct builder {
    const struct model_spec *spec;
    struct built_model *built;
    struct program *program;
    struct buffer sources; /* of struct weight_source */
    int32_t layer;         /* whose names are being spelled, or NO_LAYER */
    const char *module;    /* comes between the layer and the names, or NULL */
    int32_t residual;      /* the value that every sublayer reads and adds to */
    int32_t layer_inputs;  /* a value with a part for each layer, or 0 */
    int32_t *cache_of;     /* [n_layers] */
};

/* Weights. */

/* A tensor's whole name, but for the checkpoint's prefix. `ending` may be NULL. */
const char *spell_name(struct builder *builder, const char *name, const char *ending);
/* Outputs of a matrix that is stored with `n_stored` of them. A vector has one input. */
struct slice slice_of_outputs(const char *name, int32_t n_stored, struct pick outputs, int32_t n_inputs,
                              bool is_input_major);
int32_t add_matrix(struct builder *builder, const struct weight_source *source);
int32_t add_vector(struct builder *builder, const struct weight_source *source);
/* A whole tensor of one dimension. A NULL name gives no weight. */
int32_t add_parameter(struct builder *builder, const char *name, const char *ending, int32_t count,
                      enum transform transform);
int32_t add_norm_weight(struct builder *builder, const struct norm_spec *norm, int32_t count);

/* Ops. */

int32_t width_of(const struct builder *builder, int32_t value);
/* The op writes a new value, with the rows of its input. */
int32_t emit(struct builder *builder, struct op op, int32_t width);

/* With no name, it only copies: the residual itself cannot be multiplied. */
int32_t normalize(struct builder *builder, int32_t input, const struct norm_spec *spec);
/* Each group by itself, with `n_weights` that cover the row or one group. */
int32_t normalize_groups(struct builder *builder, int32_t input, const struct norm_spec *spec, int32_t group_width,
                         int32_t n_weights);
/* activation(gate) * input */
int32_t apply_gate(struct builder *builder, int32_t input, enum activation activation, int32_t gate);

/* Some outputs of one module. */
struct piece {
    const char *module;
    int32_t n_stored;
    struct pick outputs;
};

static inline struct piece whole_module(const char *module, int32_t n_outputs)
{
    return (struct piece){module, n_outputs, pick_range(0, n_outputs)};
}

/* A matrix that is stacked from pieces. Unused ones have no module. */
struct projection {
    struct piece piece[MAX_MODULES];
    bool has_bias, is_precise;
    enum epilogue epilogue;
};

/* The parts of a matrix's outputs: queries, keys and values, say. Unused ones are 0. */
struct parts {
    int32_t n_outputs[MAX_MODULES];
};

/* Each part has a module of its own, or the first module holds them all. */
struct projection projection_of(const struct linear_spec *spec, struct parts parts, enum epilogue epilogue);
/* Adds the weights, and returns an op that still lacks its output. */
struct op linear_op_for(struct builder *builder, int32_t input, const struct projection *projection);
int32_t emit_linear(struct builder *builder, struct op op);
int32_t project(struct builder *builder, int32_t input, const struct projection *projection);

/* Where a sublayer's results go: the residual, or a new value that its first term makes. */
struct sum {
    int32_t value;
    float scale; /* of each product */
};

/* sum += input × matrix, as wide as the model. */
void add_product(struct builder *builder, struct sum *sum, int32_t input, const struct linear_spec *spec);
/* sum += norm(input) */
void add_normalized(struct builder *builder, struct sum *sum, int32_t input, const struct norm_spec *spec);

/* Sublayers. Each reads the normalised residual, and adds to the sum. */

void build_attention(struct builder *builder, const struct attention_spec *spec, int32_t input, struct sum *sum);
void build_latent_attention(struct builder *builder, const struct latent_spec *spec, int32_t input, struct sum *sum);
void build_mlp(struct builder *builder, const struct mlp_spec *spec, int32_t input, struct sum *sum);
void build_experts(struct builder *builder, const struct experts_spec *spec, int32_t input, struct sum *sum);
void build_short_conv(struct builder *builder, const struct recurrent_spec *spec, int32_t input, struct sum *sum);
void build_gated_delta(struct builder *builder, const struct recurrent_spec *spec, int32_t input, struct sum *sum);
void build_mamba(struct builder *builder, const struct recurrent_spec *spec, int32_t input, struct sum *sum);
