#include "sim/toy_draft.h"

#include "sim/books.h"
#include "support/unit.h"

static uint64_t salt_of(const struct guesser *guesser)
{
    return guesser->row->rules->params->cache_salt.length;
}

/* After the choice's own tokens and the guesses so far, whatever the draft's track holds. */
static uint64_t next_logits(const struct toy_model *model, const struct guesser *guesser)
{
    uint64_t logits[TOY_MAX_CONTEXT];
    int32_t count = guesser->row->sequence.count + guesser->n_guessed;
    toy_logits(model, guesser->row->sequence.ids, count, salt_of(guesser), logits);
    return logits[count - 1];
}

static void check_and_replace_guess(struct toy_draft *draft, const struct step *step, const struct guesser *guesser)
{
    const struct sample_row *row = &step->row[guesser->drawn_in];
    struct sample_result *result = &step->result[guesser->drawn_in];
    assert_true(result->logprob == toy_logprob(next_logits(&draft->model, guesser), result->token));

    uint32_t mask = row->mask ? *row->mask : UINT32_MAX;
    int32_t right =
        toy_draw(draft->target, next_logits(draft->target, guesser), row->seed, row->choice, row->position, mask);
    bool is_right = random_below(&draft->random, 100) < draft->setup.right_percent;
    result->token = is_right ? right : (right + 1) % TOY_VOCABULARY;
    result->logprob = is_right || !draft->setup.knows_when_wrong ? -0.05f : -3.0f;
    draft->n_guesses++;
}

static bool run(struct backend *backend, const struct bound_program *program, const struct step *step,
                struct error *error)
{
    (void)program, (void)error;
    struct toy_draft *draft = (struct toy_draft *)backend;
    const struct drafter *drafter = &draft->drafter;
    assert_in_range(step->n_tokens, 1, drafter->setup.step.max_tokens);
    assert_in_range(step->n_spans, step->n_rows, drafter->setup.step.max_spans);
    check_draft_pools(drafter);
    check_writes(&drafter->store, step);

    uint64_t span_salt[MAX_FREE_TOKENS];
    int32_t n_spans = 0;
    for (int32_t i = 0; i < drafter->n_in_round; i++)
        if (drafter->round[i]->n_packed >= 0)
            span_salt[n_spans++] = salt_of(drafter->round[i]);
    assert_int_equal(n_spans, step->n_spans);
    toy_run(&draft->model, step, span_salt);
    toy_take_time(draft->setup.speed, step);

    for (int32_t i = 0; i < drafter->n_in_round; i++) {
        const struct guesser *guesser = drafter->round[i];
        if (guesser->drawn_in >= 0)
            check_and_replace_guess(draft, step, guesser);
        draft->n_prefix_hits += guesser->n_packed > 0 && guesser->track.n_skipped > 0 &&
                                guesser->track.n_skipped == guesser->track.n_computed;
    }
    return true;
}

void toy_draft_init(struct toy_draft *draft, struct toy_draft_setup setup, const struct toy_model *target,
                    const struct scheduler_limits *limits)
{
    static const struct backend_ops ops = {.run = run};
    *draft = (struct toy_draft){.backend.ops = &ops, .setup = setup, .target = target};
    toy_init(&draft->model, setup.pools, setup.window, &draft->arena);
    struct drafter_setup drafter = {
        .backend = &draft->backend,
        .step = {.max_tokens = setup.max_tokens, .max_spans = 4, .max_logits = 4, .max_context = TOY_MAX_CONTEXT},
        .pools = setup.pools,
        .window = setup.window,
        .most_guesses = setup.most_guesses,
        .is_adaptive = setup.is_adaptive,
        .clock = toy_clock,
    };
    assert_true(drafter_init(&draft->drafter, &drafter, limits));
}

void toy_draft_destroy(struct toy_draft *draft)
{
    assert_true(TAILQ_EMPTY(&draft->drafter.followed));
    check_draft_pools(&draft->drafter);
    drafter_destroy(&draft->drafter);
    arena_free(&draft->arena);
}
