#include "sim/simulation.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "sim/books.h"
#include "support/unit.h"

/* What a client knows of a request: only what it sent, and what it has read from the log. */
struct sim_client {
    struct request *request;
    const struct output_event *cursor;
    int32_t n_output;
    struct sim_choice {
        int32_t output[TOY_MAX_CONTEXT];
        int32_t n_output;
        bool has_finished;
    } choice[]; /* [n] */
};

static uint64_t salt_of(const struct request *request)
{
    return request->params.cache_salt.length;
}

/* The books. */

static void check_books(const struct simulation *sim)
{
    check_pools(&sim->batch.scheduler);
    struct seating_counts counts = seating_count(&sim->batch.scheduler.seating);
    assert_int_equal(counts.n_running + counts.n_waiting, sim->n_open_choices);
}

static int32_t count_cached(const struct simulation *sim)
{
    const struct kv_store *store = &sim->batch.scheduler.store;
    int32_t count = 0;
    for (block_id id = 0; id < store->pool.n_blocks; id++)
        count += prefix_cache_holds(&store->prefixes, id);
    return count;
}

/* The back end. */

static void check_step(const struct simulation *sim, const struct step *step)
{
    assert_in_range(step->n_tokens, 1, sim->step_limits.max_tokens);
    assert_in_range(step->n_spans, 1, sim->step_limits.max_spans);
    assert_in_range(step->n_logits, step->n_rows, sim->step_limits.max_logits);
    for (int32_t i = 1; i < step->n_logits; i++)
        assert_true(step->logit_token[i - 1] < step->logit_token[i]);
    check_writes(&sim->batch.scheduler.store, step);
}

/* Checks and counts the work, whose results start at `result`. Returns the result after its last. */
static const struct sample_result *observe_work(struct simulation *sim, const struct work *work,
                                                const struct sample_result *result)
{
    const struct choice *choice = choice_of(work->job);
    const struct track *first = &work->job->track[0];
    sim->n_follows += work->job->n_tracks > 1 && (work->n_allowed[0] == 0 || work->n_allowed[1] == 0);
    sim->n_snapshots_taken += first->state.snapshot != BLOCK_NONE;
    sim->n_snapshots_hit += work->n_tokens[0] > 0 && first->state.source != BLOCK_NONE;
    sim->n_recomputed += first->n_shared * KV_BLOCK_TOKENS - first->n_computed > 2 * KV_BLOCK_TOKENS;
    sim->n_windows_hit += first->window.first > 0 && first->n_skipped == first->n_computed;
    result += work->n_scored;
    if (!work->completes)
        return result;
    for (int32_t t = 0; t < work->job->n_tracks; t++)
        assert_int_equal(first[t].n_computed + work->n_tokens[t], first[t].n_known);
    if (choice->n_generated == 0)
        *(first->sheet ? &sim->n_skipped_scoring : &sim->n_skipped) += first->n_skipped;

    bool is_right = true;
    for (int32_t i = 0; i < work->n_drafted; i++)
        is_right &= result[i].token == first->tokens[first->n_known + i];
    sim->n_wrong_drafts += !is_right;
    sim->n_constrained_guesses +=
        is_right && work->n_drafted > 0 && choice->row->matcher && choice->guesser.n_offered > 0;
    sim->n_constrained_drafts += is_right && work->n_drafted > 0 && choice->row->matcher;
    return result + (choice->max_new_tokens > 0) + work->n_drafted;
}

/* No request with a seat stands still, unless it waits for a mask or for a prefix that another is computing. */
static void check_progress(const struct scheduler *scheduler)
{
    for (const struct job *job = TAILQ_FIRST(&scheduler->seating.running); job; job = TAILQ_NEXT(job, link)) {
        bool is_excused = job->is_held || job != TAILQ_FIRST(&job->group->jobs);
        for (const struct job *other = TAILQ_PREV(job, job_list, link); other;
             other = TAILQ_PREV(other, job_list, link))
            for (int32_t t = 0; t < job->n_tracks * other->n_tracks; t++) {
                const struct track *own = &job->track[t % job->n_tracks], *theirs = &other->track[t / job->n_tracks];
                is_excused |= tracks_common_blocks(own, theirs) > own->n_computed / KV_BLOCK_TOKENS;
            }
        for (int32_t i = 0; i < scheduler->plan.n_work; i++)
            is_excused |= scheduler->plan.work[i].job == job;
        assert_true(is_excused);
    }
}

static bool run_toy_model(struct backend *backend, const struct bound_program *program, const struct step *step,
                          struct error *error)
{
    (void)program, (void)error;
    struct simulation *sim = (struct simulation *)backend;
    const struct plan *plan = &sim->batch.scheduler.plan;
    sim->n_evictions += sim->n_cached_before_step - count_cached(sim);
    check_books(sim);
    check_step(sim, step);
    check_progress(&sim->batch.scheduler);

    uint64_t span_salt[SIM_MAX_CHOICES * JOB_MAX_TRACKS];
    int32_t n_spans = 0;
    for (const struct work *work = plan->work; work < plan->work + plan->n_work; work++)
        for (int32_t t = 0; t < work->job->n_tracks; t++)
            if (work->n_tokens[t] > 0)
                span_salt[n_spans++] = salt_of(choice_of(work->job)->submission->request);
    assert_int_equal(n_spans, step->n_spans);
    toy_run(&sim->model, step, span_salt);
    toy_take_time(sim->speed, step);

    const struct sample_result *result = step->result;
    for (int32_t i = 0; i < plan->n_work; i++)
        result = observe_work(sim, &plan->work[i], result);
    assert_int_equal(result - step->result, step->n_rows);
    return true;
}

/* The clients. */

static void check_scores(const struct toy_model *model, const struct request *request)
{
    const struct prompt *prompt = request->prompts;
    int32_t width = request->params.prompt_logprobs;
    uint64_t logits[TOY_MAX_CONTEXT];
    toy_logits(model, prompt->tokens.ids, prompt->tokens.count, salt_of(request), logits);
    for (int32_t i = 1; i < prompt->tokens.count; i++) {
        const struct token_score *score = &prompt->scores[i];
        assert_true(score->logprob == toy_logprob(logits[i - 1], prompt->tokens.ids[i]));
        assert_int_equal(score->n_top, width);
        for (int32_t k = 0; k < width; k++)
            assert_true(score->top[k].logprob == toy_logprob(logits[i - 1], k));
    }
}

/* The oracle's logits after `prompt` and the choice's output. */
static uint64_t next_logits(const struct toy_model *model, const struct request *request, struct token_list prompt,
                            const struct sim_choice *choice)
{
    int32_t tokens[TOY_MAX_CONTEXT], count = prompt.count + choice->n_output;
    uint64_t logits[TOY_MAX_CONTEXT];
    memcpy(tokens, prompt.ids, (size_t)prompt.count * sizeof *tokens);
    memcpy(tokens + prompt.count, choice->output, (size_t)choice->n_output * sizeof *tokens);
    toy_logits(model, tokens, count, salt_of(request), logits);
    return logits[count - 1];
}

static void check_event(const struct toy_model *model, const struct request *request, struct sim_choice *choice,
                        const struct output_event *event)
{
    const struct sampling_params *params = &request->params;
    assert_false(choice->has_finished);
    if (params->prompt_logprobs >= 0 && choice->n_output == 0)
        check_scores(model, request);
    if (params->max_tokens > 0) {
        uint64_t logits = next_logits(model, request, request->prompts->tokens, choice);
        if (params->negative_prompt.count > 0)
            logits = toy_guide(logits, next_logits(model, request, params->negative_prompt, choice));
        uint32_t mask = params->grammar ? toy_mask(choice->n_output) : UINT32_MAX;
        assert_int_equal(event->token,
                         toy_draw(model, logits, request->prompts->seed, event->choice, choice->n_output, mask));
        assert_true(event->score.logprob == toy_logprob(logits, event->token));
        assert_true(event->score.n_top == 1 && event->score.top->logprob == toy_logprob(logits, 0));
        choice->output[choice->n_output++] = event->token;
    }
    bool ends_early = event->token == TOY_END_TOKEN && !params->ignore_eos;
    ends_early |= params->grammar && choice->n_output == TOY_CONSTRAINED_TOKENS;
    choice->has_finished = ends_early || choice->n_output == params->max_tokens;
    assert_int_equal(event->finish != FINISH_NONE, choice->has_finished);
}

/* False once the request is done. */
static bool read_events(struct simulation *sim, struct sim_client *client)
{
    enum request_state state;
    while ((state = request_next(client->request, &client->cursor)) == REQUEST_EVENT) {
        struct sim_choice *choice = &client->choice[client->cursor->choice];
        check_event(&sim->model, client->request, choice, client->cursor);
        client->n_output++;
        sim->n_finished += choice->has_finished;
        sim->n_open_choices -= choice->has_finished;
    }
    assert_int_not_equal(state, REQUEST_FAILED);
    return state == REQUEST_PENDING;
}

static void close_client(struct simulation *sim, int32_t index)
{
    struct sim_client *client = sim->live[index];
    for (int32_t i = 0; i < client->request->params.n; i++)
        sim->n_open_choices -= !client->choice[i].has_finished;
    sim->last_output = (struct token_list){client->choice->output, client->choice->n_output};
    sim->last_cached = client->request->prompts->n_cached;
    request_close(client->request);
    memmove(sim->live + index, sim->live + index + 1, (size_t)(--sim->n_live - index) * sizeof *sim->live);
}

static struct token_list copy_tokens(struct request *request, struct token_list tokens)
{
    tokens.ids = arena_copy(&request->arena, tokens.ids, (size_t)tokens.count * sizeof *tokens.ids);
    return tokens;
}

static struct request *request_for(struct sim_order order, int64_t seed)
{
    struct request *request = request_create();
    request->params = (struct sampling_params){
        .knobs = {.cfg_scale = order.negative.count > 0 ? 2 : 1, .repetition_penalty = 1},
        .n = order.n,
        .max_tokens = order.max_new_tokens,
        .ignore_eos = !order.may_end_early,
        .logprobs = 1,
        .priority = order.priority,
        .prompt_logprobs = order.score_width,
        .negative_prompt = copy_tokens(request, order.negative),
        .cache_salt = str_from(order.is_salted ? "salt" : ""),
    };
    request->n_prompts = 1;
    request->prompts = arena_alloc(&request->arena, 1, sizeof *request->prompts);
    request->prompts->tokens = copy_tokens(request, order.prompt);
    request->prompts->seed = seed;
    return request;
}

/* The script's events. */

/* One letter for each of the toy model's tokens. */
static struct tokenizer *load_tokenizer(void)
{
    static const char description[] =
        "{\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0, \"b\": 1, \"c\": 2, \"d\": 3}, \"merges\": []},"
        " \"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false},"
        " \"decoder\": {\"type\": \"ByteLevel\"}}";
    char folder[] = "/tmp/tombola-sim-XXXXXX", path[PATH_MAX];
    struct error error = {0};
    assert_non_null(mkdtemp(folder));
    assert_true(path_join(path, folder, "tokenizer.json", &error));
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(description, file);
    fclose(file);
    struct tokenizer *tokenizer = tokenizer_load(folder, &error);
    unlink(path);
    rmdir(folder);
    assert_string_equal(error.message, "");
    return tokenizer;
}

void sim_init(struct simulation *sim, struct scheduler_limits limits)
{
    static const struct backend_ops toy_ops = {.run = run_toy_model};
    *sim = (struct simulation){.backend.ops = &toy_ops, .tokenizer = load_tokenizer()};
    sim->step_limits = (struct step_limits){
        .max_tokens = limits.max_tokens,
        .max_spans = MIN(MAX(limits.max_tracks, JOB_MAX_TRACKS), limits.max_tokens),
        .max_logits = limits.max_logits,
        .max_top = TOY_MAX_TOP,
        .max_context = TOY_MAX_CONTEXT,
    };
    struct error error;
    int32_t end_token = TOY_END_TOKEN;
    assert_true(vocabulary_init(&sim->vocabulary, sim->tokenizer, TOY_END_TOKEN + 1, &end_token, 1, &error));
    assert_true(batch_init(&sim->batch, &limits, &sim->step_limits));
    sim->grammars = grammar_compiler_create(sim->tokenizer, TOY_END_TOKEN + 1);
    json_t *regex = json_string(TOY_REGEX);
    assert_non_null(sim->grammar = grammar_compile(sim->grammars, GRAMMAR_REGEX, regex, &error));
    json_decref(regex);
    toy_init(&sim->model, limits.pools, limits.window, &sim->arena);
    sim->batch.clock = toy_clock;
}

void sim_add_draft(struct simulation *sim, struct toy_draft_setup setup)
{
    toy_draft_init(&sim->draft, setup, &sim->model, &sim->batch.scheduler.limits);
    sim->batch.drafter = &sim->draft.drafter;
}

static void read_all_events(struct simulation *sim)
{
    for (int32_t i = sim->n_live - 1; i >= 0; i--)
        if (!read_events(sim, sim->live[i]))
            close_client(sim, i);
    batch_sweep(&sim->batch);
    check_books(sim);
}

/* Returns how many are still out. */
static int32_t make_masks(struct simulation *sim)
{
    int32_t n_late = 0;
    for (struct choice *choice = TAILQ_FIRST(&sim->batch.unmasked), *next; choice; choice = next) {
        next = TAILQ_NEXT(choice, link);
        if (random_below(&sim->random, 100) < sim->late_percent) {
            n_late++;
            continue;
        }
        TAILQ_REMOVE(&sim->batch.unmasked, choice, link);
        choice_make_mask(choice);
        batch_hand_back(&sim->batch, choice);
    }
    sim->n_late_masks += n_late;
    return n_late;
}

void sim_destroy(struct simulation *sim)
{
    while (make_masks(sim) > 0)
        continue;
    read_all_events(sim);
    assert_int_equal(sim->n_live, 0);
    assert_true(TAILQ_EMPTY(&sim->batch.scheduler.seating.groups));
    const struct kv_store *store = &sim->batch.scheduler.store;
    kv_store_forget_all(&sim->batch.scheduler.store);
    check_books(sim);
    assert_int_equal(store->pool.n_cached + store->windows.annex.pool.n_cached + store->states.pool.n_cached, 0);
    if (sim->batch.drafter)
        toy_draft_destroy(&sim->draft);
    batch_destroy(&sim->batch);
    grammar_release(sim->grammar);
    grammar_compiler_free(sim->grammars);
    vocabulary_destroy(&sim->vocabulary);
    tokenizer_free(sim->tokenizer);
    arena_free(&sim->arena);
}

struct sim_order sim_order_of(int32_t *ids, int32_t count, uint64_t seed)
{
    for (int32_t i = 0; i < count; i++)
        ids[i] = random_below(&seed, TOY_VOCABULARY);
    return (struct sim_order){.prompt = {ids, count}, .max_new_tokens = 1, .score_width = -1, .n = 1};
}

void sim_submit(struct simulation *sim, struct sim_order order)
{
    assert_true(sim->n_open_choices + order.n <= SIM_MAX_CHOICES);
    struct sim_client *client = arena_alloc(&sim->arena, 1, sizeof *client + (size_t)order.n * sizeof *client->choice);
    client->request = request_for(order, sim->n_submitted++ % 4);
    client->request->params.grammar = order.is_constrained ? sim->grammar : NULL;
    sim->live[sim->n_live++] = client;
    sim->n_open_choices += order.n;

    struct error error;
    struct capacity capacity = {.max_context = TOY_MAX_CONTEXT, .n_blocks = sim->batch.scheduler.limits.pools.n_blocks};
    struct submission *submission =
        submission_create(client->request, &sim->vocabulary, capacity, (uint64_t)sim->n_submitted, &error);
    assert_non_null(submission);
    batch_add(&sim->batch, submission);
    check_books(sim);
}

void sim_cancel(struct simulation *sim, int32_t index)
{
    close_client(sim, index);
    read_all_events(sim);
}

const struct plan *sim_step(struct simulation *sim)
{
    static const char fingerprint[FINGERPRINT_SIZE] = "fp_toy";
    const struct plan *plan = &sim->batch.scheduler.plan;
    batch_seat(&sim->batch, sim->pauses, fingerprint);
    bool had_masks_out = !TAILQ_EMPTY(&sim->batch.unmasked);
    make_masks(sim);
    read_all_events(sim);

    struct error error;
    sim->n_cached_before_step = count_cached(sim);
    assert_true(batch_step(&sim->batch, &sim->backend, NULL, &error));
    assert_true(plan->n_work > 0 || sim->n_live == 0 || had_masks_out || sim->pauses);
    read_all_events(sim);
    return plan;
}

int32_t sim_count_output(const struct simulation *sim, int32_t index)
{
    return sim->live[index]->n_output;
}

void sim_drain(struct simulation *sim)
{
    for (int32_t n_steps = 0; sim->n_live > 0; n_steps++) {
        assert_true(n_steps < 100000);
        sim_step(sim);
    }
}
