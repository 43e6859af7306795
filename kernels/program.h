/* A model as a back end sees it: a flat array of ops over numbered values. It is plain data and holds no weights, so it
 * can be checked, printed and hashed before any of them loads. src/model/builder.c writes one, and each back end
 * compiles it. tests/kernels/forward/interpreter.c defines what every op computes.
 *
 * Values, weights, caches and RoPE tables are numbered from 1, each kind by itself. So 0, which is what a designated
 * initialiser leaves, means "none", and element 0 of their arrays is unused. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { MAX_HEAD_DIM = 256, HEAD_DIM_MULTIPLE = 16, WIDTH_MULTIPLE = 8 };

enum row_set {
    ROWS_OF_TOKENS, /* one for each token of the step */
    ROWS_OF_LOGITS, /* one for each of its `logit_token` */
};

/* Float32 rows that last for one step. A value that a linear op multiplies is read by no other kind of op, so a back
 * end may keep it in whatever order and precision its products want. */
struct value {
    int32_t width;
    enum row_set rows;
    bool is_given;      /* by a test or a self-check, and not by an op */
    bool is_multiplied; /* `program_add_op` sets it */
};

struct weight_shape {
    int32_t n_outputs; /* a gate and its up count as two */
    int32_t n_inputs;  /* 0 for a vector */
};

/* The keys and values of one attention sublayer. Every KV block has room for each cache. */
struct cache_shape {
    int32_t n_kv_heads, head_dim;
};

/* Elements i and i + head_dim / 2 of a head turn by the float32 product of the position and frequency i. Layers that
 * share a table share the sines and cosines of a step. */
struct rope_table {
    int32_t head_dim;
    int32_t frequencies; /* a weight: [head_dim / 2] */
};

/* The settings of each kind of op. Every field is four bytes, and has a row in program_text.c. */

/* output = scale * tokens[token] + positions[position]. It has no input. */
struct embed_op {
    int32_t tokens, positions; /* matrices; the second is optional */
    float scale;
};

/* RMSNorm, or LayerNorm. */
struct norm_op {
    int32_t weight, bias; /* vectors; the second is optional */
    int32_t subtract_mean;
    float epsilon;
};

/* What becomes of y = input × matrix + bias. */
enum epilogue {
    EPILOGUE_STORE,  /* output = scale * y */
    EPILOGUE_ADD,    /* output += scale * y */
    EPILOGUE_GELU,   /* output = GELU's tanh form of y */
    EPILOGUE_SWIGLU, /* output = silu(gate) * up, which are the two halves of y */
};

struct linear_op {
    int32_t matrix, bias; /* the second is an optional vector */
    enum epilogue epilogue;
    float scale; /* 1 for the nonlinear epilogues */
};

/* The input is [n_heads queries, n_kv_heads keys, n_kv_heads values][head_dim], and is also the output. Each query and
 * key gets RMSNorm and then RoPE, in place. Then the keys and values go to the step's `kv_slot`. */
struct store_kv_op {
    int32_t cache, n_heads;
    int32_t query_norm, key_norm; /* vectors of [head_dim]: both or neither */
    float epsilon;
    int32_t rope; /* a table; optional */
};

/* output = softmax(scale * queries · keys) · values, for each head. The input is as `store_kv` leaves it, but only its
 * queries are read: keys and values come from the cache. */
struct attend_op {
    int32_t cache, n_heads;
    float scale;
};

enum op_kind {
    OP_EMBED,
    OP_NORM,
    OP_LINEAR,
    OP_STORE_KV,
    OP_ATTEND,
    OP_SELECT, /* output = the input's `logit_token` rows. It has no settings */
    OP_KIND_COUNT,
};

struct op {
    enum op_kind kind;
    int32_t input, output; /* values */
    union {
        struct embed_op embed;
        struct norm_op norm;
        struct linear_op linear;
        struct store_kv_op store_kv;
        struct attend_op attend;
    };
};

/* A zeroed program is empty. Ops that write rows of logits come after all others. */
struct program {
    struct op *op;               /* [n_ops] */
    struct value *value;         /* [1 + n_values] */
    struct weight_shape *weight; /* [1 + n_weights] */
    struct cache_shape *cache;   /* [1 + n_caches] */
    struct rope_table *rope;     /* [1 + n_ropes] */
    int32_t n_ops, n_values, n_weights, n_caches, n_ropes;
    int32_t logits; /* the value that the sampler reads */
    bool out_of_memory;
};

/* Each returns the number of what it adds. When memory runs out they add nothing, and `program_check` fails. */
int32_t program_add_value(struct program *program, struct value value);
int32_t program_add_weight(struct program *program, struct weight_shape shape);
int32_t program_add_cache(struct program *program, struct cache_shape shape);
int32_t program_add_rope(struct program *program, struct rope_table table);
int32_t program_add_op(struct program *program, struct op op);
void program_free(struct program *program);

/* That every number names something, all sizes agree, and the rules above hold. The calls below, and the back ends,
 * take only a program that has passed. */
bool program_check(const struct program *program, struct error *error);

/* Always false. Turns the error's message into "op 12 (norm): message". */
bool program_fail_at(const struct program *program, int32_t index, struct error *error);
const char *op_kind_name(enum op_kind kind);

/* Every fact of the program, a line for each op. */
void program_print(const struct program *program, struct buffer *text);
/* Of that text. False when memory runs out. */
bool program_hash(const struct program *program, uint64_t *hash);

/* Whether a back end that has compiled one can run the other: they differ at most in their weights, their epsilons and
 * the scales of attention. */
bool program_same_shape(const struct program *a, const struct program *b);

/* The first and last op to name a value. The logits last until after the last op. */
struct lifetime {
    int32_t first, last;
};

/* Where a value lies during a step. */
struct placement {
    size_t bytes;   /* set by the back end */
    int32_t buffer; /* the lowest-numbered value that lies there too, which may be itself */
    struct lifetime lifetime;
    int32_t next_owner, busy_until; /* private */
};

/* Lets values of one size share a buffer where their lifetimes do not meet. `placement` is [1 + n_values]. */
void program_place_values(const struct program *program, struct placement *placement);

static inline int32_t program_vocab_size(const struct program *program)
{
    return program->value[program->logits].width;
}

/* How many query heads share each KV head. */
static inline int32_t program_group_size(const struct program *program, const struct attend_op *op)
{
    return op->n_heads / program->cache[op->cache].n_kv_heads;
}
