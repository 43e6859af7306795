#include "kernels/cuda/known_answer.h"

#include <inttypes.h>
#include <xxhash.h>

#include "kernels/cuda/product/probe.h"

enum { DIM = 16, WIDTH = 2 * DIM, N_VOCAB = 13, N_EXPERTS = 3, N_TOKENS = 7, MAX_WEIGHTS = 24 };

static const uint64_t cpu_program_hash = 0xf171ae86f91a9198, cpu_product_hash = 0x986e6064172a3c47;

static int32_t add_weight(struct program *program, int32_t n_outputs, int32_t n_inputs)
{
    return program_add_weight(program, (struct weight_shape){n_outputs, n_inputs});
}

/* Gives the op a new output, and returns that. */
static int32_t emit(struct program *program, struct op op, int32_t width)
{
    enum row_set rows = op.kind == OP_SELECT ? ROWS_OF_LOGITS : ROWS_OF_TOKENS;
    op.output = program_add_value(program, (struct value){.width = width, .rows = rows});
    program_add_op(program, op);
    return op.output;
}

static int32_t normalize(struct program *program, int32_t input)
{
    struct norm_op norm = {.weight = add_weight(program, WIDTH, 0), .epsilon = 1e-3f, .group_width = DIM};
    return emit(program, (struct op){OP_NORM, input, .norm = norm}, WIDTH);
}

static int32_t project(struct program *program, int32_t input, int32_t width)
{
    struct linear_op linear = {.matrix = add_weight(program, width, WIDTH), .scale = 1};
    return emit(program, (struct op){OP_LINEAR, input, .linear = linear}, width);
}

static int32_t scan(struct program *program, enum scan_rule rule, int32_t heads, int32_t normed)
{
    struct scan_op op = {.rule = rule, .n_heads = 2, .n_key_heads = 1, .key_dim = DIM, .value_dim = DIM};
    op.state = program_add_state(program, (struct state_shape){WIDTH * DIM});
    op.rates = add_weight(program, op.n_heads, 0);
    op.step_bias = add_weight(program, op.n_heads, 0);
    op.skip = rule == SCAN_MAMBA2 ? add_weight(program, op.n_heads, 0) : 0;
    int32_t gates = project(program, normed, (rule == SCAN_MAMBA2 ? 1 : 2) * op.n_heads);
    return emit(program, (struct op){OP_SCAN, heads, .other = gates, .scan = op}, WIDTH);
}

static int32_t attend(struct program *program, int32_t heads)
{
    int32_t cache = program_add_cache(program, (struct cache_shape){.n_kv_heads = 1, .head_dim = DIM, .window = 3});
    struct store_kv_op store = {.cache = cache, .n_heads = 2};
    store.rope = program_add_rope(program, (struct rope_table){DIM, .frequencies = add_weight(program, DIM / 2, 0)});
    program_add_op(program, (struct op){OP_STORE_KV, heads, heads, .store_kv = store});
    struct attend_op op = {cache, store.n_heads, .scale = 0.7f, .soft_cap = 2, .sinks = add_weight(program, 2, 0)};
    return emit(program, (struct op){OP_ATTEND, heads, .attend = op}, WIDTH);
}

static int32_t gate(struct program *program, int32_t input, int32_t other)
{
    struct pointwise_op op = {ACTIVATION_SILU, .adds = true, .scale = 1};
    return emit(program, (struct op){OP_POINTWISE, input, .other = other, .pointwise = op}, WIDTH);
}

static int32_t mix_experts(struct program *program, int32_t input)
{
    int32_t routes = emit(program, (struct op){OP_ROUTE, project(program, input, N_EXPERTS), .route.scale = 1}, 2 * 2);
    struct linear_op stack = {program->n_weights + 1, .epilogue = EPILOGUE_SWIGLU, .scale = 1, .n_stacked = N_EXPERTS};
    for (int i = 0; i < N_EXPERTS; i++)
        add_weight(program, 2 * DIM, WIDTH);
    int32_t outputs = emit(program, (struct op){OP_LINEAR, input, .other = routes, .linear = stack}, 2 * DIM);
    return emit(program, (struct op){OP_COMBINE, outputs, .other = routes, .combine.scale = 1}, DIM);
}

static void write_program(struct program *program)
{
    struct embed_op embed = {.tokens = add_weight(program, N_VOCAB, WIDTH), .scale = 1};
    int32_t embedded = emit(program, (struct op){OP_EMBED, .embed = embed}, WIDTH);
    struct conv_op conv = {.n_taps = 3, .taps = add_weight(program, 3 * WIDTH, 0), .activation = ACTIVATION_SILU};
    conv.state = program_add_state(program, (struct state_shape){2 * WIDTH});
    int32_t convolved = emit(program, (struct op){OP_CONV, embedded, .conv = conv}, WIDTH);
    int32_t heads = emit(program, (struct op){OP_JOIN, convolved, .other = embedded, .join = {2}}, 2 * WIDTH);
    int32_t normed = normalize(program, embedded), mixed = scan(program, SCAN_GATED_DELTA, heads, normed);
    mixed = gate(program, mixed, scan(program, SCAN_MAMBA2, heads, normed));
    mixed = gate(program, mixed, attend(program, heads));
    program->logits =
        emit(program, (struct op){.kind = OP_SELECT, .input = mix_experts(program, normalize(program, mixed))}, DIM);
}

static bool load_weight(struct backend *backend, struct weight_shape shape, uint32_t seed, union weight *to,
                        struct error *error)
{
    float values[WIDTH * WIDTH];
    for (int32_t i = 0; i < shape.n_outputs * MAX(shape.n_inputs, 1); i++)
        values[i] = probe_uniform(seed, 0, i);
    if (shape.n_inputs == 0)
        return (to->vector = backend->ops->load_vector(backend, values, shape.n_outputs, error)) != NULL;
    struct matrix_source source = {.gated = shape.n_outputs == 2 * DIM};
    source.n_parts = source.gated ? 2 : 1;
    for (int32_t i = 0, count = shape.n_outputs / source.n_parts; i < source.n_parts; i++)
        source.part[i] = (struct host_tensor){
            .data = values + i * count * shape.n_inputs,
            .dtype = DTYPE_FLOAT32,
            .n_outputs = count,
            .n_inputs = shape.n_inputs,
            .output_stride = shape.n_inputs,
            .input_stride = 1,
        };
    return (to->matrix = backend->ops->load_matrix(backend, &source, error)) != NULL;
}

/* In two steps, so that the second reads what the first has left in the pools. */
static bool hash_logits(struct backend *backend, const struct bound_program *bound, uint64_t *hash, struct error *error)
{
    int32_t ascending[2 * N_TOKENS], block = 0;
    for (int32_t i = 0; i < 2 * N_TOKENS; i++)
        ascending[i] = i;
    for (int32_t first = 0; first <= N_TOKENS; first += N_TOKENS) {
        struct step step = {
            .n_tokens = N_TOKENS,
            .token = ascending + first / 2,
            .position = ascending + first,
            .kv_slot = ascending + first,
            .window_slot = ascending + first,
            .n_spans = 1,
            .span = &(struct span){.n_tokens = N_TOKENS, .save = {{.n_tokens = N_TOKENS}}},
            .n_table_blocks = 1,
            .block_table = &block,
            .window_table = &block,
            .n_logits = N_TOKENS,
            .logit_token = ascending,
        };
        float logits[N_TOKENS * DIM];
        if (!backend->ops->run(backend, bound, &step, error) ||
            !backend->ops->read_value(backend, bound->program->logits, logits, N_TOKENS, error))
            return false;
        *hash = XXH3_64bits_withSeed(logits, sizeof logits, *hash);
    }
    return true;
}

static bool check_hash(const char *subject, uint64_t hash, uint64_t cpu_hash, struct error *error)
{
    return hash == cpu_hash ||
           fail_as(error, ERROR_SYSTEM, "the GPU failed its self-check: %s gave bits %016" PRIx64 ", not the CPU's",
                   subject, hash);
}

static bool check_program(const struct backend_config *model, scratch_open_fn *open, struct error *error)
{
    struct program program = {0};
    write_program(&program);
    struct backend_config config = {.program = &program, .n_threads = 1, .device_index = model->device_index};
    struct step_limits limits = {
        .max_tokens = N_TOKENS, .max_spans = 1, .max_logits = N_TOKENS, .max_context = KV_BLOCK_TOKENS};
    struct pools pools = {.n_blocks = 1, .n_window_blocks = 1, .n_states = 1};
    struct backend *backend = program_check(&program, error) ? open(&config, &limits, pools, error) : NULL;
    union weight weight[1 + MAX_WEIGHTS] = {0};
    bool ok = backend != NULL;
    for (int32_t i = 1; ok && i <= program.n_weights; i++)
        ok = load_weight(backend, program.weight[i], i, &weight[i], error);
    uint64_t hash = 0;
    ok = ok && hash_logits(backend, &(struct bound_program){&program, .weight = weight}, &hash, error);
    if (backend) {
        backend_free_weights(backend, &program, weight);
        backend->ops->close(backend);
    }
    program_free(&program);
    return ok && check_hash("a float32 program", hash, cpu_program_hash, error);
}

enum { PRODUCT_INPUTS = 64, PRODUCT_OUTPUTS = 8, PRODUCT_ROWS = 72 };

/* With as many rows as take each height of tile. */
static bool hash_products(struct backend *backend, const struct bound_program *bound, uint64_t *hash,
                          struct error *error)
{
    static const int32_t row_counts[] = {3, 19, PRODUCT_ROWS};
    const struct op *op = bound->program->op;
    int32_t zeros[PRODUCT_ROWS] = {0};
    float inputs[PRODUCT_ROWS * PRODUCT_INPUTS], outputs[PRODUCT_ROWS * PRODUCT_OUTPUTS];
    for (int32_t i = 0; i < PRODUCT_ROWS * PRODUCT_INPUTS; i++)
        inputs[i] = probe_uniform(0, 0, i);
    for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
        int32_t n_rows = row_counts[i];
        struct step step = {.n_tokens = n_rows, .token = zeros, .position = zeros, .kv_slot = zeros};
        if (!backend->ops->write_value(backend, op->input, inputs, n_rows, error) ||
            !backend->ops->run_op(backend, bound, 0, &step, error) ||
            !backend->ops->read_value(backend, op->output, outputs, n_rows, error))
            return false;
        *hash = XXH3_64bits_withSeed(outputs, n_rows * sizeof(float[PRODUCT_OUTPUTS]), *hash);
    }
    return true;
}

static bool check_integer_product(const struct backend_config *model, scratch_open_fn *open, struct error *error)
{
    struct program program = {0};
    struct op op = {OP_LINEAR, .linear = {add_weight(&program, PRODUCT_OUTPUTS, PRODUCT_INPUTS), .scale = 1}};
    op.input = program_add_value(&program, (struct value){.width = PRODUCT_INPUTS, .is_given = true});
    op.output = program_add_value(&program, (struct value){.width = PRODUCT_OUTPUTS, .is_given = true});
    program_add_op(&program, op);
    program.logits = program_add_value(&program, (struct value){N_VOCAB, ROWS_OF_LOGITS, .is_given = true});
    struct backend_config config = {
        .program = &program,
        .n_threads = 1,
        .device_index = model->device_index,
        .quantization = QUANTIZATION_INT4,
    };
    struct step_limits limits = {.max_tokens = PRODUCT_ROWS, .max_spans = 1, .max_logits = 1, .max_context = 1};
    struct backend *backend =
        program_check(&program, error) ? open(&config, &limits, (struct pools){.n_blocks = 1}, error) : NULL;
    union weight weight[2] = {0};
    uint64_t hash = 0;
    bool ok = backend && load_weight(backend, program.weight[1], 1, &weight[1], error) &&
              hash_products(backend, &(struct bound_program){&program, .weight = weight}, &hash, error);
    if (backend) {
        backend_free_weights(backend, &program, weight);
        backend->ops->close(backend);
    }
    program_free(&program);
    return ok && check_hash("an integer product", hash, cpu_product_hash, error);
}

bool known_answer_check(const struct backend_config *model, scratch_open_fn *open, struct error *error)
{
    return check_program(model, open, error) && check_integer_product(model, open, error);
}
