/* Programs for tests: whole toy transformers, and single ops whose operands a test supplies. */
#pragma once

#include "kernels/program.h"

enum toy_style {
    TOY_LLAMA,  /* RMSNorm, RoPE, SwiGLU */
    TOY_QWEN,   /* the same, with QK-norm */
    TOY_GPT2,   /* LayerNorm, learnt positions, GELU, biases */
    TOY_MIXED,  /* no two layers are alike in heads, widths or RoPE, and every multiplier is in use */
    TOY_SPARSE, /* windows, sinks, soft caps, shared KV, latent attention, layer inputs, and experts of every kind */
    TOY_HYBRID, /* the three recurrent mixers, and gated attention. */
};

struct toy_shape {
    int32_t n_layers, d_model, d_ffn;
    int32_t n_heads, n_kv_heads, head_dim;
    int32_t n_vocab;
};

/* From the real builder. */
struct program toy_program(enum toy_style style, struct toy_shape shape, int32_t n_positions);

int32_t add_given(struct program *program, struct value value);
int32_t add_weight(struct program *program, int32_t n_outputs, int32_t n_inputs);

/* Each of these adds an op with values and weights of its own, and returns the op's index. */

int32_t add_embed(struct program *program, int32_t n_rows, int32_t width, bool has_positions, float scale);
int32_t add_norm(struct program *program, struct value input, bool is_layer_norm);
int32_t add_linear(struct program *program, int32_t n_inputs, struct value output, enum epilogue epilogue,
                   bool has_bias, float scale);

/* store_kv as op 0 and attend as op 1, on a cache that follows one of another shape. `prepares_heads` adds QK-norm and
 * RoPE. */
struct program attention_program(int32_t n_heads, int32_t n_kv_heads, int32_t head_dim, float scale,
                                 bool prepares_heads);

enum { STORE_KV_OP, ATTEND_OP };
