/* Sizes that matter to these kernels and that the seam's own tests do not reach, against double precision. The
 * argument "quick" leaves out the slow cases. */
#include <math.h>

#include "kernels/cuda/attention.h"
#include "tests/kernels/forward/rig.h"

static void open_rig(struct rig *rig, enum precision precision, struct model_shape shape, struct step_limits limits)
{
    struct target targets[MAX_TARGETS];
    assert_int_equal(list_targets(targets), 1);
    rig_open(rig, targets, (struct backend_config){.shape = shape, .precision = precision}, limits,
             divide_up(limits.max_context, KV_BLOCK_TOKENS));
}

static void assert_near(const struct rig *rig, float actual, double expected)
{
    if (!(fabs(actual - expected) <= (rig->config.precision == PRECISION_FLOAT32 ? 1e-5 : 1e-2)))
        fail_msg("got %.9g, expected %.9g", actual, expected);
}

static void embed_and_norm(const void *model, struct backend *backend)
{
    const void *const *ops = model;
    backend->ops->embed(backend, ops[0]);
    backend->ops->norm(backend, ops[1]);
}

/* The table goes up in several pieces, and a row takes several warps, the last of them part full. */
static void a_wide_model_is_embedded_and_normed(void **state)
{
    enum { WIDTH = 1096, N_TOKENS = 333, N_ROWS = 9 };
    struct rig rig;
    open_rig(&rig, *(enum precision *)*state, (struct model_shape){1, WIDTH, 8, 1, 1, 16, 8},
             (struct step_limits){N_ROWS, 1, 1, 0, KV_BLOCK_TOKENS});
    const float *table = rig_random(&rig, N_TOKENS * WIDTH, 1), *weight = rig_random(&rig, WIDTH, 1);
    const int32_t *token = rig_shuffled(&rig, N_TOKENS), block = 0;
    for (int transposed = 0; transposed < 2; transposed++) {
        int32_t token_stride = transposed ? 1 : WIDTH, stride = transposed ? N_TOKENS : 1;
        struct matrix_source source = {{{table, DTYPE_FLOAT32, N_TOKENS, WIDTH, token_stride, stride}}, 1, false};
        struct embed_op embed = {rig_matrix(&rig, &source), NULL};
        struct norm_op norm = {ACTIVATION_NORMED, transposed, 0.01f, rig_vector(&rig, weight, WIDTH), NULL};
        rig_add_span(&rig, token, &block, 0, N_ROWS, 0);
        rig_run(&rig, embed_and_norm, (const void *[]){&embed, &norm});
        const float *actual = rig_read(&rig, ACTIVATION_NORMED, N_ROWS);
        for (int32_t row = 0; row < N_ROWS; row++) {
            const float *x = table + token[row] * token_stride;
            double sum = 0, squares = 0;
            for (int32_t i = 0; i < WIDTH; i++) {
                sum += x[i * stride];
                squares += (double)x[i * stride] * x[i * stride];
            }
            double mean = norm.subtract_mean ? sum / WIDTH : 0, spread = sqrt(squares / WIDTH - mean * mean + 0.01);
            for (int32_t i = 0; i < WIDTH; i++)
                assert_near(&rig, *actual++, (x[i * stride] - mean) / spread * weight[i]);
        }
    }
    rig_close(&rig);
}

/* One sequence in a cache of shuffled blocks. */
struct sequence {
    struct rig rig;
    int32_t length, qkv_width, width;
    float *qkv; /* [length][qkv_width] */
    const int32_t *blocks;
    struct attend_op op;
};

static void sequence_open(struct sequence *sequence, void **state, int32_t n_heads, int32_t n_kv_heads,
                          int32_t head_dim, int32_t length, int32_t max_tokens)
{
    struct rig *rig = &sequence->rig;
    struct model_shape shape = {1, 8, 8, n_heads, n_kv_heads, head_dim, 8};
    open_rig(rig, *(enum precision *)*state, shape, (struct step_limits){max_tokens, 4, 1, 0, length});
    sequence->length = length;
    sequence->qkv_width = activation_width(&shape, ACTIVATION_QKV);
    sequence->width = activation_width(&shape, ACTIVATION_ATTENDED);
    sequence->qkv = rig_random(rig, (size_t)length * sequence->qkv_width, 1);
    sequence->blocks = rig_shuffled(rig, rig->n_blocks);
    sequence->op = (struct attend_op){0, 10 / sqrtf((float)head_dim)};
}

static void sequence_store(struct sequence *sequence)
{
    struct rig *rig = &sequence->rig;
    for (int32_t first = 0; first < sequence->length; first += rig->limits.max_tokens) {
        int32_t count = MIN(rig->limits.max_tokens, sequence->length - first);
        rig_write(rig, ACTIVATION_QKV, sequence->qkv + first * sequence->qkv_width, count);
        rig_add_span(rig, NULL, sequence->blocks, first, count, 0);
        rig_run(rig, only_store_kv, &(struct store_kv_op){0});
    }
}

static void attend(const void *op, struct backend *backend)
{
    backend->ops->attend(backend, op);
}

/* The rows of the `count` positions before `end`, computed as one span. */
static const float *attend_to_end(struct sequence *sequence, int32_t end, int32_t count)
{
    rig_write(&sequence->rig, ACTIVATION_QKV, sequence->qkv + (end - count) * sequence->qkv_width, count);
    rig_add_span(&sequence->rig, NULL, sequence->blocks, end - count, count, 0);
    rig_run(&sequence->rig, attend, &sequence->op);
    return rig_read(&sequence->rig, ACTIVATION_ATTENDED, count);
}

static void assert_attended(const struct sequence *sequence, int32_t position, const float *actual)
{
    const struct model_shape *shape = &sequence->rig.config.shape;
    int32_t dim = shape->head_dim, group = shape->n_heads / shape->n_kv_heads;
    for (int32_t head = 0; head < shape->n_heads; head++) {
        int32_t key_at = (shape->n_heads + head / group) * dim, value_at = key_at + shape->n_kv_heads * dim;
        const float *query = sequence->qkv + position * sequence->qkv_width + head * dim;
        double numerator[256] = {0}, denominator = 0;
        for (const float *row = sequence->qkv; row <= query; row += sequence->qkv_width) {
            double product = 0;
            for (int32_t i = 0; i < dim; i++)
                product += (double)query[i] * row[key_at + i];
            double weight = exp(sequence->op.scale * product);
            denominator += weight;
            for (int32_t i = 0; i < dim; i++)
                numerator[i] += weight * row[value_at + i];
        }
        for (int32_t i = 0; i < dim; i++)
            assert_near(&sequence->rig, actual[head * dim + i], numerator[i] / denominator);
    }
}

/* The first and last positions of a chunk at the sequence's end, in it and each alone. */
static void check_both_schedules(struct sequence *sequence, int32_t count)
{
    sequence_store(sequence);
    const float *chunk = attend_to_end(sequence, sequence->length, count);
    for (int32_t row = 0; row < count; row += count - 1) {
        int32_t position = sequence->length - count + row;
        assert_attended(sequence, position, chunk + row * sequence->width);
        assert_memory_equal(attend_to_end(sequence, position + 1, 1), chunk + row * sequence->width,
                            sequence->width * sizeof(float));
    }
    rig_close(&sequence->rig);
}

static void check_head_size(void **state, int32_t head_dim)
{
    struct sequence sequence;
    sequence_open(&sequence, state, 3, 1, head_dim, 69, 48);
    check_both_schedules(&sequence, 47);
}

static void heads_that_fill_a_kernel_or_leave_a_slice_part_full(void **state)
{
    check_head_size(state, 128);
    check_head_size(state, 144);
}

static void every_head_size(void **state)
{
    for (int32_t head_dim = 16; head_dim <= 256; head_dim += 16)
        check_head_size(state, head_dim);
}

static void more_splits_than_a_merge_loads_at_once(void **state)
{
    struct sequence sequence;
    sequence_open(&sequence, state, 9, 1, 16, 9 * ATTENTION_SPLIT_KEYS + 3, 64);
    check_both_schedules(&sequence, 8);
}

static void a_group_larger_than_a_warp_takes(void **state)
{
    struct sequence sequence;
    sequence_open(&sequence, state, 19, 1, 16, ATTENTION_SPLIT_KEYS + 1, 64);
    check_both_schedules(&sequence, 3); /* narrow too, with rows that see nothing of the second split */
}

static void a_value_that_is_not_finite_reaches_only_later_positions(void **state)
{
    enum { LENGTH = 18, BAD = 7 };
    struct sequence sequence;
    sequence_open(&sequence, state, 1, 1, 16, LENGTH, LENGTH);
    sequence.qkv[(BAD + 1) * sequence.qkv_width - 1] = INFINITY;
    sequence_store(&sequence);
    const float *actual = attend_to_end(&sequence, LENGTH, LENGTH);
    for (int32_t position = 0; position < LENGTH; position++, actual += sequence.width)
        if (position < BAD)
            assert_attended(&sequence, position, actual);
        else
            assert_true(isnan(*actual));
    rig_close(&sequence.rig);
}

/* 64 tokens with 65 splits each are more than a step keeps partial results for, so the span turns wide. */
static void a_span_without_room_for_partials_keeps_its_bits(void **state)
{
    struct sequence sequence;
    sequence_open(&sequence, state, 1, 1, 16, 64 * ATTENTION_SPLIT_KEYS + 20, 64);
    check_both_schedules(&sequence, 64);
}

int main(int argc, char **argv)
{
    int n_failed = 0;
    for (enum precision precision = PRECISION_FLOAT32; precision <= PRECISION_BFLOAT16; precision++) {
        const struct CMUnitTest quick[] = {
            cmocka_unit_test_prestate(a_wide_model_is_embedded_and_normed, &precision),
            cmocka_unit_test_prestate(heads_that_fill_a_kernel_or_leave_a_slice_part_full, &precision),
            cmocka_unit_test_prestate(more_splits_than_a_merge_loads_at_once, &precision),
            cmocka_unit_test_prestate(a_group_larger_than_a_warp_takes, &precision),
            cmocka_unit_test_prestate(a_value_that_is_not_finite_reaches_only_later_positions, &precision),
        };
        const struct CMUnitTest slow[] = {
            cmocka_unit_test_prestate(every_head_size, &precision),
            cmocka_unit_test_prestate(a_span_without_room_for_partials_keeps_its_bits, &precision),
        };
        n_failed += cmocka_run_group_tests(quick, NULL, NULL);
        if (argc < 2 || strcmp(argv[1], "quick") != 0)
            n_failed += cmocka_run_group_tests(slow, NULL, NULL);
    }
    return n_failed != 0;
}
