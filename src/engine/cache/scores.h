/* The logprobs of a prompt's own tokens, each as predicted by the position before. */
#pragma once

#include "base/arena.h"
#include "engine/request/request.h"

/* Filled from the front, by whichever of the prompt's jobs gets there first: they would all write the same bits. */
struct score_sheet {
    struct token_score *score; /* [n_tokens]; each from `first` on has room for `width` alternatives */
    int32_t n_tokens;
    int32_t first;    /* at least 1, since nothing predicts the first token */
    int32_t n_scored; /* starts at `first` */
    int32_t width;
    float *named;  /* NULL, or the logprobs of the request's `named_rows`, which no cached block has */
    bool is_stale; /* other weights filled it */
};

/* What score_sheet_init allocates. */
int64_t score_sheet_bytes(int32_t n_tokens, const struct sampling_params *params);
bool score_sheet_init(struct score_sheet *sheet, int32_t n_tokens, const struct sampling_params *params,
                      struct arena *arena);

/* Copies the score of token `index` in, unless the sheet has it already. Extra alternatives are dropped. */
void score_sheet_record(struct score_sheet *sheet, int32_t index, const struct token_score *score);

/* Whether a token before `end` is still unscored. `sheet` may be NULL. */
static inline bool score_sheet_lacks(const struct score_sheet *sheet, int32_t end)
{
    return sheet && sheet->n_scored < MIN(end, sheet->n_tokens);
}

/* Whether the block that starts at token `start` may be cached with its scores, once it is computed. */
static inline bool score_sheet_covers(const struct score_sheet *sheet, int32_t start)
{
    return sheet && !sheet->is_stale && MAX(start, 1) >= sheet->first && start + KV_BLOCK_TOKENS <= sheet->n_tokens;
}

/* One KV block's share of a sheet, which the prefix cache keeps beside it. One allocation. */
struct block_scores {
    int32_t width;
    struct token_score score[KV_BLOCK_TOKENS];
    struct token_logprob top[]; /* [KV_BLOCK_TOKENS][width] */
};

/* Copies the block that starts at token `first`. NULL when memory runs out. */
struct block_scores *block_scores_create(const struct score_sheet *sheet, int32_t first);
