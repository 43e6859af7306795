/* Folds the settings that hold for a whole request into masks, once, and refuses settings that leave nothing to
 * draw. A setting that is not used makes no mask of its own.
 *
 *     allowed    = ids that the tokenizer has & allowed_token_ids - bad words of one token
 *     continuing = allowed - end tokens - stop tokens
 */
#include "sampling/rules.h"

static uint32_t *mask_of(struct token_list tokens, const struct vocabulary *vocabulary, struct arena *arena)
{
    uint32_t *mask = arena_alloc(arena, (size_t)mask_words(vocabulary->n_vocab), sizeof *mask);
    for (int32_t i = 0; mask && i < tokens.count; i++)
        if (tokenizer_has(vocabulary->tokenizer, tokens.ids[i]))
            mask_set(mask, tokens.ids[i]);
    return mask;
}

static uint32_t *copy_allowed(const struct row_rules *rules, struct arena *arena)
{
    uint32_t *mask = arena_alloc(arena, (size_t)mask_words(rules->vocabulary->n_vocab), sizeof *mask);
    if (mask)
        mask_copy(mask, rules->allowed, rules->vocabulary->n_vocab);
    return mask;
}

static bool check_some_left(const struct row_rules *rules, const uint32_t *mask, const char *param, const char *reason,
                            struct error *error)
{
    if (!mask)
        return fail_no_memory(error);
    for (int32_t i = 0; i < mask_words(rules->vocabulary->n_vocab); i++)
        if (mask[i])
            return true;
    return fail_param(error, param, "%s leaves no token to draw: %s", param, reason);
}

static bool apply_allow_list(struct row_rules *rules, struct arena *arena, struct error *error)
{
    if (rules->params->allowed_tokens.count == 0)
        return true;
    rules->allowed = mask_of(rules->params->allowed_tokens, rules->vocabulary, arena);
    return check_some_left(rules, rules->allowed, "allowed_token_ids", "the tokenizer has none of these ids", error);
}

static bool apply_bad_words(struct row_rules *rules, struct arena *arena, struct error *error)
{
    const struct sampling_params *params = rules->params;
    if (params->n_bad_words == 0)
        return true;
    uint32_t *mask = copy_allowed(rules, arena);
    for (int32_t i = 0; mask && i < params->n_bad_words; i++) {
        if (params->bad_words[i].count == 1)
            mask_clear(mask, params->bad_words[i].ids[0]);
        else
            rules->has_bad_phrases = true;
    }
    rules->allowed = mask;
    return check_some_left(rules, mask, "bad_words", "it forbids every allowed token", error);
}

static bool find_continuing(struct row_rules *rules, struct arena *arena, struct error *error)
{
    const struct sampling_params *params = rules->params;
    if (params->min_tokens == 0 && !params->grammar)
        return true;
    uint32_t *mask = copy_allowed(rules, arena);
    const struct token_list endings[] = {rules->vocabulary->end_tokens, params->stop_tokens};
    for (size_t list = 0; mask && list < COUNT_OF(endings); list++)
        for (int32_t i = 0; i < endings[list].count; i++)
            mask_clear(mask, endings[list].ids[i]);
    rules->continuing = mask;
    return check_some_left(rules, mask, params->min_tokens > 0 ? "min_tokens" : "allowed_token_ids",
                           "every allowed token would end the choice", error);
}

bool row_rules_init(struct row_rules *rules, const struct sampling_params *params, const struct vocabulary *vocabulary,
                    uint64_t serial, struct arena *arena, struct error *error)
{
    *rules = (struct row_rules){
        .params = params,
        .vocabulary = vocabulary,
        .serial = serial,
        .allowed = vocabulary->drawable,
    };
    if (params->stop_tokens.count > 0 && !(rules->stop_tokens = mask_of(params->stop_tokens, vocabulary, arena)))
        return fail_no_memory(error);
    return apply_allow_list(rules, arena, error) && apply_bad_words(rules, arena, error) &&
           find_continuing(rules, arena, error);
}
