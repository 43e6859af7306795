#include "engine/cache/experts.h"

#include <assert.h>
#include <stdlib.h>

static size_t bytes_for(const struct expert_sheet *sheet, int32_t n_positions)
{
    return (size_t)n_positions * (size_t)sheet->width * sizeof *sheet->experts;
}

static uint16_t *experts_at(const struct expert_sheet *sheet, int32_t position)
{
    return sheet->experts + (int64_t)(position - sheet->first) * sheet->width;
}

struct expert_sheet expert_sheet_for(int32_t n_tokens, int32_t n_skipped, int32_t width)
{
    int32_t first = MIN(n_skipped, n_tokens);
    return (struct expert_sheet){.n_tokens = n_tokens, .width = width, .first = first, .n_noted = first};
}

int64_t expert_sheet_bytes(const struct expert_sheet *sheet)
{
    return (int64_t)bytes_for(sheet, sheet->n_tokens - sheet->first);
}

bool expert_sheet_allocate(struct expert_sheet *sheet, struct arena *arena)
{
    return (sheet->experts = arena_alloc(arena, 1, (size_t)expert_sheet_bytes(sheet))) != NULL;
}

void expert_sheet_record(struct expert_sheet *sheet, int32_t start, int32_t end, const uint16_t *experts)
{
    if (!expert_sheet_lacks(sheet, end))
        return;
    assert(start <= sheet->n_noted);
    int32_t count = MIN(end, sheet->n_tokens) - sheet->n_noted;
    const uint16_t *missing = experts + (int64_t)(sheet->n_noted - start) * sheet->width;
    memcpy(experts_at(sheet, sheet->n_noted), missing, bytes_for(sheet, count));
    sheet->n_noted += count;
}

uint16_t *expert_sheet_copy_block(const struct expert_sheet *sheet, int32_t start)
{
    if (!sheet || sheet->is_stale || start < sheet->first || start + KV_BLOCK_TOKENS > sheet->n_noted)
        return NULL;
    uint16_t *copy = malloc(bytes_for(sheet, KV_BLOCK_TOKENS));
    return copy ? memcpy(copy, experts_at(sheet, start), bytes_for(sheet, KV_BLOCK_TOKENS)) : NULL;
}
