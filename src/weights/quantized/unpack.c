/* Words are little-endian, as the host is. Four bits are the usual width, and have loops of their own. */
#include "weights/quantized/unpack.h"

enum { WORD_BYTES = 4, WORD_BITS = 32, WORD_NIBBLES = 8 };

#define LOW_NIBBLES UINT64_C(0x0f0f0f0f0f0f0f0f)

static uint32_t load_word(const uint8_t *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Of a stream whose words are `stride` bytes apart. */
static uint8_t field_at(const uint8_t *stream, int64_t stride, int32_t bits, int64_t index)
{
    const uint8_t *word = stream + index * bits / WORD_BITS * stride;
    int32_t shift = (int32_t)(index * bits % WORD_BITS);
    uint32_t field = load_word(word) >> shift;
    if (shift + bits > WORD_BITS)
        field |= load_word(word + stride) << (WORD_BITS - shift);
    return field & ((1u << bits) - 1);
}

/* AWQ puts a word's even outputs in its low half. */
static int32_t awq_place(int32_t output)
{
    return output / WORD_NIBBLES * WORD_NIBBLES + output % 2 * 4 + output % WORD_NIBBLES / 2;
}

static int64_t stream_bytes(int64_t n_fields, int32_t bits)
{
    return divide_up(n_fields * bits, WORD_BITS) * WORD_BYTES;
}

static void split_nibbles(const uint8_t *restrict from, int32_t count, uint8_t *restrict to)
{
    enum { RUN = 16 }; /* a fixed count, which compilers vectorise at any level */
    int64_t i = 0;
    for (; 2 * (i + RUN) <= count; i += RUN)
        for (int64_t j = 0; j < RUN; j++) {
            to[2 * (i + j)] = from[i + j] & 15;
            to[2 * (i + j) + 1] = from[i + j] >> 4;
        }
    for (i *= 2; i < count; i++)
        to[i] = from[i / 2] >> i % 2 * 4 & 15;
}

static void unpack_row(const struct held_matrix *matrix, int32_t output, uint8_t *restrict codes)
{
    const struct quantized_module *module = &matrix->module;
    int32_t n_inputs = module->shape.n_inputs, bits = module->form.bits;
    int64_t n_rows = (int64_t)MAX(module->shape.n_stacked, 1) * module->shape.n_outputs;
    const uint8_t *restrict row = matrix->codes + module->tensor[ROLE_CODES]->bytes.length / n_rows * output;
    if (module->packing == PACKING_SIGNED_BYTES)
        for (int32_t i = 0; i < n_inputs; i++)
            codes[i] = row[i] + (1 << (bits - 1));
    else if (bits == 8)
        memcpy(codes, row, n_inputs);
    else if (bits == 4)
        split_nibbles(row, n_inputs, codes);
    else
        for (int32_t i = 0; i < n_inputs; i++)
            codes[i] = field_at(row, WORD_BYTES, bits, i);
}

static uint64_t nibbles_to_bytes(uint64_t word)
{
    word = (word | word << 16) & UINT64_C(0x0000ffff0000ffff);
    word = (word | word << 8) & UINT64_C(0x00ff00ff00ff00ff);
    return (word | word << 4) & LOW_NIBBLES;
}

/* Here and for AWQ, neighbouring rows share cache lines, so all rows advance together. */
static void unpack_gptq(const struct held_matrix *matrix, const int32_t *outputs, int32_t n_rows, uint8_t *codes)
{
    int32_t bits = matrix->module.form.bits;
    int64_t n_inputs = matrix->module.shape.n_inputs, stride = (int64_t)matrix->module.shape.n_outputs * WORD_BYTES;
    int64_t i = 0;
    for (const uint8_t *words = matrix->codes; bits == 4 && i + WORD_NIBBLES <= n_inputs;
         i += WORD_NIBBLES, words += stride)
        for (int32_t row = 0; row < n_rows; row++) {
            uint64_t eight = nibbles_to_bytes(load_word(words + (int64_t)outputs[row] * WORD_BYTES));
            memcpy(codes + row * n_inputs + i, &eight, sizeof eight);
        }
    for (; i < n_inputs; i++)
        for (int32_t row = 0; row < n_rows; row++)
            codes[row * n_inputs + i] = field_at(matrix->codes + (int64_t)outputs[row] * WORD_BYTES, stride, bits, i);
}

static void unpack_awq(const struct held_matrix *matrix, const int32_t *outputs, int32_t n_rows, uint8_t *codes)
{
    int64_t n_inputs = matrix->module.shape.n_inputs, stride = stream_bytes(matrix->module.shape.n_outputs, 4), i = 0;
    int32_t place[UNPACKED_ROWS];
    for (int32_t row = 0; row < n_rows; row++)
        place[row] = awq_place(outputs[row]);
    for (const uint8_t *lines = matrix->codes; i + 8 <= n_inputs; i += 8, lines += 8 * stride)
        for (int32_t row = 0; row < n_rows; row++) {
            uint64_t eight = 0;
#pragma GCC unroll 8
            for (int j = 0; j < 8; j++)
                eight |= (uint64_t)lines[j * stride + place[row] / 2] << 8 * j;
            eight = eight >> place[row] % 2 * 4 & LOW_NIBBLES;
            memcpy(codes + row * n_inputs + i, &eight, sizeof eight);
        }
    for (; i < n_inputs; i++)
        for (int32_t row = 0; row < n_rows; row++)
            codes[row * n_inputs + i] = field_at(matrix->codes + i * stride, WORD_BYTES, 4, place[row]);
}

static void copy_scales(const struct held_matrix *matrix, int64_t block, uint8_t *to)
{
    const struct quantized_module *module = &matrix->module;
    int64_t size = scale_bytes(module->form.scales), n_groups = module->n_groups;
    if (!module_is_input_major(module)) {
        memcpy(to, matrix->scales + block * n_groups * size, n_groups * size);
        return;
    }
    for (int64_t group = 0; group < n_groups; group++)
        memcpy(to + group * size, matrix->scales + (group * module->n_blocks + block) * size, size);
}

static void unpack(const struct quantized_tensor *tensor, int32_t first_row, int32_t n_rows,
                   const struct unpacked_rows *to)
{
    const struct picked_rows *picked = (const struct picked_rows *)tensor;
    const struct held_matrix *matrix = picked->matrix;
    const struct quantized_module *module = &matrix->module;
    struct pick pick = picked->outputs;
    int64_t n_groups = module->n_groups;
    int32_t outputs[UNPACKED_ROWS];
    for (int32_t row = 0; row < n_rows; row++) {
        outputs[row] = pick.first + (first_row + row) / pick.run * pick.period + (first_row + row) % pick.run;
        int64_t block = outputs[row] / module->block_outputs;
        copy_scales(matrix, block, (uint8_t *)to->scales + row * n_groups * scale_bytes(module->form.scales));
        if (module->form.has_zeros)
            memcpy(to->zeros + row * n_groups, matrix->zeros + block * n_groups, n_groups);
        if (!module_is_input_major(module))
            unpack_row(matrix, outputs[row], to->codes + (int64_t)row * module->shape.n_inputs);
    }
    if (module_is_input_major(module))
        (module->packing == PACKING_GPTQ ? unpack_gptq : unpack_awq)(matrix, outputs, n_rows, to->codes);
}

struct picked_rows pick_rows(const struct held_matrix *matrix, struct pick outputs)
{
    struct quantized_tensor public = {
        .type_name = module_type_name(&matrix->module),
        .form = matrix->module.form,
        .tensor_scale = matrix->tensor_scale,
        .group_of = matrix->group_of,
        .unpack = unpack,
    };
    return (struct picked_rows){public, matrix, outputs};
}

void unpack_zeros(const struct quantized_module *module, const uint8_t *stored, uint8_t *zeros)
{
    int32_t bits = module->form.bits;
    int64_t n_groups = module->n_groups, group_bytes = stream_bytes(module->n_blocks, bits);
    bool are_bytes = has_type(module->tensor[ROLE_ZEROS], "I8");
    for (int32_t block = 0; block < module->n_blocks; block++) {
        int32_t place = module->packing == PACKING_AWQ ? awq_place(block) : block;
        for (int64_t group = 0; group < n_groups; group++) {
            if (are_bytes)
                *zeros++ = stored[block * n_groups + group] + (1 << (bits - 1));
            else if (module_is_input_major(module))
                *zeros++ = field_at(stored + group * group_bytes, WORD_BYTES, bits, place);
            else
                *zeros++ = field_at(stored + group * WORD_BYTES, n_groups * WORD_BYTES, bits, place);
        }
    }
}

/* GPTQModel subtracts the ones from a whole word, so that a zero of 0 borrows from its neighbour. Adding them to the
 * whole word gives that back, and is right for the writers that never borrow. Three bits repeat every three words. */
void add_one_to_zeros(int32_t bits, uint8_t *stored, size_t n_words)
{
    uint32_t ones[3] = {0};
    for (int32_t bit = 0; bit < 3 * WORD_BITS; bit += bits)
        ones[bit / WORD_BITS] |= 1u << bit % WORD_BITS;
    uint64_t sum = 0;
    for (size_t i = 0; i < n_words; i++) {
        bool continues_field = i % 3 * WORD_BITS % bits != 0;
        sum = (uint64_t)load_word(stored + i * WORD_BYTES) + ones[i % 3] + (continues_field ? sum >> WORD_BITS : 0);
        memcpy(stored + i * WORD_BYTES, &sum, WORD_BYTES);
    }
}
