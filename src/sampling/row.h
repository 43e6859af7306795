/* From a request's parameters and a choice's past to the sampler's row. */
#pragma once

#include "base/arena.h"
#include "sampling/history.h"
#include "sampling/vocabulary.h"

/* What the choices of one request share. Read-only once made. */
struct row_rules {
    const struct sampling_params *params;
    const struct vocabulary *vocabulary;
    uint64_t serial;
    /* Masks. NULL allows every token, and names no stop token. */
    const uint32_t *allowed;
    const uint32_t *allowed_early; /* until `min_tokens` */
    const uint32_t *stop_tokens;
};

/* `serial` is never the same for two requests. Fails if the settings leave no token to draw. */
bool row_rules_init(struct row_rules *rules, const struct sampling_params *params, const struct vocabulary *vocabulary,
                    uint64_t serial, struct arena *arena, struct error *error);

/* One choice's own. Engine thread only. */
struct row_state {
    const struct row_rules *rules;
    uint32_t choice, position;
    struct history history;
};

/* `choice` counts within its prompt. A zeroed state, or one that failed here, may be destroyed. */
bool row_state_init(struct row_state *state, const struct row_rules *rules, int32_t choice, struct token_list prompt,
                    int32_t max_new_tokens);
void row_state_destroy(struct row_state *state);

/* Fills all of a drawing row but its logits. The row points into the state until the next advance. */
void row_state_fill(const struct row_state *state, struct sample_row *row);
void row_state_advance(struct row_state *state, int32_t token);
