/* The input is tried as a whole file, and as the header of one that has the data it asks for. The tensors of an
 * accepted file must tile its data, and no shorter file may be accepted. */
#include <stdlib.h>

#include "fuzz/support.h"
#include "weights/safetensors.h"

enum { LENGTH_BYTES = 8, MAX_DATA_BYTES = 1 << 16 };

/* Into an array of the size that the shape gives, so that ASan compares the two. */
static void widen(const char *file, const struct stored_tensor *tensor)
{
    size_t count = 1;
    for (int32_t i = 0; i < tensor->rank; i++)
        count *= (size_t)tensor->dims[i];
    require(count * (tensor->dtype == DTYPE_FLOAT32 ? 4 : 2) == tensor->bytes.length);
    float *values = malloc(MAX(count * sizeof *values, 1));
    require(values);
    widen_to_floats(tensor->dtype, (struct str){file + tensor->bytes.offset, tensor->bytes.length}, values);
    free(values);
}

/* Parses a copy that has no slack after it. */
static bool parse(const char *bytes, size_t length)
{
    char *file = malloc(MAX(length, 1));
    require(file);
    memcpy(file, bytes, length);
    struct arena arena = {0};
    struct tensor_list tensors;
    struct error error = {0};
    bool accepted = safetensors_parse((struct str){file, length}, length, &arena, &tensors, &error);
    if (accepted) {
        uint64_t header_length;
        memcpy(&header_length, file, LENGTH_BYTES);
        size_t next = LENGTH_BYTES + header_length;
        for (size_t i = 0; i < tensors.count; next += tensors.items[i++].bytes.length) {
            require(tensors.items[i].bytes.offset == next);
            if (tensors.items[i].loadable)
                widen(file, &tensors.items[i]);
        }
        require(next == length);
    } else {
        require_refusal(&error);
    }
    arena_free(&arena);
    free(file);
    return accepted;
}

static int64_t last_offset(struct str text)
{
    struct error error;
    json_t *header = json_input_parse(text, SIZE_MAX, &error);
    int64_t last = 0;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const json_t *offsets = json_member(json_object_iter_value(at), "data_offsets");
        last = MAX(last, json_integer_value(json_array_get(offsets, 1)));
    }
    json_decref(header);
    return last;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    parse((const char *)data, size);

    struct buffer file = {0};
    buffer_append(&file, &(uint64_t){size}, LENGTH_BYTES);
    buffer_append(&file, data, size);
    int64_t n_data_bytes = last_offset(fuzz_input(data, size));
    for (int64_t i = 0; n_data_bytes <= MAX_DATA_BYTES && i < n_data_bytes; i++)
        buffer_append_byte(&file, (char)(i * 62));
    if (parse(file.data, file.length))
        require(!parse(file.data, file.length - 1) && !parse(file.data, file.length + 1));
    buffer_free(&file);
    return 0;
}
