/* The CPU back end: owns the threads, the weights' memory and the workspace, and runs a program's ops one after another
 * on the kernels of the chosen instruction set. Each op is one loop of the pool, so ops never overlap. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/host.h"
#include "kernels/cpu/compile.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/sampler/sampler.h"
#include "kernels/cpu/strips.h"

enum { MAX_THREADS = 1024 };

struct kernels {
    op_fn *run[OP_KIND_COUNT]; /* NULL for an op that this back end lacks */
    pack_fn *pack;
    unpack_fn *unpack;
    pack_strips_fn *pack_strips;
    struct dot_kernels bfloat16;
    pool_item_fn *matmul_item, *shrink_item;
    const struct product_kernel *fma, *int8, *codes, *decoded;
};

#define KERNELS(vectors, integers)                                                                                     \
    {                                                                                                                  \
        .run = {[OP_EMBED] = embed_tokens,                                                                             \
                [OP_NORM] = norm_##vectors,                                                                            \
                [OP_LINEAR] = multiply_linear,                                                                         \
                [OP_STORE_KV] = store_kv_##vectors,                                                                    \
                [OP_ATTEND] = attend_float32_##vectors,                                                                \
                [OP_SELECT] = select_rows,                                                                             \
                [OP_POINTWISE] = pointwise_##vectors,                                                                  \
                [OP_ROUTE] = route_##vectors,                                                                          \
                [OP_COMBINE] = combine_##vectors,                                                                      \
                [OP_JOIN] = join_rows,                                                                                 \
                [OP_CONV] = conv_##vectors,                                                                            \
                [OP_SCAN] = scan_##vectors},                                                                           \
        .pack = pack_##vectors, .unpack = unpack_##vectors, .matmul_item = matmul_item_##vectors,                      \
        .bfloat16 = {&product_rounded_##vectors, attend_bfloat16_##vectors}, .fma = &product_fma_##vectors,            \
        .codes = &product_codes_##integers, .decoded = &product_decoded_##vectors,                                     \
        .pack_strips = pack_strips_##vectors, .int8 = &product_int8_##integers, .shrink_item = shrink_item_##vectors,  \
    }

static const struct kernels kernels_for[INSTRUCTION_SET_COUNT] = {
    [INSTRUCTION_SET_C] = KERNELS(c, c),
#ifdef __x86_64__
    [INSTRUCTION_SET_AVX2] = KERNELS(avx2, avx2),
    [INSTRUCTION_SET_AVX512] = KERNELS(avx512, avx512),
    [INSTRUCTION_SET_AVX512_VNNI] = KERNELS(avx512, avx512vnni),
    [INSTRUCTION_SET_AVX512_BF16] = KERNELS(avx512, avx512vnni), /* `choose_kernels` adds its dot products */
#elif defined(__aarch64__)
    [INSTRUCTION_SET_NEON] = KERNELS(neon, neon),
    [INSTRUCTION_SET_NEON_DOT] = KERNELS(neon, neondot),
#endif
};

struct cpu_backend {
    struct backend public;
    enum precision precision;
    enum quantization quantization;
    bool packs_weights;
    enum instruction_set instruction_set;
    struct kernels kernels;
    const struct product_kernel *product; /* of all but the precise matrices */
    bool striped;                         /* the order of the weights */
    struct slab_heap weights;

    struct step_limits limits;
    struct pool *pool;
    struct compiled compiled;
    struct mapping workspace_memory, pool_memory;
    struct cpu_sampler *sampler;
};

static struct cpu_backend *cpu_of(struct backend *backend)
{
    return (struct cpu_backend *)backend;
}

/* Widening bfloat16 is exact, so such weights stay in 16 bits under float32 too: same bits, half the memory. */
static enum format format_for(enum precision precision, const struct matrix_source *source)
{
    for (int32_t i = 0; precision == PRECISION_FLOAT32 && i < source->n_parts; i++)
        if (source->part[i].quantized || source->part[i].dtype != DTYPE_BFLOAT16)
            return FORMAT_FLOAT32;
    return FORMAT_BFLOAT16;
}

static bool has_quantized_part(const struct matrix_source *source)
{
    for (int32_t i = 0; i < source->n_parts; i++)
        if (source->part[i].quantized)
            return true;
    return false;
}

/* All of a matrix but its memory. A precise one is multiplied as under float32, whatever the others are. */
static struct matrix lay_out_matrix(const struct cpu_backend *cpu, const struct matrix_source *source)
{
    struct matrix layout = {
        .n_inputs = source->part[0].n_inputs,
        .format = cpu->quantization != QUANTIZATION_NONE ? FORMAT_INT8 : format_for(cpu->precision, source),
        .gated = source->gated,
        .kernel = cpu->product,
    };
    if (source->is_precise || has_quantized_part(source)) {
        layout.format = format_for(PRECISION_FLOAT32, source);
        layout.kernel = cpu->kernels.fma;
    }
    for (int32_t i = 0; i < (source->gated ? 1 : source->n_parts); i++)
        layout.n_outputs += source->part[i].n_outputs;
    layout.n_panels = divide_up(layout.n_outputs, source->gated ? CHUNK : PANEL_COLUMNS);
    matrix_arrange(&layout, cpu->striped);
    return layout;
}

/* Changes the layout to that of lossless.h, where that may be used. */
static bool lay_out_packed(const struct cpu_backend *cpu, struct matrix *layout)
{
    if (!cpu->packs_weights || layout->format != FORMAT_BFLOAT16 || layout->n_inputs > LOSSLESS_MAX_INPUTS)
        return false;
    matrix_arrange_pairs(layout, cpu->striped, PACKED_PAIR_BYTES);
    return true;
}

/* False for a matrix that is to keep `layout`. The tables of tokens stay in int8 under int4, as they suffer most. */
static bool plan_strips(const struct cpu_backend *cpu, const struct matrix_source *source, const struct matrix *layout,
                        struct strips *plan)
{
    if (cpu->quantization != QUANTIZATION_INT4 || layout->format != FORMAT_INT8)
        return strips_plan(plan, source);
    strips_plan_int4(plan, layout);
    return layout->n_outputs != program_vocab_size(cpu->compiled.program);
}

static const struct product_kernel *strip_kernel(const struct cpu_backend *cpu, const struct matrix_source *source,
                                                 const struct strips *strips)
{
    bool rounds_inputs = !source->is_precise && (cpu->precision != PRECISION_FLOAT32 || !has_quantized_part(source));
    for (int32_t i = 0; i < strips->n_parts; i++)
        rounds_inputs &= strips->part[i].storage != STORAGE_E4M3;
    return rounds_inputs ? cpu->kernels.codes : cpu->kernels.decoded;
}

static int64_t bytes_for_matrix(struct backend *backend, const struct matrix_source *source)
{
    struct matrix layout = lay_out_matrix(cpu_of(backend), source);
    struct strips plan;
    if (plan_strips(cpu_of(backend), source, &layout, &plan))
        return strips_place(&plan, NULL);
    lay_out_packed(cpu_of(backend), &layout);
    return matrix_bytes(&layout);
}

static int64_t free_bytes(struct backend *backend)
{
    (void)backend;
    return host_available_memory("");
}

/* Quantized parts that strips cannot hold become float32 on the way. */
static bool pack_widened(struct cpu_backend *cpu, struct matrix_source source, const struct matrix *matrix,
                         struct error *error)
{
    float *values[MATRIX_MAX_PARTS] = {0};
    bool ok = true;
    for (int32_t i = 0; ok && i < source.n_parts; i++) {
        struct host_tensor *part = &source.part[i];
        if (!part->quantized)
            continue;
        values[i] = malloc((size_t)part->n_outputs * part->n_inputs * sizeof(float));
        ok = values[i] ? quantized_widen(part, values[i], error) : fail_no_memory(error);
        *part = (struct host_tensor){
            values[i],        DTYPE_FLOAT32, part->n_outputs, part->n_inputs, .output_stride = part->n_inputs,
            .input_stride = 1};
    }
    if (ok)
        cpu->kernels.pack(cpu->pool, &source, matrix);
    for (int32_t i = 0; i < source.n_parts; i++)
        free(values[i]);
    return ok;
}

static void free_matrix(struct backend *backend, struct matrix *matrix)
{
    if (!matrix)
        return;
    for (int32_t i = 0; matrix->notes && i < matrix->n_panels; i++)
        free(matrix->notes[i]);
    slab_give_back(&cpu_of(backend)->weights, matrix->slab, matrix->data, matrix_bytes(matrix));
    free(matrix->strips);
    free(matrix);
}

static struct matrix *load_as(struct cpu_backend *cpu, const struct matrix_source *source, struct matrix layout,
                              bool is_packed, struct error *error)
{
    struct matrix *matrix = calloc(1, sizeof *matrix + (is_packed ? layout.n_panels * sizeof *layout.notes : 0));
    layout.data = matrix ? slab_take(&cpu->weights, matrix_bytes(&layout), &layout.slab) : NULL;
    if (!layout.data) {
        free(matrix);
        (void)fail_no_memory(error);
        return NULL;
    }
    layout.notes = is_packed ? (uint32_t **)(matrix + 1) : NULL;
    *matrix = layout;
    if (pack_widened(cpu, *source, matrix, error))
        return matrix;
    free_matrix(&cpu->public, matrix);
    return NULL;
}

/* Takes `layout.strips`, even if it fails. */
static struct matrix *load_strips(struct cpu_backend *cpu, const struct matrix_source *source, struct matrix layout,
                                  struct error *error)
{
    layout.format = FORMAT_FLOAT32;
    layout.kernel = strip_kernel(cpu, source, layout.strips);
    layout.weight_bytes = strips_place(layout.strips, NULL);
    struct matrix *matrix = malloc(sizeof *matrix);
    layout.data = matrix ? slab_take(&cpu->weights, matrix_bytes(&layout), &layout.slab) : NULL;
    if (!layout.data) {
        free(layout.strips);
        free(matrix);
        (void)fail_no_memory(error);
        return NULL;
    }
    *matrix = layout;
    strips_place(matrix->strips, matrix->data);
    if (!has_quantized_part(source)) {
        cpu->kernels.pack(cpu->pool, source, matrix);
    } else if (!cpu->kernels.pack_strips(cpu->pool, source, matrix->strips)) {
        free_matrix(&cpu->public, matrix);
        (void)fail_no_memory(error);
        return NULL;
    }
    return matrix;
}

/* A matrix stays plain if any of its panels would not pack. */
static struct matrix *load_matrix(struct backend *backend, const struct matrix_source *source, struct error *error)
{
    struct cpu_backend *cpu = cpu_of(backend);
    struct matrix plain = lay_out_matrix(cpu, source), packed = plain;
    struct strips plan;
    if (plan_strips(cpu, source, &plain, &plan) && !strips_create(&plain.strips, &plan, source)) {
        (void)fail_no_memory(error);
        return NULL;
    }
    if (plain.strips)
        return load_strips(cpu, source, plain, error);
    if (lay_out_packed(cpu, &packed)) {
        struct matrix *matrix = load_as(cpu, source, packed, true, error);
        int32_t n_packed = 0;
        while (matrix && n_packed < matrix->n_panels && matrix->notes[n_packed])
            n_packed++;
        if (!matrix || n_packed == matrix->n_panels)
            return matrix;
        free_matrix(backend, matrix);
    }
    return load_as(cpu, source, plain, false, error);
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

static int64_t adapter_bytes(struct backend *backend, const struct adapter_source *source)
{
    return cpu_adapter_bytes(cpu_of(backend)->compiled.program, cpu_of(backend)->precision, source);
}

static struct adapter_weights *load_adapter(struct backend *backend, const struct adapter_source *source,
                                            struct error *error)
{
    return cpu_adapter_load(cpu_of(backend)->compiled.program, cpu_of(backend)->precision, source, error);
}

static void free_adapter(struct backend *backend, struct adapter_weights *adapter)
{
    (void)backend;
    cpu_adapter_free(adapter);
}

/* Cached prefixes fill the pools in time, so they get only half of the free memory. */
static struct cache_room cache_room(struct backend *backend, const struct step_limits *limits)
{
    struct cpu_backend *cpu = cpu_of(backend);
    assert(!cpu->sampler);
    int64_t spare = MAX(free_bytes(backend) - (int64_t)compiled_place(&cpu->compiled, limits, NULL), 0);
    struct cache_room room = cpu->compiled.room;
    room.wise_bytes = spare / 2;
    room.most_bytes = spare / 5 * 4;
    return room;
}

static bool reserve(struct backend *backend, const struct step_limits *limits, struct pools pools, struct error *error)
{
    struct cpu_backend *cpu = cpu_of(backend);
    struct compiled *compiled = &cpu->compiled;
    assert(!cpu->sampler);
    cpu->limits = *limits;
    if (!mapping_create(&cpu->workspace_memory, compiled_place(compiled, limits, NULL)))
        return fail_no_memory(error);
    compiled_place(compiled, limits, cpu->workspace_memory.data);

    size_t pool_bytes = compiled_place_pools(compiled, pools, NULL);
    if (!mapping_create(&cpu->pool_memory, pool_bytes))
        return fail_as(error, ERROR_NO_MEMORY, "out of memory for a KV cache of %zu MiB", pool_bytes >> 20);
    compiled_place_pools(compiled, pools, cpu->pool_memory.data);

    cpu->sampler = cpu_sampler_create(program_vocab_size(compiled->program), limits,
                                      instruction_set_name(cpu->instruction_set), cpu->pool, error);
    return cpu->sampler != NULL;
}

static void begin_step(struct cpu_backend *cpu, const struct bound_program *bound, const struct step *step)
{
    assert(step->n_tokens <= cpu->limits.max_tokens && step->n_logits <= cpu->limits.max_logits);
    compiled_begin_step(&cpu->compiled, bound, step);
}

static void run_kernel(struct cpu_backend *cpu, const struct op *op)
{
    if (op->kind == OP_ATTEND)
        compiled_list_bundles(&cpu->compiled, &op->attend);
    cpu->kernels.run[op->kind](&cpu->compiled.workspace, op);
}

/* Copies a route op's choices into the step from column `first` on, and returns how many each token has. */
static int32_t report_experts(const struct step *step, const struct rows *routes, int32_t first)
{
    int32_t n_chosen = routes->width / 2;
    assert(first + n_chosen <= step->n_token_experts);
    for (int32_t token = 0; token < step->n_tokens; token++) {
        uint16_t *experts = step->experts + (int64_t)token * step->n_token_experts + first;
        for (int32_t i = 0; i < n_chosen; i++)
            experts[i] = (uint16_t)row_start(routes, token)[i];
    }
    return n_chosen;
}

static bool run(struct backend *backend, const struct bound_program *bound, const struct step *step,
                struct error *error)
{
    (void)error;
    struct cpu_backend *cpu = cpu_of(backend);
    const struct program *program = bound->program;
    begin_step(cpu, bound, step);
    bool narrows = step->n_logits < step->n_tokens && !step->experts; /* the last layer routes every token too */
    for (int32_t i = 0, n_reported = 0; i < program->n_ops; i++) {
        if (i == cpu->compiled.narrowing_op && narrows)
            compiled_narrow(&cpu->compiled);
        run_kernel(cpu, &program->op[i]);
        if (step->experts && program->op[i].kind == OP_ROUTE)
            n_reported += report_experts(step, &cpu->compiled.workspace.value[program->op[i].output], n_reported);
    }
    const struct rows *logits = &cpu->compiled.workspace.value[program->logits];
    if (step->n_rows > 0)
        cpu_sampler_run(cpu->sampler, step, logits->data, logits->row_stride);
    return true;
}

static bool run_op(struct backend *backend, const struct bound_program *bound, int32_t index, const struct step *step,
                   struct error *error)
{
    (void)error;
    begin_step(cpu_of(backend), bound, step);
    run_kernel(cpu_of(backend), &bound->program->op[index]);
    return true;
}

static const struct rows *find_rows(const struct cpu_backend *cpu, int32_t value, int32_t n_rows, struct error *error)
{
    int32_t most = most_rows(&cpu->limits, cpu->compiled.program->value[value].rows);
    if (n_rows <= most)
        return &cpu->compiled.workspace.value[value];
    fail_as(error, ERROR_INVALID, "the value has %d rows, not %d", most, n_rows);
    return NULL;
}

static bool write_value(struct backend *backend, int32_t value, const float *from, int32_t n_rows, struct error *error)
{
    const struct rows *rows = find_rows(cpu_of(backend), value, n_rows, error);
    for (int32_t row = 0; rows && row < n_rows; row++)
        for (int32_t column = 0; column < round_up(rows->width, CHUNK); column++)
            *element_of(rows, row, column) = column < rows->width ? *from++ : 0.0f;
    return rows != NULL;
}

static bool read_value(struct backend *backend, int32_t value, float *to, int32_t n_rows, struct error *error)
{
    const struct rows *rows = find_rows(cpu_of(backend), value, n_rows, error);
    for (int32_t row = 0; rows && row < n_rows; row++)
        for (int32_t column = 0; column < rows->width; column++)
            *to++ = *element_of(rows, row, column);
    return rows != NULL;
}

static void close_backend(struct backend *backend)
{
    struct cpu_backend *cpu = cpu_of(backend);
    cpu_sampler_free(cpu->sampler);
    pool_free(cpu->pool);
    mapping_free(&cpu->workspace_memory);
    mapping_free(&cpu->pool_memory);
    compiled_free(&cpu->compiled);
    free(cpu);
}

static const struct backend_ops cpu_ops = {
    .matrix_bytes = bytes_for_matrix,
    .free_bytes = free_bytes,
    .load_matrix = load_matrix,
    .load_vector = load_vector,
    .free_matrix = free_matrix,
    .free_vector = free_vector,
    .adapter_bytes = adapter_bytes,
    .load_adapter = load_adapter,
    .free_adapter = free_adapter,
    .cache_room = cache_room,
    .reserve = reserve,
    .run = run,
    .run_op = run_op,
    .write_value = write_value,
    .read_value = read_value,
    .close = close_backend,
};

/* After a space, or empty. */
static const char *quantization_name(enum quantization quantization)
{
    return quantization == QUANTIZATION_INT8 ? " int8" : quantization == QUANTIZATION_INT4 ? " int4" : "";
}

/* Every choice gives the same bits, so the identity names none. */
static void choose_kernels(struct cpu_backend *cpu, const struct dot_kernels *dot)
{
    cpu->kernels = kernels_for[cpu->instruction_set];
    cpu->compiled.workspace.unpack = cpu->kernels.unpack;
    cpu->compiled.workspace.matmul_item = cpu->kernels.matmul_item;
    cpu->compiled.workspace.adapting.shrink_item = cpu->kernels.shrink_item;
#ifdef __x86_64__
    static const struct dot_kernels real = {&product_dot_avx512bf16, attend_bfloat16_avx512bf16};
    if (!dot && cpu->instruction_set == INSTRUCTION_SET_AVX512_BF16)
        dot = &real;
#endif
    bool is_bfloat16 = cpu->precision == PRECISION_BFLOAT16, is_rounded = cpu->quantization != QUANTIZATION_NONE;
    struct dot_kernels bfloat16 = dot ? *dot : cpu->kernels.bfloat16;
    if (is_bfloat16)
        cpu->kernels.run[OP_ATTEND] = bfloat16.attend;
    cpu->product = is_rounded ? cpu->kernels.int8 : is_bfloat16 ? bfloat16.product : cpu->kernels.fma;
    cpu->striped = !dot || cpu->product != dot->product;
    snprintf(cpu->public.identity, sizeof cpu->public.identity, "cpu %s%s", is_bfloat16 ? "bfloat16" : "float32",
             quantization_name(cpu->quantization));
}

static bool check_ops(const struct kernels *kernels, const struct program *program, struct error *error)
{
    for (int32_t i = 0; i < program->n_ops; i++)
        if (program->op[i].kind >= OP_KIND_COUNT || !kernels->run[program->op[i].kind]) {
            fail_as(error, ERROR_INVALID, "the CPU back end has no such op");
            return program_fail_at(program, i, error);
        }
    return true;
}

struct backend *cpu_backend_open_with(const struct backend_config *config, const struct dot_kernels *dot,
                                      struct error *error)
{
    enum instruction_set set;
    if (config->n_threads < 0 || config->n_threads > MAX_THREADS) {
        fail_as(error, ERROR_INVALID, "the thread count must be from 1 to %d, or 0 for automatic", MAX_THREADS);
        return NULL;
    }
    if (!instruction_set_choose(config->instruction_set, &set, error) ||
        !check_ops(&kernels_for[set], config->program, error))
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
    cpu->packs_weights = !config->keeps_weights_plain;
    cpu->instruction_set = set;
    if (!compiled_open(&cpu->compiled, config, error) || !(cpu->pool = pool_create(n_threads, error))) {
        close_backend(&cpu->public);
        return NULL;
    }
    cpu->compiled.workspace.pool = cpu->pool;
    cpu->compiled.workspace.adapting.limits = config->adapters;
    choose_kernels(cpu, dot);
    const char *cache = config->has_int8_cache ? ", int8 cache" : "";
    size_t length = strlen(cpu->public.identity);
    snprintf(cpu->public.identity + length, sizeof cpu->public.identity - length, "%s", cache);
    bool is_rounded = config->quantization != QUANTIZATION_NONE;
    snprintf(cpu->public.description, sizeof cpu->public.description, "CPU (%s, %d thread%s%s%s%s%s)",
             instruction_set_name(set), n_threads, n_threads == 1 ? "" : "s", is_rounded ? "," : "",
             quantization_name(config->quantization), is_rounded ? " weights" : "", cache);
    return &cpu->public;
}

struct backend *cpu_backend_open(const struct backend_config *config, struct error *error)
{
    return cpu_backend_open_with(config, NULL, error);
}
