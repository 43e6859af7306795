/* A draw depends on a seed, and not on its prompt's place in the request. So prompts that share a seed share their
 * random numbers, and an ordinary seed has always been shared. Prompts that came with no seed must be independent, yet
 * one integer has to replay them all. They get a batch seed, from a reserved range: the first prompt takes it as it
 * is, and each other prompt takes a seed that is derived from it. A request of one prompt is thus the same under any
 * seed, reserved or not, which is why a prompt's own seed always replays it.
 *
 * The range and the derivation are part of the mapping from seeds to tokens, and may never change. */
#include "server/fields/seeds.h"

#include <sys/random.h>

#include <Random123/philox.h>

/* Below 2^53, narrow, and far from the powers of two and the timestamps that people use as seeds. */
static const int64_t first_batch_seed = 8314000000000000, n_batch_seeds = 1000000000000;

enum { NO_SEED = -1 };

/* 53 bits survive a client that reads numbers as doubles. */
static int64_t seed_from(uint64_t bits)
{
    return (int64_t)(bits >> 11);
}

/* A draw has its choice's number in the second word, so these bits are never those of a token under the seed `source`.
 */
static uint64_t derive_bits(uint64_t source, int32_t index)
{
    philox4x32_ctr_t counter = {{(uint32_t)index, UINT32_MAX, 0, 0}};
    philox4x32_key_t key = {{(uint32_t)source, (uint32_t)(source >> 32)}};
    philox4x32_ctr_t words = philox4x32_R(10, counter, key);
    return (uint64_t)words.v[1] << 32 | words.v[0];
}

static int64_t seed_of_prompt(int64_t seed, int32_t index)
{
    bool is_batch_seed = seed >= first_batch_seed && seed < first_batch_seed + n_batch_seeds;
    return is_batch_seed && index > 0 ? seed_from(derive_bits((uint64_t)seed, index)) : seed;
}

static bool parse_seed(const json_t *value, int64_t *seed)
{
    *seed = NO_SEED;
    return !value || json_is_null(value) || json_to_integer(value, seed);
}

bool seeds_check(const struct field_reading *reading, size_t n_prompts)
{
    const json_t *value = reading->value;
    int64_t seed;
    if (!json_is_array(value))
        return parse_seed(value, &seed) ||
               fail_field(reading, "must be an integer from -2^63 to 2^63 - 1, or a list with one for each prompt");
    if (json_array_size(value) != n_prompts)
        return fail_field(reading, "as a list must have one seed for each prompt, so %zu and not %zu", n_prompts,
                          json_array_size(value));
    for (size_t i = 0; i < n_prompts; i++)
        if (!parse_seed(json_array_get(value, i), &seed))
            return fail_field(reading, "must hold integers from -2^63 to 2^63 - 1, and item %zu is not one", i);
    return true;
}

/* The seed that `value` gives, or else a new one for that many prompts from `index` on. */
static bool settle_seed(const struct field_reading *reading, const json_t *value, int32_t index, int32_t n_prompts,
                        int64_t *seed)
{
    if (parse_seed(value, seed) && *seed != NO_SEED)
        return true;
    uint64_t bits;
    if (reading->context->seed_source)
        bits = derive_bits(*reading->context->seed_source, index);
    else if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        return fail_as(reading->error, ERROR_SYSTEM, "cannot draw a seed");
    *seed = n_prompts == 1 ? seed_from(bits) : first_batch_seed + seed_from(bits) % n_batch_seeds;
    return true;
}

bool seeds_assign(const struct field_reading *reading, struct fields *fields)
{
    const json_t *value = reading->value;
    if (!json_is_array(value)) {
        if (!settle_seed(reading, value, 0, fields->n_prompts, &fields->seed))
            return false;
        for (int32_t i = 0; i < fields->n_prompts; i++)
            fields->prompts[i].seed = seed_of_prompt(fields->seed, i);
        return true;
    }
    for (int32_t i = 0; i < fields->n_prompts; i++)
        if (!settle_seed(reading, json_array_get(value, (size_t)i), i, 1, &fields->prompts[i].seed))
            return false;
    fields->seed = fields->prompts[0].seed;
    fields->lists_seeds = fields->n_prompts > 1;
    return true;
}
