/* What the choices of one request share when they draw. Read-only once made. */
#pragma once

#include "base/arena.h"
#include "sampling/params.h"
#include "sampling/vocabulary.h"

struct row_rules {
    const struct sampling_params *params;
    const struct vocabulary *vocabulary;
    uint64_t serial;
    /* Masks. */
    const uint32_t *allowed;     /* NULL allows every token */
    const uint32_t *continuing;  /* the same without end and stop tokens; only with `min_tokens` or a grammar */
    const uint32_t *stop_tokens; /* or NULL */
    bool has_bad_phrases;        /* bad words of several tokens, which `allowed` cannot express */
};

/* Whether a choice has a mask of its own, for some of its draws at least. */
static inline bool row_rules_need_own_mask(const struct row_rules *rules)
{
    return rules->params->grammar || rules->has_bad_phrases || rules->params->thinking_budget;
}

/* `serial` is never the same for two requests. Fails if the settings leave no token to draw. */
bool row_rules_init(struct row_rules *rules, const struct sampling_params *params, const struct vocabulary *vocabulary,
                    uint64_t serial, struct arena *arena, struct error *error);
