#include "model/spec/rope.h"

#include <math.h>

/* The first of two objects to have the key. The other's then counts as read too. */
static struct keys holder_of(const char *key, struct keys first, struct keys second)
{
    keys_get(second, key);
    return keys_get(first, key) ? first : second;
}

/* Where the old and the new spelling disagree, the one that transformers prefers wins. */
static const char *stated_key(struct keys keys)
{
    const json_t *older = keys_get(keys, "rope_scaling");
    keys_get(keys, "rope_parameters");
    return older && !(json_is_object(older) && json_object_size(older) == 0) ? "rope_scaling" : "rope_parameters";
}

struct keys rope_keys(struct keys keys)
{
    return keys_enter(keys, stated_key(keys));
}

static bool goes_by_type(const json_t *parameters)
{
    return json_object_get(parameters, "full_attention") || json_object_get(parameters, "sliding_attention");
}

static struct keys find_parameters(struct keys keys, const struct rope_request *request)
{
    const char *key = stated_key(keys);
    const json_t *stated = keys_get(keys, key);
    bool is_by_type = goes_by_type(stated);
    if (request->layer_type && !is_by_type && goes_by_type(keys_get(keys, "rope_parameters")))
        keys_refuse(keys, key, stated, "move it into rope_parameters, under the kind of layer that it is for");
    if (stated && (!json_is_object(stated) || (is_by_type && !request->layer_type)))
        keys_refuse(keys, key, stated, "it must be one object that holds for all layers");
    if (is_by_type && request->layer_type)
        return keys_enter(keys_enter(keys, key), request->layer_type);
    return request->is_unscaled ? (struct keys){.file = keys.file} : keys_enter(keys, key);
}

static enum rope_scaling read_scaling(struct keys parameters)
{
    static const struct {
        const char *name;
        enum rope_scaling scaling;
    } types[] = {{"default", ROPE_PLAIN},
                 {"linear", ROPE_LINEAR},
                 {"llama3", ROPE_LLAMA3},
                 {"yarn", ROPE_YARN},
                 {"longrope", ROPE_LONG},
                 {"su", ROPE_LONG},
                 {"proportional", ROPE_PROPORTIONAL}};
    const json_t *older_type = keys_get(parameters, "type"), *type = keys_get(parameters, "rope_type");
    type = type ? type : older_type;
    /* The first Phi-3 checkpoints call LongRoPE "yarn". */
    if (json_is_text(type, "yarn") && json_object_get(parameters.object, "long_factor"))
        return ROPE_LONG;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (json_is_text(type, types[i].name))
            return types[i].scaling;
    if (type)
        keys_refuse(parameters, "rope_type", type,
                    "only default, linear, llama3, yarn, longrope and proportional are supported");
    return ROPE_PLAIN;
}

static void read_width_of(struct keys keys, struct keys parameters, struct rope *rope)
{
    const char *key = "partial_rotary_factor";
    struct keys holder = holder_of(key, parameters, keys);
    double part = keys_number(holder, key, 1);
    int32_t width = part > 0 && part <= 1 ? (int32_t)(rope->width * part) : 0;
    if (rope->scaling == ROPE_PROPORTIONAL && width >= 2)
        rope->n_turning = width / 2;
    else if (part != 1 && !keys_has_default(keys, key))
        keys_refuse(keys, key, keys_get(holder, key), "only RoPE over the whole head is supported for this model_type");
    else if (width < 2 || width % 2 != 0)
        keys_refuse(keys, key, keys_get(holder, key), "it must leave an even part of each head");
    else
        rope->width = width;
}

static void read_llama3(struct keys parameters, struct rope *rope)
{
    rope->low = keys_positive(parameters, "low_freq_factor", REQUIRED);
    rope->high = keys_positive(parameters, "high_freq_factor", REQUIRED);
    if (rope->high <= rope->low)
        keys_refuse(parameters, "high_freq_factor", keys_get(parameters, "high_freq_factor"),
                    "it must be above low_freq_factor");
}

static double yarn_gain(const struct rope *rope, double weight)
{
    return rope->factor > 1 ? 1 + 0.1 * weight * log((double)rope->factor) : 1;
}

/* The pair that makes so many turns over the original context. */
static double pair_making(const struct rope *rope, double n_turns)
{
    return rope->width * log(rope->original_context / (n_turns * 2 * M_PI)) / (2 * log((double)rope->theta));
}

static void read_yarn(struct keys parameters, struct rope *rope)
{
    double low = pair_making(rope, keys_positive(parameters, "beta_fast", 32));
    double high = pair_making(rope, keys_positive(parameters, "beta_slow", 1));
    bool truncates = keys_flag(parameters, "truncate", true);
    rope->low = (float)fmax(truncates ? floor(low) : low, 0);
    rope->high = (float)fmin(truncates ? ceil(high) : high, rope->width - 1);
    rope->high += rope->high == rope->low ? 0.001f : 0;

    double weight = keys_optional(parameters, "mscale"), all_weight = keys_optional(parameters, "mscale_all_dim");
    double usual =
        weight > 0 && all_weight > 0 ? yarn_gain(rope, weight) / yarn_gain(rope, all_weight) : yarn_gain(rope, 1);
    rope->amplitude = keys_positive(parameters, "attention_factor", (float)usual);
    rope->score_factor = (float)(yarn_gain(rope, all_weight) * yarn_gain(rope, all_weight));
}

static const float *read_divisors(struct keys parameters, const char *key, int32_t count, struct arena *arena)
{
    const json_t *list = keys_get(parameters, key);
    float *divisors = arena_alloc(arena, count, sizeof *divisors);
    bool is_sound = json_array_size(list) == (size_t)count;
    for (int32_t i = 0; divisors && is_sound && i < count; i++) {
        double divisor = json_number_value(json_array_get(list, i));
        is_sound = divisor >= 1e-9 && divisor <= 1e9;
        divisors[i] = is_sound ? (float)divisor : 1;
    }
    if (!divisors)
        keys_fail_no_memory(parameters);
    if (!is_sound)
        keys_refuse(parameters, key, list, "it must be a list of %d positive numbers", count);
    return divisors;
}

static void read_longrope(struct keys parameters, const struct rope_request *request, struct rope *rope)
{
    const float *for_short = read_divisors(parameters, "short_factor", rope->width / 2, request->arena);
    const float *for_long = read_divisors(parameters, "long_factor", rope->width / 2, request->arena);
    rope->divisors = (float)request->asked_context > rope->original_context ? for_long : for_short;
    double usual = rope->factor > 1 ? sqrt(1 + log((double)rope->factor) / log(fmax(rope->original_context, 2))) : 1;
    rope->amplitude = keys_positive(parameters, "attention_factor", (float)usual);
}

struct rope read_rope(struct keys keys, struct rope_request request)
{
    struct keys parameters = find_parameters(keys, &request);
    struct rope rope = {read_scaling(parameters), request.head_dim, .amplitude = 1, .score_factor = 1};
    float theta = keys_positive(keys, request.theta_key ? request.theta_key : "rope_theta", 10000);
    struct keys holder = parameters.object || request.theta_key ? parameters : rope_keys(keys);
    rope.theta = keys_get(holder, "rope_theta") ? keys_positive(holder, "rope_theta", REQUIRED) : theta;
    read_width_of(keys, parameters, &rope);
    if (rope.scaling == ROPE_PLAIN)
        return rope;
    if (rope.scaling == ROPE_LINEAR || rope.scaling == ROPE_PROPORTIONAL) {
        rope.factor = keys_positive(parameters, "factor", rope.scaling == ROPE_LINEAR ? REQUIRED : 1);
        return rope;
    }

    const char *key = "original_max_position_embeddings";
    rope.original_context = keys_positive(holder_of(key, keys, parameters), key, (float)request.n_positions);
    float implied = (float)request.n_positions / rope.original_context;
    rope.factor = keys_positive(parameters, "factor", rope.scaling == ROPE_LLAMA3 ? REQUIRED : implied);
    if (rope.scaling == ROPE_LLAMA3)
        read_llama3(parameters, &rope);
    else if (rope.scaling == ROPE_YARN)
        read_yarn(parameters, &rope);
    else
        read_longrope(parameters, &request, &rope);
    return rope;
}

bool rope_equal(const struct rope *a, const struct rope *b)
{
    bool same = a->scaling == b->scaling && a->width == b->width && a->is_interleaved == b->is_interleaved &&
                a->amplitude == b->amplitude && a->theta == b->theta && a->factor == b->factor &&
                a->original_context == b->original_context && a->low == b->low && a->high == b->high &&
                a->n_turning == b->n_turning;
    for (int32_t i = 0; same && a->divisors && i < a->width / 2; i++)
        same = a->divisors[i] == b->divisors[i];
    return same;
}

/* Long waves are slowed by the factor, short ones are left alone, and those between are blended. */
static float scale_as_llama3(const struct rope *rope, float frequency)
{
    float wavelength = (float)(2 * M_PI) / frequency;
    if (wavelength < rope->original_context / rope->high)
        return frequency;
    if (wavelength > rope->original_context / rope->low)
        return frequency / rope->factor;
    float kept = (rope->original_context / wavelength - rope->low) / (rope->high - rope->low);
    return (1 - kept) * frequency / rope->factor + kept * frequency;
}

/* The same idea, with a blend that is linear in the pair's number. */
static float scale_as_yarn(const struct rope *rope, int32_t pair, float period)
{
    float kept = 1 - fminf(fmaxf(((float)pair - rope->low) / (rope->high - rope->low), 0), 1);
    return 1 / (rope->factor * period) * (1 - kept) + 1 / period * kept;
}

static float frequency_of(const struct rope *rope, int32_t pair)
{
    /* Rounded to float where transformers rounds, since a far position magnifies the last bit. The power is taken in
     * double so that the C library's own last bit is rounded away. */
    double exponent = (float)(2 * pair) / (float)rope->width;
    float period = (float)pow((double)rope->theta, exponent);
    switch (rope->scaling) {
    case ROPE_LINEAR:
        return 1 / period / rope->factor;
    case ROPE_LLAMA3:
        return scale_as_llama3(rope, 1 / period);
    case ROPE_YARN:
        return scale_as_yarn(rope, pair, period);
    case ROPE_LONG:
        return 1 / (rope->divisors[pair] * period);
    case ROPE_PROPORTIONAL:
        return pair < rope->n_turning ? 1 / period / rope->factor : 0;
    default:
        return 1 / period;
    }
}

void rope_frequencies(const struct rope *rope, float *frequencies)
{
    for (int32_t i = 0; i < rope->width / 2; i++)
        frequencies[i] = frequency_of(rope, i);
}
