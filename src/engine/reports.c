/* A prompt's reports go to its sheets, which siblings share and the prefix cache can fill. A draw's go into the log
 * with its event. That has the experts of the position that *predicted* the token, whose logits it was drawn from, so
 * they are right whatever was drafted, preempted or computed again under other weights. */
#include "engine/reports.h"

#include <math.h>

#include "model/spec/spec.h"

bool expert_layout_init(struct expert_layout *layout, const struct model_spec *spec, struct arena *arena)
{
    *layout = (struct expert_layout){
        .n_layers = spec->n_layers,
        .is_routed = arena_alloc(arena, (size_t)spec->n_layers, sizeof(bool)),
    };
    if (!layout->is_routed)
        return false;
    for (int32_t i = 0; i < spec->n_layers; i++)
        for (int32_t s = 0; s < MAX_SUBLAYERS; s++) {
            if (spec->layer[i].sublayer[s].kind != SUBLAYER_EXPERTS)
                continue;
            const struct experts_spec *experts = &spec->layer[i].sublayer[s].experts;
            if (layout->is_routed[i] || (layout->width > 0 && experts->n_chosen != layout->n_chosen)) {
                layout->width = 0;
                return true;
            }
            layout->is_routed[i] = true;
            layout->n_experts = MAX(layout->n_experts, experts->n_experts);
            layout->n_chosen = experts->n_chosen;
            layout->width += experts->n_chosen;
        }
    return true;
}

bool reports_init(struct reports *reports, const struct step_limits *limits, const struct engine_info *info,
                  struct arena *arena)
{
    size_t max_logits = (size_t)limits->max_logits;
    *reports = (struct reports){
        .named = arena_alloc(arena, max_logits * (size_t)limits->max_top, sizeof *reports->named),
        .kept = arena_alloc(arena, max_logits * (size_t)mask_words(info->n_vocab), sizeof *reports->kept),
        .experts = arena_alloc(arena, (size_t)limits->max_tokens * (size_t)info->experts.width, sizeof(uint16_t)),
        .max_named = limits->max_top,
        .n_mask_words = mask_words(info->n_vocab),
        .n_token_experts = info->experts.width,
    };
    return reports->named && reports->kept && reports->experts;
}

static const struct sampling_params *params_of(const struct choice *choice)
{
    return &choice->submission->request->params;
}

static void name_tokens(const struct reports *reports, struct step *step, int32_t index, struct token_list tokens)
{
    struct sample_row *row = &step->row[index];
    row->named = reports->named + (int64_t)index * reports->max_named;
    row->n_named = tokens.count;
    for (int32_t i = 0; i < tokens.count; i++)
        row->named[i].token = tokens.ids[i];
}

void reports_ask(const struct reports *reports, struct step *step, const struct work *work, int32_t first_row)
{
    const struct sampling_params *params = params_of(choice_of(work->job));
    const struct score_sheet *sheet = work->job->track[0].sheet;
    for (int32_t i = 0; params->named_rows && i < work->n_scored; i++)
        name_tokens(reports, step, first_row + i, params->named_rows[work->first_scored + i - sheet->first]);
    for (int32_t i = first_row + work->n_scored; i < step->n_rows; i++) {
        if (params->named_tokens.count > 0) {
            name_tokens(reports, step, i, params->named_tokens);
            step->row[i].n_top = 0;
        }
        if (params->n_likely_kept > 0)
            step->row[i].kept = reports->kept + (int64_t)i * reports->n_mask_words;
    }
    if (params->reports_experts) {
        step->experts = reports->experts;
        step->n_token_experts = reports->n_token_experts;
    }
}

void reports_take_named(const struct sample_row *row, const struct choice *choice, int32_t index)
{
    const struct score_sheet *sheet = choice->job.track[0].sheet;
    if (!sheet->named || index != sheet->n_scored)
        return;
    int32_t width = params_of(choice)->named_row_width;
    float *logprobs = sheet->named + (int64_t)(index - sheet->first) * width;
    for (int32_t i = 0; i < width; i++)
        logprobs[i] = i < row->n_named ? row->named[i].logprob : -INFINITY;
}

static const uint16_t *experts_of(const struct step *step, int32_t token)
{
    return step->experts + (int64_t)token * step->n_token_experts;
}

void reports_take_experts(const struct step *step, const struct work *work, int32_t first_token)
{
    const struct track *track = &work->job->track[0];
    if (track->experts && work->n_tokens[0] > 0)
        expert_sheet_record(track->experts, track->n_computed, track->n_computed + work->n_tokens[0],
                            experts_of(step, first_token));
}

static bool list_kept(const uint32_t *mask, int32_t n_words, struct request *request, struct token_list *kept)
{
    size_t count = 0;
    for (int32_t i = 0; i < n_words; i++)
        count += (size_t)__builtin_popcount(mask[i]);
    if (!(kept->ids = request_extend_log(request, count * sizeof *kept->ids)))
        return false;
    for (int32_t i = 0; i < n_words; i++)
        for (uint32_t word = mask[i]; word; word &= word - 1)
            kept->ids[kept->count++] = i * 32 + __builtin_ctz(word);
    return true;
}

bool reports_take_draw(const struct reports *reports, const struct step *step, const struct sample_row *row,
                       struct choice *choice, struct error *error)
{
    struct request *request = choice->submission->request;
    if (row->kept && !list_kept(row->kept, reports->n_mask_words, request, &choice->event.kept))
        return fail_no_memory(error);
    if (!request->params.reports_experts)
        return true;
    size_t n_bytes = (size_t)step->n_token_experts * sizeof *step->experts;
    uint16_t *experts = request_extend_log(request, n_bytes);
    if (!experts)
        return fail_no_memory(error);
    choice->event.experts = memcpy(experts, experts_of(step, step->logit_token[row->logits]), n_bytes);
    return true;
}
