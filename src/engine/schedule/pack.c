/* A step's arrays are filled from the front, a piece of work at a time, and keep nothing from the step before. Each
 * track that has a share becomes one span of consecutive positions, with a copy of its block table. A position in a
 * shared block is computed only for its logits, so it gets no KV slot and cannot disturb the block's other readers.
 * The same goes for window blocks. A state is saved after the last certain token, so a draft leaves no trace in it. */
#include "engine/schedule/pack.h"

bool pack_init(struct step *step, const struct step_limits *limits, bool has_windows, struct arena *arena)
{
    size_t max_tokens = (size_t)limits->max_tokens, max_spans = (size_t)limits->max_spans;
    size_t max_logits = (size_t)limits->max_logits;
    size_t max_table_blocks = max_spans * (size_t)blocks_for(limits->max_context);
    *step = (struct step){
        .token = arena_alloc(arena, max_tokens, sizeof *step->token),
        .position = arena_alloc(arena, max_tokens, sizeof *step->position),
        .kv_slot = arena_alloc(arena, max_tokens, sizeof *step->kv_slot),
        .span = arena_alloc(arena, max_spans, sizeof *step->span),
        .block_table = arena_alloc(arena, max_table_blocks, sizeof(block_id)),
        .adapter = arena_alloc(arena, 1 + max_spans, sizeof *step->adapter),
        .logit_token = arena_alloc(arena, max_logits, sizeof *step->logit_token),
        .row = arena_alloc(arena, max_logits, sizeof *step->row),
        .result = arena_alloc(arena, max_logits, sizeof *step->result),
        .top = arena_alloc(arena, max_logits * (size_t)limits->max_top, sizeof *step->top),
    };
    if (has_windows && (!(step->window_slot = arena_alloc(arena, max_tokens, sizeof *step->window_slot)) ||
                        !(step->window_table = arena_alloc(arena, max_table_blocks, sizeof(block_id)))))
        return false;
    return step->token && step->position && step->kv_slot && step->span && step->block_table && step->logit_token &&
           step->adapter && step->row && step->result && step->top;
}

void pack_begin(struct step *step)
{
    step->n_tokens = step->n_spans = step->n_table_blocks = step->n_adapters = step->n_logits = step->n_rows = 0;
    step->experts = NULL;
}

static int32_t slot_of(const block_id *blocks, int32_t n_shared, int32_t position)
{
    int32_t index = position / KV_BLOCK_TOKENS;
    return index < n_shared ? -1 : blocks[index] * KV_BLOCK_TOKENS + position % KV_BLOCK_TOKENS;
}

static void name_states(struct span *span, const struct track *track, int32_t n_certain)
{
    if (track->state.own == BLOCK_NONE)
        return;
    span->state = track->state.source != BLOCK_NONE ? track->state.source : track->state.own;
    struct state_save *save = span->save;
    if (track->state.snapshot != BLOCK_NONE)
        *save++ = (struct state_save){
            .n_tokens = track->state.snapshot_end - track->n_computed,
            .slot = track->state.snapshot,
        };
    *save = (struct state_save){.n_tokens = n_certain, .slot = track->state.own};
}

static int32_t number_adapter(struct step *step, const struct adapter_weights *adapter)
{
    if (!adapter)
        return 0;
    for (int32_t number = 1; number <= step->n_adapters; number++)
        if (step->adapter[number] == adapter)
            return number;
    step->adapter[++step->n_adapters] = adapter;
    return step->n_adapters;
}

struct span *pack_track(struct step *step, const struct track *track, int32_t first, int32_t n_certain,
                        int32_t n_drafted)
{
    int32_t end = first + n_certain + n_drafted;
    struct span *span = &step->span[step->n_spans++];
    *span = (struct span){
        .first_token = step->n_tokens,
        .n_tokens = n_certain + n_drafted,
        .first_block = step->n_table_blocks,
    };
    name_states(span, track, n_certain);
    memcpy(step->block_table + span->first_block, track->blocks, (size_t)blocks_for(end) * sizeof(block_id));
    for (int32_t i = track->window.first; step->window_table && i < blocks_for(end); i++)
        step->window_table[span->first_block + i] = track->window.blocks[i];
    step->n_table_blocks += blocks_for(end);

    for (int32_t position = first; position < end; position++, step->n_tokens++) {
        step->token[step->n_tokens] = track->tokens[position];
        step->position[step->n_tokens] = position;
        step->kv_slot[step->n_tokens] = slot_of(track->blocks, track->n_shared, position);
        if (step->window_slot)
            step->window_slot[step->n_tokens] = slot_of(track->window.blocks, track->window.n_shared, position);
    }
    return span;
}

static void pack_span(struct step *step, const struct work *work, int32_t t, int32_t n_drafted)
{
    const struct track *track = &work->job->track[t];
    struct span *span = pack_track(step, track, track->n_computed, work->n_tokens[t], n_drafted);
    span->adapter = number_adapter(step, work->job->group->adapter);
}

static int32_t want_logits(struct step *step, int32_t token_row)
{
    step->logit_token[step->n_logits] = token_row;
    return step->n_logits++;
}

static struct sample_row *add_row(struct step *step, int32_t token_row, int32_t scored_token)
{
    struct sample_row *row = &step->row[step->n_rows++];
    *row = (struct sample_row){
        .logits = want_logits(step, token_row),
        .negative_logits = -1,
        .scored_token = scored_token,
    };
    return row;
}

struct sample_row *pack_last_draw(struct step *step)
{
    return add_row(step, step->n_tokens - 1, -1);
}

struct sample_row *pack_work(struct step *step, const struct work *work, bool draws)
{
    struct sample_row *first_draw = NULL;
    draws = draws && work->completes;
    if (work->n_tokens[0] > 0) {
        const struct track *track = &work->job->track[0];
        int32_t row_of_position_0 = step->n_tokens - track->n_computed;
        pack_span(step, work, 0, work->n_drafted);
        for (int32_t i = work->first_scored; i < work->first_scored + work->n_scored; i++)
            add_row(step, row_of_position_0 + i - 1, track->tokens[i])->n_top = track->sheet->width;
        first_draw = draws ? &step->row[step->n_rows] : NULL;
        for (int32_t i = 0; draws && i <= work->n_drafted; i++)
            add_row(step, row_of_position_0 + track->n_known - 1 + i, -1);
    }
    if (work->n_tokens[1] > 0) {
        pack_span(step, work, 1, 0);
        if (first_draw)
            first_draw->negative_logits = want_logits(step, step->n_tokens - 1);
    }
    return first_draw;
}
