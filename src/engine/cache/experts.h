/* The experts that a prompt's tokens were routed to. */
#pragma once

#include "base/arena.h"
#include "kernels/step.h"

/* Filled from the front, like a score sheet: from steps, and from cached blocks that kept their part. */
struct expert_sheet {
    uint16_t *experts; /* [n_tokens - first][width] */
    int32_t n_tokens, width;
    int32_t first;
    int32_t n_noted; /* starts at `first` */
    bool is_stale;   /* other weights filled it */
};

/* Allocates nothing yet. */
struct expert_sheet expert_sheet_for(int32_t n_tokens, int32_t n_skipped, int32_t width);
int64_t expert_sheet_bytes(const struct expert_sheet *sheet);
bool expert_sheet_allocate(struct expert_sheet *sheet, struct arena *arena);

/* Whether a position before `end` is still missing. `sheet` may be NULL. */
static inline bool expert_sheet_lacks(const struct expert_sheet *sheet, int32_t end)
{
    return sheet && sheet->n_noted < MIN(end, sheet->n_tokens);
}

/* Takes what it lacks from `experts`, which are those of the positions from `start` up to `end`. */
void expert_sheet_record(struct expert_sheet *sheet, int32_t start, int32_t end, const uint16_t *experts);

/* A copy of the block that begins at position `start`, for the prefix cache to keep and free. NULL if the sheet cannot
 * give it, or memory runs out. `sheet` may be NULL. */
uint16_t *expert_sheet_copy_block(const struct expert_sheet *sheet, int32_t start);
