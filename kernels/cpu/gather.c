/* The two gathers. Embeddings come from packed panels, so a table that is also the head is held once. */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/portable_math.h"

struct embedding {
    const struct step *step;
    const struct matrix *tokens, *positions;
    float scale;
    const struct rows *output;
};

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

static void add_column(float *row, const struct matrix *matrix, int32_t column)
{
    assert(column >= 0 && column < matrix->n_outputs && !matrix->gated);
    if (matrix->format == FORMAT_INT8) {
        add_int8_column(row, matrix, column);
        return;
    }
    int64_t in_panel = column / CHUNK % 2 * unit_bytes(matrix->format) + column % CHUNK * (int64_t)sizeof(uint32_t);
    for (int32_t input = 0; input < matrix->n_inputs; input += 2) {
        const char *unit = matrix_unit(matrix, column / PANEL_COLUMNS, input / CHUNK);
        const uint32_t *word = (const uint32_t *)(unit + input % CHUNK / 2 * matrix->pair_stride + in_panel);
        bool narrow = matrix->format == FORMAT_BFLOAT16;
        row[input] += float_from_bits(narrow ? word[0] << 16 : word[0]);
        row[input + 1] += float_from_bits(narrow ? word[0] & 0xffff0000 : word[CHUNK]);
    }
}

static void embed_token(void *context, int32_t token, int32_t thread)
{
    (void)thread;
    const struct embedding *embedding = context;
    int32_t width = embedding->output->width;
    float *row = row_start(embedding->output, token);
    memset(row, 0, round_up(width, CHUNK) * sizeof *row);
    add_column(row, embedding->tokens, embedding->step->token[token]);
    for (int32_t i = 0; i < width; i++)
        row[i] *= embedding->scale;
    if (embedding->positions)
        add_column(row, embedding->positions, embedding->step->position[token]);
}

void embed_tokens(struct workspace *workspace, const struct op *op)
{
    struct embedding embedding = {
        .step = workspace->step,
        .tokens = matrix_of(workspace, op->embed.tokens),
        .positions = matrix_of(workspace, op->embed.positions),
        .scale = op->embed.scale,
        .output = &workspace->value[op->output],
    };
    pool_for(workspace->pool, workspace->step->n_tokens, embed_token, &embedding);
}

void select_rows(struct workspace *workspace, const struct op *op)
{
    const struct step *step = workspace->step;
    for (int32_t row = 0; row < step->n_logits; row++)
        copy_row(&workspace->value[op->output], row, &workspace->value[op->input],
                 workspace->is_narrowed ? row : step->logit_token[row]);
}
