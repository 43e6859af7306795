/* One row's way from logits to a result, in two stages so that a hook can run between them. */
#pragma once

#include "kernels/cpu/sampler/shortlist.h"

/* Holds a row from one stage to the next. The stages may run on different threads, one after another. */
struct row_workspace {
    struct view raw, negative, edited;
    struct shortlist list;
};

/* On a zeroed workspace. Free it even if this fails. */
bool row_workspace_init(struct row_workspace *workspace, const struct tile_ops *ops, int32_t n_vocab);
void row_workspace_free(struct row_workspace *workspace);

/* Guidance, bias and penalties. If the row has a hook, its logits are then in `edited.copies`. */
enum sample_status row_edit(struct row_workspace *workspace, const struct sample_row *row, const float *logits,
                            int64_t stride);
/* Masks onward. Fills `top`, and all of `result` but its status. */
enum sample_status row_draw(struct row_workspace *workspace, const struct sample_row *row, struct sample_result *result,
                            struct token_logprob *top);

static inline bool row_is_scored(const struct sample_row *row)
{
    return row->scored_token >= 0;
}

static inline bool row_has_hook(const struct sample_row *row)
{
    return !row_is_scored(row) && row->hook;
}
