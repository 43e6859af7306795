/* Programs as data: their text, their checks, their hash and their buffers. */
#include <stdlib.h>

#include "support/unit.h"
#include "tests/kernels/forward/programs.h"

/* The ops of one layer of TOY_QWEN, and of the head. */
enum { EMBED, NORM, QKV, STORE_KV, ATTEND, ATTENDED, MLP_NORM, UP, DOWN, SELECT, FINAL_NORM, HEAD };

static struct program small_program(void)
{
    return toy_program(TOY_QWEN, (struct toy_shape){1, 24, 40, 4, 2, 16, 37}, 64);
}

static void the_text_has_every_fact(void **state)
{
    (void)state;
    struct program program = small_program();
    struct buffer text = {0};
    program_print(&program, &text);
    assert_string_equal(
        buffer_str(&text).data,
        "v1[tokens, 24] = embed tokens=w1[37, 24] scale=1\n"
        "v2[tokens, 24] = norm v1[tokens, 24] weight=w2[24] epsilon=9.99999975e-06\n"
        "v3[tokens, 128] = linear v2[tokens, 24] matrix=w3[128, 24] scale=1\n"
        "v3[tokens, 128] = store_kv v3[tokens, 128] cache=c1[2, 16] n_heads=4 query_norm=w4[16] key_norm=w5[16] "
        "epsilon=9.99999997e-07 rope=w6[8]\n"
        "v4[tokens, 64] = attend v3[tokens, 128] cache=c1[2, 16] n_heads=4 scale=0.25\n"
        "v1[tokens, 24] = linear v4[tokens, 64] matrix=w7[24, 64] epilogue=add scale=1\n"
        "v5[tokens, 24] = norm v1[tokens, 24] weight=w8[24] epsilon=9.99999975e-06\n"
        "v6[tokens, 40] = linear v5[tokens, 24] matrix=w9[80, 24] epilogue=swiglu scale=1\n"
        "v1[tokens, 24] = linear v6[tokens, 40] matrix=w10[24, 40] epilogue=add scale=1\n"
        "v7[logits, 24] = select v1[tokens, 24]\n"
        "v8[logits, 24] = norm v7[logits, 24] weight=w11[24] epsilon=9.99999975e-06\n"
        "v9[logits, 37] = linear v8[logits, 24] matrix=w12[37, 24] scale=1\n"
        "sample v9\n");
    buffer_free(&text);
    program_free(&program);
}

/* Makes the change to a fresh program, which must then fail its check with these words. */
#define ASSERT_FAULT(change, words)                                                                                    \
    do {                                                                                                               \
        struct program program = small_program();                                                                      \
        (change);                                                                                                      \
        assert_fault(&program, words);                                                                                 \
    } while (0)

static void assert_fault(struct program *program, const char *words)
{
    struct error error = {0};
    if (program_check(program, &error) || !strstr(error.message, words))
        fail_msg("\"%s\" is not in: %s", words, error.message);
    program_free(program);
}

static void a_fault_is_named_with_its_op(void **state)
{
    (void)state;
    ASSERT_FAULT(program.op[EMBED].embed.tokens = 2, "op 0 (embed): its tables");
    ASSERT_FAULT(program.op[EMBED].embed.scale = 0, "op 0 (embed): its scale");
    ASSERT_FAULT(program.value[1].width = 20, "op 0 (embed): its widths must be multiples of 8");
    ASSERT_FAULT(program.op[NORM].input = 99, "op 1 (norm): it lacks its input");
    ASSERT_FAULT(program.op[NORM].input = 5, "op 1 (norm): it reads a value that nothing has written");
    ASSERT_FAULT(program.op[NORM].output = 1, "op 1 (norm): store_kv works in place");
    ASSERT_FAULT(program.op[NORM].norm.bias = 4, "op 1 (norm): its weights");
    ASSERT_FAULT(program.op[NORM].kind = OP_KIND_COUNT, "op 1 (unknown): there is no such op");
    ASSERT_FAULT(program.op[QKV].linear.epilogue = EPILOGUE_SWIGLU, "op 2 (linear): its weights");
    ASSERT_FAULT(program.cache[1].head_dim = 72, "op 3 (store_kv): the head size");
    ASSERT_FAULT(program.cache[1].n_kv_heads = 3, "op 3 (store_kv): its KV heads do not divide");
    ASSERT_FAULT(program.op[STORE_KV].store_kv.key_norm = 0, "op 3 (store_kv): its norms");
    ASSERT_FAULT(program.rope[1].width = 32, "op 3 (store_kv): its RoPE table");
    ASSERT_FAULT(program.op[ATTEND].attend.cache = 2, "op 4 (attend): it has no cache");
    ASSERT_FAULT(program.op[ATTEND].attend.n_heads = 2, "op 4 (attend): its output does not fit");
    ASSERT_FAULT(program.op[ATTEND].attend.n_heads = 10, "op 4 (attend): its input does not fit");
    ASSERT_FAULT(program.op[MLP_NORM].input = 2, "op 6 (norm): it reads a value that a linear op multiplies");
    ASSERT_FAULT(program.op[UP].linear.scale = 2, "op 7 (linear): its scale");
    ASSERT_FAULT(program.op[FINAL_NORM].input = 1, "op 10 (norm): it confuses the rows");
    ASSERT_FAULT(program_add_op(&program, program.op[NORM]), "op 12 (norm): it follows an op on the rows of logits");
    ASSERT_FAULT(program.logits = 3, "no logits");
}

/* The change must move the hash. Returns whether it leaves the shape. */
static bool keeps_shape(struct program *changed)
{
    struct program original = small_program();
    uint64_t before = 0, after = 0;
    assert_true(program_hash(&original, &before) && program_hash(changed, &after) && before != after);
    bool same = program_same_shape(&original, changed);
    program_free(&original);
    program_free(changed);
    return same;
}

#define ASSERT_SHAPE(change, is_kept)                                                                                  \
    do {                                                                                                               \
        struct program program = small_program();                                                                      \
        (change);                                                                                                      \
        assert_true(keeps_shape(&program) == (is_kept));                                                               \
    } while (0)

static void every_setting_is_hashed_and_few_may_be_reloaded(void **state)
{
    (void)state;
    ASSERT_SHAPE(program.op[NORM].norm.epsilon *= 1 + 0x1p-23f, true);
    ASSERT_SHAPE(program.op[ATTEND].attend.scale = 1, true);
    ASSERT_SHAPE(program.op[DOWN].linear.bias = program_add_weight(&program, (struct weight_shape){24, 0}), true);
    ASSERT_SHAPE(program.op[ATTENDED].linear.scale = 0.5f, false);
    ASSERT_SHAPE(program.op[STORE_KV].store_kv.rope = 0, false);
    ASSERT_SHAPE(program.value[program.op[HEAD].output].width++, false);
    ASSERT_SHAPE(program.cache[1].n_kv_heads = 1, false);
    ASSERT_SHAPE(program.cache[1].window = 5, false);
    ASSERT_SHAPE(program.rope[1].amplitude = 1.5f, false);
    ASSERT_SHAPE(program.rope[1].is_interleaved = true, false);
}

static bool names(const struct op *op, int32_t value)
{
    return op->input == value || op->output == value;
}

/* Plays the program: a value that an op names must still be the last to have been put in its buffer. */
static void values_share_buffers_and_never_clobber_each_other(void **state)
{
    (void)state;
    struct program program = toy_program(TOY_MIXED, (struct toy_shape){100, 24, 24, .n_vocab = 24}, 64);
    struct placement *placement = test_calloc(1 + program.n_values, sizeof *placement);
    int32_t *holder = test_calloc(1 + program.n_values, sizeof *holder), n_buffers = 0;
    for (int32_t i = 1; i <= program.n_values; i++)
        placement[i].bytes = program.value[i].width;
    program_place_values(&program, placement);

    for (const struct op *op = program.op; op < program.op + program.n_ops; op++) {
        bool is_new = true;
        for (const struct op *earlier = program.op; earlier < op; earlier++)
            is_new &= !names(earlier, op->output);
        if (is_new)
            holder[placement[op->output].buffer] = op->output;
        assert_int_equal(holder[placement[op->input].buffer], op->input);
        assert_int_equal(holder[placement[op->output].buffer], op->output);
    }
    for (int32_t i = 1; i <= program.n_values; i++) {
        assert_int_equal(placement[placement[i].buffer].bytes, placement[i].bytes);
        n_buffers += placement[i].buffer == i;
    }
    assert_true(program.n_values > 400 && n_buffers < 20);
    test_free(holder);
    test_free(placement);
    program_free(&program);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_text_has_every_fact),
        cmocka_unit_test(a_fault_is_named_with_its_op),
        cmocka_unit_test(every_setting_is_hashed_and_few_may_be_reloaded),
        cmocka_unit_test(values_share_buffers_and_never_clobber_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
