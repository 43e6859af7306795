#include "kernels/sampler/generate.h"

#include <float.h>
#include <math.h>

#define PICK(seed, choices) (choices)[random_below(seed, COUNT_OF(choices))]

static bool one_in(uint64_t *seed, int32_t n)
{
    return random_below(seed, n) == 0;
}

static float bell(uint64_t *seed)
{
    float sum = 0;
    for (int32_t i = 0; i < 3; i++)
        sum += random_signed(seed);
    return sum;
}

static float shaped_logit(uint64_t *seed, enum logit_shape shape, int32_t token, int32_t stride)
{
    static const float levels[] = {-0.0f, 0.0f, -0.0f, 0.0f, -1.0f, -2.5f, -40.0f, -FLT_TRUE_MIN};
    static const float edges[] = {FLT_MAX, -FLT_MAX, FLT_MIN, FLT_TRUE_MIN, -FLT_TRUE_MIN, 0.0f, -INFINITY};
    switch (shape) {
    case SHAPE_BELL:
        return 4.0f * bell(seed);
    case SHAPE_ZIPF:
        return bell(seed) - 1.25f * logf(1.0f + token) + 10.0f;
    case SHAPE_NEARLY_FLAT:
        return 1e-4f * bell(seed) - 3.0f;
    case SHAPE_FLAT:
        return 7.0f;
    case SHAPE_TIED:
        return PICK(seed, levels);
    case SHAPE_SPARSE:
        return one_in(seed, 20) ? 2.0f * bell(seed) : -INFINITY;
    case SHAPE_COMB:
        return bell(seed) + (token % stride == 0 ? 9.0f : 0.0f);
    case SHAPE_GROOVE:
        return bell(seed) - (token % stride == 0 ? 30.0f : 0.0f);
    case SHAPE_WILD: {
        int32_t exponent = random_below(seed, 270) - 142;
        return one_in(seed, 200) ? PICK(seed, edges) : ldexpf(random_signed(seed), exponent);
    }
    default:
        return -INFINITY;
    }
}

float *generate_logits(uint64_t *seed, enum logit_shape shape, int32_t n_vocab, struct arena *arena)
{
    static const int32_t strides[] = {61, 61, 32, 256};
    int32_t stride = PICK(seed, strides);
    float *logits = must_alloc(arena, n_vocab, sizeof *logits);
    for (int32_t token = 0; token < n_vocab; token++)
        logits[token] = shaped_logit(seed, shape, token, stride);
    if (shape == SHAPE_LONE)
        logits[random_below(seed, n_vocab)] = -12.0f;
    return logits;
}

static float *any_logits(uint64_t *seed, int32_t n_vocab, struct arena *arena)
{
    static const float faults[] = {NAN, -NAN, INFINITY};
    float *logits = generate_logits(seed, random_below(seed, SHAPE_COUNT), n_vocab, arena);
    int32_t victim = random_below(seed, n_vocab);
    if (one_in(seed, 40))
        logits[victim] = PICK(seed, faults);
    return logits;
}

/* From 1 to `most`, with every order of magnitude as likely as the next. */
static int32_t any_count(uint64_t *seed, int32_t most)
{
    int32_t bound = 2 << random_below(seed, 32 - __builtin_clz(most));
    return 1 + random_below(seed, MIN(bound, most));
}

static struct sample_knobs any_knobs(uint64_t *seed, int32_t n_vocab)
{
    static const float temperatures[] = {0, 0, 1, 1, 1, 0.8f, 0.7f, 0.2f, 1.5f, 5, 1e-12f, 1e9f, FLT_MIN, FLT_MAX};
    static const float top_ps[] = {0.95f, 0.9f, 0.5f, 0.25f, 0.999f, 0.1f, 0, 1e-9f, FLT_TRUE_MIN, 0x1.fffffep-1f};
    static const float min_ps[] = {0.05f, 0.1f, 0.5f, 1e-3f, 1e-6f, 1, 1e-20f, FLT_TRUE_MIN};
    static const float repetitions[] = {1, 1, 1.1f, 1.5f, 0.7f, 2, 1e38f, 1e-38f, FLT_TRUE_MIN};
    static const float penalties[] = {0, 0, 0.3f, -0.7f, 2, -2};
    struct sample_knobs knobs = {.cfg_scale = 1};
    knobs.temperature = PICK(seed, temperatures);
    knobs.top_k = n_vocab > 1 && one_in(seed, 3) ? any_count(seed, n_vocab - 1) : 0;
    knobs.top_p = one_in(seed, 2) ? PICK(seed, top_ps) : 1;
    knobs.min_p = one_in(seed, 4) ? PICK(seed, min_ps) : 0;
    knobs.repetition_penalty = PICK(seed, repetitions);
    knobs.frequency_penalty = PICK(seed, penalties);
    knobs.presence_penalty = PICK(seed, penalties);
    return knobs;
}

static void add_edits(uint64_t *seed, struct trial *trial, struct arena *arena)
{
    int32_t most = any_count(seed, MIN(trial->n_vocab, 2000)), gap = 2 * (trial->n_vocab / most), count = 0;
    struct token_edit *edits = must_alloc(arena, most, sizeof *edits);
    for (int32_t token = random_below(seed, gap); token < trial->n_vocab && count < most;
         token += 1 + random_below(seed, gap)) {
        struct token_edit *edit = &edits[count++];
        edit->token = token;
        edit->seen = !one_in(seed, 3);
        edit->output_count = edit->seen ? random_below(seed, 4) : 0;
        float reach = one_in(seed, 30) ? 100.0f : 3.0f;
        edit->bias = !trial->row.dense_bias && one_in(seed, 3) ? reach * random_signed(seed) : 0;
    }
    trial->row.edits = edits;
    trial->row.n_edits = count;
}

static const float *any_dense_bias(uint64_t *seed, int32_t n_vocab, struct arena *arena)
{
    float *bias = must_alloc(arena, n_vocab, sizeof *bias);
    for (int32_t token = 0; token < n_vocab; token++)
        bias[token] = one_in(seed, 9) ? -100.0f : 2.0f * random_signed(seed);
    return bias;
}

/* Bits beyond the vocabulary are set now and then: they must not matter. */
static const uint32_t *any_mask(uint64_t *seed, int32_t n_vocab, struct arena *arena)
{
    int32_t n_words = mask_words(n_vocab), kind = random_below(seed, 3);
    uint32_t *mask = must_alloc(arena, n_words, sizeof *mask);
    for (int32_t word = 0; word < n_words; word++)
        mask[word] = kind == 0 ? (uint32_t)random_next(seed) : kind == 1 ? UINT32_MAX : 0;
    for (int32_t i = 0, count = any_count(seed, MIN(n_vocab, 300)); kind > 0 && i < count; i++) {
        int32_t token = kind == 1 ? n_vocab - 1 - i : random_below(seed, n_vocab);
        mask[token / 32] ^= 1u << token % 32;
    }
    return mask;
}

static void add_hook(uint64_t *seed, struct trial *trial)
{
    static const float values[] = {INFINITY, -INFINITY, -FLT_MAX, -0.0f, 3.0f, 9.0f, 14.0f, -1.0f};
    struct hook_script *script = &trial->script;
    trial->hooked = true;
    script->fails = one_in(seed, 20);
    script->n_writes = random_below(seed, SCRIPT_MAX_WRITES + 1);
    for (int32_t i = 0; i < script->n_writes; i++) {
        script->write[i].token = random_below(seed, trial->n_vocab);
        script->write[i].logit = one_in(seed, 40) ? NAN : PICK(seed, values);
    }
}

struct trial generate_trial(uint64_t *seed, int32_t n_vocab, struct arena *arena)
{
    static const float cfg_scales[] = {1.5f, 3, 7.5f, 0x1.000002p0f, 1e38f};
    struct trial trial = neutral_trial(any_logits(seed, n_vocab, arena), n_vocab);
    struct sample_row *row = &trial.row;
    row->knobs = any_knobs(seed, n_vocab);
    row->seed = random_next(seed);
    row->choice = random_below(seed, 128);
    row->position = random_below(seed, 100000);
    row->n_top = one_in(seed, 2) ? any_count(seed, n_vocab) : random_below(seed, 3) - 1;
    row->processed = one_in(seed, 2);
    if (one_in(seed, 5)) {
        trial.negative_logits = any_logits(seed, n_vocab, arena);
        row->knobs.cfg_scale = PICK(seed, cfg_scales);
    }
    if (one_in(seed, 6))
        row->dense_bias = any_dense_bias(seed, n_vocab, arena);
    if (one_in(seed, 3))
        add_edits(seed, &trial, arena);
    if (one_in(seed, 3))
        row->mask = any_mask(seed, n_vocab, arena);
    if (one_in(seed, 5))
        add_hook(seed, &trial);
    if (one_in(seed, 10)) { /* all of the above must then be ignored */
        row->scored_token = random_below(seed, n_vocab);
        row->n_top = MAX(row->n_top, 0);
    }
    return trial;
}
