/* A row is whole blocks, so slices cut and order rows as bytes, and the back end unpacks them from there. Columns that
 * a converter has shuffled are put back as they are unpacked: where a run of them is shorter than a block, each run
 * becomes a block of its own, with a copy of the scale. */
#include "weights/gguf/blocks.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "weights/format.h"
#include "weights/gguf/layouts.h"

/* A tensor's `details` are a layout, or this for the scaled format. */
struct scaled_layout {
    struct block_layout layout;
    struct stored_tensor scales;
};

struct block_rows {
    struct quantized_tensor tensor;
    const struct block_layout *layout;
    int32_t n_inputs;
    struct shuffle column_order;
    _Alignas(ROOM_ALIGNMENT) uint8_t bytes[];
};

static const struct tensor_format plain_format, scaled_format;

static int32_t bytes_of_scales(const struct block_layout *layout)
{
    return quantized_blocks(&layout->form, layout->n_inputs) * scale_bytes(layout->form.scales);
}

static uint16_t half_at(const uint8_t *bytes)
{
    return bytes[0] | bytes[1] << 8;
}

/* The first of `count` blocks is number `place` of all those in `to`. */
static void copy_scales(const struct block_layout *layout, const uint8_t *blocks, int64_t count, int64_t place,
                        const struct unpacked_rows *to)
{
    int32_t size = bytes_of_scales(layout), stride = layout->n_bytes;
    const uint8_t *scales = blocks + layout->scales_at, *mins = blocks + layout->min_at;
    uint16_t *halves = (uint16_t *)to->scales + place, *min_halves = (uint16_t *)to->mins + place;
    if (layout->form.scales == SCALES_FLOAT16)
        for (int64_t i = 0; i < count; i++)
            halves[i] = half_at(scales + i * stride);
    else
        for (int64_t i = 0; i < count; i++)
            for (int32_t byte = 0; byte < size; byte++)
                ((uint8_t *)to->scales)[(place + i) * size + byte] = scales[i * stride + byte];
    uint16_t sign = layout->adds_min ? 0x8000 : 0;
    for (int64_t i = 0; layout->form.has_mins && i < count; i++)
        min_halves[i] = half_at(mins + i * stride) ^ sign;
}

static void unpack_in_order(const struct quantized_tensor *tensor, int32_t first_row, int32_t n_rows,
                            const struct unpacked_rows *to)
{
    const struct block_rows *rows = (const struct block_rows *)tensor;
    const struct block_layout *layout = rows->layout;
    int32_t n_blocks = rows->n_inputs / layout->n_inputs;
    const uint8_t *blocks = rows->bytes + (int64_t)first_row * n_blocks * layout->n_bytes;
    layout->unpack(blocks, n_rows * n_blocks, to->codes, to->factors, to->min_factors);
    copy_scales(layout, blocks, (int64_t)n_rows * n_blocks, 0, to);
}

static void unpack_shuffled(const struct quantized_tensor *tensor, int32_t first_row, int32_t n_rows,
                            const struct unpacked_rows *to)
{
    const struct block_rows *rows = (const struct block_rows *)tensor;
    const struct block_layout *layout = rows->layout;
    int32_t width = MIN(rows->column_order.run, layout->n_inputs), group = layout->form.group_inputs;
    for (int64_t at = 0; at < (int64_t)n_rows * rows->n_inputs; at += width) {
        int64_t stored = (first_row + at / rows->n_inputs) * rows->n_inputs +
                         shuffle_index(rows->column_order, (int32_t)(at % rows->n_inputs));
        const uint8_t *block = rows->bytes + stored / layout->n_inputs * layout->n_bytes;
        uint8_t codes[GGML_MAX_BLOCK], min_factors[GGML_MAX_BLOCK / GGML_LEAST_GROUP];
        int8_t factors[COUNT_OF(min_factors)];
        layout->unpack(block, 1, codes, factors, min_factors);
        int64_t within = stored % layout->n_inputs;
        memcpy(to->codes + at, codes + within, width);
        if (layout->form.has_factors)
            memcpy(to->factors + at / group, factors + within / group, width / group);
        if (layout->form.has_factors && layout->form.has_mins)
            memcpy(to->min_factors + at / group, min_factors + within / group, width / group);
        copy_scales(layout, block, 1, at / width, to);
    }
}

static bool describe(const struct slice *slice, const struct stored_tensor *tensor, struct quantized_tensor *described,
                     struct error *error)
{
    const struct block_layout *layout = tensor->details;
    *described = (struct quantized_tensor){
        .type_name = layout->name,
        .form = layout->form,
        .tensor_scale = layout->form.scales == SCALES_FLOAT16 ? 1 : 0.5f, /* FP4's levels are doubled */
        .unpack = slice->column_order.run ? unpack_shuffled : unpack_in_order,
    };
    if (slice->picks_columns || slice->n_columns != tensor->dims[tensor->rank - 1])
        return fail_as(error, ERROR_INVALID, "tensor %s is %s, which cannot be cut by columns", tensor->name,
                       layout->name);
    int32_t run = slice->column_order.run;
    if (run % layout->n_inputs == 0)
        return true;
    described->form.block_groups = run / layout->form.group_inputs;
    return (layout->form.has_factors && layout->n_inputs % run == 0 && run % layout->form.group_inputs == 0) ||
           fail_as(error, ERROR_INVALID, "tensor %s is %s, whose blocks do not fit its heads of %d", tensor->name,
                   layout->name, run);
}

static size_t room_to_read(const struct slice *slice, const struct stored_tensor *tensor)
{
    return sizeof(struct block_rows) + slice_room(slice, tensor);
}

/* With E8M0's three largest scales, the largest level is beyond float32. */
static bool are_finite(const struct block_layout *layout, const uint8_t *blocks, int64_t count)
{
    const uint8_t *end = blocks + count * layout->n_bytes;
    uint32_t carries = 0;
    if (layout->form.scales == SCALES_FLOAT16) {
        int32_t min_at = layout->form.has_mins ? layout->min_at : layout->scales_at;
        for (; blocks < end; blocks += layout->n_bytes)
            carries |= ((half_at(blocks + layout->scales_at) & 0x7c00) + 0x400) |
                       ((half_at(blocks + min_at) & 0x7c00) + 0x400);
        return carries < 0x8000;
    }
    int32_t size = bytes_of_scales(layout), largest = layout->form.scales == SCALES_E8M0 ? 252 : 0x7e;
    for (; blocks < end; blocks += layout->n_bytes)
        for (int32_t i = 0; i < size; i++)
            carries |= blocks[i] > largest;
    return !carries;
}

static bool apply_scale(const struct slice *slice, const struct stored_tensor *scales, float *product, uint64_t *hash,
                        struct error *error)
{
    float scale;
    uint64_t hashes[] = {*hash, 0};
    struct extent part = {scales->bytes.length > sizeof scale ? slice->index * sizeof scale : 0, sizeof scale};
    if (!stored_tensor_read(scales, part, &scale, &hashes[1], error))
        return false;
    *product *= scale;
    *hash = XXH3_64bits(hashes, sizeof hashes);
    return true;
}

static const struct quantized_tensor *read_blocks(const struct slice *slice, const struct stored_tensor *tensor,
                                                  char *room, uint64_t *hash, struct error *error)
{
    struct block_rows *rows = (struct block_rows *)room;
    const struct block_layout *layout = tensor->details;
    *rows = (struct block_rows){.layout = layout, .n_inputs = slice->n_columns, .column_order = slice->column_order};
    bool ok = describe(slice, tensor, &rows->tensor, error) &&
              slice_read(slice, tensor, (char *)rows->bytes, hash, error) &&
              (are_finite(layout, rows->bytes, (int64_t)slice_rows(slice) * (slice->n_columns / layout->n_inputs)) ||
               fail_as(error, ERROR_INVALID, "tensor %s holds a NaN or an infinity", tensor->name));
    if (ok && tensor->format == &scaled_format)
        ok = apply_scale(slice, &((const struct scaled_layout *)layout)->scales, &rows->tensor.tensor_scale, hash,
                         error);
    return ok ? &rows->tensor : NULL;
}

static const struct tensor_format plain_format = {describe, room_to_read, read_blocks};
static const struct tensor_format scaled_format = {describe, room_to_read, read_blocks};

bool gguf_attach_scales(struct stored_tensor *tensor, const struct stored_tensor *scales, struct arena *arena,
                        struct error *error)
{
    size_t count = scales->bytes.length / sizeof(float);
    if (!scales->loadable || scales->dtype != DTYPE_FLOAT32 ||
        (count != 1 && (tensor->rank != 3 || count != (size_t)tensor->dims[0])))
        return fail_as(error, ERROR_INVALID, "tensor %s must have one F32 number for each matrix", scales->name);
    struct scaled_layout scaled = {*(const struct block_layout *)tensor->details, *scales};
    tensor->details = arena_copy(arena, &scaled, sizeof scaled);
    tensor->format = &scaled_format;
    return tensor->details || fail_no_memory(error);
}

static const struct {
    const char *name;
    uint32_t number;
    enum dtype dtype;
} float_types[] = {{"F32", 0, DTYPE_FLOAT32}, {"F16", 1, DTYPE_FLOAT16}, {"BF16", 30, DTYPE_BFLOAT16}};

static bool refuse_type(uint32_t number, struct error *error)
{
    static const char *const names[] = {
        [9] = "Q8_1",   [15] = "Q8_K",  [16] = "IQ2_XXS", [17] = "IQ2_XS",  [18] = "IQ3_XXS",
        [19] = "IQ1_S", [21] = "IQ3_S", [22] = "IQ2_S",   [24] = "I8",      [25] = "I16",
        [26] = "I32",   [27] = "I64",   [28] = "F64",     [29] = "IQ1_M",   [34] = "TQ1_0",
        [35] = "TQ2_0", [41] = "Q1_0",  [42] = "Q2_0",    [43] = "F8_E4M3",
    };
    char name[32];
    snprintf(name, sizeof name, "number %" PRIu32, number);
    struct buffer known = {0};
    for (const struct block_layout *layout = block_layouts; layout->name; layout++)
        buffer_printf(&known, ", %s", layout->name);
    fail_as(error, ERROR_INVALID, "its type is %s, and only these are supported: F32, F16, BF16%s",
            number < COUNT_OF(names) && names[number] ? names[number] : name, buffer_str(&known).data);
    buffer_free(&known);
    return false;
}

bool gguf_set_type(struct stored_tensor *tensor, uint32_t number, size_t n_elements, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(float_types); i++)
        if (float_types[i].number == number) {
            tensor->type_name = float_types[i].name;
            tensor->loadable = true;
            tensor->dtype = float_types[i].dtype;
            tensor->bytes.length = n_elements * dtype_bytes(tensor->dtype);
            return true;
        }
    const struct block_layout *layout = block_layouts;
    while (layout->name && layout->number != number)
        layout++;
    if (!layout->name)
        return refuse_type(number, error);
    tensor->type_name = layout->name;
    tensor->format = &plain_format;
    tensor->details = layout;
    tensor->bytes.length = n_elements / layout->n_inputs * layout->n_bytes;
    return tensor->dims[tensor->rank - 1] % layout->n_inputs == 0 ||
           fail_as(error, ERROR_INVALID, "its rows of %" PRId64 " are not whole %s blocks of %d",
                   tensor->dims[tensor->rank - 1], layout->name, layout->n_inputs);
}
