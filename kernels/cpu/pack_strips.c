/* Copies quantized tensors into strips, a strip for each item of the pool. The reader unpacks the strip's 16 rows into
 * scratch memory, a byte for each code. Four codes make a word, so turning rows into quads is a transposition of words,
 * which is done in registers while the rows are still in the cache. */
#include <stdlib.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/narrow.h"
#include "kernels/cpu/strips.h"
#include "kernels/cpu/tile.h"

struct packing {
    const struct host_tensor *tensor;
    const struct strip_part *part;
    const int32_t *order;
    char *scratch; /* [n_threads][thread_bytes]: unpacked rows, and then one row of codes */
    size_t thread_bytes;
};

/* The bits of each byte that `mask` picks, moved down by `from` and up by `to`. */
ALWAYS_INLINE ivec move_bits(ivec codes, uint8_t mask, int from, int to)
{
    return ivec_shift_left(ivec_shift_right(ivec_and(codes, ivec_set(mask * 0x01010101u)), from), to);
}

static void store_group(const struct strip_part *part, const vec quad[GROUP_QUADS], char *lines)
{
    int64_t stripe = part->stripe_bytes;
    if (lines_in_group(part->storage) == GROUP_QUADS) {
        for (int i = 0; i < GROUP_QUADS; i++, lines += stripe) {
            if (part->storage == STORAGE_8)
                ivec_store(lines, vec_to_bits(quad[i]));
            for (int input = 0; part->storage == STORAGE_E4M3 && input < 4; input++)
                ivec_store_bytes(lines + input * CHUNK, ivec_shift_right(vec_to_bits(quad[i]), 8 * input));
        }
        return;
    }
    for (int i = 0; i < GROUP_QUADS; i += 2, lines += stripe)
        ivec_store(lines,
                   ivec_or(move_bits(vec_to_bits(quad[i]), 15, 0, 0), move_bits(vec_to_bits(quad[i + 1]), 15, 0, 4)));
    int n_top = lines_in_group(part->storage) - 4;
    for (int line = 0; line < n_top; line++, lines += stripe) {
        ivec tops = ivec_set(0);
        for (int at = 0; at < 8; at += n_top)
            tops = ivec_or(tops, move_bits(vec_to_bits(*quad++), 0x30, 4, at));
        ivec_store(lines, tops);
    }
}

/* What lies past the rows or their ends becomes code 0. */
static void pack_codes(struct strip strip, const uint8_t *codes, int32_t n_rows, int32_t n_inputs)
{
    for (int32_t first = 0; first < n_inputs; first += 2 * GROUP) {
        vec square[CHUNK];
        if (n_rows == CHUNK && first + 2 * GROUP <= n_inputs) {
            for (int row = 0; row < CHUNK; row++)
                square[row] = vec_from_bits(ivec_load(codes + (int64_t)row * n_inputs + first));
        } else {
            memset(square, 0, sizeof square);
            for (int row = 0; row < n_rows; row++)
                memcpy(&square[row], codes + (int64_t)row * n_inputs + first, MIN(2 * GROUP, n_inputs - first));
        }
        vec_transpose(square);
        store_group(strip.part, square, strip_group(strip, first / GROUP));
        if (first + GROUP < n_inputs)
            store_group(strip.part, square + GROUP_QUADS, strip_group(strip, first / GROUP + 1));
    }
}

/* One of the arrays of `unpacked_rows`, and its place in the headers. */
struct field {
    const char *rows;
    int32_t size;        /* of an element */
    int64_t each_inputs; /* that share an element in the rows */
    int shift;           /* log2 of those that share one in a header */
    int32_t at;
};

ALWAYS_INLINE void copy_column(char *to, const char *from, int64_t stride, int32_t n_rows, size_t size)
{
    for (int32_t row = 0; row < n_rows; row++)
        memcpy(to + row * size, from + row * stride, size);
}

static void pack_field(struct strip strip, struct field field, int32_t n_rows, int32_t n_inputs)
{
    int64_t stride = divide_up(n_inputs, field.each_inputs) * field.size, next = field.each_inputs;
    for (int32_t input = 0; input < n_inputs; input += 1 << field.shift) {
        if (input == next) {
            field.rows += field.size;
            next += field.each_inputs;
        }
        char *to = strip_header(strip, input / PIECE) + field.at + (input % PIECE >> field.shift) * CHUNK * field.size;
        if (field.size == 1)
            copy_column(to, field.rows, stride, n_rows, 1);
        else if (field.size == 2)
            copy_column(to, field.rows, stride, n_rows, 2);
        else
            copy_column(to, field.rows, stride, n_rows, 4);
    }
}

static void pack_headers(struct strip strip, const struct host_tensor *tensor, const struct unpacked_rows *rows,
                         int32_t n_rows)
{
    const struct strip_part *part = strip.part;
    const struct quantized_form *form = &tensor->quantized->form;
    int64_t group = form->group_inputs, block = group * form->block_groups;
    const struct field fields[] = {
        {rows->scales, scale_bytes(form->scales), block, part->scale_shift, 0},
        {rows->mins, scale_bytes(form->scales), block, part->scale_shift, part->mins_at},
        {(const char *)rows->factors, 1, group, part->factor_shift, part->factors_at},
        {(const char *)rows->min_factors, 1, group, part->factor_shift, part->min_factors_at},
        {(const char *)rows->zeros, 1, group, part->factor_shift, part->zeros_at},
    };
    memset(strip_header(strip, 0), 0, (size_t)part->n_pieces * part->header_bytes);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (i == 0 || fields[i].at)
            pack_field(strip, fields[i], n_rows, tensor->n_inputs);
}

static void pack_strip(void *context, int32_t index, int32_t thread)
{
    const struct packing *packing = context;
    const struct host_tensor *tensor = packing->tensor;
    int32_t n_rows = MIN(tensor->n_outputs - index * CHUNK, CHUNK), n_inputs = tensor->n_inputs;
    char *scratch = packing->scratch + thread * packing->thread_bytes;
    struct unpacked_rows rows;
    scratch += unpacked_rows_place(&rows, &tensor->quantized->form, n_inputs, scratch);
    tensor->quantized->unpack(tensor->quantized, index * CHUNK, n_rows, &rows);
    const int32_t *order = packing->order;
    for (int32_t row = 0; order && row < n_rows; row++) {
        uint8_t *codes = rows.codes + (int64_t)row * n_inputs;
        memcpy(scratch, codes, n_inputs);
        for (int32_t i = 0; i < n_inputs; i++)
            codes[i] = (uint8_t)scratch[order[i]];
    }
    struct strip strip = {packing->part, index};
    pack_codes(strip, rows.codes, n_rows, n_inputs);
    pack_headers(strip, tensor, &rows, n_rows);
}

bool VARIANT(pack_strips)(struct pool *pool, const struct matrix_source *source, const struct strips *strips)
{
    for (int32_t i = 0; i < source->n_parts; i++) {
        const struct host_tensor *tensor = &source->part[i];
        size_t rows_bytes = unpacked_rows_place(NULL, &tensor->quantized->form, tensor->n_inputs, NULL);
        struct packing packing = {
            .tensor = tensor,
            .part = &strips->part[i],
            .order = strips->order,
            .thread_bytes = rows_bytes + round_up(tensor->n_inputs, CACHE_LINE),
        };
        if (!(packing.scratch = malloc(pool_size(pool) * packing.thread_bytes)))
            return false;
        pool_for(pool, packing.part->n_strips, pack_strip, &packing);
        free(packing.scratch);
    }
    return true;
}
