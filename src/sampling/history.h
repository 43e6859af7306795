/* One choice's sparse edits: its biases, and the tokens that its penalties have met. */
#pragma once

#include "sampling/params.h"

struct history {
    struct token_edit *edits; /* [n_edits], ascending and distinct by token */
    int32_t n_edits;
    size_t capacity;
    bool records_output;
};

/* Makes room for all that the choice can draw, so that recording cannot fail. */
bool history_prepare(struct history *history, const struct sampling_params *params, struct token_list prompt,
                     int32_t max_new_tokens);
void history_destroy(struct history *history);

/* `copy` is zeroed, or an earlier copy of the same history. False when memory runs out. */
bool history_copy(struct history *copy, const struct history *history);

void history_record(struct history *history, int32_t token);
