#include "engine/cache/scores.h"

#include <assert.h>
#include <stdlib.h>

static void copy_score(struct token_score *to, const struct token_score *from, int32_t width)
{
    to->logprob = from->logprob;
    to->rank = from->rank;
    to->n_top = MIN(from->n_top, width);
    for (int32_t i = 0; i < to->n_top; i++)
        to->top[i] = from->top[i];
}

static int32_t first_scored(int32_t n_tokens, const struct sampling_params *params)
{
    return 1 + MIN(params->n_unscored_rows, n_tokens - 1);
}

static int64_t count_named(const struct sampling_params *params)
{
    return (int64_t)params->n_named_rows * params->named_row_width;
}

int64_t score_sheet_bytes(int32_t n_tokens, const struct sampling_params *params)
{
    int64_t n_top = (int64_t)(n_tokens - first_scored(n_tokens, params)) * params->prompt_logprobs;
    return n_tokens * (int64_t)sizeof(struct token_score) + n_top * (int64_t)sizeof(struct token_logprob) +
           count_named(params) * (int64_t)sizeof(float);
}

bool score_sheet_init(struct score_sheet *sheet, int32_t n_tokens, const struct sampling_params *params,
                      struct arena *arena)
{
    int32_t first = first_scored(n_tokens, params), width = params->prompt_logprobs;
    *sheet = (struct score_sheet){
        .score = arena_alloc(arena, (size_t)n_tokens, sizeof *sheet->score),
        .n_tokens = n_tokens,
        .first = first,
        .n_scored = first,
        .width = width,
    };
    struct token_logprob *top = arena_alloc(arena, (size_t)(n_tokens - first) * (size_t)width, sizeof *top);
    if (!sheet->score || !top)
        return false;
    for (int64_t i = first; i < n_tokens; i++)
        sheet->score[i].top = top + (i - first) * width;
    return !params->named_rows || (sheet->named = arena_alloc(arena, (size_t)count_named(params), sizeof(float)));
}

void score_sheet_record(struct score_sheet *sheet, int32_t index, const struct token_score *score)
{
    assert(index <= sheet->n_scored && index < sheet->n_tokens);
    if (index == sheet->n_scored)
        copy_score(&sheet->score[sheet->n_scored++], score, sheet->width);
}

struct block_scores *block_scores_create(const struct score_sheet *sheet, int32_t first)
{
    assert(first + KV_BLOCK_TOKENS <= sheet->n_scored);
    struct block_scores *scores = malloc(sizeof *scores + sizeof *scores->top * KV_BLOCK_TOKENS * (size_t)sheet->width);
    if (!scores)
        return NULL;
    scores->width = sheet->width;
    for (int32_t i = 0; i < KV_BLOCK_TOKENS; i++) {
        scores->score[i].top = scores->top + i * sheet->width;
        copy_score(&scores->score[i], &sheet->score[first + i], sheet->width);
    }
    return scores;
}
