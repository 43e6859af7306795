/* A program as text, from one table of the ops' settings. The hash is of that text and the table must cover every byte
 * of an op's settings, so a new one cannot be left out of the fingerprint. */
#include <assert.h>
#include <xxhash.h>

#include "kernels/program.h"

enum field_type {
    FIELD_INTEGER,
    FIELD_FLOAT,
    FIELD_EPILOGUE,
    FIELD_ACTIVATION,
    FIELD_RULE,
    FIELD_WEIGHT,
    FIELD_CACHE,
    FIELD_ROPE
};

struct field {
    const char *name;
    size_t offset; /* in a `struct op` */
    enum field_type type;
    bool is_reloadable; /* back ends read it as they run, and compile nothing from it */
};

#define NAME_OF(member) #member
/* NOLINTBEGIN(bugprone-macro-parentheses): offsetof takes no parentheses. */
#define FIELD(kind, member, type, is_reloadable)                                                                       \
    {                                                                                                                  \
        NAME_OF(member), offsetof(struct op, kind.member), type, is_reloadable                                         \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define FIXED(kind, member, type) FIELD(kind, member, type, false)
#define RELOADABLE(kind, member, type) FIELD(kind, member, type, true)
#define WEIGHT(kind, member) FIELD(kind, member, FIELD_WEIGHT, true)

static const struct field embed_fields[] = {
    WEIGHT(embed, tokens),
    WEIGHT(embed, positions),
    FIXED(embed, scale, FIELD_FLOAT),
};
static const struct field norm_fields[] = {
    WEIGHT(norm, weight),
    WEIGHT(norm, bias),
    FIXED(norm, subtract_mean, FIELD_INTEGER),
    RELOADABLE(norm, epsilon, FIELD_FLOAT),
    FIXED(norm, group_width, FIELD_INTEGER),
};
static const struct field linear_fields[] = {
    WEIGHT(linear, matrix),
    WEIGHT(linear, bias),
    FIXED(linear, epilogue, FIELD_EPILOGUE),
    FIXED(linear, scale, FIELD_FLOAT),
    FIXED(linear, limit, FIELD_FLOAT),
    FIXED(linear, alpha, FIELD_FLOAT),
    FIXED(linear, n_stacked, FIELD_INTEGER),
};
static const struct field store_kv_fields[] = {
    FIXED(store_kv, cache, FIELD_CACHE),
    FIXED(store_kv, n_heads, FIELD_INTEGER),
    WEIGHT(store_kv, query_norm),
    WEIGHT(store_kv, key_norm),
    RELOADABLE(store_kv, epsilon, FIELD_FLOAT),
    FIXED(store_kv, rope, FIELD_ROPE),
    FIXED(store_kv, normalizes_values, FIELD_INTEGER),
    FIXED(store_kv, has_only_queries, FIELD_INTEGER),
    FIXED(store_kv, query_growth, FIELD_FLOAT),
    FIXED(store_kv, growth_period, FIELD_INTEGER),
};
static const struct field attend_fields[] = {
    FIXED(attend, cache, FIELD_CACHE),
    FIXED(attend, n_heads, FIELD_INTEGER),
    RELOADABLE(attend, scale, FIELD_FLOAT),
    FIXED(attend, soft_cap, FIELD_FLOAT),
    WEIGHT(attend, sinks),
};
static const struct field pointwise_fields[] = {
    FIXED(pointwise, activation, FIELD_ACTIVATION),
    FIXED(pointwise, adds, FIELD_INTEGER),
    FIXED(pointwise, other_offset, FIELD_INTEGER),
    FIXED(pointwise, scale, FIELD_FLOAT),
    WEIGHT(pointwise, factor),
};
static const struct field route_fields[] = {
    FIXED(route, is_sigmoid, FIELD_INTEGER),
    WEIGHT(route, correction),
    FIXED(route, n_groups, FIELD_INTEGER),
    FIXED(route, n_open_groups, FIELD_INTEGER),
    FIXED(route, renormalizes, FIELD_INTEGER),
    FIXED(route, scale, FIELD_FLOAT),
    WEIGHT(route, expert_scales),
};
static const struct field combine_fields[] = {
    FIXED(combine, adds, FIELD_INTEGER),
    FIXED(combine, scale, FIELD_FLOAT),
};
static const struct field join_fields[] = {
    FIXED(join, n_segments, FIELD_INTEGER),
};
static const struct field conv_fields[] = {
    FIXED(conv, state, FIELD_INTEGER),
    FIXED(conv, n_taps, FIELD_INTEGER),
    WEIGHT(conv, taps),
    WEIGHT(conv, bias),
    FIXED(conv, activation, FIELD_ACTIVATION),
};
static const struct field scan_fields[] = {
    FIXED(scan, state, FIELD_INTEGER),
    FIXED(scan, rule, FIELD_RULE),
    FIXED(scan, n_heads, FIELD_INTEGER),
    FIXED(scan, n_key_heads, FIELD_INTEGER),
    FIXED(scan, key_dim, FIELD_INTEGER),
    FIXED(scan, value_dim, FIELD_INTEGER),
    WEIGHT(scan, rates),
    WEIGHT(scan, step_bias),
    WEIGHT(scan, skip),
    FIXED(scan, least_step, FIELD_FLOAT),
    FIXED(scan, most_step, FIELD_FLOAT),
};

enum { FIELD_BYTES = 4 };

#define ASSERT_COVERED(kind)                                                                                           \
    static_assert(COUNT_OF(kind##_fields) * FIELD_BYTES == sizeof(struct kind##_op), "a setting has no row")
ASSERT_COVERED(embed);
ASSERT_COVERED(norm);
ASSERT_COVERED(linear);
ASSERT_COVERED(store_kv);
ASSERT_COVERED(attend);
ASSERT_COVERED(pointwise);
ASSERT_COVERED(route);
ASSERT_COVERED(combine);
ASSERT_COVERED(join);
ASSERT_COVERED(conv);
ASSERT_COVERED(scan);

static const struct {
    const char *name;
    const struct field *fields;
    size_t n_fields;
} kinds[] = {
    [OP_EMBED] = {"embed", embed_fields, COUNT_OF(embed_fields)},
    [OP_NORM] = {"norm", norm_fields, COUNT_OF(norm_fields)},
    [OP_LINEAR] = {"linear", linear_fields, COUNT_OF(linear_fields)},
    [OP_STORE_KV] = {"store_kv", store_kv_fields, COUNT_OF(store_kv_fields)},
    [OP_ATTEND] = {"attend", attend_fields, COUNT_OF(attend_fields)},
    [OP_SELECT] = {"select", NULL, 0},
    [OP_POINTWISE] = {"pointwise", pointwise_fields, COUNT_OF(pointwise_fields)},
    [OP_ROUTE] = {"route", route_fields, COUNT_OF(route_fields)},
    [OP_COMBINE] = {"combine", combine_fields, COUNT_OF(combine_fields)},
    [OP_JOIN] = {"join", join_fields, COUNT_OF(join_fields)},
    [OP_CONV] = {"conv", conv_fields, COUNT_OF(conv_fields)},
    [OP_SCAN] = {"scan", scan_fields, COUNT_OF(scan_fields)},
};
static_assert(COUNT_OF(kinds) == OP_KIND_COUNT, "an op has no row");

const char *op_kind_name(enum op_kind kind)
{
    return kind < OP_KIND_COUNT ? kinds[kind].name : "unknown";
}

union setting {
    int32_t integer;
    float number;
};

static union setting setting_of(const struct op *op, const struct field *field)
{
    union setting setting;
    memcpy(&setting, (const char *)op + field->offset, FIELD_BYTES);
    return setting;
}

static void print_value(const struct program *program, int32_t value, struct buffer *text)
{
    const struct value *facts = &program->value[value];
    buffer_printf(text, "v%d[%s, %d]", value, facts->rows == ROWS_OF_LOGITS ? "logits" : "tokens", facts->width);
}

static void print_weight(const struct program *program, int32_t weight, struct buffer *text)
{
    struct weight_shape shape = program->weight[weight];
    buffer_printf(text, shape.n_inputs ? "w%d[%d, %d]" : "w%d[%d]", weight, shape.n_outputs, shape.n_inputs);
}

static void print_cache(const struct program *program, int32_t cache, struct buffer *text)
{
    struct cache_shape shape = program->cache[cache];
    buffer_printf(text, "c%d[%d, %d]", cache, shape.n_kv_heads, shape.head_dim);
    if (shape.window)
        buffer_printf(text, " window=%d", shape.window);
    if (shape.latent_dim)
        buffer_printf(text, " latent_dim=%d", shape.latent_dim);
}

static void print_rope(const struct program *program, struct rope_table table, struct buffer *text)
{
    print_weight(program, table.frequencies, text);
    if (table.first)
        buffer_printf(text, " first=%d", table.first);
    if (table.is_interleaved)
        buffer_append_text(text, " interleaved");
    if (table.amplitude != 0)
        buffer_printf(text, " amplitude=%.9g", table.amplitude);
}

/* A setting that is 0 is left out. Nine digits tell any two floats apart. */
static void print_setting(const struct program *program, const struct op *op, const struct field *field,
                          struct buffer *text)
{
    static const char *const epilogues[] = {"store",          "add",          "gelu",    "swiglu", "geglu",
                                            "clamped_swiglu", "squared_relu", "soft_cap"};
    static const char *const activations[] = {"none", "sigmoid", "silu", "gelu"};
    static const char *const rules[] = {"gated_delta", "mamba2"};
    static_assert(COUNT_OF(epilogues) == EPILOGUE_COUNT && COUNT_OF(activations) == ACTIVATION_COUNT &&
                      COUNT_OF(rules) == SCAN_RULE_COUNT,
                  "a choice has no name");
    union setting setting = setting_of(op, field);
    int32_t number = setting.integer;
    if (number == 0)
        return;
    buffer_printf(text, " %s=", field->name);
    switch (field->type) {
    case FIELD_INTEGER:
        buffer_printf(text, "%d", number);
        break;
    case FIELD_FLOAT:
        buffer_printf(text, "%.9g", setting.number);
        break;
    case FIELD_EPILOGUE:
        buffer_append_text(text, epilogues[number]);
        break;
    case FIELD_ACTIVATION:
        buffer_append_text(text, activations[number]);
        break;
    case FIELD_RULE:
        buffer_append_text(text, rules[number]);
        break;
    case FIELD_WEIGHT:
        print_weight(program, number, text);
        break;
    case FIELD_CACHE:
        print_cache(program, number, text);
        break;
    case FIELD_ROPE:
        print_rope(program, program->rope[number], text);
        break;
    }
}

void program_print(const struct program *program, struct buffer *text)
{
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        print_value(program, op->output, text);
        buffer_printf(text, " = %s", kinds[op->kind].name);
        if (op->input) {
            buffer_append_byte(text, ' ');
            print_value(program, op->input, text);
        }
        if (op->other) {
            buffer_append_byte(text, ' ');
            print_value(program, op->other, text);
        }
        for (size_t i = 0; i < kinds[op->kind].n_fields; i++)
            print_setting(program, op, &kinds[op->kind].fields[i], text);
        buffer_append_byte(text, '\n');
    }
    buffer_printf(text, "sample v%d\n", program->logits);
}

bool program_hash(const struct program *program, uint64_t *hash)
{
    struct buffer text = {0};
    program_print(program, &text);
    bool ok = !text.failed;
    *hash = XXH3_64bits(text.data, text.length);
    buffer_free(&text);
    return ok;
}

static bool same_op(const struct op *a, const struct op *b)
{
    bool same = a->kind == b->kind && a->input == b->input && a->other == b->other && a->output == b->output;
    for (size_t i = 0; same && i < kinds[a->kind].n_fields; i++) {
        const struct field *field = &kinds[a->kind].fields[i];
        same = field->is_reloadable || setting_of(a, field).integer == setting_of(b, field).integer;
    }
    return same;
}

static bool same_rope(struct rope_table a, struct rope_table b)
{
    return a.width == b.width && a.first == b.first && a.is_interleaved == b.is_interleaved &&
           a.amplitude == b.amplitude;
}

/* The shapes of the weights and the states follow from those of the values and from the settings. */
bool program_same_shape(const struct program *a, const struct program *b)
{
    bool same = a->n_ops == b->n_ops && a->n_values == b->n_values && a->n_caches == b->n_caches &&
                a->n_ropes == b->n_ropes && a->logits == b->logits;
    for (int32_t i = 0; same && i < a->n_ops; i++)
        same = same_op(&a->op[i], &b->op[i]);
    for (int32_t i = 1; same && i <= a->n_values; i++)
        same = a->value[i].width == b->value[i].width && a->value[i].rows == b->value[i].rows;
    for (int32_t i = 1; same && i <= a->n_caches; i++)
        same = memcmp(&a->cache[i], &b->cache[i], sizeof *a->cache) == 0;
    for (int32_t i = 1; same && i <= a->n_ropes; i++)
        same = same_rope(a->rope[i], b->rope[i]);
    return same;
}
