#include "server/fields/reports.h"

#include "sampling/vocabulary.h"

/* What top-p or min-p is expected to leave. It decides only how much memory is set aside at first. */
enum { LIKELY_NUCLEUS_TOKENS = 64 };

bool reports_check_experts(const struct engine_info *engine, const char *name, struct error *error)
{
    return engine->experts.width > 0 || fail_param(error, name, "'%s' needs a model with experts", name);
}

static bool check_count(const struct field_reading *reading, const json_t *list)
{
    int32_t most = reading->context->engine->max_logprobs;
    return (json_is_array(list) && json_array_size(list) <= (size_t)most) ||
           fail_field(reading, "must name tokens in lists of at most %d ids (--max-logprobs)", most);
}

bool read_named_tokens(const struct field_reading *reading)
{
    const struct engine_info *engine = reading->context->engine;
    struct token_list *tokens = reading->target;
    if (!reading->value)
        return true;
    if (!check_count(reading, reading->value) || !field_copy_tokens(reading, reading->value, tokens))
        return false;
    uint32_t *seen = arena_alloc(reading->temporary, (size_t)mask_words(engine->n_vocab), sizeof *seen);
    if (!seen)
        return fail_no_memory(reading->error);
    int32_t n_distinct = 0;
    for (int32_t i = 0; i < tokens->count; i++) {
        if (mask_has(seen, tokens->ids[i]))
            continue;
        mask_set(seen, tokens->ids[i]);
        tokens->ids[n_distinct++] = tokens->ids[i];
    }
    tokens->count = n_distinct;
    return true;
}

static bool read_named_row(const struct field_reading *reading, const json_t *list, struct token_list *row)
{
    if (!check_count(reading, list))
        return false;
    row->count = (int32_t)json_array_size(list);
    if (!(row->ids = arena_alloc(reading->arena, (size_t)row->count, sizeof *row->ids)))
        return fail_no_memory(reading->error);
    for (int32_t i = 0; i < row->count; i++) {
        int64_t id;
        if (!json_to_integer(json_array_get(list, (size_t)i), &id) || (id != -1 && !field_is_token_id(reading, id)))
            return fail_field(reading, "must hold token ids from 0 to %d, or -1 as padding",
                              reading->context->engine->n_vocab - 1);
        row->ids[i] = (int32_t)id;
    }
    return true;
}

bool read_named_rows(const struct field_reading *reading)
{
    struct sampling_params *params = reading->target;
    if (!reading->value)
        return true;
    size_t n_rows = json_array_size(reading->value);
    if (!(params->named_rows = arena_alloc(reading->arena, n_rows, sizeof *params->named_rows)))
        return fail_no_memory(reading->error);
    params->n_named_rows = (int32_t)n_rows;
    for (size_t i = 0; i < n_rows; i++) {
        if (!read_named_row(reading, json_array_get(reading->value, i), &params->named_rows[i]))
            return false;
        params->named_row_width = MAX(params->named_row_width, params->named_rows[i].count);
    }
    return params->named_row_width > 0 ||
           fail_field(reading, "must be a list of lists of token ids, which are not all empty");
}

static bool combine_named(struct fields *fields, struct error *error)
{
    struct sampling_params *params = &fields->sampling;
    if (params->named_tokens.count > 0) {
        if (fields->echo)
            return fail_param(error, "logprob_token_ids", "'logprob_token_ids' cannot go with 'echo'");
        params->logprobs = params->named_tokens.count;
    }
    if (params->named_rows) {
        int32_t n_scored = MAX(fields->prompts[0].tokens.count - 1 - params->n_unscored_rows, 0);
        if (params->n_named_rows != n_scored)
            return fail_param(error, "prompt_logprob_token_ids",
                              "'prompt_logprob_token_ids' must have a row for each scored token, so %d and not %d",
                              n_scored, params->n_named_rows);
        params->prompt_logprobs = MAX(params->prompt_logprobs, 0);
    }
    return params->n_unscored_rows == 0 || params->prompt_logprobs >= 0 ||
           fail_param(error, "prompt_logprob_start", "'prompt_logprob_start' needs the prompt to be scored");
}

static int32_t count_likely_kept(const struct sampling_params *params, int32_t n_vocab)
{
    const struct sample_knobs *knobs = &params->knobs;
    int32_t count = params->allowed_tokens.count > 0 ? MIN(params->allowed_tokens.count, n_vocab) : n_vocab;
    if (knobs->top_k > 0)
        count = MIN(count, knobs->top_k);
    if (knobs->top_p < 1 || knobs->min_p > 0)
        count = MIN(count, LIKELY_NUCLEUS_TOKENS);
    return knobs->temperature == 0 ? 1 : count;
}

static bool is_on(const struct field_reading *reading, bool by_default)
{
    return reading->value ? json_is_true(reading->value) : by_default;
}

bool reports_combine(struct fields *fields, enum field_scope scope, const struct field_reading *sampling_mask,
                     const struct field_reading *routed_experts)
{
    const struct field_context *context = sampling_mask->context;
    if (!context)
        return true;
    struct error *error = sampling_mask->error;
    if (is_on(sampling_mask, context->returns_sampling_mask && scope == SCOPE_GENERATE))
        fields->sampling.n_likely_kept = count_likely_kept(&fields->sampling, context->engine->n_vocab);
    fields->sampling.reports_experts = is_on(routed_experts, context->returns_routed_experts);
    if (fields->sampling.reports_experts && !reports_check_experts(context->engine, routed_experts->name, error))
        return false;
    return combine_named(fields, error);
}
