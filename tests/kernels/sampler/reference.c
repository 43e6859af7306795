/* Rounding in the edits decides ties, which no reference in another precision can foresee. So each row also runs as a
 * witness, whose hook hands out the edited logits and whose processed alternatives list all that the filters kept. The
 * edits are checked within a tolerance, and the ranking that follows from them exactly. */
#include "kernels/sampler/reference.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include <Random123/philox.h>

#define BOUNDARY_SLACK 1e-6

struct entry {
    int32_t token;
    double logit;
};

/* The whole vocabulary, best first. */
struct ranking {
    struct entry *entry;
    int32_t n_vocab, n_finite;
    double temperature;
};

static int better_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return a->logit > b->logit ? -1 : a->logit < b->logit ? 1 : a->token - b->token;
}

static struct ranking rank_all(const float *logits, int32_t n_vocab, double temperature, struct arena *arena)
{
    struct ranking ranking = {must_alloc(arena, n_vocab, sizeof(struct entry)), n_vocab, 0, temperature};
    for (int32_t token = 0; token < n_vocab; token++) {
        ranking.entry[token] = (struct entry){token, logits[token]};
        ranking.n_finite += logits[token] > -INFINITY;
    }
    qsort(ranking.entry, n_vocab, sizeof *ranking.entry, better_first);
    return ranking;
}

static double log_odds(const struct ranking *ranking, int32_t place)
{
    return (ranking->entry[place].logit - ranking->entry[0].logit) / ranking->temperature;
}

static double prefix_mass(const struct ranking *ranking, int32_t count)
{
    double mass = 0;
    for (int32_t place = 0; place < count; place++)
        mass += exp(log_odds(ranking, place));
    return mass;
}

static double saturate(double value)
{
    return fmax(fmin(value, FLT_MAX), -FLT_MAX);
}

static void assert_near(double got, double expected, double tolerance, const char *what, int32_t token)
{
    if (got != expected && !(isfinite(expected) && fabs(got - expected) <= tolerance))
        fail_msg("the %s of token %d is %.9g, not %.9g", what, token, got, expected);
}

static enum sample_status status_of(const float *logits, int32_t n_vocab)
{
    bool any_left = false;
    for (int32_t token = 0; token < n_vocab; token++) {
        if (isnan(logits[token]) || logits[token] == INFINITY)
            return SAMPLE_NOT_A_NUMBER;
        any_left |= logits[token] > -INFINITY;
    }
    return any_left ? SAMPLE_OK : SAMPLE_NOTHING_LEFT;
}

static double *log_softmax(const float *logits, int32_t n_vocab, struct arena *arena)
{
    double largest = -DBL_MAX, sum = 0, *logprobs = must_alloc(arena, n_vocab, sizeof *logprobs);
    for (int32_t token = 0; token < n_vocab; token++)
        largest = logits[token] > largest ? logits[token] : largest; /* fmax here crashes GCC 12 for Arm */
    for (int32_t token = 0; token < n_vocab; token++)
        sum += exp(logits[token] - largest);
    for (int32_t token = 0; token < n_vocab; token++)
        logprobs[token] = logits[token] == -INFINITY ? -INFINITY : (logits[token] - largest) - log(sum);
    return logprobs;
}

static void check_edits(const struct trial *trial, const float *edited, struct arena *arena)
{
    const struct sample_row *row = &trial->row;
    const struct sample_knobs *knobs = &row->knobs;
    const double *with = NULL, *without = NULL;
    if (trial->negative_logits) {
        with = log_softmax(trial->logits, trial->n_vocab, arena);
        without = log_softmax(trial->negative_logits, trial->n_vocab, arena);
    }
    for (int32_t token = 0, next = 0; token < trial->n_vocab; token++) {
        struct token_edit edit = {0};
        if (next < row->n_edits && row->edits[next].token == token)
            edit = row->edits[next++];
        double logit = trial->logits[token], error = 0;
        if (logit == -INFINITY) {
            assert_true(edited[token] == -INFINITY);
            continue;
        }
        if (with) {
            double c = with[token], u = without[token];
            logit = saturate(u == -INFINITY ? c : u + knobs->cfg_scale * (c - u));
            error = 1e-6 * knobs->cfg_scale + FLT_EPSILON * fabs(logit);
        }
        logit += row->dense_bias ? row->dense_bias[token] : edit.bias;
        error += FLT_EPSILON * fabs(logit);
        if (edit.seen) {
            double penalty = knobs->repetition_penalty, factor = logit > 0 ? 1 / penalty : penalty;
            error *= fabs(logit) > error ? factor : fmax(penalty, 1 / penalty);
            logit = saturate(logit * factor);
        }
        logit -=
            (double)knobs->frequency_penalty * edit.output_count + (edit.output_count ? knobs->presence_penalty : 0);
        error += 3 * FLT_EPSILON * (fabs(logit) + 2 * edit.output_count) + FLT_TRUE_MIN;
        assert_near(edited[token], logit, error, "edited logit", token);
    }
}

static enum sample_status apply_hook_and_mask(const struct trial *trial, float *logits)
{
    const struct hook_script *script = &trial->script;
    if (script->fails)
        return SAMPLE_HOOK_FAILED;
    for (int32_t i = 0; i < script->n_writes; i++)
        logits[script->write[i].token] = script->write[i].logit == INFINITY ? FLT_MAX : script->write[i].logit;
    if (status_of(logits, trial->n_vocab) == SAMPLE_NOT_A_NUMBER)
        return SAMPLE_NOT_A_NUMBER;
    for (int32_t token = 0; trial->row.mask && token < trial->n_vocab; token++)
        if (!(trial->row.mask[token / 32] & 1u << token % 32))
            logits[token] = -INFINITY;
    return status_of(logits, trial->n_vocab);
}

/* How many tokens the filters keep if each boundary moves by `slack`, outward when it is positive. */
static int32_t count_kept(const struct ranking *ranking, const struct sample_knobs *knobs, double slack)
{
    int32_t count = knobs->top_k > 0 ? MIN(knobs->top_k, ranking->n_finite) : ranking->n_finite;
    if (knobs->top_p < 1) {
        double missing = (knobs->top_p + slack) * prefix_mass(ranking, count);
        int32_t taken = 0;
        do
            missing -= exp(log_odds(ranking, taken++));
        while (missing > 0 && taken < count);
        count = taken;
    }
    double threshold = knobs->min_p * (1 - 4 * slack) - slack * 1e-6; /* a weight is rounded to 1e-12 */
    while (knobs->min_p > 0 && count > 1 && exp(log_odds(ranking, count - 1)) < threshold)
        count--;
    return count;
}

static void check_draw(const struct trial *trial, const struct ranking *ranking, int32_t n_kept)
{
    const struct sample_row *row = &trial->row;
    philox4x32_ctr_t bits = philox4x32(((philox4x32_ctr_t){{row->position, row->choice}}),
                                       ((philox4x32_key_t){{row->seed & UINT32_MAX, row->seed >> 32}}));
    double uniform = ldexp(bits.v[1], -32) + ldexp(bits.v[0], -64);
    double total = prefix_mass(ranking, n_kept), before = 0, own = 0;
    for (int32_t place = 0; place < n_kept; place++) {
        double probability = exp(log_odds(ranking, place)) / total;
        before += ranking->entry[place].token < trial->result.token ? probability : 0;
        own += ranking->entry[place].token == trial->result.token ? probability : 0;
    }
    if (own == 0 || uniform < before - BOUNDARY_SLACK || uniform > before + own + BOUNDARY_SLACK)
        fail_msg("%.9f drew token %d, which spans %.9f to %.9f", uniform, trial->result.token, before, before + own);
}

static void check_logprob(struct token_logprob got, const struct ranking *ranking, int32_t place, double log_mass)
{
    assert_int_equal(got.token, ranking->entry[place].token);
    double expected = place < ranking->n_finite ? saturate(log_odds(ranking, place) - log_mass) : -INFINITY;
    assert_near(got.logprob, expected, 5e-7 + FLT_EPSILON * fabs(expected), "logprob", got.token);
    assert_true(got.logprob < 0 || (got.logprob == 0 && !signbit(got.logprob)));
}

static void check_logprobs(const struct trial *trial, const struct ranking *ranking, int32_t n_kept)
{
    const struct sample_result *result = &trial->result;
    double log_mass = log(prefix_mass(ranking, n_kept));
    assert_in_range(result->rank, 1, ranking->n_vocab);
    struct token_logprob chosen = {result->token, result->logprob};
    check_logprob(chosen, ranking, result->rank - 1, log_mass);
    assert_int_equal(result->n_top, MIN(trial->row.n_top, n_kept));
    for (int32_t place = 0; place < result->n_top; place++)
        check_logprob(trial->top[place], ranking, place, log_mass);
    if (result->rank <= result->n_top)
        assert_memory_equal(&trial->top[result->rank - 1], &chosen, sizeof chosen);
}

static enum sample_status check_drawn(const struct trial *trial, const struct trial *witness, struct arena *arena)
{
    const struct sample_knobs *knobs = &trial->row.knobs;
    if (trial->negative_logits && status_of(trial->negative_logits, trial->n_vocab) == SAMPLE_NOT_A_NUMBER)
        return SAMPLE_NOT_A_NUMBER;
    float *edited = witness->script.received;
    check_edits(trial, edited, arena);
    enum sample_status status = apply_hook_and_mask(trial, edited);
    assert_int_equal(trial->result.status, status);
    assert_int_equal(witness->result.status, status);
    if (status != SAMPLE_OK)
        return status;

    bool greedy = knobs->temperature == 0;
    struct ranking ranking = rank_all(edited, trial->n_vocab, greedy ? 1 : knobs->temperature, arena);
    int32_t n_kept = witness->result.n_top;
    assert_int_equal(trial->result.token, witness->result.token);
    if (greedy) {
        assert_int_equal(n_kept, ranking.n_finite);
        assert_int_equal(trial->result.token, ranking.entry[0].token);
    } else {
        assert_in_range(n_kept, count_kept(&ranking, knobs, -BOUNDARY_SLACK),
                        count_kept(&ranking, knobs, BOUNDARY_SLACK));
        check_draw(trial, &ranking, n_kept);
    }
    check_logprobs(witness, &ranking, n_kept);
    if (trial->row.n_top >= 0 && trial->row.processed)
        check_logprobs(trial, &ranking, n_kept);
    return SAMPLE_OK;
}

static void check_trial(const struct trial *trial, const struct trial *witness, struct arena *arena)
{
    const struct sample_row *row = &trial->row;
    bool scored = row->scored_token >= 0;
    enum sample_status status = status_of(trial->logits, trial->n_vocab);
    if (status == SAMPLE_OK && !scored)
        status = check_drawn(trial, witness, arena);
    assert_int_equal(trial->result.status, status);
    if (status != SAMPLE_OK)
        return;
    assert_int_equal(trial->script.n_calls, trial->hooked && !scored);
    if (trial->script.n_calls > 0)
        assert_true(pthread_equal(trial->script.thread, pthread_self()));
    if (scored)
        assert_int_equal(trial->result.token, row->scored_token);
    if (row->n_top >= 0 && (scored || !row->processed)) {
        struct ranking ranking = rank_all(trial->logits, trial->n_vocab, 1, arena);
        check_logprobs(trial, &ranking, ranking.n_finite);
    }
}

void run_against_reference(struct rig *rig, struct trial *trials, int32_t count, struct arena *arena)
{
    struct trial *witnesses = must_alloc(arena, count, sizeof *witnesses);
    for (int32_t i = 0; i < count; i++) {
        witnesses[i] = trials[i];
        witnesses[i].hooked = true;
        witnesses[i].script.received = must_alloc(arena, trials[i].n_vocab, sizeof(float));
        witnesses[i].row.processed = true;
        witnesses[i].row.n_top = trials[i].n_vocab;
    }
    rig_run(rig, trials, count, arena);
    rig_run(rig, witnesses, count, arena);
    for (int32_t i = 0; i < count; i++) {
        struct arena scratch = {0};
        check_trial(&trials[i], &witnesses[i], &scratch);
        arena_free(&scratch);
    }
}
