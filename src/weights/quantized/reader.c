#include "weights/quantized/reader.h"

#include <math.h>
#include <stdio.h>
#include <xxhash.h>

enum { ALIGNMENT = 64, NAME_SIZE = 256 };

static void claim(struct quantized_reader *reader, const struct stored_tensor *tensor)
{
    reader->claimed[tensor - reader->checkpoint->tensors.items] = true;
}

/* Of one matrix. */
static size_t bytes_of(const struct quantized_module *module, enum role role)
{
    return module->tensor[role] ? module->tensor[role]->bytes.length / MAX(module->shape.n_stacked, 1) : 0;
}

/* The largest of (byte + offset) & mask. */
static uint8_t largest_byte(const uint8_t *bytes, size_t count, uint8_t offset, uint8_t mask)
{
    enum { RUN = 64 }; /* a fixed count, which compilers vectorise at any level */
    uint8_t largest[RUN] = {0};
    size_t i = 0;
    for (; i + RUN <= count; i += RUN)
        for (size_t j = 0; j < RUN; j++)
            largest[j] = MAX(largest[j], (uint8_t)((bytes[i + j] + offset) & mask));
    for (; i < count; i++)
        largest[0] = MAX(largest[0], (uint8_t)((bytes[i] + offset) & mask));
    for (size_t j = 1; j < RUN; j++)
        largest[0] = MAX(largest[0], largest[j]);
    return largest[0];
}

/* Wider floats are checked as they are read. */
static bool check_bytes(const struct quantized_module *module, enum role role, const uint8_t *bytes,
                        struct error *error)
{
    const struct stored_tensor *tensor = module->tensor[role];
    size_t count = bytes_of(module, role);
    int32_t bits = module->form.bits;
    bool is_e8m0 = role == ROLE_SCALES && module->form.scales == SCALES_E8M0;
    uint8_t nan = is_e8m0 ? 0xff : 0x7f;
    if ((is_e8m0 || has_type(tensor, "F8_E4M3")) && largest_byte(bytes, count, 0, nan) == nan)
        return fail_as(error, ERROR_INVALID, "tensor %s holds a NaN", tensor->name);
    if (bits < 8 && has_type(tensor, "I8") && largest_byte(bytes, count, 1 << (bits - 1), 0xff) >> bits)
        return fail_as(error, ERROR_INVALID, "tensor %s holds a number of more than %d bits", tensor->name, bits);
    return true;
}

/* Most files give each input the group that its place implies. Older compressed-tensors fills an unused one with -1. */
static bool take_group_of(struct held_matrix *matrix, const int32_t *group_of, struct error *error)
{
    const struct quantized_module *module = &matrix->module;
    int32_t n_inputs = module->shape.n_inputs, n_unset = 0;
    while (!module_is_input_major(module) && n_unset < n_inputs && group_of[n_unset] == -1)
        n_unset++;
    for (int32_t i = 0; n_unset < n_inputs && i < n_inputs; i++) {
        if (group_of[i] < 0 || group_of[i] >= module->n_groups)
            return fail_as(error, ERROR_INVALID, "tensor %s puts input %d in group %d, but there are %d groups",
                           module->tensor[ROLE_GROUP_OF]->name, i, group_of[i], module->n_groups);
        if (group_of[i] != i / module->form.group_inputs)
            matrix->group_of = group_of;
    }
    return true;
}

static bool take_global_scale(struct held_matrix *matrix, const uint8_t *stored, struct error *error)
{
    float divisor = scale_value(SCALES_FLOAT32, stored, 0);
    if (isnormal(divisor))
        matrix->tensor_scale /= divisor;
    return isnormal(divisor) || fail_as(error, ERROR_INVALID, "tensor %s holds %g, which cannot divide the scales",
                                        matrix->module.tensor[ROLE_GLOBAL_SCALE]->name, (double)divisor);
}

/* Symmetric GPTQ stores zeros that are all the same, and a back end is quicker without them. */
static void take_zeros(const struct quantized_reader *reader, struct held_matrix *matrix, uint8_t *stored,
                       uint8_t *zeros)
{
    struct quantized_module *module = &matrix->module;
    size_t group_bytes = bytes_of(module, ROLE_ZEROS) / module->n_groups;
    for (int32_t group = 0; reader->quantization->zeros_are_one_less && group < module->n_groups; group++)
        add_one_to_zeros(module->form.bits, stored + group * group_bytes, group_bytes / sizeof(uint32_t));
    unpack_zeros(module, stored, zeros);
    matrix->zeros = zeros;
    if (memcmp(zeros, zeros + 1, (size_t)module->n_blocks * module->n_groups - 1) == 0) {
        module->form.has_zeros = false;
        module->form.zero = zeros[0];
    }
}

static bool fill_slot(const struct quantized_reader *reader, struct reader_slot *slot, bool only_check,
                      struct error *error)
{
    struct held_matrix *matrix = &slot->matrix;
    const struct quantized_module *module = &matrix->module;
    size_t length[ROLE_SHAPE], offset[ROLE_SHAPE], end = 0;
    for (enum role role = 0; role < ROLE_SHAPE; role++) {
        length[role] = only_check && role != ROLE_GROUP_OF ? 0 : bytes_of(module, role);
        offset[role] = end;
        end += round_up((int64_t)length[role], ALIGNMENT);
    }
    size_t n_zeros = length[ROLE_ZEROS] ? (size_t)module->n_blocks * module->n_groups : 0;
    if (!read_buffer_reserve(&slot->buffer, end + n_zeros + 1, error))
        return false;

    uint8_t *data = (uint8_t *)slot->buffer.data;
    const struct quantized_form *form = &module->form;
    uint64_t facts[] = {[ROLE_SHAPE] = module->packing,
                        module->block_outputs,
                        form->codes,
                        form->bits,
                        form->group_inputs,
                        form->scales,
                        reader->quantization->zeros_are_one_less};
    for (enum role role = 0; role < ROLE_SHAPE; role++) {
        struct extent extent = {slot->index * length[role], length[role]};
        if (length[role] &&
            !(stored_tensor_read(module->tensor[role], extent, data + offset[role], &facts[role], error) &&
              check_bytes(module, role, data + offset[role], error)))
            return false;
    }
    slot->hash = XXH3_64bits(facts, sizeof facts);
    matrix->codes = data + offset[ROLE_CODES];
    matrix->scales = data + offset[ROLE_SCALES];
    matrix->tensor_scale = form->codes == CODES_TABLE ? 0.5f : 1; /* its levels are doubled */
    if (length[ROLE_ZEROS])
        take_zeros(reader, matrix, data + offset[ROLE_ZEROS], data + end);
    return (!length[ROLE_GROUP_OF] || take_group_of(matrix, (const void *)(data + offset[ROLE_GROUP_OF]), error)) &&
           (!length[ROLE_GLOBAL_SCALE] || take_global_scale(matrix, data + offset[ROLE_GLOBAL_SCALE], error));
}

/* A slice picks its outputs, whichever way round the float tensor would be. */
static struct module_shape shape_of(const struct slice *slice)
{
    if (slice->picks_columns)
        return (struct module_shape){slice->n_stacked, .n_outputs = slice->n_columns, .n_inputs = slice->n_rows};
    return (struct module_shape){slice->n_stacked, .n_outputs = slice->n_rows, .n_inputs = slice->n_columns};
}

/* Each part fills only the slot of its own number, and borrows only those of the parts before it. */
static const struct reader_slot *hold_matrix(struct quantized_reader *reader, struct quantized_request request,
                                             struct error *error)
{
    struct module_shape shape = shape_of(request.slice);
    struct reader_slot *own = &reader->slot[request.part];
    for (const struct reader_slot *slot = reader->slot; slot <= own; slot++)
        if (slot->matrix.module.tensor[ROLE_CODES] == request.codes && slot->index == request.slice->index &&
            slot->has_data == !request.only_check && memcmp(&slot->matrix.module.shape, &shape, sizeof shape) == 0)
            return slot;

    *own = (struct reader_slot){.index = request.slice->index, .has_data = !request.only_check, .buffer = own->buffer};
    struct quantized_module *module = &own->matrix.module;
    if (!module_describe(reader->quantization, reader->checkpoint, request.codes, shape, module, error) ||
        !fill_slot(reader, own, request.only_check, error)) {
        module->tensor[ROLE_CODES] = NULL;
        return NULL;
    }
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (module->tensor[role])
            claim(reader, module->tensor[role]);
    return own;
}

/* No class has its groups along the outputs. */
static bool transpose(struct quantized_reader *reader, struct quantized_request request, struct host_tensor *part,
                      struct error *error)
{
    struct read_buffer *buffer = &reader->widened[request.part];
    if (!request.only_check && !(read_buffer_reserve(buffer, sizeof(float) * part->n_outputs * part->n_inputs, error) &&
                                 quantized_widen(part, (void *)buffer->data, error)))
        return false;
    *part = (struct host_tensor){
        .data = buffer->data,
        .dtype = DTYPE_FLOAT32,
        .n_outputs = part->n_inputs,
        .n_inputs = part->n_outputs,
        .output_stride = 1,
        .input_stride = part->n_inputs,
    };
    return true;
}

bool quantized_read(struct quantized_reader *reader, struct quantized_request request, struct host_tensor *part,
                    uint64_t *hash, struct error *error)
{
    const struct slice *slice = request.slice;
    enum quantization_method method = reader->quantization->method;
    if (slice->picks_columns && (method == METHOD_FP8 || method == METHOD_COMPRESSED_TENSORS))
        return fail_as(error, ERROR_INVALID,
                       "tensor %s is quantized, but this family stores it transposed, which its method does not define",
                       request.codes->name);
    const struct reader_slot *slot = hold_matrix(reader, request, error);
    if (!slot)
        return false;
    *hash = slot->hash;
    reader->rows[request.part] = pick_rows(&slot->matrix, slice->pick);
    *part = (struct host_tensor){
        .n_outputs = slice->pick.count,
        .n_inputs = slot->matrix.module.shape.n_inputs,
        .quantized = &reader->rows[request.part].public,
    };
    return request.is_input_major == slice->picks_columns || transpose(reader, request, part, error);
}

static bool is_for_activations(const char *name)
{
    static const char *const endings[] = {
        ".input_scale", ".input_zero_point", ".input_global_scale", ".output_scale",   ".output_zero_point",
        ".q_scale",     ".q_zero_point",     ".q_global_scale",     ".k_scale",        ".k_zero_point",
        ".v_scale",     ".v_zero_point",     ".k_global_scale",     ".v_global_scale", "activation_scale",
        ".kv_scale",    ".prob_scale",
    };
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (name_ends_with(name, endings[i]))
            return true;
    return false;
}

/* AutoGPTQ gives every module a bias, and compressed-tensors used to give each a zero point. */
static bool may_be_filler(const struct quantized_reader *reader, const char *name)
{
    if (!name_ends_with(name, ".bias"))
        return name_ends_with(name, ".weight_zero_point");
    char weight[NAME_SIZE];
    snprintf(weight, sizeof weight, "%.*sweight", (int)(strlen(name) - strlen("bias")), name);
    return module_find_codes(reader->quantization, reader->checkpoint, weight) != NULL;
}

static bool claim_if_zero(struct quantized_reader *reader, const struct stored_tensor *tensor, struct error *error)
{
    uint8_t piece[1 << 16];
    for (size_t first = 0; first < tensor->bytes.length; first += sizeof piece) {
        struct extent extent = {first, MIN(sizeof piece, tensor->bytes.length - first)};
        uint64_t hash;
        if (!stored_tensor_read(tensor, extent, piece, &hash, error))
            return false;
        if (largest_byte(piece, extent.length, 0, 0xff) != 0)
            return true;
    }
    claim(reader, tensor);
    return true;
}

bool quantized_claim_unused(struct quantized_reader *reader, struct error *error)
{
    const struct tensor_list *tensors = &reader->checkpoint->tensors;
    for (size_t i = 0; reader->quantization->method != METHOD_NONE && i < tensors->count; i++) {
        const struct stored_tensor *tensor = &tensors->items[i];
        if (is_for_activations(tensor->name))
            claim(reader, tensor);
        if (!reader->claimed[i] && may_be_filler(reader, tensor->name) && !claim_if_zero(reader, tensor, error))
            return false;
    }
    return true;
}

void quantized_reader_empty(struct quantized_reader *reader)
{
    for (int32_t i = 0; i < MATRIX_MAX_PARTS; i++) {
        read_buffer_free(&reader->slot[i].buffer);
        read_buffer_free(&reader->widened[i]);
        reader->slot[i] = (struct reader_slot){0};
    }
}
