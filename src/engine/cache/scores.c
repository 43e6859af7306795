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

int64_t score_sheet_bytes(int32_t n_tokens, int32_t width)
{
    return n_tokens * (int64_t)(sizeof(struct token_score) + (size_t)width * sizeof(struct token_logprob));
}

bool score_sheet_init(struct score_sheet *sheet, int32_t n_tokens, int32_t width, struct arena *arena)
{
    struct token_score *score = arena_alloc(arena, (size_t)n_tokens, sizeof *score);
    struct token_logprob *top = arena_alloc(arena, (size_t)n_tokens * (size_t)width, sizeof *top);
    if (!score || !top)
        return false;
    for (int64_t i = 0; i < n_tokens; i++)
        score[i].top = top + i * width;
    *sheet = (struct score_sheet){.score = score, .n_tokens = n_tokens, .n_scored = 1, .width = width};
    return true;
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
