/* A model as a back end sees it: a flat array of ops over numbered values. It is plain data and holds no weights, so it
 * can be checked, printed and hashed before any of them loads. src/model/build writes one, and each back end
 * compiles it. tests/kernels/forward/interpreter.c defines what every op computes.
 *
 * Values, weights, caches, states and RoPE tables are numbered from 1, each kind by itself. So 0, which is what a
 * designated initialiser leaves, means "none", and element 0 of their arrays is unused. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    WIDTH_MULTIPLE = 8,
    HEAD_DIM_MULTIPLE = 16,
    MAX_HEAD_DIM = 576,
    MAX_SCAN_DIM = 256,
    MAX_TAPS = 8,
    MAX_EXPERTS = 1024,
};

enum row_set {
    ROWS_OF_TOKENS, /* one for each token of the step */
    ROWS_OF_LOGITS, /* one for each of its `logit_token` */
};

/* Float32 rows that last for one step. A value that a linear op multiplies by one matrix is read by no other kind of
 * op, so a back end may keep it in whatever order and precision its products want. */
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

/* The keys and values of one attention sublayer, which later ones may read too. */
struct cache_shape {
    int32_t n_kv_heads, head_dim;
    int32_t window;     /* the positions that a query sees, its own included, or 0 for all */
    int32_t latent_dim; /* 0, or how many of a key's first elements serve as its value */
};

static inline int32_t cache_value_dim(struct cache_shape shape)
{
    return shape.latent_dim ? shape.latent_dim : shape.head_dim;
}

/* What one conv or scan op remembers of a sequence. Its layout is the back end's own. */
struct state_shape {
    int32_t n_floats;
};

/* `width` elements of a head, from `first` on, turn in pairs: pair i by the float32 product of the position and
 * frequency i. Layers that share a table share the sines and cosines of a step. */
struct rope_table {
    int32_t width;
    int32_t frequencies; /* a weight: [width / 2] */
    int32_t first;
    int32_t is_interleaved; /* pair i is elements 2i and 2i + 1; otherwise i and i + width / 2 */
    float amplitude;        /* of the sines and cosines; 0 stands for 1 */
};

/* The settings of each kind of op. Every field is four bytes, and has a row in program_text.c. */

/* output = scale * tokens[token] + positions[position]. It has no input. */
struct embed_op {
    int32_t tokens, positions; /* matrices; the second is optional */
    float scale;
};

/* RMSNorm, or LayerNorm, of a row or of each of its groups. */
struct norm_op {
    int32_t weight, bias; /* vectors, as wide as the row or as a group; the second is optional */
    int32_t subtract_mean;
    float epsilon;
    int32_t group_width; /* 0 for the whole row */
};

/* What becomes of y = input × matrix + bias. In the gated ones, y is a gate and then an up projection. */
enum epilogue {
    EPILOGUE_STORE,          /* output = scale * y */
    EPILOGUE_ADD,            /* output += scale * y */
    EPILOGUE_GELU,           /* output = GELU's tanh form of y */
    EPILOGUE_SWIGLU,         /* output = silu(gate) * up */
    EPILOGUE_GEGLU,          /* output = gelu(gate) * up */
    EPILOGUE_CLAMPED_SWIGLU, /* output = g * sigmoid(alpha * g) * (u + 1), where g <= limit and |u| <= limit */
    EPILOGUE_SQUARED_RELU,   /* output = max(y, 0)^2 */
    EPILOGUE_SOFT_CAP,       /* output = limit * tanh(y / limit) */
    EPILOGUE_COUNT,
};

static inline bool epilogue_is_gated(enum epilogue epilogue)
{
    return epilogue == EPILOGUE_SWIGLU || epilogue == EPILOGUE_GEGLU || epilogue == EPILOGUE_CLAMPED_SWIGLU;
}

/* With a stack of matrices, an output row is several segments side by side, each with a matrix of its own: those that
 * the routes in `other` name, or else all in order. The input has as many segments, or one that they all read. */
struct linear_op {
    int32_t matrix, bias; /* the second is an optional vector */
    enum epilogue epilogue;
    float scale;        /* 1 for the nonlinear epilogues */
    float limit, alpha; /* 0 unless the epilogue names them */
    int32_t n_stacked;  /* 0, or the matrices, which are consecutive weights. So are their biases */
};

/* The input is [n_heads queries, n_kv_heads keys, n_kv_heads values][head_dim], and is also the output. A latent cache
 * has no values there. Queries and keys get RMSNorm and then RoPE, in place. Then keys and values go to the cache. */
struct store_kv_op {
    int32_t cache, n_heads;
    int32_t query_norm, key_norm; /* optional vectors, as wide as a head or as all of their heads, which then are one */
    float epsilon;
    int32_t rope;              /* a table; optional */
    int32_t normalizes_values; /* each by itself, with no weight */
    int32_t has_only_queries;  /* an earlier op has filled the cache, so the input ends after them */
    float query_growth;        /* queries are multiplied by 1 + growth * log(1 + position / period), in whole periods */
    int32_t growth_period;
};

/* output = softmax(scale * queries · keys) · values, for each head. The input is as `store_kv` leaves it, but only its
 * queries are read: keys and values come from the cache. */
struct attend_op {
    int32_t cache, n_heads;
    float scale;
    float soft_cap; /* 0, or a scaled score s becomes soft_cap * tanh(s / soft_cap) */
    int32_t sinks;  /* an optional vector: for each head, one more score, whose value is 0 */
};

enum activation { ACTIVATION_NONE, ACTIVATION_SIGMOID, ACTIVATION_SILU, ACTIVATION_GELU, ACTIVATION_COUNT };

/* output = (activation(input) * other) * scale * factor, or with + for the first *. `other` is optional, and may be the
 * output, as the input may. An input of width 1 holds for the whole row. */
struct pointwise_op {
    enum activation activation;
    int32_t adds;
    int32_t other_offset; /* where the columns of `other` start, if it is the wider */
    float scale;
    int32_t factor; /* an optional vector of one element */
};

/* Chooses experts from a router's logits. The output is a row's *routes*: the numbers of its experts, ascending, and
 * then their weights. All ties go to the lower number. */
struct route_op {
    int32_t is_sigmoid; /* an expert's score is the sigmoid of its logit; otherwise its share of the softmax */
    int32_t correction; /* an optional vector that is added to sigmoids, only to choose */
    /* Experts may come in equal groups, ranked by the sum of their two best. Only the first groups compete. */
    int32_t n_groups, n_open_groups;
    int32_t renormalizes; /* the chosen scores are divided by their sum */
    float scale;
    int32_t expert_scales; /* an optional vector */
};

/* output = scale * the sum of the input's segments, in order, each times its weight in the routes of `other`. */
struct combine_op {
    int32_t adds; /* to what the output holds */
    float scale;
};

/* Each segment of the output is that segment of the input and then that of `other`. */
struct join_op {
    int32_t n_segments;
};

/* A causal convolution of each column by itself. The state is the last n_taps - 1 inputs. */
struct conv_op {
    int32_t state, n_taps;
    int32_t taps, bias; /* vectors: [n_taps][width], the oldest input's first; and an optional one */
    enum activation activation;
};

enum scan_rule { SCAN_GATED_DELTA, SCAN_MAMBA2, SCAN_RULE_COUNT };

/* A recurrence over a state S of [key_dim][value_dim] for each head. Heads share queries and keys in groups, as in
 * attention. With step = softplus(raw step + step_bias), each token does S *= exp(step * rate), and then:
 *
 *     rule          input                    other           update                        output
 *     gated delta   queries, keys, values    betas, steps    S += k (v - kS) sigmoid(beta)  qS / sqrt(key_dim)
 *     Mamba-2       values, keys, queries    steps           S += k v step                  qS + skip v
 *
 * The delta rule first scales each query and key to length 1. */
struct scan_op {
    int32_t state;
    enum scan_rule rule;
    int32_t n_heads, n_key_heads, key_dim, value_dim;
    int32_t rates, step_bias, skip; /* vectors of [n_heads]; only Mamba-2 has the last */
    float least_step, most_step;    /* 0 for no bound */
};

#define SCAN_LENGTH_EPSILON 1e-6f /* is added to the square of a query's or a key's length */

enum op_kind {
    OP_EMBED,
    OP_NORM,
    OP_LINEAR,
    OP_STORE_KV,
    OP_ATTEND,
    OP_SELECT, /* output = the input's `logit_token` rows. It has no settings */
    OP_POINTWISE,
    OP_ROUTE,
    OP_COMBINE,
    OP_JOIN,
    OP_CONV,
    OP_SCAN,
    OP_KIND_COUNT,
};

struct op {
    enum op_kind kind;
    int32_t input, output, other; /* values; the last is a second input, which few ops have */
    union {
        struct embed_op embed;
        struct norm_op norm;
        struct linear_op linear;
        struct store_kv_op store_kv;
        struct attend_op attend;
        struct pointwise_op pointwise;
        struct route_op route;
        struct combine_op combine;
        struct join_op join;
        struct conv_op conv;
        struct scan_op scan;
    };
};

/* Whether each row of the output follows from that row of the inputs alone, whatever its token and position. */
static inline bool op_is_rowwise(enum op_kind kind)
{
    return kind == OP_NORM || kind == OP_LINEAR || kind == OP_POINTWISE || kind == OP_ROUTE || kind == OP_COMBINE ||
           kind == OP_JOIN;
}

/* A zeroed program is empty. Ops that write rows of logits come after all others. */
struct program {
    struct op *op;               /* [n_ops] */
    struct value *value;         /* [1 + n_values] */
    struct weight_shape *weight; /* [1 + n_weights] */
    struct cache_shape *cache;   /* [1 + n_caches] */
    struct state_shape *state;   /* [1 + n_states] */
    struct rope_table *rope;     /* [1 + n_ropes] */
    int32_t n_ops, n_values, n_weights, n_caches, n_states, n_ropes;
    int32_t logits; /* the value that the sampler reads */
    bool out_of_memory;
};

/* Each returns the number of what it adds. When memory runs out they add nothing, and `program_check` fails. */
int32_t program_add_value(struct program *program, struct value value);
int32_t program_add_weight(struct program *program, struct weight_shape shape);
int32_t program_add_cache(struct program *program, struct cache_shape shape);
int32_t program_add_state(struct program *program, struct state_shape shape);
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

/* How many segments the output of a stacked linear op has. */
static inline int32_t program_segments(const struct program *program, const struct op *op)
{
    return op->other ? program->value[op->other].width / 2 : op->linear.n_stacked;
}

/* Where the three parts of a scan's input start. */
struct scan_columns {
    int32_t queries, keys, values;
};

static inline struct scan_columns scan_columns_of(const struct scan_op *op)
{
    int32_t n_keys = op->n_key_heads * op->key_dim, n_values = op->n_heads * op->value_dim;
    if (op->rule == SCAN_GATED_DELTA)
        return (struct scan_columns){.queries = 0, .keys = n_keys, .values = 2 * n_keys};
    return (struct scan_columns){.queries = n_values + n_keys, .keys = n_values, .values = 0};
}
