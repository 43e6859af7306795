/* A choice owns all that changes as one output grows: its job's tokens, the sampler's state, the text that is held back
 * for a stop string, and the drafts. What its siblings share is the submission's, and read-only but for the score
 * sheets.
 *
 * row[0] is the state for the next draw. row[i] is what it would be after i draft tokens, and is made afresh from
 * row[i - 1] for each step that has them. It takes row[0]'s place only if they come true, so a wrong draft leaves no
 * trace.
 *
 * A constraint's masks, those of a draft too, are made on another thread. Meanwhile the job is held, so nothing is
 * drawn or appended, and that thread has the row states to itself. */
#include "engine/choice.h"

#include <stdlib.h>

struct prompt *choice_prompt(const struct choice *choice)
{
    const struct request *request = choice->submission->request;
    return &request->prompts[choice->index / request->params.n];
}

static bool prepare(struct choice *choice, bool speculates, struct error *error)
{
    struct submission *submission = choice->submission;
    struct request *request = submission->request;
    const struct sampling_params *params = &request->params;
    int32_t prompt_index = choice->index / params->n;
    int32_t number = choice->index % params->n;
    struct prompt *prompt = choice_prompt(choice);
    choice->max_new_tokens = submission->max_new_tokens[prompt_index];

    struct score_sheet *sheet = submission->sheets ? &submission->sheets[prompt_index] : NULL;
    struct expert_sheet *experts = submission->expert_sheets ? &submission->expert_sheets[prompt_index] : NULL;
    struct arena *arena = request_output_arena(request);
    if (number == 0 && ((sheet && !score_sheet_init(sheet, prompt->tokens.count, params, arena)) ||
                        (experts && !expert_sheet_allocate(experts, arena))))
        return fail_no_memory(error);
    struct token_list negative = submission_negative_prompt(request, prompt_index);
    if (!job_add_track(&choice->job, prompt->tokens, choice->max_new_tokens, &submission->scope, sheet) ||
        (negative.count > 0 &&
         !job_add_track(&choice->job, negative, choice->max_new_tokens, &submission->scope, NULL)))
        return fail_no_memory(error);
    choice->job.track[0].experts = experts;
    if (!(choice->text = text_stream_create(submission->stops, params->include_stop_str_in_output)))
        return fail_no_memory(error);

    struct token_list sequence = {.ids = choice->job.track[0].tokens, .count = prompt->tokens.count};
    if (!row_state_init(choice->row, &submission->rules, prompt->seed, number, sequence, choice->max_new_tokens, error))
        return false;
    if (row_state_is_finished(choice->row)) /* only the empty text meets the constraint */
        choice->max_new_tokens = 0;
    choice->job.is_held = choice->max_new_tokens > 0 && choice->row->lacks_mask;
    if (params->grammar && params->logprobs > 0 &&
        !(choice->top = malloc((size_t)params->logprobs * sizeof *choice->top)))
        return fail_no_memory(error);
    /* A plug-in cannot take a token back, and a guided draft token would cost two rows. */
    speculates = speculates && choice->max_new_tokens > 2 && params->n_processors == 0 && choice->job.n_tracks == 1;
    if (!speculates)
        return true;
    choice->guesser = (struct guesser){
        .row = choice->row,
        .scope = &submission->scope,
        .max_tokens = sequence.count + choice->max_new_tokens,
    };
    return ngram_drafter_init(&choice->lookup, sequence, choice->max_new_tokens) || fail_no_memory(error);
}

/* What `prepare` and `choice_draft` have each row state allocate: its edits, and a mask of its own. */
static int64_t row_bytes(const struct row_rules *rules, int32_t n_prompt_tokens, int32_t max_new_tokens)
{
    const struct sampling_params *params = rules->params;
    const struct sample_knobs *knobs = &params->knobs;
    int32_t n_vocab = rules->vocabulary->n_vocab;
    bool penalizes = knobs->repetition_penalty != 1 || knobs->frequency_penalty != 0 || knobs->presence_penalty != 0;
    int64_t n_edits = params->n_biases + (penalizes ? (int64_t)n_prompt_tokens + MIN(max_new_tokens, n_vocab) : 0);
    int64_t n_mask_words = row_rules_need_own_mask(rules) ? mask_words(n_vocab) : 0;
    return n_edits * (int64_t)sizeof(struct token_edit) + n_mask_words * (int64_t)sizeof(uint32_t);
}

int64_t choice_most_bytes(const struct submission *submission)
{
    const struct request *request = submission->request;
    int64_t most = 0;
    for (int32_t i = 0; i < request->n_prompts; i++) {
        int32_t n_prompt = request->prompts[i].tokens.count;
        int32_t n_new = submission->max_new_tokens[i];
        int32_t n_negative = submission_negative_prompt(request, i).count;
        /* The second track is that of guidance, or else a draft model's. */
        int64_t tracks = track_bytes(n_prompt) + track_bytes(n_negative > 0 ? n_negative : n_prompt);
        int64_t rows = (1 + MAX_DRAFT_TOKENS) * row_bytes(&submission->rules, n_prompt, n_new);
        int64_t n_bytes = (int64_t)sizeof(struct choice) + tracks + rows + ngram_drafter_bytes(n_prompt + n_new);
        most = MAX(most, n_bytes);
    }
    return most + MAX(request->params.logprobs, 0) * (int64_t)sizeof(struct token_logprob);
}

struct choice *choice_create(struct submission *submission, int32_t index, bool speculates, struct error *error)
{
    struct choice *choice = calloc(1, sizeof *choice);
    if (!choice) {
        fail_no_memory(error);
        return NULL;
    }
    choice->submission = submission;
    choice->index = index;
    if (prepare(choice, speculates, error))
        return choice;
    choice_free(choice);
    return NULL;
}

void choice_free(struct choice *choice)
{
    free(choice->top);
    buffer_free(&choice->released);
    if (choice->text)
        text_stream_free(choice->text);
    ngram_drafter_destroy(&choice->lookup);
    for (size_t i = 0; i < COUNT_OF(choice->row); i++)
        row_state_destroy(&choice->row[i]);
    job_destroy(&choice->job);
    free(choice);
}

static int32_t draft(struct choice *choice, int32_t most)
{
    int32_t n_after_next = MAX(choice->max_new_tokens - choice->n_generated - 1, 0);
    int32_t n_offered = MIN(choice->guesser.n_offered, most);
    if (n_offered == 0)
        n_offered = ngram_drafter_propose(&choice->lookup, choice->row->sequence, MIN(most, n_after_next));
    int32_t count = 0;
    while (count < n_offered && row_state_suppose(&choice->row[count + 1], &choice->row[count]))
        count++;
    return count;
}

int32_t choice_draft(struct choice *choice, int32_t most)
{
    return choice->row->matcher ? MIN(choice->n_masks_ahead, most) : draft(choice, most);
}

void choice_make_mask(struct choice *choice)
{
    bool draws = row_state_make_mask(choice->row, &choice->mask_error) && !row_state_is_finished(choice->row);
    choice->n_masks_ahead = draws ? draft(choice, choice->n_masks_ahead) : 0;
}

/* Sets the event's reason to finish, if the token gives one, and releases the token's text. */
static void read_token(struct choice *choice, struct output_event *event)
{
    const struct row_rules *rules = &choice->submission->rules;
    const struct sampling_params *params = rules->params;
    const struct tokenizer *tokenizer = rules->vocabulary->tokenizer;

    bool ends = !params->ignore_eos && token_list_has(rules->vocabulary->end_tokens, event->token);
    event->stop_token = !ends && rules->stop_tokens && mask_has(rules->stop_tokens, event->token);
    bool hidden = ends || (event->stop_token && (params->grammar || !params->include_stop_str_in_output)) ||
                  (params->skip_special_tokens && tokenizer_is_special(tokenizer, event->token));
    if (!hidden)
        event->stop_string = text_stream_push(choice->text, tokenizer_bytes(tokenizer, event->token),
                                              row_state_matches_stops(choice->row), &choice->released);
    if (ends || event->stop_token || event->stop_string >= 0)
        event->finish = FINISH_STOP;
}

void choice_accept(struct choice *choice, int32_t token, const struct token_score *score, struct row_state *supposed)
{
    struct output_event *event = &choice->event;
    *event = (struct output_event){
        .choice = choice->index,
        .token = token,
        .score = *score,
        .text_offset = text_stream_code_points(choice->text),
        .stop_string = -1,
    };
    buffer_truncate(&choice->released, 0);
    if (token < 0)
        return;
    read_token(choice, event);
    job_append(&choice->job, token);
    choice->n_generated++;
    if (supposed) {
        struct row_state spent = choice->row[0];
        choice->row[0] = *supposed;
        *supposed = spent;
    } else {
        row_state_advance(choice->row, event->finish != FINISH_NONE);
    }
    ngram_drafter_observe(&choice->lookup, choice->row->sequence);
    choice->guesser.n_offered = 0;
    choice->job.is_held = choice->row->lacks_mask;
    if (choice->job.is_held && score->n_top > 0) /* the next step overwrites the sampler's */
        event->score.top = memcpy(choice->top, score->top, (size_t)score->n_top * sizeof *score->top);
}

bool choice_note_weights(struct choice *choice, struct error *error)
{
    const struct submission *submission = choice->submission;
    struct weight_change *last = choice->last_change;
    if (strcmp(submission->fingerprint, last ? last->fingerprint : submission->request->fingerprint) == 0)
        return true;
    struct weight_change *change = request_extend_log(submission->request, sizeof *change);
    if (!change)
        return fail_no_memory(error);
    memcpy(change->fingerprint, submission->fingerprint, FINGERPRINT_SIZE);
    change->start = choice->n_generated;
    *(last ? &last->next : &choice->first_change) = change;
    choice->last_change = change;
    return true;
}

static bool log_event(struct choice *choice, struct error *error)
{
    struct output_event *event = &choice->event;
    if (event->finish != FINISH_NONE && event->stop_string < 0)
        text_stream_finish(choice->text, &choice->released);
    event->changes = event->finish != FINISH_NONE ? choice->first_change : NULL;
    event->text = buffer_str(&choice->released);
    return (!choice->released.failed && request_append(choice->submission->request, event)) || fail_no_memory(error);
}

bool choice_abort(struct choice *choice, struct error *error)
{
    choice_accept(choice, -1, &(struct token_score){0}, NULL);
    choice->event.finish = FINISH_ABORT;
    return log_event(choice, error);
}

bool choice_report(struct choice *choice, enum finish_reason *finish, struct error *error)
{
    struct output_event *event = &choice->event;
    if (row_state_is_finished(choice->row))
        event->finish = FINISH_STOP;
    if (event->finish == FINISH_NONE && choice->n_generated == choice->max_new_tokens)
        event->finish = FINISH_LENGTH;
    *finish = event->finish;
    return log_event(choice, error);
}
