#include "server/fields/sampler_chain.h"

#include "server/chat/message.h"

/* In the order of our sampler. The rest do nothing unless a field that is refused turns them on. */
enum stage { STAGE_PENALTIES, STAGE_TEMPERATURE, STAGE_TOP_K, STAGE_TOP_P, STAGE_MIN_P, N_STAGES };
static const char *const stage_names[] = {"penalties", "temperature", "top_k", "top_p",      "min_p",
                                          "dry",       "typ_p",       "xtc",   "top_n_sigma"};

static bool penalizes(const struct sample_knobs *knobs)
{
    return knobs->repetition_penalty != 1 || knobs->frequency_penalty != 0 || knobs->presence_penalty != 0;
}

/* Sets where each stage is in the list, counting from 1. False for a name that is unknown or repeated. */
static bool find_places(const json_t *list, size_t place[COUNT_OF(stage_names)])
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        size_t stage = 0;
        while (stage < COUNT_OF(stage_names) && !json_is_text(json_array_get(list, i), stage_names[stage]))
            stage++;
        if (stage == COUNT_OF(stage_names) || place[stage])
            return false;
        place[stage] = i + 1;
    }
    return json_is_array(list);
}

static bool keeps_our_order(const json_t *list, const struct sample_knobs *knobs)
{
    size_t place[COUNT_OF(stage_names)] = {0};
    if (!find_places(list, place))
        return false;
    /* No filter drops the best token, so a greedy draw feels one only if it comes before the penalties. */
    bool filters = knobs->temperature != 0 || penalizes(knobs);
    const bool acts[N_STAGES] = {
        [STAGE_PENALTIES] = penalizes(knobs),        [STAGE_TEMPERATURE] = knobs->temperature != 1,
        [STAGE_TOP_K] = filters && knobs->top_k > 0, [STAGE_TOP_P] = filters && knobs->top_p < 1,
        [STAGE_MIN_P] = filters && knobs->min_p > 0,
    };
    for (enum stage stage = 0; stage < N_STAGES; stage++) {
        if (acts[stage] && !place[stage])
            return false;
        for (enum stage earlier = 0; earlier < stage; earlier++) {
            bool commute = (earlier == STAGE_TEMPERATURE && stage == STAGE_TOP_K) ||
                           (earlier == STAGE_TOP_K && stage == STAGE_MIN_P) ||
                           (earlier != STAGE_PENALTIES && knobs->temperature == 0);
            if (acts[earlier] && acts[stage] && !commute && place[earlier] > place[stage])
                return false;
        }
    }
    return true;
}

bool sampler_chain_check_order(const struct field_reading *samplers, const struct sample_knobs *knobs)
{
    return !samplers->value || keeps_our_order(samplers->value, knobs) ||
           fail_field(samplers, "is not supported, except as a list that has those in use in the order penalties, "
                                "temperature, top_k, top_p, min_p");
}

bool sampler_chain_check_window(const struct field_reading *repeat_last_n, const struct sample_knobs *knobs)
{
    if (!repeat_last_n->value)
        return true;
    int32_t context = repeat_last_n->context->engine->max_model_len;
    int64_t window;
    if (!json_to_integer(repeat_last_n->value, &window))
        return fail_field(repeat_last_n, "must be an integer");
    return !penalizes(knobs) || window == -1 || window >= context ||
           fail_field(repeat_last_n, "is not supported with a penalty, except as -1 or at least the context (%d)",
                      context);
}
