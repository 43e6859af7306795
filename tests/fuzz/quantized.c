/* The input is JSON: a `quantization_config`, the `shape` of a module "m.weight" as [stacked, outputs, inputs], and
 * `tensors`, each a list of its type, its shape and the bytes that fill it over and over. What is accepted must keep
 * the promises of kernels/quantized.h, and a slice must decode to its rows of the whole. */
#include <math.h>
#include <stdlib.h>

#include "fuzz/support.h"
#include "model/spec/quantization.h"
#include "weights/quantized/reader.h"

enum { MOST_BYTES = 1 << 16, LONGEST_SIDE = 200 };

static int64_t element_bytes(struct str type)
{
    return str_contains(type, "64") ? 8 : str_contains(type, "32") ? 4 : str_contains(type, "16") ? 2 : 1;
}

static void write_checkpoint(json_t *tensors)
{
    struct buffer data = {0}, file = {0};
    json_t *header = json_object(), *entry;
    const char *name;
    json_object_foreach(tensors, name, entry)
    {
        json_t *type = json_array_get(entry, 0), *dims = json_array_get(entry, 1);
        int64_t n_bytes = element_bytes(json_to_str(type));
        for (size_t i = 0; i < json_array_size(dims); i++)
            n_bytes = MIN(n_bytes * MIN(MAX(json_integer_value(json_array_get(dims, i)), 0), MOST_BYTES), MOST_BYTES);
        json_object_set_new(header, name,
                            json_pack("{sO*sO*s[II]}", "dtype", type, "shape", dims, "data_offsets",
                                      (json_int_t)data.length, (json_int_t)data.length + n_bytes));
        const json_t *fill = json_array_get(entry, 2);
        for (int64_t i = 0; i < n_bytes; i++)
            buffer_append_byte(&data,
                               (char)json_integer_value(json_array_get(fill, i % MAX(json_array_size(fill), 1))));
    }
    char *text = json_dumps(header, 0);
    uint64_t length = strlen(text);
    buffer_append(&file, &length, sizeof length);
    buffer_append_text(&file, text);
    buffer_append(&file, buffer_str(&data).data, data.length);
    scratch_write(CHECKPOINT_SINGLE_FILE, buffer_str(&file));
    free(text);
    json_decref(header);
    buffer_free(&data);
    buffer_free(&file);
}

static void check_promises(const struct host_tensor *part)
{
    const struct quantized_tensor *tensor = part->quantized;
    const struct quantized_form *form = &tensor->form;
    int32_t n_groups = quantized_groups(form, part->n_inputs);
    struct unpacked_rows rows;
    char *memory = malloc(unpacked_rows_place(&rows, form, part->n_inputs, NULL));
    unpacked_rows_place(&rows, form, part->n_inputs, memory);
    require(isfinite(tensor->tensor_scale) && form->zero >> form->bits == 0 && form->group_inputs <= part->n_inputs);
    for (int32_t row = 0; row < part->n_outputs; row++) {
        tensor->unpack(tensor, row, 1, &rows);
        for (int32_t i = 0; i < part->n_inputs; i++) {
            require(rows.codes[i] >> form->bits == 0 && (form->codes != CODES_E4M3 || (rows.codes[i] & 127) != 127));
            require(!tensor->group_of || (tensor->group_of[i] >= 0 && tensor->group_of[i] < n_groups));
        }
        for (int32_t i = 0; i < n_groups; i++)
            require(isfinite(scale_value(form->scales, rows.scales, i)) &&
                    (!form->has_zeros || rows.zeros[i] >> form->bits == 0));
    }
    free(memory);
}

static bool check_module(struct quantized_reader *reader, struct slice slice, struct error *error)
{
    static float all[LONGEST_SIDE * LONGEST_SIDE], some[LONGEST_SIDE * LONGEST_SIDE];
    struct quantized_request request = {module_find_codes(reader->quantization, reader->checkpoint, slice.name),
                                        .slice = &slice};
    struct host_tensor part;
    uint64_t hash;
    if (!request.codes)
        return true;
    if (!quantized_read(reader, request, &part, &hash, error))
        return false;
    check_promises(&part);
    require(quantized_widen(&part, all, error));
    if (slice.n_rows > 1) {
        slice.pick = pick_runs(1, 1, 2, slice.n_rows / 2);
        require(quantized_read(reader, request, &part, &hash, error) && quantized_widen(&part, some, error));
    }
    for (int64_t row = 0, width = slice.n_columns; row < slice.n_rows / 2; row++)
        require(memcmp((void *)(some + row * width), (void *)(all + (2 * row + 1) * width), width * sizeof *all) == 0);
    return quantized_claim_unused(reader, error);
}

static int32_t side(const json_t *root, size_t index, int32_t least)
{
    return (int32_t)MIN(MAX(json_integer_value(json_array_get(json_member(root, "shape"), index)), least),
                        LONGEST_SIDE);
}

static bool check(const json_t *root, struct error *error)
{
    struct stored_quantization quantization = {0};
    struct keys keys = {&(struct key_file){.error = error}, root, json_object()};
    read_quantization(keys, &quantization);
    json_decref(keys.read);
    if (keys.file->failed)
        return false;

    write_checkpoint(json_member(root, "tensors"));
    struct checkpoint checkpoint;
    bool ok = checkpoint_open(scratch_folder(), &checkpoint, error);
    struct quantized_reader reader = {&quantization, &checkpoint,
                                      .claimed = calloc(1 + checkpoint.tensors.count, sizeof(bool))};
    struct slice slice = {"m.weight", side(root, 0, 0), .n_rows = side(root, 1, 1), .n_columns = side(root, 2, 1)};
    slice.index = slice.n_stacked / 2;
    slice.pick = pick_range(0, slice.n_rows);
    ok = ok && check_module(&reader, slice, error);
    quantized_reader_empty(&reader);
    free(reader.claimed);
    checkpoint_close(&checkpoint);
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {0};
    json_t *root = json_input_parse(fuzz_input(data, size), SIZE_MAX, &error);
    if (!root || !check(root, &error))
        require_refusal(&error);
    json_decref(root);
    return 0;
}
