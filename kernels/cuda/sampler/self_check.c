/* Runs a row for each path through the kernels, at the model's vocabulary, against a sampler that sorts. */
#include <stdlib.h>

#include "base/arena.h"
#include "base/util.h"
#include "kernels/cuda/sampler/sampler.h"
#include "kernels/sample_math.h"

enum { CHECK_TOP = 5, EDIT_STRIDE = 97, HOOK_STRIDE = 5 };

static const struct check_case {
    float temperature, top_p, min_p;
    int32_t top_k;
    bool edited; /* guided, biased, penalised, hooked and masked; its logprobs are processed */
} cases[] = {
    {0, 1, 0, 0, false},    {1, 1, 0, 0, false},          {0.8f, 0.9f, 0, 40, false}, {1.3f, 0.95f, 0, 0, false},
    {1, 1, 0.05f, 0, true}, {2, 0.5f, 1e-6f, 9000, true}, {1e4f, 0.6f, 0, 0, true},   {0, 1, 0, 0, true},
};

/* A row of logits and its ranking. */
struct ranked {
    float *logit;
    uint64_t *standing; /* best first */
    int32_t n_finite;
};

struct check {
    int32_t n_vocab;
    struct ranked raw, edited;
    float *negative, *bias;
    struct token_edit *edits;
    uint32_t *mask;
    struct sample_row edited_row;
    struct token_logprob *top; /* [COUNT_OF(cases)][max_top] */
};

static bool raise_some(void *context, float *logits)
{
    const struct check *check = context;
    for (int32_t token = 0; token < check->n_vocab; token += HOOK_STRIDE)
        logits[token] += 0.75f;
    return true;
}

static int best_first(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first < second) - (first > second);
}

static void rank(struct ranked *row, int32_t n_vocab)
{
    for (int32_t token = 0; token < n_vocab; token++)
        if (row->logit[token] > -INFINITY)
            row->standing[row->n_finite++] = sample_standing(sample_key(row->logit[token]), token);
    qsort(row->standing, row->n_finite, sizeof *row->standing, best_first);
}

static struct sample_normaliser softmax_of(const float *logits, int32_t n_vocab)
{
    float largest = -INFINITY;
    for (int32_t token = 0; token < n_vocab; token++)
        largest = MAX(largest, logits[token]);
    struct sample_curve curve = sample_curve_for(largest, 1);
    uint64_t total = 0;
    for (int32_t token = 0; token < n_vocab; token++)
        total += sample_weight(logits[token], curve);
    return sample_normaliser_for(largest, 1, total);
}

static void make_inputs(struct check *check, bool guided)
{
    int32_t n_edits = 0;
    for (int32_t token = 0; token < check->n_vocab; token++) {
        uint64_t bits = sample_random_bits(1, 0, token);
        check->raw.logit[token] = (float)((bits & 255) + (bits >> 8 & 255) + (bits >> 16 & 255)) / 32 - 12;
        check->negative[token] = (float)(bits >> 24 & 255) / 64;
        check->bias[token] = (float)(bits >> 32 & 255) / 100;
        check->mask[token / 32] |= (uint32_t)(token == 0 || bits >> 61 > 0) << token % 32;
        if (token % EDIT_STRIDE == 0)
            check->edits[n_edits++] = (struct token_edit){token, 0, token % 3, 1};
    }
    check->edited_row = (struct sample_row){
        .negative_logits = guided ? 1 : -1,
        .processed = true,
        .knobs = {.cfg_scale = 1.5f, .repetition_penalty = 1.2f, .frequency_penalty = 0.3f, .presence_penalty = -0.4f},
        .edits = check->edits,
        .n_edits = n_edits,
        .dense_bias = check->bias,
        .mask = check->mask,
        .hook = raise_some,
        .hook_context = check,
    };
}

static void edit_on_host(struct check *check)
{
    const struct sample_row *row = &check->edited_row;
    float *logits = check->edited.logit;
    struct sample_normaliser conditional = softmax_of(check->raw.logit, check->n_vocab);
    struct sample_normaliser unconditional = softmax_of(check->negative, check->n_vocab);
    for (int32_t token = 0; token < check->n_vocab; token++) {
        float logit = check->raw.logit[token];
        if (row->negative_logits >= 0)
            logit = sample_guide(logit, conditional, check->negative[token], unconditional, row->knobs.cfg_scale);
        logits[token] = logit + check->bias[token];
    }
    for (const struct token_edit *edit = row->edits; edit < row->edits + row->n_edits; edit++)
        logits[edit->token] = sample_edit(logits[edit->token], edit, &row->knobs);
    raise_some(check, logits);
    for (int32_t token = 0; token < check->n_vocab; token++)
        if (!(check->mask[token / 32] >> token % 32 & 1))
            logits[token] = -INFINITY;
}

static bool prepare(struct check *check, const struct cuda_sampler_config *config, struct arena *arena,
                    struct error *error)
{
    int32_t n_vocab = check->n_vocab = config->n_vocab;
    float *rows = arena_alloc(arena, 4 * (size_t)n_vocab, sizeof *rows);
    uint64_t *standings = arena_alloc(arena, 2 * (size_t)n_vocab, sizeof *standings);
    check->edits = arena_alloc(arena, divide_up(n_vocab, EDIT_STRIDE), sizeof *check->edits);
    check->mask = arena_alloc(arena, mask_words(n_vocab), sizeof *check->mask);
    check->top = arena_alloc(arena, COUNT_OF(cases) * config->limits.max_top + 1, sizeof *check->top);
    if (!rows || !standings || !check->edits || !check->mask || !check->top)
        return fail_no_memory(error);
    check->raw = (struct ranked){rows, standings, 0};
    check->edited = (struct ranked){rows + n_vocab, standings + n_vocab, 0};
    check->negative = rows + 2 * n_vocab;
    check->bias = rows + 3 * n_vocab;

    int32_t n_logits = MIN(config->limits.max_logits, 2);
    make_inputs(check, n_logits == 2);
    edit_on_host(check);
    rank(&check->raw, n_vocab);
    rank(&check->edited, n_vocab);

    const char *action = "checking the sampler";
    for (int32_t i = 0; i < n_logits; i++)
        if (!cuda_ok(cudaMemcpyAsync(config->logits + i * config->stride, i == 0 ? rows : check->negative,
                                     n_vocab * sizeof *rows, cudaMemcpyHostToDevice, config->stream),
                     action, error))
            return false;
    return cuda_ok(cudaStreamSynchronize(config->stream), action, error);
}

static struct sample_row row_for(const struct check *check, size_t number, int32_t max_top)
{
    const struct check_case *chosen = &cases[number];
    struct sample_row row = chosen->edited ? check->edited_row : (struct sample_row){.negative_logits = -1};
    row.scored_token = -1;
    row.n_top = MIN(max_top, CHECK_TOP);
    row.seed = number;
    row.knobs.temperature = chosen->temperature;
    row.knobs.top_k = MIN(chosen->top_k, check->n_vocab - 1);
    row.knobs.top_p = chosen->top_p;
    row.knobs.min_p = chosen->min_p;
    return row;
}

/* The tokens that a draw is among: the first `count` of the ranking. */
struct prefix {
    int32_t count;
    uint64_t total;
};

static struct prefix take_prefix(const struct ranked *ranked, struct sample_curve curve, int32_t most, uint64_t mass,
                                 uint64_t least_weight)
{
    struct prefix prefix = {0};
    for (; prefix.count < most && prefix.total < mass; prefix.count++) {
        uint64_t weight = sample_weight(sample_standing_logit(ranked->standing[prefix.count]), curve);
        if (weight < least_weight)
            break;
        prefix.total += weight;
    }
    return prefix;
}

static int32_t draw_on_host(const struct ranked *ranked, const struct sample_row *row, struct prefix *kept)
{
    const struct sample_knobs *knobs = &row->knobs;
    struct sample_curve curve = sample_curve_for(sample_standing_logit(ranked->standing[0]), knobs->temperature);
    int32_t most = knobs->top_k > 0 ? MIN(knobs->top_k, ranked->n_finite) : ranked->n_finite;
    uint64_t mass = UINT64_MAX;
    if (knobs->top_p < 1)
        mass = sample_top_p_mass(knobs->top_p, take_prefix(ranked, curve, most, mass, 0).total);
    *kept = take_prefix(ranked, curve, most, mass, sample_min_p_weight(knobs->min_p));

    uint64_t ticket = sample_ticket(row->seed, row->choice, row->position, kept->total), running = 0;
    int32_t token = 0;
    for (; running <= ticket; token++)
        if (sample_standing(sample_key(ranked->logit[token]), token) >= ranked->standing[kept->count - 1])
            running += sample_weight(ranked->logit[token], curve);
    return token - 1;
}

static bool agrees(const struct check *check, const struct sample_row *row, const struct sample_result *result,
                   const struct token_logprob *top)
{
    const struct ranked *ranked = row->processed ? &check->edited : &check->raw;
    bool draws = row->knobs.temperature > 0, filtered = draws && row->processed;
    struct prefix kept = {0};
    int32_t token = draws ? draw_on_host(ranked, row, &kept) : sample_standing_token(ranked->standing[0]);
    struct sample_normaliser normaliser =
        filtered ? sample_normaliser_for(sample_standing_logit(ranked->standing[0]), row->knobs.temperature, kept.total)
                 : softmax_of(ranked->logit, check->n_vocab);

    bool same = result->status == SAMPLE_OK && result->token == token &&
                result->logprob == sample_logprob(ranked->logit[token], normaliser) &&
                result->n_top == MIN(row->n_top, filtered ? kept.count : ranked->n_finite) && result->rank >= 1 &&
                result->rank <= ranked->n_finite && sample_standing_token(ranked->standing[result->rank - 1]) == token;
    for (int32_t i = 0; same && i < result->n_top; i++)
        same = top[i].token == sample_standing_token(ranked->standing[i]) &&
               top[i].logprob == sample_logprob(ranked->logit[top[i].token], normaliser);
    return same;
}

static bool run_cases(struct cuda_sampler *sampler, const struct check *check, struct error *error)
{
    const struct step_limits *limits = &sampler->config.limits;
    struct sample_row rows[COUNT_OF(cases)];
    struct sample_result results[COUNT_OF(cases)];
    struct step step = {.row = rows, .result = results, .top = check->top};
    for (size_t first = 0; first < COUNT_OF(cases); first += step.n_rows) {
        step.n_rows = MIN(limits->max_logits, (int32_t)(COUNT_OF(cases) - first));
        for (int32_t i = 0; i < step.n_rows; i++)
            rows[i] = row_for(check, first + i, limits->max_top);
        if (!cuda_sampler_enqueue(sampler, &step, error) ||
            !cuda_ok(cudaStreamSynchronize(sampler->config.stream), "checking the sampler", error) ||
            !cuda_sampler_collect(sampler, &step, error))
            return false;
        for (int32_t i = 0; i < step.n_rows; i++)
            if (!agrees(check, &rows[i], &results[i], check->top + i * limits->max_top))
                return fail_as(error, ERROR_SYSTEM,
                               "the GPU failed its self-check: the sampler differs from its reference in case %zu",
                               first + i);
    }
    return true;
}

bool cuda_sampler_self_check(struct cuda_sampler *sampler, struct error *error)
{
    struct arena arena = {0};
    struct check check = {0};
    bool passed = prepare(&check, &sampler->config, &arena, error) && run_cases(sampler, &check, error);
    memset(sampler->cached_bias, 0, sizeof sampler->cached_bias); /* the check's bias took an id that is not its own */
    arena_free(&arena);
    return passed;
}
