/* A program as text, from one table of the ops' settings. The hash is of that text and the table must cover every byte
 * of an op's settings, so a new one cannot be left out of the fingerprint. */
#include <assert.h>
#include <xxhash.h>

#include "kernels/program.h"

enum field_type { FIELD_INTEGER, FIELD_FLOAT, FIELD_EPILOGUE, FIELD_WEIGHT, FIELD_CACHE, FIELD_ROPE };

struct field {
    const char *name;
    size_t offset; /* in a `struct op` */
    enum field_type type;
    bool is_reloadable; /* back ends read it as they run, and compile nothing from it */
};

#define NAME_OF(member) #member
#define FIELD(kind, member, type, is_reloadable)                                                                       \
    {                                                                                                                  \
        NAME_OF(member), offsetof(struct op, kind.member), type, is_reloadable                                         \
    }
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
};
static const struct field linear_fields[] = {
    WEIGHT(linear, matrix),
    WEIGHT(linear, bias),
    FIXED(linear, epilogue, FIELD_EPILOGUE),
    FIXED(linear, scale, FIELD_FLOAT),
};
static const struct field store_kv_fields[] = {
    FIXED(store_kv, cache, FIELD_CACHE), FIXED(store_kv, n_heads, FIELD_INTEGER),    WEIGHT(store_kv, query_norm),
    WEIGHT(store_kv, key_norm),          RELOADABLE(store_kv, epsilon, FIELD_FLOAT), FIXED(store_kv, rope, FIELD_ROPE),
};
static const struct field attend_fields[] = {
    FIXED(attend, cache, FIELD_CACHE),
    FIXED(attend, n_heads, FIELD_INTEGER),
    RELOADABLE(attend, scale, FIELD_FLOAT),
};

enum { FIELD_BYTES = 4 };

#define ASSERT_COVERED(kind)                                                                                           \
    static_assert(COUNT_OF(kind##_fields) * FIELD_BYTES == sizeof(struct kind##_op), "a setting has no row")
ASSERT_COVERED(embed);
ASSERT_COVERED(norm);
ASSERT_COVERED(linear);
ASSERT_COVERED(store_kv);
ASSERT_COVERED(attend);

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

/* A setting that is 0 is left out. Nine digits tell any two floats apart. */
static void print_setting(const struct program *program, const struct op *op, const struct field *field,
                          struct buffer *text)
{
    static const char *const epilogues[] = {"store", "add", "gelu", "swiglu"};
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
    case FIELD_WEIGHT:
        print_weight(program, number, text);
        break;
    case FIELD_CACHE:
        buffer_printf(text, "c%d[%d, %d]", number, program->cache[number].n_kv_heads, program->cache[number].head_dim);
        break;
    case FIELD_ROPE:
        print_weight(program, program->rope[number].frequencies, text);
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
    bool same = a->kind == b->kind && a->input == b->input && a->output == b->output;
    for (size_t i = 0; same && i < kinds[a->kind].n_fields; i++) {
        const struct field *field = &kinds[a->kind].fields[i];
        same = field->is_reloadable || setting_of(a, field).integer == setting_of(b, field).integer;
    }
    return same;
}

/* The shapes of the weights follow from those of the values, and a RoPE table's from its cache's. */
bool program_same_shape(const struct program *a, const struct program *b)
{
    bool same = a->n_ops == b->n_ops && a->n_values == b->n_values && a->n_caches == b->n_caches &&
                a->n_ropes == b->n_ropes && a->logits == b->logits;
    for (int32_t i = 0; same && i < a->n_ops; i++)
        same = same_op(&a->op[i], &b->op[i]);
    for (int32_t i = 1; same && i <= a->n_values; i++)
        same = a->value[i].width == b->value[i].width && a->value[i].rows == b->value[i].rows;
    for (int32_t i = 1; same && i <= a->n_caches; i++)
        same = a->cache[i].n_kv_heads == b->cache[i].n_kv_heads && a->cache[i].head_dim == b->cache[i].head_dim;
    return same;
}
