/* An int8 cache holds each head to the nearest 127th of its largest element. Where those steps are powers of two, the
 * result is exact in any format, so attention must give the bits that an ordinary cache of the rounded heads gives. */
#include <math.h>

#include "tests/kernels/forward/rig.h"

enum { LENGTH = 275, N_QUERIES = 14, N_BLOCKS = 20, N_HEADS = 4 };

static int32_t qkv_width(struct cache_shape shape)
{
    return (N_HEADS + (shape.latent_dim ? 1 : 2) * shape.n_kv_heads) * shape.head_dim;
}

static void open_rig(struct rig *rig, const struct subject *subject, struct cache_shape shape, bool has_int8_cache)
{
    struct program program = {0};
    int32_t cache = program_add_cache(&program, shape),
            qkv = add_given(&program, (struct value){.width = qkv_width(shape)});
    int32_t attended = add_given(&program, (struct value){.width = N_HEADS * cache_value_dim(shape)});
    program_add_op(&program, (struct op){OP_STORE_KV, qkv, qkv, .store_kv = {.cache = cache, .n_heads = N_HEADS}});
    program_add_op(&program, (struct op){OP_ATTEND, qkv, attended, .attend = {cache, N_HEADS, .scale = 0.2f}});
    rig_open(rig, (struct rig_setup){
                      .target = subject->target,
                      .config = {.precision = subject->precision, .n_threads = 2, .has_int8_cache = has_int8_cache},
                      .program = program,
                      .limits = {LENGTH, 1, 1, 0, LENGTH},
                      .n_blocks = N_BLOCKS,
                  });
}

/* For the last `n_queries` positions. */
static const float *attend(struct rig *rig, const float *qkv, int32_t n_queries)
{
    const struct op *op = &rig->program.op[ATTEND_OP];
    const int32_t *blocks = rig_shuffled(rig, N_BLOCKS);
    rig_write(rig, op->input, qkv, LENGTH);
    rig_add_span(rig, NULL, blocks, 0, LENGTH, 0);
    rig_run_op(rig, STORE_KV_OP);
    rig_write(rig, op->input, qkv + (LENGTH - n_queries) * rig_width(rig, op->input), n_queries);
    rig_add_span(rig, NULL, blocks, LENGTH - n_queries, n_queries, 0);
    rig_run_op(rig, ATTEND_OP);
    return rig_read(rig, op->output, n_queries);
}

static void check_shape(const struct subject *subject, struct cache_shape shape)
{
    struct rig narrow, wide;
    open_rig(&narrow, subject, shape, true);
    open_rig(&wide, subject, shape, false);
    int32_t width = qkv_width(shape), dim = shape.head_dim, n_results = N_HEADS * cache_value_dim(shape);
    float *given = rig_random(&wide, (size_t)LENGTH * width, 1),
          *rounded = rig_alloc(&wide, LENGTH, width * sizeof(float));
    for (int32_t head = 0; head < LENGTH * width; head += dim) {
        float step = ldexpf(1, -5 - (int)random_below(&wide.random, 4));
        int32_t largest = head + random_below(&wide.random, cache_value_dim(shape));
        for (int32_t i = head; i < head + dim; i++) {
            float steps = i == largest ? copysignf(127, given[i]) : given[i] * 126.7f;
            given[i] = steps * step;
            rounded[i] = head % width < N_HEADS * dim ? given[i] : nearbyintf(steps) * step;
        }
    }
    for (int32_t n_queries = 1; n_queries <= N_QUERIES; n_queries += N_QUERIES - 1) {
        const float *expected = attend(&wide, rounded, n_queries);
        assert_true(isfinite(expected[0]) && expected[0] != 0);
        assert_memory_equal(attend(&narrow, given, n_queries), expected, sizeof(float) * n_queries * n_results);
    }

    /* What is not finite shows in the result, and not before its position. */
    for (int i = 0; i < 2; i++) {
        given[LENGTH * width - 1] = i ? INFINITY : NAN;
        const float *results = attend(&narrow, given, 2);
        assert_true(isfinite(results[n_results - 1]) && isnan(results[2 * n_results - 1]));
    }
    rig_close(&narrow);
    rig_close(&wide);
}

static void each_kind_of_cache_holds_the_rounded_heads(void **state)
{
    check_shape(*state, (struct cache_shape){2, .head_dim = 48});
    check_shape(*state, (struct cache_shape){1, .head_dim = 64, .window = 37});
    check_shape(*state, (struct cache_shape){1, .head_dim = 48, .latent_dim = 32});
}

static void a_block_takes_a_byte_a_number_and_the_scales(void **state)
{
    const struct subject *subject = *state;
    struct program program = attention_program(2, 2, 128, 1, false);
    program.logits = program_add_value(&program, (struct value){8, ROWS_OF_LOGITS, .is_given = true});
    struct backend_config config = {&program, subject->precision, .n_threads = 1, .has_int8_cache = true};
    struct backend *backend = subject->target->open(&config, &(struct error){0});
    assert_non_null(backend);
    struct cache_room room = backend->ops->cache_room(backend, &(struct step_limits){1, 1, 1, 0, 1});
    assert_int_equal(room.block_bytes, KV_BLOCK_TOKENS * 2 * ((32 + 4) + 2 * (128 + 4)));
    backend->ops->close(backend);
    program_free(&program);
}

int main(void)
{
    struct target targets[MAX_TARGETS];
    struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_cache_holds_the_rounded_heads),
        cmocka_unit_test(a_block_takes_a_byte_a_number_and_the_scales),
    };
    return run_on_every_subject(tests, COUNT_OF(tests), targets, list_targets(targets));
}
