/* The CPU back end: owns the threads and the memory, records a forward pass and plays it on the chosen kernels. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/host.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/sampler/sampler.h"
#include "kernels/cpu/workspace.h"

enum { MAX_THREADS = 1024, MAX_OPS_A_LAYER = 16 };

struct kernels {
    pack_fn *pack;
    norm_fn *norm;
    linear_fn *linear;
    store_kv_fn *store_kv;
    attend_fn *attend;
    linear_fn *linear_int8;
};

static const struct kernels kernels_for[INSTRUCTION_SET_COUNT] = {
    [INSTRUCTION_SET_C] = {pack_c, norm_c, linear_c, store_kv_c, attend_c, linear_int8_c},
#ifdef __x86_64__
    [INSTRUCTION_SET_AVX2] = {pack_avx2, norm_avx2, linear_avx2, store_kv_avx2, attend_avx2, linear_int8_avx2},
    [INSTRUCTION_SET_AVX512] = {pack_avx512, norm_avx512, linear_avx512, store_kv_avx512, attend_avx512,
                                linear_int8_avx512},
    [INSTRUCTION_SET_AVX512_VNNI] = {pack_avx512, norm_avx512, linear_avx512, store_kv_avx512, attend_avx512,
                                     linear_int8_avx512vnni},
    [INSTRUCTION_SET_AVX512_BF16] = {pack_avx512, norm_avx512, linear_avx512, store_kv_avx512, attend_avx512,
                                     linear_int8_avx512vnni},
#elif defined(__aarch64__)
    [INSTRUCTION_SET_NEON] = {pack_neon, norm_neon, linear_neon, store_kv_neon, attend_neon, linear_int8_neon},
    [INSTRUCTION_SET_NEON_DOT] = {pack_neon, norm_neon, linear_neon, store_kv_neon, attend_neon, linear_int8_neondot},
#endif
};

struct op {
    enum { OP_EMBED, OP_NORM, OP_LINEAR, OP_STORE_KV, OP_ATTEND } kind;
    union {
        struct embed_op embed;
        struct norm_op norm;
        struct linear_op linear;
        struct store_kv_op store_kv;
        struct attend_op attend;
    };
};

struct cpu_backend {
    struct backend public;
    enum precision precision;
    enum quantization quantization;
    enum instruction_set instruction_set;
    struct kernels kernels;
    bool striped; /* the order of the weights */
    struct slab_heap weights;

    struct step_limits limits;
    struct workspace workspace;
    struct mapping workspace_memory, kv_memory;
    struct cpu_sampler *sampler;

    struct op *op; /* [max_ops]: the forward pass */
    int32_t n_ops, max_ops;
};

static struct cpu_backend *cpu_of(struct backend *backend)
{
    return (struct cpu_backend *)backend;
}

/* Widening bfloat16 is exact, so such weights stay in 16 bits under float32 too: same bits, half the memory. */
static enum format format_for(enum precision precision, const struct matrix_source *source)
{
    for (int32_t i = 0; precision == PRECISION_FLOAT32 && i < source->n_parts; i++)
        if (source->part[i].dtype != DTYPE_BFLOAT16)
            return FORMAT_FLOAT32;
    return FORMAT_BFLOAT16;
}

static struct matrix *load_matrix(struct backend *backend, const struct matrix_source *source, struct error *error)
{
    struct cpu_backend *cpu = cpu_of(backend);
    struct matrix layout = {
        .n_inputs = source->part[0].n_inputs,
        .format = cpu->quantization == QUANTIZATION_INT8 ? FORMAT_INT8 : format_for(cpu->precision, source),
        .gated = source->gated,
    };
    for (int32_t i = 0; i < (source->gated ? 1 : source->n_parts); i++)
        layout.n_outputs += source->part[i].n_outputs;
    layout.n_panels = divide_up(layout.n_outputs, source->gated ? CHUNK : PANEL_COLUMNS);
    matrix_arrange(&layout, cpu->striped);

    struct matrix *matrix = malloc(sizeof *matrix);
    layout.data = matrix ? slab_take(&cpu->weights, matrix_bytes(&layout), &layout.slab) : NULL;
    if (!layout.data) {
        free(matrix);
        (void)fail_no_memory(error);
        return NULL;
    }
    *matrix = layout;
    cpu->kernels.pack(cpu->workspace.pool, source, matrix);
    return matrix;
}

static void free_matrix(struct backend *backend, struct matrix *matrix)
{
    if (matrix)
        slab_give_back(&cpu_of(backend)->weights, matrix->slab, matrix->data, matrix_bytes(matrix));
    free(matrix);
}

static struct vector *load_vector(struct backend *backend, const float *values, int32_t count, struct error *error)
{
    (void)backend;
    struct vector *vector = calloc(1, sizeof *vector + ((size_t)count + CHUNK) * sizeof(float));
    if (!vector) {
        (void)fail_no_memory(error);
        return NULL;
    }
    vector->count = count;
    memcpy(vector->values, values, count * sizeof(float));
    return vector;
}

static void free_vector(struct backend *backend, struct vector *vector)
{
    (void)backend;
    free(vector);
}

/* Cached prefixes fill the pool in time, so it gets only half of the free memory: more only if one sequence of the
 * longest context needs it. */
static int64_t kv_capacity(struct backend *backend, const struct step_limits *limits)
{
    struct workspace measured = cpu_of(backend)->workspace;
    int64_t spare = host_available_memory("") - (int64_t)workspace_place(&measured, limits, NULL);
    int64_t n_blocks = MAX(spare, 0) / measured.kv.block_bytes;
    int64_t one_sequence = divide_up(limits->max_context, KV_BLOCK_TOKENS);
    return MAX(n_blocks / 2, MIN(one_sequence, n_blocks * 4 / 5));
}

static bool reserve(struct backend *backend, const struct step_limits *limits, int32_t n_kv_blocks, struct error *error)
{
    struct cpu_backend *cpu = cpu_of(backend);
    struct workspace *workspace = &cpu->workspace;
    assert(!cpu->op);
    cpu->limits = *limits;
    cpu->max_ops = (workspace->shape.n_layers + 1) * MAX_OPS_A_LAYER;
    cpu->op = calloc(cpu->max_ops, sizeof *cpu->op);
    if (!cpu->op || !mapping_create(&cpu->workspace_memory, workspace_place(workspace, limits, NULL)))
        return fail_no_memory(error);
    workspace_place(workspace, limits, cpu->workspace_memory.data);

    int64_t kv_bytes = n_kv_blocks * workspace->kv.block_bytes;
    if (!mapping_create(&cpu->kv_memory, kv_bytes))
        return fail_as(error, ERROR_SYSTEM, "out of memory for a KV cache of %lld MiB", (long long)(kv_bytes >> 20));
    workspace->kv.data = cpu->kv_memory.data;

    cpu->sampler = cpu_sampler_create(workspace->shape.n_vocab, limits, instruction_set_name(cpu->instruction_set),
                                      workspace->pool, error);
    return cpu->sampler != NULL;
}

static void record(struct backend *backend, struct op op)
{
    struct cpu_backend *cpu = cpu_of(backend);
    assert(cpu->n_ops < cpu->max_ops);
    cpu->op[cpu->n_ops++] = op;
}

static void record_embed(struct backend *backend, const struct embed_op *op)
{
    record(backend, (struct op){OP_EMBED, .embed = *op});
}

static void record_norm(struct backend *backend, const struct norm_op *op)
{
    record(backend, (struct op){OP_NORM, .norm = *op});
}

static void record_linear(struct backend *backend, const struct linear_op *op)
{
    record(backend, (struct op){OP_LINEAR, .linear = *op});
}

static void record_store_kv(struct backend *backend, const struct store_kv_op *op)
{
    record(backend, (struct op){OP_STORE_KV, .store_kv = *op});
}

static void record_attend(struct backend *backend, const struct attend_op *op)
{
    record(backend, (struct op){OP_ATTEND, .attend = *op});
}

/* The last attend, if what follows it only leads to logits; otherwise -1. */
static int32_t find_narrowing_point(const struct cpu_backend *cpu)
{
    bool has_final = false;
    for (int32_t i = cpu->n_ops - 1; i >= 0; i--) {
        const struct op *op = &cpu->op[i];
        if (op->kind != OP_NORM && op->kind != OP_LINEAR)
            return op->kind == OP_ATTEND && has_final ? i : -1;
        has_final |= op->kind == OP_NORM && op->norm.output == ACTIVATION_FINAL;
    }
    return -1;
}

static void play(const struct kernels *kernels, struct workspace *workspace, const struct op *op)
{
    switch (op->kind) {
    case OP_EMBED:
        embed_tokens(workspace, &op->embed);
        break;
    case OP_NORM:
        kernels->norm(workspace, &op->norm);
        break;
    case OP_LINEAR:
        kernels->linear(workspace, &op->linear);
        break;
    case OP_STORE_KV:
        kernels->store_kv(workspace, &op->store_kv);
        break;
    case OP_ATTEND:
        kernels->attend(workspace, &op->attend);
        break;
    }
}

static bool run(struct backend *backend, const struct step *step, forward_fn *forward, const void *model,
                struct error *error)
{
    (void)error;
    struct cpu_backend *cpu = cpu_of(backend);
    assert(step->n_tokens <= cpu->limits.max_tokens && step->n_logits <= cpu->limits.max_logits);
    cpu->n_ops = 0;
    forward(model, backend);

    workspace_begin_step(&cpu->workspace, step);
    int32_t narrowing_point = step->n_logits < step->n_tokens ? find_narrowing_point(cpu) : -1;
    for (int32_t i = 0; i < cpu->n_ops; i++) {
        if (i == narrowing_point)
            workspace_narrow(&cpu->workspace);
        play(&cpu->kernels, &cpu->workspace, &cpu->op[i]);
    }
    const struct rows *logits = &cpu->workspace.activation[ACTIVATION_LOGITS];
    if (step->n_rows > 0)
        cpu_sampler_run(cpu->sampler, step, logits->data, logits->row_stride);
    return true;
}

static bool check_row_count(const struct cpu_backend *cpu, enum activation which, int32_t n_rows, struct error *error)
{
    bool for_logits = which == ACTIVATION_FINAL || which == ACTIVATION_LOGITS;
    int32_t most = for_logits ? cpu->limits.max_logits : cpu->limits.max_tokens;
    return n_rows <= most || fail_as(error, ERROR_INVALID, "the activation has %d rows, not %d", most, n_rows);
}

static bool write_activation(struct backend *backend, enum activation which, const float *rows, int32_t n_rows,
                             struct error *error)
{
    if (!check_row_count(cpu_of(backend), which, n_rows, error))
        return false;
    workspace_write(&cpu_of(backend)->workspace, which, rows, n_rows);
    return true;
}

static bool read_activation(struct backend *backend, enum activation which, float *rows, int32_t n_rows,
                            struct error *error)
{
    if (!check_row_count(cpu_of(backend), which, n_rows, error))
        return false;
    workspace_read(&cpu_of(backend)->workspace, which, rows, n_rows);
    return true;
}

static void close_backend(struct backend *backend)
{
    struct cpu_backend *cpu = cpu_of(backend);
    cpu_sampler_free(cpu->sampler);
    pool_free(cpu->workspace.pool);
    mapping_free(&cpu->workspace_memory);
    mapping_free(&cpu->kv_memory);
    free(cpu->op);
    free(cpu);
}

static const struct backend_ops cpu_ops = {
    .load_matrix = load_matrix,
    .load_vector = load_vector,
    .free_matrix = free_matrix,
    .free_vector = free_vector,
    .kv_capacity = kv_capacity,
    .reserve = reserve,
    .embed = record_embed,
    .norm = record_norm,
    .linear = record_linear,
    .store_kv = record_store_kv,
    .attend = record_attend,
    .run = run,
    .write_activation = write_activation,
    .read_activation = read_activation,
    .close = close_backend,
};

static bool check_config(const struct backend_config *config, struct error *error)
{
    const struct model_shape *shape = &config->shape;
    if (config->n_threads < 0 || config->n_threads > MAX_THREADS)
        return fail_as(error, ERROR_INVALID, "the thread count must be from 1 to %d, or 0 for automatic", MAX_THREADS);
    if (shape->head_dim <= 0 || shape->head_dim % CHUNK != 0 || shape->head_dim > MAX_HEAD_DIM)
        return fail_as(error, ERROR_INVALID, "the head size must be a multiple of 16, at most 256, not %d",
                       shape->head_dim);
    if (shape->n_kv_heads <= 0 || shape->n_heads % shape->n_kv_heads != 0)
        return fail_as(error, ERROR_INVALID, "%d KV heads do not divide %d heads", shape->n_kv_heads, shape->n_heads);
    return true;
}

/* Dot products round their inputs, so only bfloat16 may use them. */
static void choose_kernels(struct cpu_backend *cpu, const struct dot_kernels *dot)
{
    cpu->kernels = kernels_for[cpu->instruction_set];
    cpu->striped = true;
    const char *arithmetic = cpu->precision == PRECISION_FLOAT32 ? "float32" : "bfloat16", *maker = "";
    if (cpu->quantization == QUANTIZATION_INT8) {
        cpu->kernels.linear = cpu->kernels.linear_int8;
        snprintf(cpu->public.identity, sizeof cpu->public.identity, "cpu %s int8", arithmetic);
        return;
    }
#ifdef __x86_64__
    if (cpu->instruction_set == INSTRUCTION_SET_AVX512_BF16 && cpu->precision == PRECISION_BFLOAT16) {
        static const struct dot_kernels real = {linear_avx512bf16, attend_avx512bf16};
        dot = &real;
        maker = __builtin_cpu_is("amd") ? " amd" : " intel"; /* IEEE 754 does not define that instruction's rounding */
    }
#endif
    if (dot && cpu->precision == PRECISION_BFLOAT16) {
        cpu->kernels.linear = dot->linear;
        cpu->kernels.attend = dot->attend;
        cpu->striped = false;
        arithmetic = "bfloat16 dot products";
    }
    snprintf(cpu->public.identity, sizeof cpu->public.identity, "cpu %s%s", arithmetic, maker);
}

struct backend *cpu_backend_open_with(const struct backend_config *config, const struct dot_kernels *dot,
                                      struct error *error)
{
    enum instruction_set set;
    if (!check_config(config, error) || !instruction_set_choose(config->instruction_set, &set, error))
        return NULL;
    struct cpu_backend *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        (void)fail_no_memory(error);
        return NULL;
    }
    int32_t n_threads = config->n_threads ? config->n_threads : host_usable_cpus("");
    cpu->public.ops = &cpu_ops;
    cpu->precision = config->precision;
    cpu->quantization = config->quantization;
    cpu->instruction_set = set;
    cpu->workspace.shape = config->shape;
    cpu->workspace.kv = kv_cache_layout(&config->shape, config->precision);
    cpu->workspace.pool = pool_create(n_threads, error);
    if (!cpu->workspace.pool) {
        free(cpu);
        return NULL;
    }
    choose_kernels(cpu, dot);
    snprintf(cpu->public.description, sizeof cpu->public.description, "CPU (%s, %d thread%s%s)",
             instruction_set_name(set), n_threads, n_threads == 1 ? "" : "s",
             config->quantization == QUANTIZATION_INT8 ? ", int8 weights" : "");
    return &cpu->public;
}

struct backend *cpu_backend_open(const struct backend_config *config, struct error *error)
{
    return cpu_backend_open_with(config, NULL, error);
}
