/* The input is tried as what follows a file's magic and version, and as a JSON plan for a file:
 *
 *     {"keys": {NAME: VALUE}, "tensors": {NAME: [TYPE, DIMS...]}, "damage": [OFFSET, BYTE, ...], "fill": STEP}
 *
 * An accepted file's tensors lie apart and inside it, and it is refused once cut. It then goes through the config, the
 * tokenizer and the loader, to a back end that reads every weight. */
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "fuzz/support.h"
#include "kernels/quantized.h"
#include "model/model.h"
#include "text/tokenizer.h"
#include "weights/gguf/blocks.h"
#include "weights/gguf/header.h"

enum { MAX_DATA_BYTES = 1 << 19, ALIGNMENT = 32 };

/* Each file has only just been written, so the loader would wait out a clock tick. */
int nanosleep(const struct timespec *wanted, struct timespec *left) /* NOLINT: the library's names are reserved */
{
    (void)wanted, (void)left;
    return 0;
}

static int64_t no_bytes(struct backend *backend, const struct matrix_source *source)
{
    (void)backend, (void)source;
    return 0;
}

static int64_t no_room(struct backend *backend)
{
    (void)backend;
    return 0;
}

static struct matrix *read_matrix(struct backend *backend, const struct matrix_source *source, struct error *error)
{
    for (const struct host_tensor *part = source->part; part < source->part + source->n_parts; part++) {
        size_t count = (size_t)part->n_outputs * part->n_inputs;
        float *values = malloc(count * sizeof *values);
        require(values);
        if (part->quantized)
            require(quantized_widen(part, values, error));
        else
            widen_to_floats(part->dtype, (struct str){part->data, count * dtype_bytes(part->dtype)}, values);
        for (size_t i = 0; i < count; i++)
            require(isfinite(values[i]) || (part->quantized && part->quantized->tensor_scale != 0.5f &&
                                            part->quantized->form.scales == SCALES_E4M3));
        free(values);
    }
    return (struct matrix *)backend;
}

static struct vector *read_vector(struct backend *backend, const float *values, int32_t count, struct error *error)
{
    (void)values, (void)count, (void)error;
    return (struct vector *)backend;
}

static void keep_matrix(struct backend *backend, struct matrix *matrix)
{
    (void)backend, (void)matrix;
}

static void keep_vector(struct backend *backend, struct vector *vector)
{
    (void)backend, (void)vector;
}

static void load(const char *path)
{
    static const struct backend_ops ops = {
        .matrix_bytes = no_bytes,
        .free_bytes = no_room,
        .load_matrix = read_matrix,
        .load_vector = read_vector,
        .free_matrix = keep_matrix,
        .free_vector = keep_vector,
    };
    struct backend backend = {.ops = &ops};
    struct error error = {0};
    struct model_config *config = model_config_load(path, (struct config_options){0}, &error);
    struct model *model = config ? model_load(path, config, &backend, &error) : NULL;
    if (!model)
        require_refusal(&error);
    model_free(model);
    model_config_free(config);

    error = (struct error){0};
    struct tokenizer *tokenizer = tokenizer_load(path, &error);
    struct token_list tokens = {0};
    if (!tokenizer || !tokenizer_encode(tokenizer, str_from("<s>ab aab\n12 é"), true, &tokens, &error))
        require_refusal(&error);
    else
        free(tokens.ids);
    tokenizer_free(tokenizer);
}

/* Parses a copy that has no slack after it. Gives where the last tensor ends, or -1 for a refusal. */
static int64_t parse(const char *bytes, size_t length)
{
    char *file = malloc(length);
    require(file);
    memcpy(file, bytes, length);
    struct arena arena = {0};
    struct gguf_header header;
    struct error error = {0};
    bool needs_more;
    int64_t end = gguf_parse((struct str){file, length}, length, &arena, &header, &needs_more, &error) ? 0 : -1;
    require(!needs_more);
    if (end < 0)
        require_refusal(&error);
    for (size_t i = 0; end >= 0 && i < header.tensors.count; i++) {
        struct extent extent = header.tensors.items[i].bytes;
        require(extent.offset >= (size_t)end && extent.length > 0 && extent.offset + extent.length <= length);
        end = (int64_t)(extent.offset + extent.length);
    }
    arena_free(&arena);
    free(file);
    return end;
}

static void check(struct str file)
{
    int64_t end = parse(file.data, file.length);
    require(end <= 0 || parse(file.data, end - 1) < 0);
    if (end >= 0)
        load(scratch_write("model.gguf", file));
}

static void put_integer(struct buffer *file, uint64_t number, size_t size)
{
    buffer_append(file, &number, size);
}

static void put_string(struct buffer *file, struct str text)
{
    put_integer(file, text.length, 8);
    buffer_append(file, text.data, text.length);
}

static void put_value(struct buffer *file, const json_t *value)
{
    const json_t *first = json_is_array(value) ? json_array_get(value, 0) : value;
    enum gguf_type type = json_is_string(first)    ? GGUF_STRING
                          : json_is_real(first)    ? GGUF_FLOAT64
                          : json_is_boolean(first) ? GGUF_BOOL
                                                   : GGUF_INT64;
    if (json_is_array(value))
        put_integer(file, GGUF_ARRAY, 4);
    put_integer(file, type, 4);
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (json_is_array(value))
        put_integer(file, count, 8);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (type == GGUF_STRING)
            put_string(file, json_to_str(item));
        else if (type == GGUF_FLOAT64)
            buffer_append(file, &(double){json_number_value(item)}, 8);
        else
            put_integer(file, type == GGUF_BOOL ? json_is_true(item) : json_integer_value(item),
                        type == GGUF_BOOL ? 1 : 8);
    }
}

/* Returns the room that its data takes. */
static size_t put_tensor(struct buffer *file, const json_t *plan, size_t offset)
{
    size_t rank = MAX(json_array_size(plan), 1) - 1, n_elements = 1;
    put_integer(file, rank, 4);
    for (size_t i = rank; i > 0; i--) {
        put_integer(file, json_integer_value(json_array_get(plan, i)), 8);
        n_elements *= json_integer_value(json_array_get(plan, i));
    }
    uint32_t type = json_integer_value(json_array_get(plan, 0));
    put_integer(file, type, 4);
    put_integer(file, offset, 8);
    struct stored_tensor tensor = {.rank = 1};
    struct error error;
    gguf_set_type(&tensor, type, n_elements % MAX_DATA_BYTES, &error);
    return round_up((int64_t)tensor.bytes.length, ALIGNMENT);
}

static void put_plan(struct buffer *file, const json_t *plan)
{
    json_t *keys = json_member(plan, "keys"), *tensors = json_member(plan, "tensors"), *value;
    const char *name;
    size_t n_bytes = 0;
    put_integer(file, json_object_size(tensors), 8);
    put_integer(file, json_object_size(keys), 8);
    json_object_foreach(keys, name, value)
    {
        put_string(file, str_from(name));
        put_value(file, value);
    }
    json_object_foreach(tensors, name, value)
    {
        put_string(file, str_from(name));
        n_bytes += put_tensor(file, value, n_bytes);
    }
    const json_t *damage = json_member(plan, "damage");
    for (size_t i = 0; i + 1 < json_array_size(damage); i += 2)
        file->data[(size_t)json_integer_value(json_array_get(damage, i)) % file->length] =
            (char)json_integer_value(json_array_get(damage, i + 1));
    uint64_t step = json_integer_value(json_member(plan, "fill"));
    for (size_t i = 0; i < MIN(n_bytes, MAX_DATA_BYTES) + ALIGNMENT; i += 8)
        put_integer(file, 0x3131313131313131 + i * step, 8);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct buffer file = {0};
    buffer_append(&file, "GGUF\3\0\0\0", 8);
    json_t *plan = json_input_parse(fuzz_input(data, size), SIZE_MAX, &error);
    if (plan)
        put_plan(&file, plan);
    else
        buffer_append(&file, data, size);
    check(buffer_str(&file));
    json_decref(plan);
    buffer_free(&file);
    return 0;
}
