#include "weights/safetensors.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/json_input.h"

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100 * 1000 * 1000, /* the format's own limit */
    MAX_HEADER_VALUES = 1000 * 1000,
};

/* Other types are listed because checkpoints hold buffers, such as masks, that nobody loads. */
static const struct element_type {
    const char *name;
    int32_t size;
    bool loadable;
    enum dtype dtype;
} element_types[] = {
    {"F32", 4, true, DTYPE_FLOAT32},
    {"F16", 2, true, DTYPE_FLOAT16},
    {"BF16", 2, true, DTYPE_BFLOAT16},
    {"F64", .size = 8},
    {"F8_E4M3", .size = 1},
    {"F8_E5M2", .size = 1},
    {"F8_E8M0", .size = 1},
    {"BOOL", .size = 1},
    {"I8", .size = 1},
    {"I16", .size = 2},
    {"I32", .size = 4},
    {"I64", .size = 8},
    {"U8", .size = 1},
    {"U16", .size = 2},
    {"U32", .size = 4},
    {"U64", .size = 8},
};

static bool is_printable(struct str text)
{
    for (size_t i = 0; i < text.length; i++)
        if (iscntrl((unsigned char)text.data[i]))
            return false;
    return true;
}

static bool read_count(const json_t *value, int64_t *count)
{
    *count = json_integer_value(value);
    return json_is_integer(value) && *count >= 0;
}

/* Also gives the size of one element. */
static bool read_type(struct str name, struct stored_tensor *tensor, int64_t *size, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(element_types); i++) {
        const struct element_type *type = &element_types[i];
        if (str_equal(name, str_from(type->name))) {
            tensor->type_name = type->name;
            tensor->loadable = type->loadable;
            tensor->dtype = type->dtype;
            *size = type->size;
            return true;
        }
    }
    return fail_as(error, ERROR_INVALID, "its dtype \"%s\" is not supported", is_printable(name) ? name.data : "");
}

static bool read_entry(const json_t *entry, struct extent data, struct stored_tensor *tensor, struct error *error)
{
    int64_t n_bytes;
    if (!read_type(json_to_str(json_member(entry, "dtype")), tensor, &n_bytes, error))
        return false;

    const json_t *shape = json_member(entry, "shape");
    if (!json_is_array(shape) || json_array_size(shape) > TENSOR_MAX_RANK)
        return fail_as(error, ERROR_INVALID, "its shape is not a list of at most %d sizes", TENSOR_MAX_RANK);
    tensor->rank = (int32_t)json_array_size(shape);
    for (int32_t i = 0; i < tensor->rank; i++)
        if (!read_count(json_array_get(shape, i), &tensor->dims[i]) ||
            __builtin_mul_overflow(n_bytes, tensor->dims[i], &n_bytes))
            return fail_as(error, ERROR_INVALID, "its shape is impossible");

    const json_t *offsets = json_member(entry, "data_offsets");
    int64_t begin, end;
    if (json_array_size(offsets) != 2 || !read_count(json_array_get(offsets, 0), &begin) ||
        !read_count(json_array_get(offsets, 1), &end))
        return fail_as(error, ERROR_INVALID, "its data_offsets are not two offsets");
    if (end - begin != n_bytes)
        return fail_as(error, ERROR_INVALID, "its shape needs %" PRId64 " bytes, but its data_offsets span %" PRId64,
                       n_bytes, end - begin);
    if ((uint64_t)end > data.length)
        return fail_as(error, ERROR_INVALID, "it ends %" PRIu64 " bytes past the end of the file, which is cut short",
                       (uint64_t)end - data.length);
    tensor->bytes = (struct extent){data.offset + (size_t)begin, (size_t)n_bytes};
    return true;
}

static bool read_entries(json_t *header, struct extent data, struct arena *arena, struct tensor_list *tensors,
                         struct error *error)
{
    if (!json_is_object(header))
        return fail_as(error, ERROR_INVALID, "the header is not a JSON object");
    *tensors = (struct tensor_list){arena_alloc(arena, json_object_size(header), sizeof *tensors->items), 0};
    if (!tensors->items)
        return fail_no_memory(error);

    for (void *member = json_object_iter(header); member; member = json_object_iter_next(header, member)) {
        const char *name = json_object_iter_key(member);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        if (!is_printable(str_from(name)))
            return fail_as(error, ERROR_INVALID, "a tensor's name holds a control character");
        struct stored_tensor *tensor = &tensors->items[tensors->count++];
        tensor->name = arena_copy(arena, name, strlen(name));
        if (!tensor->name)
            return fail_no_memory(error);
        if (!read_entry(json_object_iter_value(member), data, tensor, error))
            return fail_within(error, "tensor %.200s", name);
    }
    return true;
}

/* Empty tensors come before the one that starts at the same place. */
static int compare_places(const void *left, const void *right)
{
    struct extent a = ((const struct stored_tensor *)left)->bytes, b = ((const struct stored_tensor *)right)->bytes;
    if (a.offset != b.offset)
        return a.offset < b.offset ? -1 : 1;
    return (a.length > b.length) - (a.length < b.length);
}

static bool check_tiling(struct tensor_list *tensors, struct extent data, struct error *error)
{
    qsort(tensors->items, tensors->count, sizeof *tensors->items, compare_places);
    size_t n_covered = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        const struct stored_tensor *tensor = &tensors->items[i];
        if (tensor->bytes.offset != data.offset + n_covered)
            return fail_as(error, ERROR_INVALID, "tensor %.200s overlaps another or follows a gap", tensor->name);
        n_covered += tensor->bytes.length;
    }
    if (n_covered != data.length)
        return fail_as(error, ERROR_INVALID, "its last %zu bytes belong to no tensor", data.length - n_covered);
    return true;
}

bool safetensors_find_data(struct str start, size_t file_size, size_t *data_offset, struct error *error)
{
    if (file_size < LENGTH_BYTES)
        return fail_as(error, ERROR_INVALID, "the file is cut short: it has %zu bytes", file_size);
    uint64_t header_length = 0;
    for (int i = 0; i < LENGTH_BYTES; i++)
        header_length |= (uint64_t)(unsigned char)start.data[i] << 8 * i;
    if (header_length > MAX_HEADER_BYTES)
        return fail_as(error, ERROR_INVALID, "this is not a safetensors file");
    if (header_length > file_size - LENGTH_BYTES)
        return fail_as(error, ERROR_INVALID, "the file is cut short inside its header");
    *data_offset = LENGTH_BYTES + header_length;
    return true;
}

bool safetensors_parse(struct str start, size_t file_size, struct arena *arena, struct tensor_list *tensors,
                       struct error *error)
{
    struct extent data;
    if (!safetensors_find_data(start, file_size, &data.offset, error))
        return false;
    data.length = file_size - data.offset;
    struct str text = {start.data + LENGTH_BYTES, data.offset - LENGTH_BYTES};
    json_t *header = json_input_parse(text, MAX_HEADER_VALUES, error);
    if (!header)
        return fail_within(error, "the header");
    bool ok = read_entries(header, data, arena, tensors, error) && check_tiling(tensors, data, error);
    json_decref(header);
    return ok;
}
