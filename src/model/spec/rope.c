#include "model/spec/rope.h"

#include <math.h>

/* The first of two objects to have the key. The other's then counts as read too. */
static struct keys holder_of(const char *key, struct keys first, struct keys second)
{
    keys_get(second, key);
    return keys_get(first, key) ? first : second;
}

/* Where the old and the new spelling disagree, the one that transformers prefers wins. */
static struct keys find_parameters(struct keys keys)
{
    const json_t *older = keys_get(keys, "rope_scaling"), *newer = keys_get(keys, "rope_parameters");
    bool has_older = older && !(json_is_object(older) && json_object_size(older) == 0);
    const char *key = has_older ? "rope_scaling" : "rope_parameters";
    const json_t *stated = has_older ? older : newer;
    struct keys parameters = keys_enter(keys, key);
    if (stated && (!json_is_object(stated) || keys_get(parameters, "full_attention") ||
                   keys_get(parameters, "sliding_attention")))
        keys_refuse(keys, key, stated, "it must be one object that holds for all layers");
    return parameters;
}

static void read_llama3_scaling(struct keys keys, struct keys parameters, int32_t n_positions, struct rope *rope)
{
    const char *key = "original_max_position_embeddings";
    rope->original_context = keys_positive(holder_of(key, keys, parameters), key, (float)n_positions);
    rope->low_factor = keys_positive(parameters, "low_freq_factor", REQUIRED);
    rope->high_factor = keys_positive(parameters, "high_freq_factor", REQUIRED);
    if (rope->high_factor <= rope->low_factor)
        keys_refuse(keys, "high_freq_factor", keys_get(parameters, "high_freq_factor"),
                    "it must be above low_freq_factor");
}

struct rope read_rope(struct keys keys, int32_t n_positions)
{
    struct keys parameters = find_parameters(keys);
    const char *key = "partial_rotary_factor";
    const json_t *part = keys_get(holder_of(key, parameters, keys), key);
    if (part && json_number_value(part) != 1)
        keys_refuse(keys, key, part, "only RoPE over the whole head is supported");

    key = "rope_theta";
    struct rope rope = {ROPE_PLAIN, .theta = keys_positive(holder_of(key, parameters, keys), key, 10000)};
    const json_t *older_type = keys_get(parameters, "type"), *type = keys_get(parameters, "rope_type");
    type = type ? type : older_type;
    if (!type || json_is_text(type, "default"))
        return rope;
    if (!json_is_text(type, "linear") && !json_is_text(type, "llama3"))
        keys_refuse(keys, "rope_type", type, "only default, linear and llama3 are supported");
    rope.scaling = json_is_text(type, "linear") ? ROPE_LINEAR : ROPE_LLAMA3;
    rope.factor = keys_positive(parameters, "factor", REQUIRED);
    if (rope.scaling == ROPE_LLAMA3)
        read_llama3_scaling(keys, parameters, n_positions, &rope);
    return rope;
}

bool rope_equal(const struct rope *a, const struct rope *b)
{
    return a->scaling == b->scaling && a->theta == b->theta && a->factor == b->factor &&
           a->low_factor == b->low_factor && a->high_factor == b->high_factor &&
           a->original_context == b->original_context;
}

/* Long waves are slowed by the factor, short ones are left alone, and those between are blended. */
static float scale_as_llama3(const struct rope *rope, float frequency)
{
    float wavelength = (float)(2 * M_PI) / frequency;
    if (wavelength < rope->original_context / rope->high_factor)
        return frequency;
    if (wavelength > rope->original_context / rope->low_factor)
        return frequency / rope->factor;
    float kept = (rope->original_context / wavelength - rope->low_factor) / (rope->high_factor - rope->low_factor);
    return (1 - kept) * frequency / rope->factor + kept * frequency;
}

void rope_frequencies(const struct rope *rope, int32_t head_dim, float *frequencies)
{
    for (int32_t i = 0; i < head_dim / 2; i++) {
        /* Rounded to float where transformers rounds, since a far position magnifies the last bit. The power is taken
         * in double so that the C library's own last bit is rounded away. */
        double exponent = (float)(2 * i) / (float)head_dim;
        float frequency = 1 / (float)pow((double)rope->theta, exponent);
        if (rope->scaling == ROPE_LINEAR)
            frequency /= rope->factor;
        else if (rope->scaling == ROPE_LLAMA3)
            frequency = scale_as_llama3(rope, frequency);
        frequencies[i] = frequency;
    }
}
