/* Biases and penalties touch few tokens, so a choice keeps one sorted entry for each and no array over the
 * vocabulary. CUDA's sampler relies on the order to find a tile's entries. */
#include "sampling/history.h"

#include <stdlib.h>

static int compare_edits(const void *a, const void *b)
{
    return ((const struct token_edit *)a)->token - ((const struct token_edit *)b)->token;
}

static void sort_and_merge(struct history *history)
{
    qsort(history->edits, (size_t)history->n_edits, sizeof *history->edits, compare_edits);
    int32_t n_distinct = 0;
    for (int32_t i = 0; i < history->n_edits; i++) {
        struct token_edit edit = history->edits[i];
        if (n_distinct > 0 && history->edits[n_distinct - 1].token == edit.token) {
            history->edits[n_distinct - 1].bias += edit.bias; /* at most one of them is not 0 */
            history->edits[n_distinct - 1].seen |= edit.seen;
        } else {
            history->edits[n_distinct++] = edit;
        }
    }
    history->n_edits = n_distinct;
}

bool history_prepare(struct history *history, const struct sampling_params *params, struct token_list prompt,
                     int32_t max_new_tokens)
{
    const struct sample_knobs *knobs = &params->knobs;
    bool records_prompt = knobs->repetition_penalty != 1;
    *history = (struct history){
        .records_output = records_prompt || knobs->frequency_penalty != 0 || knobs->presence_penalty != 0,
    };
    history->capacity = (size_t)params->n_biases + (records_prompt ? (size_t)prompt.count : 0) +
                        (history->records_output ? (size_t)max_new_tokens : 0);
    if (history->capacity == 0)
        return true;
    if (!(history->edits = malloc(history->capacity * sizeof *history->edits)))
        return false;

    for (int32_t i = 0; i < params->n_biases; i++)
        history->edits[history->n_edits++] =
            (struct token_edit){.token = params->biases[i].token, .bias = params->biases[i].bias};
    if (records_prompt) {
        for (int32_t i = 0; i < prompt.count; i++)
            history->edits[history->n_edits++] = (struct token_edit){.token = prompt.ids[i], .seen = 1};
        sort_and_merge(history);
    }
    return true;
}

void history_destroy(struct history *history)
{
    free(history->edits);
}

bool history_copy(struct history *copy, const struct history *history)
{
    if (history->capacity == 0)
        return true;
    struct token_edit *edits = copy->edits ? copy->edits : malloc(history->capacity * sizeof *edits);
    if (!edits)
        return false;
    *copy = *history;
    copy->edits = memcpy(edits, history->edits, (size_t)history->n_edits * sizeof *edits);
    return true;
}

void history_record(struct history *history, int32_t token)
{
    if (!history->records_output)
        return;
    int32_t low = 0, high = history->n_edits;
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        if (history->edits[middle].token < token)
            low = middle + 1;
        else
            high = middle;
    }
    struct token_edit *edit = &history->edits[low];
    if (low == history->n_edits || edit->token != token) {
        memmove(edit + 1, edit, (size_t)(history->n_edits++ - low) * sizeof *edit);
        *edit = (struct token_edit){.token = token};
    }
    edit->seen = 1;
    edit->output_count++;
}
