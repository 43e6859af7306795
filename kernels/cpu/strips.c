/* Plans the layout of strips.h, and reads single weights back out of it. */
#include "kernels/cpu/strips.h"

#include <assert.h>
#include <stdlib.h>

enum { RUN_SHIFT = 5, PIECE_SHIFT = 8 };

/* log2 of the longest aligned run, up to a piece, that never crosses a multiple of `count` inside a row. */
static int shift_within(int64_t count, int32_t n_inputs)
{
    return count >= n_inputs ? PIECE_SHIFT : MIN(__builtin_ctzll(count), PIECE_SHIFT);
}

static void plan_codes(struct strip_part *part, const struct quantized_form *form)
{
    int bits = form->bits <= 4 ? 4 : form->bits <= 6 ? form->bits : 8;
    part->storage = bits == 4 ? STORAGE_4 : bits == 5 ? STORAGE_5 : bits == 6 ? STORAGE_6 : STORAGE_8;
    part->zero = form->zero;
    if (form->codes == CODES_E4M3) {
        part->storage = STORAGE_E4M3;
    } else if (form->codes == CODES_TABLE) {
        part->storage = STORAGE_TABLE;
        bits = 5;
        for (int i = 0; i < 16; i++)
            bits = form->levels[i] < -16 || form->levels[i] > 15 ? 8 : bits;
        part->zero = 1 << (bits - 1);
        for (int i = 0; i < 16; i++)
            part->table[i] = (uint8_t)(form->levels[i] + part->zero);
    }
    part->arithmetic = (struct arithmetic){
        .bits = bits,
        .run_shift = MIN(part->factor_shift, bits == 6 ? RUN_SHIFT - 1 : RUN_SHIFT),
        .has_offsets =
            form->has_zeros || form->has_mins || (form->codes == CODES_INTEGER && form->zero != 1 << (bits - 1)),
    };
}

static int32_t add_to_header(struct strip_part *part, bool is_present, int32_t size)
{
    part->header_bytes += is_present ? size : 0;
    return is_present ? part->header_bytes - size : 0;
}

static struct strip_part plan_part(const struct quantized_tensor *tensor, int32_t n_outputs, int32_t n_inputs)
{
    const struct quantized_form *form = &tensor->form;
    struct strip_part part = {
        .n_strips = chunks_in(n_outputs),
        .n_groups = divide_up(n_inputs, GROUP),
        .n_pieces = divide_up(n_inputs, PIECE),
        .scales = form->scales,
        .tensor_scale = tensor->tensor_scale,
        .scale_shift = shift_within((int64_t)form->group_inputs * form->block_groups, n_inputs),
        .factor_shift = shift_within(form->group_inputs, n_inputs),
    };
    plan_codes(&part, form);
    int32_t scales = (PIECE >> part.scale_shift) * CHUNK * scale_bytes(form->scales);
    int32_t factors = (PIECE >> part.factor_shift) * CHUNK;
    part.header_bytes = scales;
    part.mins_at = add_to_header(&part, form->has_mins, scales);
    part.factors_at = add_to_header(&part, form->has_factors, factors);
    part.min_factors_at = add_to_header(&part, form->has_factors && form->has_mins, factors);
    part.zeros_at = add_to_header(&part, form->has_zeros, factors);
    return part;
}

bool strips_plan(struct strips *strips, const struct matrix_source *source)
{
    *strips = (struct strips){.n_parts = source->n_parts};
    for (int32_t i = 0; i < source->n_parts; i++) {
        const struct host_tensor *tensor = &source->part[i];
        if (!tensor->quantized)
            return false;
        strips->part[i] = plan_part(tensor->quantized, tensor->n_outputs, tensor->n_inputs);
        bool shares_a_strip = !source->gated && i + 1 < source->n_parts && tensor->n_outputs % CHUNK != 0;
        if (shares_a_strip || 1 << strips->part[i].factor_shift < CHUNK)
            return false;
    }
    return true;
}

void strips_plan_int4(struct strips *strips, const struct matrix *matrix)
{
    static const struct quantized_tensor int4 = {
        .form = {CODES_INTEGER, .bits = 4, .zero = 8, .group_inputs = GROUP, .block_groups = 1,
                 .scales = SCALES_BFLOAT16},
        .tensor_scale = 1,
    };
    struct strip_part part = plan_part(&int4, matrix->n_outputs, matrix->n_inputs);
    *strips = (struct strips){{part, part}, .n_parts = matrix->gated ? 2 : 1};
}

/* A counting sort, in which the last place of each group holds its count until the group is full. */
static bool find_order(const struct matrix_source *source, int32_t *order)
{
    const struct quantized_tensor *first = source->part[0].quantized;
    int32_t n_inputs = source->part[0].n_inputs, size = first->form.group_inputs;
    for (int32_t i = 0; i < source->n_parts; i++) {
        const struct quantized_tensor *each = source->part[i].quantized;
        if (!each->group_of || each->form.group_inputs != size ||
            memcmp(each->group_of, first->group_of, n_inputs * sizeof *order) != 0)
            return false;
    }
    for (int32_t i = 0; i < n_inputs; i++)
        order[i] = -1; /* minus one more than the count */
    for (int32_t i = 0; i < n_inputs; i++) {
        int32_t start = first->group_of[i] * size, *last = &order[MIN(start + size, n_inputs) - 1];
        if (*last >= 0)
            return false;
        int32_t count = -1 - (*last)--;
        order[start + count] = i;
    }
    return true;
}

bool strips_create(struct strips **strips, const struct strips *plan, const struct matrix_source *source)
{
    bool is_scattered = false;
    for (int32_t i = 0; i < source->n_parts; i++)
        is_scattered |= source->part[i].quantized && source->part[i].quantized->group_of;
    *strips = malloc(sizeof **strips + (is_scattered ? source->part[0].n_inputs * sizeof(int32_t) : 0));
    if (!*strips)
        return false;
    **strips = *plan;
    (*strips)->order = is_scattered ? (int32_t *)(*strips + 1) : NULL;
    if (is_scattered && !find_order(source, (*strips)->order)) {
        free(*strips);
        *strips = NULL;
    }
    return true;
}

int64_t strips_place(struct strips *strips, char *memory)
{
    enum { SPREAD = 512 }; /* stripes are an odd multiple of this apart, so they do not compete for cache sets */
    int64_t size = 0;
    for (struct strip_part *part = strips->part; part < strips->part + strips->n_parts; part++) {
        int64_t n_lines = (int64_t)part->n_strips * part->n_groups;
        part->stripe_bytes = (divide_up(n_lines * CACHE_LINE, SPREAD) | 1) * SPREAD;
        part->codes = memory ? memory + size : NULL;
        size += lines_in_group(part->storage) * part->stripe_bytes;
        part->headers = memory ? memory + size : NULL;
        size += round_up((int64_t)part->n_strips * part->n_pieces * part->header_bytes, CACHE_LINE);
    }
    return size;
}

static float level_at(struct strip strip, int lane, int32_t input)
{
    const struct strip_part *part = strip.part;
    const uint8_t *lines = (const uint8_t *)strip_group(strip, input / GROUP), *byte = lines + 4 * lane + input % 4;
    int64_t stripe = part->stripe_bytes;
    int quad = input % GROUP / 4;
    if (part->storage == STORAGE_E4M3)
        return scale_value(SCALES_E4M3, lines + quad * stripe, input % 4 * CHUNK + lane);
    int code = part->storage == STORAGE_8 ? byte[quad * stripe] : byte[quad / 2 * stripe] >> quad % 2 * 4 & 15;
    if (part->storage == STORAGE_5)
        code |= (byte[4 * stripe] >> quad & 1) << 4;
    else if (part->storage == STORAGE_6)
        code |= (byte[(4 + quad / 4) * stripe] >> quad % 4 * 2 & 3) << 4;
    else if (part->storage == STORAGE_TABLE)
        code = part->table[code];
    return (float)(code - part->zero);
}

void strips_add_column(float *row, const struct matrix *matrix, int32_t column)
{
    struct strip strip = strip_at(matrix, column / PANEL_COLUMNS, column / CHUNK % 2);
    const struct strip_part *part = strip.part;
    assert(part);
    const int32_t *order = matrix->strips->order;
    int lane = column % CHUNK;
    for (int32_t first = 0; first < matrix->n_inputs; first += CHUNK) {
        const char *header = strip_header(strip, first / PIECE);
        int32_t block = (first % PIECE >> part->scale_shift) * CHUNK + lane;
        int32_t group = (first % PIECE >> part->factor_shift) * CHUNK + lane;
        float scale = part->tensor_scale * scale_value(part->scales, header, block);
        float min = part->mins_at ? scale_value(part->scales, header + part->mins_at, block) : 0.0f;
        scale *= part->factors_at ? (float)(int8_t)header[part->factors_at + group] : 1.0f;
        min *= part->min_factors_at ? (float)(uint8_t)header[part->min_factors_at + group] : 1.0f;
        float zero = part->zeros_at ? (float)(uint8_t)header[part->zeros_at + group] : 0.0f;
        for (int32_t i = first; i < MIN(first + CHUNK, matrix->n_inputs); i++)
            row[order ? order[i] : i] += scale * (level_at(strip, lane, i) - zero) - min;
    }
}
