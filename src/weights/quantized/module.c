#include "weights/quantized/module.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"

enum { NAME_SIZE = 256, WORD_BITS = 32, MXFP4_BLOCK_BYTES = 16 };

/* A method's tensors are named by replacing the end of the float tensor's name. */
static const struct naming {
    const char *replaced;
    const char *ending[ROLE_COUNT];
} namings[] = {
    [METHOD_COMPRESSED_TENSORS] = {"", {"_packed", "_scale", "_zero_point", "_g_idx", "_global_scale", "_shape"}},
    [METHOD_GPTQ] = {"weight", {"qweight", "scales", "qzeros", "g_idx"}},
    [METHOD_AWQ] = {"weight", {"qweight", "scales", "qzeros"}},
    [METHOD_FP8] = {"", {"", "_scale_inv"}},
    [METHOD_MXFP4] = {"", {"_blocks", "_scales"}},
};

static const struct stored_tensor *find_named(const struct checkpoint *checkpoint, struct str stem, const char *ending)
{
    char name[NAME_SIZE];
    bool fits = ending && snprintf(name, sizeof name, "%.*s%s", (int)stem.length, stem.data, ending) < NAME_SIZE;
    return fits ? checkpoint_find(checkpoint, name) : NULL;
}

static struct str without_ending(const char *name, const char *ending)
{
    return (struct str){name, strlen(name) - (name_ends_with(name, ending) ? strlen(ending) : 0)};
}

const struct stored_tensor *module_find_codes(const struct stored_quantization *quantization,
                                              const struct checkpoint *checkpoint, const char *name)
{
    enum quantization_method method = quantization->method;
    if (method == METHOD_NONE)
        return NULL;
    const struct stored_tensor *same = checkpoint_find(checkpoint, name);
    if (same)
        return !same->loadable && (method == METHOD_FP8 || method == METHOD_COMPRESSED_TENSORS) ? same : NULL;
    const struct naming *naming = &namings[method];
    return find_named(checkpoint, without_ending(name, naming->replaced), naming->ending[ROLE_CODES]);
}

/* One scheme, tried on a module's tensors. */
struct fitting {
    const struct scheme *scheme;
    const struct naming *naming;
    struct str stem;
    struct quantized_module module;
    int32_t n_passed; /* checks: of the schemes that fail, the one that got furthest is the one that was meant */
    struct error error;
};

static int32_t rank_without_last_ones(const int64_t *dims, int32_t rank)
{
    while (rank > 0 && dims[rank - 1] == 1)
        rank--;
    return rank;
}

static void append_dims(struct buffer *text, const int64_t *dims, int32_t rank)
{
    for (int32_t i = 0; i < rank; i++)
        buffer_printf(text, "%s%" PRId64, i ? ", " : "", dims[i]);
}

/* Last dimensions of size 1 may be left out, so that one scale may be a scalar. */
static bool check_dims(struct fitting *fitting, const struct stored_tensor *tensor, const int64_t *dims, int32_t rank)
{
    int32_t stored_rank = rank_without_last_ones(tensor->dims, tensor->rank);
    if (stored_rank == rank_without_last_ones(dims, rank) &&
        memcmp(dims, tensor->dims, stored_rank * sizeof *dims) == 0) {
        fitting->n_passed++;
        return true;
    }
    struct buffer shapes = {0};
    append_dims(&shapes, tensor->dims, tensor->rank);
    buffer_append_text(&shapes, "], but config.json implies [");
    append_dims(&shapes, dims, rank);
    fail_as(&fitting->error, ERROR_INVALID, "tensor %s has shape [%s]", tensor->name, buffer_str(&shapes).data);
    buffer_free(&shapes);
    return false;
}

static bool check_present(struct fitting *fitting, enum role role)
{
    return fitting->module.tensor[role] ||
           fail_as(&fitting->error, ERROR_INVALID, "tensor %.*s%s is missing", (int)fitting->stem.length,
                   fitting->stem.data, fitting->naming->ending[role]);
}

/* A NULL type stands for one that the caller has checked. */
static bool check_tensor(struct fitting *fitting, enum role role, const char *type, int64_t n_rows, int64_t n_columns)
{
    if (!check_present(fitting, role))
        return false;
    const struct stored_tensor *tensor = fitting->module.tensor[role];
    if (type && !has_type(tensor, type))
        return fail_as(&fitting->error, ERROR_INVALID, "tensor %s is %s, but quantization_config implies %s",
                       tensor->name, tensor->type_name, type);
    fitting->n_passed++;
    int64_t dims[] = {fitting->module.shape.n_stacked, n_rows, n_columns, 1};
    bool is_stack = dims[0] > 0;
    if (role == ROLE_CODES && tensor->rank == 3 + is_stack && n_columns % MXFP4_BLOCK_BYTES == 0) {
        dims[2] = n_columns / MXFP4_BLOCK_BYTES;
        dims[3] = MXFP4_BLOCK_BYTES;
    }
    return check_dims(fitting, tensor, dims + !is_stack, 2 + is_stack + (dims[3] > 1));
}

static int64_t words_for(const struct fitting *fitting, int64_t n_fields)
{
    return divide_up(n_fields * fitting->scheme->bits, WORD_BITS);
}

static bool fit_float_codes(struct fitting *fitting)
{
    struct quantized_module *module = &fitting->module;
    if (fitting->scheme->bits == 8) {
        module->form.codes = CODES_E4M3;
        return check_tensor(fitting, ROLE_CODES, "F8_E4M3", module->shape.n_outputs, module->shape.n_inputs);
    }
    static const int8_t doubled_e2m1[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    module->form.codes = CODES_TABLE;
    memcpy(module->form.levels, doubled_e2m1, sizeof doubled_e2m1);
    return check_tensor(fitting, ROLE_CODES, "U8", module->shape.n_outputs, divide_up(module->shape.n_inputs, 2));
}

static bool fit_integer_codes(struct fitting *fitting)
{
    struct quantized_module *module = &fitting->module;
    int32_t n_outputs = module->shape.n_outputs, n_inputs = module->shape.n_inputs;
    module->form.codes = CODES_INTEGER;
    module->form.has_zeros = fitting->scheme->has_zeros;
    module->form.zero = module->form.has_zeros ? 0 : 1 << (module->form.bits - 1);
    if (module->packing == PACKING_GPTQ)
        return check_tensor(fitting, ROLE_CODES, "I32", words_for(fitting, n_inputs), n_outputs);
    if (module->packing == PACKING_AWQ)
        return check_tensor(fitting, ROLE_CODES, "I32", n_inputs, words_for(fitting, n_outputs));
    if (name_ends_with(module->tensor[ROLE_CODES]->name, fitting->naming->ending[ROLE_CODES]))
        return check_tensor(fitting, ROLE_CODES, "I32", n_outputs, words_for(fitting, n_inputs));
    module->packing = PACKING_SIGNED_BYTES;
    return check_tensor(fitting, ROLE_CODES, "I8", n_outputs, n_inputs);
}

static bool fit_scales(struct fitting *fitting)
{
    static const char *const type_names[] = {[SCALES_FLOAT32] = "F32",
                                             [SCALES_FLOAT16] = "F16",
                                             [SCALES_BFLOAT16] = "BF16",
                                             [SCALES_E4M3] = "F8_E4M3",
                                             [SCALES_E8M0] = "F8_E8M0"};
    struct quantized_module *module = &fitting->module;
    if (!check_present(fitting, ROLE_SCALES))
        return false;
    const struct stored_tensor *scales = module->tensor[ROLE_SCALES];
    size_t type = 0;
    while (type < COUNT_OF(type_names) && !has_type(scales, type_names[type]))
        type++;
    if (fitting->scheme->is_float && has_type(scales, "U8"))
        type = SCALES_E8M0;
    if (type == COUNT_OF(type_names))
        return fail_as(&fitting->error, ERROR_INVALID, "tensor %s is %s, which is no type for scales", scales->name,
                       scales->type_name);
    module->form.scales = (enum scale_type)type;
    if (module_is_input_major(module))
        return check_tensor(fitting, ROLE_SCALES, NULL, module->n_groups, module->n_blocks);
    return check_tensor(fitting, ROLE_SCALES, NULL, module->n_blocks, module->n_groups);
}

static bool fit_zeros(struct fitting *fitting)
{
    const struct quantized_module *module = &fitting->module;
    if (!check_present(fitting, ROLE_ZEROS))
        return false;
    if (module_is_input_major(module))
        return check_tensor(fitting, ROLE_ZEROS, "I32", module->n_groups, words_for(fitting, module->n_blocks));
    if (module->packing == PACKING_ROWS && has_type(module->tensor[ROLE_ZEROS], "I32"))
        return check_tensor(fitting, ROLE_ZEROS, "I32", words_for(fitting, module->n_blocks), module->n_groups);
    return check_tensor(fitting, ROLE_ZEROS, "I8", module->n_blocks, module->n_groups);
}

/* A companion that the scheme has no use for is dropped from the module, and so is left over in the checkpoint. */
static bool fit(struct fitting *fitting)
{
    const struct scheme *scheme = fitting->scheme;
    struct quantized_module *module = &fitting->module;
    module->block_outputs = MIN(scheme->block_outputs, module->shape.n_outputs);
    module->form = (struct quantized_form){
        .bits = scheme->bits,
        .group_inputs = MIN(scheme->group_inputs, module->shape.n_inputs),
        .block_groups = 1,
    };
    module->n_blocks = divide_up(module->shape.n_outputs, module->block_outputs);
    module->n_groups = quantized_groups(&module->form, module->shape.n_inputs);
    if (!scheme->has_zeros)
        module->tensor[ROLE_ZEROS] = NULL;
    if (!scheme->has_global_scale)
        module->tensor[ROLE_GLOBAL_SCALE] = NULL;
    bool has_group_of = module->tensor[ROLE_GROUP_OF] || (scheme->is_reordered && module->n_groups > 1);
    return (scheme->is_float ? fit_float_codes(fitting) : fit_integer_codes(fitting)) && fit_scales(fitting) &&
           (!scheme->has_zeros || fit_zeros(fitting)) &&
           (!has_group_of || check_tensor(fitting, ROLE_GROUP_OF, "I32", module->shape.n_inputs, 1)) &&
           (!scheme->has_global_scale || check_tensor(fitting, ROLE_GLOBAL_SCALE, "F32", 1, 1));
}

/* Signed bytes mean the same at any width. */
static bool read_alike(const struct quantized_module *a, const struct quantized_module *b)
{
    return a->block_outputs == b->block_outputs && a->form.group_inputs == b->form.group_inputs &&
           (a->form.bits == b->form.bits || a->packing == PACKING_SIGNED_BYTES);
}

static struct fitting begin_fitting(enum quantization_method method, const struct checkpoint *checkpoint,
                                    const struct stored_tensor *codes, struct module_shape shape)
{
    const struct naming *naming = &namings[method];
    struct fitting fitting = {
        .naming = naming,
        .stem = without_ending(codes->name, naming->ending[ROLE_CODES]),
        .module = {.tensor = {codes}, .shape = shape, .packing = PACKING_ROWS},
    };
    if (method == METHOD_GPTQ || method == METHOD_AWQ)
        fitting.module.packing = method == METHOD_GPTQ ? PACKING_GPTQ : PACKING_AWQ;
    for (enum role role = ROLE_SCALES; role < ROLE_COUNT; role++)
        fitting.module.tensor[role] = find_named(checkpoint, fitting.stem, naming->ending[role]);
    if (method == METHOD_FP8 && !fitting.module.tensor[ROLE_SCALES]) /* both names multiply */
        fitting.module.tensor[ROLE_SCALES] = find_named(checkpoint, fitting.stem, "_scale");
    return fitting;
}

bool module_describe(const struct stored_quantization *quantization, const struct checkpoint *checkpoint,
                     const struct stored_tensor *codes, struct module_shape shape, struct quantized_module *module,
                     struct error *error)
{
    const struct fitting start = begin_fitting(quantization->method, checkpoint, codes, shape);
    struct fitting best = {.n_passed = -1};
    fail_as(&best.error, ERROR_INVALID, "tensor %s is quantized, but quantization_config has no scheme for weights",
            codes->name);
    bool has_fit = false;
    for (int32_t i = 0; i < quantization->n_schemes; i++) {
        struct fitting fitting = start;
        fitting.scheme = &quantization->scheme[i];
        bool fits = fit(&fitting);
        if (fits && has_fit && !read_alike(&fitting.module, &best.module))
            return fail_as(error, ERROR_INVALID, "tensor %s fits two schemes of quantization_config", codes->name);
        /* Of two that fit, take the one that uses more of the tensors, and then the wider. */
        bool is_better = fitting.n_passed > best.n_passed ||
                         (fits && fitting.n_passed == best.n_passed && fitting.scheme->bits > best.module.form.bits);
        if (fits == has_fit ? is_better : fits)
            best = fitting;
        has_fit |= fits;
    }
    if (has_fit)
        *module = best.module;
    else
        *error = best.error;
    return has_fit;
}

const char *module_type_name(const struct quantized_module *module)
{
    static const char *const integers[] = {"int1", "int2", "int3", "int4", "int5", "int6", "int7", "int8"};
    if (module_is_input_major(module))
        return module->packing == PACKING_GPTQ ? "GPTQ" : "AWQ";
    if (module->form.codes == CODES_TABLE)
        return module->form.scales == SCALES_E8M0 ? "MXFP4" : "NVFP4";
    return module->form.codes == CODES_E4M3 ? "FP8" : integers[module->form.bits - 1];
}
