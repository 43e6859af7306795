/* A round comes between two steps of the target, and is a few steps of the draft:
 *
 *     step 1    | the tokens that it has not seen |  -> guess 1
 *     step 2    | guess 1 |                          -> guess 2 ...
 *
 * Each guess is drawn from the very row that the target's draw will have, with its noise, penalties and filters, so the
 * two agree often at any temperature. Only a constraint's masks are left out: they are made afterwards, on another
 * thread, and cut the guesses short at the first that they forbid.
 *
 * The draft's confidence gives each guess a chance. A round goes on while more guesses are expected to earn their cost,
 * and then offers the set of guesses that earns most. One that is not offered still meets the target's draw, and so
 * teaches what a level of confidence is worth.
 *
 * A choice is followed only from the first round that would pay for it, its prompt included, and falls behind whenever
 * rounds do not. So a full batch costs nothing here. As in the target, a guess leaves no trace in a recurrent state. */
#include "engine/draft/drafter.h"

#include <math.h>

#include "engine/schedule/pack.h"

enum {
    EXPECTED_TOKENS = 128, /* a reply is expected to go on for this many, and as many again as it has had */
    NEARLY_CAUGHT_UP = 2 * KV_BLOCK_TOKENS,
};
/* For a draft that is not adaptive, where nothing has a price: it only puts earlier guesses first. */
static const double EVEN_CHANCE = 0.5;

bool drafter_init(struct drafter *drafter, const struct drafter_setup *setup, const struct scheduler_limits *target)
{
    *drafter = (struct drafter){.setup = *setup, .payoff.feeds_again = target->pools.n_states > 0};
    TAILQ_INIT(&drafter->followed);
    return kv_store_init(&drafter->store, setup->pools, setup->window, target->caches_prefixes) &&
           pack_init(&drafter->step, &setup->step, setup->pools.n_window_blocks > 0, &drafter->arena);
}

void drafter_destroy(struct drafter *drafter)
{
    kv_store_destroy(&drafter->store);
    arena_free(&drafter->arena);
}

/* Following. */

static bool follow(struct drafter *drafter, struct guesser *guesser)
{
    if (guesser->is_followed)
        return true;
    struct token_list sequence = guesser->row->sequence;
    struct token_list prompt = {sequence.ids, guesser->row->n_prompt_tokens};
    struct track *track = &guesser->track;
    if (!track_init(track, prompt, guesser->max_tokens - prompt.count, guesser->scope, NULL)) {
        track_destroy(track);
        return false;
    }
    memcpy(track->tokens, sequence.ids, (size_t)sequence.count * sizeof *sequence.ids);
    track->n_known = sequence.count;
    TAILQ_INSERT_TAIL(&drafter->followed, guesser, link);
    return guesser->is_followed = true;
}

void drafter_dismiss(struct drafter *drafter, struct guesser *guesser)
{
    if (!guesser->is_followed)
        return;
    kv_store_release(&drafter->store, &guesser->track);
    track_destroy(&guesser->track);
    TAILQ_REMOVE(&drafter->followed, guesser, link);
    guesser->is_followed = false;
    guesser->n_guessed = guesser->n_judged = guesser->n_fed = 0;
}

void drafter_forget_cache(struct drafter *drafter)
{
    while (!TAILQ_EMPTY(&drafter->followed))
        drafter_dismiss(drafter, TAILQ_FIRST(&drafter->followed));
    kv_store_forget_all(&drafter->store);
}

void drafter_observe(struct drafter *drafter, struct guesser *guesser)
{
    payoff_age(&drafter->payoff, &guesser->tally);
    if (!guesser->is_followed)
        return;
    struct track *track = &guesser->track;
    int32_t token = guesser->row->sequence.ids[track->n_known];
    if (guesser->n_judged < guesser->n_guessed) {
        bool is_hit = track->tokens[track->n_known] == token;
        payoff_count(&drafter->payoff, &guesser->tally, guesser->level[guesser->n_judged++], is_hit);
        if (!is_hit)
            guesser->n_guessed = guesser->n_judged = guesser->n_fed = 0;
    }
    if (guesser->n_fed > 0) {
        guesser->n_fed--;
        track->n_computed++;
    }
    track->tokens[track->n_known++] = token;
}

/* Takes the room from choices that sit the round out. One that still finds none is never guessed for again, or it would
 * compute its prompt over and over. */
static bool make_room(struct drafter *drafter, struct guesser *guesser, int32_t n_tokens)
{
    struct guesser *other = TAILQ_FIRST(&drafter->followed);
    while (kv_store_grow(&drafter->store, &guesser->track, n_tokens) < n_tokens) {
        while (other && other->is_in_round)
            other = TAILQ_NEXT(other, link);
        if (!other) {
            drafter_dismiss(drafter, guesser);
            guesser->has_given_up = true;
            return false;
        }
        struct guesser *idle = other;
        other = TAILQ_NEXT(other, link);
        drafter_dismiss(drafter, idle);
    }
    return true;
}

/* Who takes part. */

/* The target draws after the last guess, and the draft must have room for all before it. */
static int32_t count_possible(const struct drafter *drafter, const struct guesser *guesser)
{
    const struct drafter_setup *setup = &drafter->setup;
    int32_t context = MIN(setup->step.max_context, setup->pools.n_blocks * KV_BLOCK_TOKENS);
    return MIN(MIN(guesser->max_tokens - 1, context) - guesser->row->sequence.count, setup->most_guesses);
}

void drafter_invite(struct drafter *drafter, struct guesser *guesser)
{
    if (drafter->n_in_round < MAX_FREE_TOKENS && !guesser->has_given_up && count_possible(drafter, guesser) > 0)
        drafter->round[drafter->n_in_round++] = guesser;
}

static int32_t count_unseen(const struct guesser *guesser)
{
    return guesser->track.n_known - guesser->track.n_computed;
}

static bool catch_up(struct drafter *drafter, struct guesser *guesser)
{
    if (!follow(drafter, guesser))
        return false;
    struct track *track = &guesser->track;
    track->n_computed = MIN(track->n_computed, track->n_known - 1); /* the last token's logits are wanted */
    guesser->n_guessed = guesser->n_judged = guesser->n_fed = 0;
    kv_store_catch_up(&drafter->store, track);
    return true;
}

static int32_t count_expected(const struct guesser *guesser)
{
    int32_t n_known = guesser->row->sequence.count;
    return MIN(guesser->max_tokens - n_known, EXPECTED_TOKENS + n_known - guesser->row->n_prompt_tokens);
}

/* Keeps those for whom the rest of the reply will repay catching up. Returns the seconds that a hit is worth. */
static double admit(struct drafter *drafter, const struct prices *prices, struct coming_step coming)
{
    struct guessing guessing = {
        .n_drawing = coming.n_drawing,
        .n_guessing = drafter->n_in_round,
        .most_guesses = drafter->setup.most_guesses,
    };
    double plain = prices->step[0] / coming.n_drawing, worth = plain;
    drafter->n_in_round = 0;
    for (int32_t i = 0; i < guessing.n_guessing; i++) {
        struct guesser *guesser = drafter->round[i];
        guessing.chance = payoff_chance_for(&drafter->payoff, &guesser->tally);
        double seconds = prices_least_per_token(prices, guessing);
        double saving = drafter->setup.is_adaptive ? (plain - seconds) * count_expected(guesser) : INFINITY;
        if (saving <= 0 || !catch_up(drafter, guesser) || saving < (count_unseen(guesser) - 1) * prices->prompt_token)
            continue;
        worth = MIN(worth, seconds);
        guesser->is_in_round = guesser->goes_on = true;
        drafter->round[drafter->n_in_round++] = guesser;
    }
    return drafter->setup.is_adaptive ? worth - prices->hit : 1;
}

/* One step of the draft. */

static bool has_states(const struct drafter *drafter)
{
    return drafter->setup.pools.n_states > 0;
}

/* A greedy draw is certain, so its confidence is the model's own. */
static void ask_for_guess(struct drafter *drafter, struct guesser *guesser)
{
    guesser->drawn_in = drafter->step.n_rows;
    struct sample_row *row = pack_last_draw(&drafter->step);
    if (guesser->row->matcher) {
        row_state_fill(guesser->row, row);
        row->position += (uint32_t)guesser->n_guessed;
        row->mask = guesser->row->rules->continuing;
    } else {
        row_state_fill(&guesser->row[guesser->n_guessed], row);
    }
    row->n_top = 0;
    row->processed = row->knobs.temperature > 0;
}

/* Siblings take turns at being far behind, so that the later ones find their prompt in the cache. */
static void pack_unseen(struct drafter *drafter, struct guesser *guesser, bool *has_laggard)
{
    struct track *track = &guesser->track;
    bool lags = count_unseen(guesser) > NEARLY_CAUGHT_UP;
    int32_t count = MIN(count_unseen(guesser), drafter->setup.step.max_tokens - drafter->step.n_tokens);
    if (count == 0 || (lags && *has_laggard))
        return;
    *has_laggard |= lags;
    count = MIN(count, kv_store_set_out(&drafter->store, track));
    bool arrives = count == count_unseen(guesser);
    if (!make_room(drafter, guesser, track->n_computed + count + (arrives ? count_possible(drafter, guesser) - 1 : 0)))
        return;
    kv_store_plan_snapshot(&drafter->store, track, track->n_computed + count);
    pack_track(&drafter->step, track, track->n_computed, count, 0);
    guesser->n_packed = count;
    if (arrives)
        ask_for_guess(drafter, guesser);
}

/* With states, all of the round's guesses are fed again, from the state before them. */
static void pack_guesses(struct drafter *drafter, struct guesser *guesser)
{
    int32_t n_guessed = guesser->n_guessed, count = n_guessed - guesser->n_fed;
    if (drafter->step.n_tokens + count > drafter->setup.step.max_tokens ||
        (!guesser->row->matcher && !row_state_suppose(&guesser->row[n_guessed], &guesser->row[n_guessed - 1])))
        return;
    pack_track(&drafter->step, &guesser->track, guesser->track.n_known + guesser->n_fed, 0, count);
    guesser->n_packed = 0;
    ask_for_guess(drafter, guesser);
}

static void take_guess(struct drafter *drafter, struct guesser *guesser)
{
    const struct sample_result *result = &drafter->step.result[guesser->drawn_in];
    if (result->status != SAMPLE_OK)
        return;
    int32_t index = guesser->n_guessed++, position = guesser->track.n_known + index;
    guesser->track.tokens[position] = guesser->row->sequence.ids[position] = result->token;
    guesser->level[index] = payoff_level(expf(result->logprob), !drafter->step.row[guesser->drawn_in].processed);
    double chance =
        drafter->setup.is_adaptive ? payoff_chance_at(&drafter->payoff, guesser->level[index]) : EVEN_CHANCE;
    guesser->reach[index] = chance * (index > 0 ? guesser->reach[index - 1] : 1);
    guesser->goes_on = guesser->n_guessed < count_possible(drafter, guesser);
}

static void finish_span(struct drafter *drafter, struct guesser *guesser)
{
    if (guesser->n_packed > 0) {
        guesser->track.n_computed += guesser->n_packed;
        kv_store_publish(&drafter->store, &guesser->track);
    } else if (!has_states(drafter)) {
        guesser->n_fed = guesser->n_guessed;
    }
    if (guesser->drawn_in >= 0)
        take_guess(drafter, guesser);
}

static bool run_step(struct drafter *drafter, struct error *error)
{
    const struct drafter_setup *setup = &drafter->setup;
    struct step *step = &drafter->step;
    bool has_laggard = false;
    pack_begin(step);
    for (int32_t i = 0; i < drafter->n_in_round; i++) {
        struct guesser *guesser = drafter->round[i];
        guesser->n_packed = guesser->drawn_in = -1;
        bool fits = guesser->goes_on && step->n_spans < setup->step.max_spans;
        if (fits && guesser->n_guessed == 0)
            pack_unseen(drafter, guesser, &has_laggard);
        else if (fits)
            pack_guesses(drafter, guesser);
        guesser->goes_on = false;
    }
    if (step->n_tokens == 0)
        return true;
    double start = setup->clock();
    if (!setup->backend->ops->run(setup->backend, setup->program, step, error))
        return false;
    payoff_time_draft(&drafter->payoff, step->n_tokens, step->n_spans, setup->clock() - start);
    drafter->n_computed_tokens += step->n_tokens;
    for (int32_t i = 0; i < drafter->n_in_round; i++)
        if (drafter->round[i]->n_packed >= 0)
            finish_span(drafter, drafter->round[i]);
    return true;
}

/* What to offer. */

/* The reach of the first guess that is not offered, or 0. Up to `n_ahead` more are supposed to be made. */
static double next_reach(const struct drafter *drafter, const struct guesser *guesser, int32_t n_ahead)
{
    int32_t index = guesser->n_offered;
    if (index < guesser->n_guessed)
        return guesser->reach[index];
    if (!guesser->goes_on || index >= MIN(guesser->n_guessed + n_ahead, count_possible(drafter, guesser)))
        return 0;
    double chance = drafter->setup.is_adaptive ? payoff_chance_for(&drafter->payoff, &guesser->tally) : EVEN_CHANCE;
    return guesser->reach[guesser->n_guessed - 1] * pow(chance, index - guesser->n_guessed + 1);
}

/* NULL if nobody has another. */
static struct guesser *find_likeliest(const struct drafter *drafter, int32_t n_ahead)
{
    struct guesser *likeliest = NULL;
    double most = 0;
    for (int32_t i = 0; i < drafter->n_in_round; i++) {
        double reach = next_reach(drafter, drafter->round[i], n_ahead);
        if (reach > most) {
            most = reach;
            likeliest = drafter->round[i];
        }
    }
    return likeliest;
}

/* Offers the likeliest guesses, as many as earn most, and returns what they earn. */
static double offer(struct drafter *drafter, const struct prices *prices, double worth, int32_t n_ahead)
{
    for (int32_t i = 0; i < drafter->n_in_round; i++)
        drafter->round[i]->n_offered = 0;
    struct guesser *taken[MAX_FREE_TOKENS];
    int32_t n_taken = 0, n_best = 0;
    double n_hits = 0, most = 0;
    for (struct guesser *next; n_taken < prices->n_spare && (next = find_likeliest(drafter, n_ahead));) {
        n_hits += next_reach(drafter, next, n_ahead);
        next->n_offered++;
        taken[n_taken++] = next;
        double earned = n_hits * worth - (prices->step[n_taken] - prices->step[0]);
        if (earned > most) {
            most = earned;
            n_best = n_taken;
        }
    }
    while (n_taken > n_best)
        taken[--n_taken]->n_offered--;
    return most;
}

/* It looks further than one guess, since a row that starts a tile may pay only with those that fill it. */
static bool pays_to_go_on(struct drafter *drafter, const struct prices *prices, double worth)
{
    double with_more = 0;
    for (int32_t n_ahead = 1; n_ahead < drafter->setup.most_guesses; n_ahead++)
        with_more = fmax(with_more, offer(drafter, prices, worth, n_ahead) - n_ahead * prices->guess);
    return with_more > offer(drafter, prices, worth, 0); /* last, so that only guesses that exist stay offered */
}

static bool run_round(struct drafter *drafter, const struct prices *prices, double worth, struct error *error)
{
    do {
        if (!run_step(drafter, error))
            return false;
    } while (pays_to_go_on(drafter, prices, worth));
    return true;
}

bool drafter_guess(struct drafter *drafter, struct coming_step coming, struct error *error)
{
    struct prices prices = {.n_spare = coming.n_spare};
    bool is_alive = true;
    if (drafter->n_in_round > 0 && coming.n_spare > 0 &&
        (!drafter->setup.is_adaptive || payoff_quote(&drafter->payoff, coming.n_tokens, coming.n_spare, &prices)))
        is_alive = run_round(drafter, &prices, admit(drafter, &prices, coming), error);
    for (; drafter->n_in_round > 0; drafter->n_in_round--)
        drafter->round[drafter->n_in_round - 1]->is_in_round = false;
    return is_alive;
}
