#include "kernels/sampler/trial_json.h"

#include <stdlib.h>

static float to_float(const json_t *value, float absent)
{
    if (json_is_string(value))
        return strtof(json_string_value(value), NULL);
    return value ? (float)json_number_value(value) : absent;
}

static int32_t to_integer(const json_t *value, int32_t absent)
{
    return value ? (int32_t)json_integer_value(value) : absent;
}

static const float *to_floats(const json_t *value, int32_t count, struct arena *arena)
{
    if (!value)
        return NULL;
    float *floats = must_alloc(arena, count, sizeof *floats);
    uint64_t seed = to_integer(json_object_get(value, "seed"), 0);
    float spread = to_float(json_object_get(value, "spread"), 0);
    for (int32_t i = 0; i < count; i++) {
        float uniform = random_signed(&seed);
        floats[i] = to_float(json_array_get(value, i), uniform * uniform * uniform * spread);
    }
    return floats;
}

static void read_edits(const json_t *list, struct sample_row *row, struct arena *arena)
{
    row->n_edits = (int32_t)json_array_size(list);
    struct token_edit *edits = must_alloc(arena, row->n_edits, sizeof *edits);
    for (int32_t i = 0; i < row->n_edits; i++) {
        const json_t *edit = json_array_get(list, i);
        edits[i] = (struct token_edit){to_integer(json_array_get(edit, 0), 0), to_float(json_array_get(edit, 1), 0),
                                       to_integer(json_array_get(edit, 2), 0), to_integer(json_array_get(edit, 3), 0)};
    }
    row->edits = edits;
}

static const uint32_t *to_mask(const json_t *banned, int32_t n_vocab, struct arena *arena)
{
    if (!banned)
        return NULL;
    uint32_t *mask = must_alloc(arena, mask_words(n_vocab), sizeof *mask);
    memset(mask, 0xff, mask_words(n_vocab) * sizeof *mask);
    for (size_t i = 0; i < json_array_size(banned); i++) {
        int32_t token = to_integer(json_array_get(banned, i), 0);
        mask[token / 32] &= ~(1u << token % 32);
    }
    return mask;
}

static struct trial to_trial(const json_t *object, struct arena *arena)
{
    int32_t n_vocab = to_integer(json_object_get(object, "n_vocab"), 0);
    struct trial trial = neutral_trial(to_floats(json_object_get(object, "logits"), n_vocab, arena), n_vocab);
    trial.negative_logits = to_floats(json_object_get(object, "negative_logits"), n_vocab, arena);
    struct sample_row *row = &trial.row;
    row->knobs = (struct sample_knobs){
        .cfg_scale = to_float(json_object_get(object, "cfg_scale"), 1),
        .repetition_penalty = to_float(json_object_get(object, "repetition_penalty"), 1),
        .frequency_penalty = to_float(json_object_get(object, "frequency_penalty"), 0),
        .presence_penalty = to_float(json_object_get(object, "presence_penalty"), 0),
        .temperature = to_float(json_object_get(object, "temperature"), 1),
        .top_p = to_float(json_object_get(object, "top_p"), 1),
        .min_p = to_float(json_object_get(object, "min_p"), 0),
        .top_k = to_integer(json_object_get(object, "top_k"), 0),
    };
    const char *seed = json_string_value(json_object_get(object, "seed"));
    row->seed = seed ? strtoull(seed, NULL, 10) : 0;
    row->choice = to_integer(json_object_get(object, "choice"), 0);
    row->position = to_integer(json_object_get(object, "position"), 0);
    row->n_top = to_integer(json_object_get(object, "n_top"), 0);
    row->processed = json_is_true(json_object_get(object, "processed"));
    row->dense_bias = to_floats(json_object_get(object, "dense_bias"), n_vocab, arena);
    row->mask = to_mask(json_object_get(object, "banned"), n_vocab, arena);
    read_edits(json_object_get(object, "edits"), row, arena);
    return trial;
}

json_t *run_json_trial(const struct target *target, const json_t *description)
{
    struct arena arena = {0};
    struct trial trial = to_trial(description, &arena);
    struct rig *rig = rig_open(target, trial.n_vocab, 1, MAX(trial.row.n_top, 1));
    rig_run(rig, &trial, 1, &arena);
    rig_close(rig);

    const struct sample_result *result = &trial.result;
    json_t *top = json_array();
    for (int32_t i = 0; i < result->n_top; i++)
        assert_int_equal(json_array_append_new(top, json_pack("[if]", trial.top[i].token, trial.top[i].logprob)), 0);
    json_t *outcome = json_pack("{sisisfsiso}", "status", result->status, "token", result->token, "logprob",
                                result->logprob, "rank", result->rank, "top", top);
    assert_non_null(outcome);
    arena_free(&arena);
    return outcome;
}
