/* The ops that only move rows about, and the loop that row-wise ops share. Embeddings come from packed panels, so a
 * table that is also the head is held once. */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/strips.h"
#include "kernels/portable_math.h"

struct row_loop {
    const struct workspace *workspace;
    const struct op *op;
    row_fn *run;
    int32_t n_rows, item_rows;
};

static void run_rows(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct row_loop *loop = context;
    for (int32_t row = item * loop->item_rows; row < MIN((item + 1) * loop->item_rows, loop->n_rows); row++)
        loop->run(loop->workspace, loop->op, row);
}

void for_each_row(const struct workspace *workspace, const struct op *op, row_fn *run)
{
    struct row_loop loop = {workspace, op, run, .n_rows = rows_in(workspace, op->output)};
    /* Few enough to share the work out, and enough to outweigh the sharing. */
    loop.item_rows = MIN(MAX(loop.n_rows / (2 * pool_size(workspace->pool)), 4), 16);
    pool_for(workspace->pool, divide_up(loop.n_rows, loop.item_rows), run_rows, &loop);
}

static void add_int8_column(float *row, const struct matrix *matrix, int32_t column)
{
    int32_t panel = column / PANEL_COLUMNS, half = column / CHUNK % 2, lane = column % CHUNK;
    for (int32_t group = 0; group < matrix_chunks(matrix); group++, row += GROUP) {
        uint32_t scales = ((const uint32_t *)matrix_scales(matrix, panel, group))[lane];
        float scale = float_from_bits(half ? scales & 0xffff0000 : scales << 16);
        const int8_t *first = (const int8_t *)matrix_unit(matrix, panel, group) + half * CACHE_LINE + lane * 4;
        for (int32_t i = 0; i < MIN(GROUP, matrix->n_inputs - group * GROUP); i++) {
            int64_t offset = i % CHUNK / 2 * matrix->pair_stride + i % 2 * 2 + i / CHUNK;
            row[i] += scale * (float)first[offset];
        }
    }
}

/* `unit` is the first of a chunk. */
static void add_chunk(float *row, const struct matrix *matrix, const char *unit, int32_t column, int32_t count)
{
    unit += column / CHUNK % 2 * unit_bytes(matrix->format) + column % CHUNK * (int64_t)sizeof(uint32_t);
    for (int32_t input = 0; input < count; input += 2, unit += matrix->notes ? PLAIN_PAIR_BYTES : matrix->pair_stride) {
        const uint32_t *word = (const uint32_t *)unit;
        bool narrow = matrix->format == FORMAT_BFLOAT16;
        row[input] += float_from_bits(narrow ? word[0] << 16 : word[0]);
        row[input + 1] += float_from_bits(narrow ? word[0] & 0xffff0000 : word[CHUNK]);
    }
}

static void add_column(const struct workspace *workspace, float *row, const struct matrix *matrix, int32_t column)
{
    assert(column >= 0 && column < matrix->n_outputs && !matrix->gated);
    if (matrix->strips) {
        strips_add_column(row, matrix, column);
        return;
    }
    if (matrix->format == FORMAT_INT8) {
        add_int8_column(row, matrix, column);
        return;
    }
    int32_t panel = column / PANEL_COLUMNS;
    struct unpacker unpacker = matrix->notes ? unpacker_at(matrix, panel, 0) : (struct unpacker){0};
    for (int32_t input = 0; input < matrix->n_inputs; input += CHUNK) {
        uint32_t plain[PLAIN_CHUNK_BYTES / sizeof(uint32_t)];
        if (matrix->notes)
            workspace->unpack(&unpacker, 1, (char *)plain);
        const char *unit = matrix->notes ? (char *)plain : matrix_unit(matrix, panel, input / CHUNK);
        add_chunk(row + input, matrix, unit, column, MIN(matrix->n_inputs - input, CHUNK));
    }
}

static void add_entry(const struct workspace *workspace, int32_t token, int32_t table, int32_t entry, float *row)
{
    add_column(workspace, row, matrix_of(workspace, table), entry);
    if (workspace->step->n_adapters > 0)
        adapt_embedding(workspace, token, table, entry, row);
}

static void embed_token(const struct workspace *workspace, const struct op *op, int32_t token)
{
    const struct rows *output = &workspace->value[op->output];
    float *row = row_start(output, token);
    memset(row, 0, round_up(output->width, CHUNK) * sizeof *row);
    add_entry(workspace, token, op->embed.tokens, workspace->step->token[token], row);
    for (int32_t i = 0; i < output->width; i++)
        row[i] *= op->embed.scale;
    if (op->embed.positions)
        add_entry(workspace, token, op->embed.positions, workspace->step->position[token], row);
}

void embed_tokens(struct workspace *workspace, const struct op *op)
{
    for_each_row(workspace, op, embed_token);
}

static void join_row(const struct workspace *workspace, const struct op *op, int32_t row)
{
    const struct rows *part[] = {&workspace->value[op->input], &workspace->value[op->other]};
    float *to = row_start(&workspace->value[op->output], row);
    for (int32_t segment = 0; segment < op->join.n_segments; segment++)
        for (size_t i = 0; i < COUNT_OF(part); i++) {
            int32_t count = part[i]->width / op->join.n_segments;
            memcpy(to, row_start(part[i], row) + segment * count, count * sizeof *to);
            to += count;
        }
}

void join_rows(struct workspace *workspace, const struct op *op)
{
    for_each_row(workspace, op, join_row);
}

void select_rows(struct workspace *workspace, const struct op *op)
{
    const struct step *step = workspace->step;
    for (int32_t row = 0; row < step->n_logits; row++)
        copy_row(&workspace->value[op->output], row, &workspace->value[op->input],
                 workspace->is_narrowed ? row : step->logit_token[row]);
}
