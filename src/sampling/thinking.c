/* Markers are matched by their bytes, as the reply's parser matches them, since a model may spell one in several ways.
 */
#include "sampling/thinking.h"

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static void take_byte(struct thinking_state *state, const struct thinking_budget *budget, char byte)
{
    if (state->place == PLACE_PAST)
        return;
    struct str marker = state->place == PLACE_INSIDE ? budget->closer : budget->opener;
    if (byte == marker.data[state->n_matched])
        state->n_matched++;
    else if (state->place != PLACE_START)
        state->n_matched = byte == marker.data[0];
    else if (state->n_matched > 0 || !is_space(byte))
        state->place = PLACE_PAST;
    if (state->n_matched < marker.length)
        return;
    state->n_matched = 0;
    state->place = state->place == PLACE_INSIDE ? budget->after : PLACE_INSIDE;
}

void thinking_advance(struct thinking_state *state, const struct thinking_budget *budget,
                      const struct tokenizer *tokenizer, int32_t token)
{
    bool was_forced = token == thinking_forced_token(state, budget);
    state->n_forced = was_forced ? (state->n_forced + 1) % budget->closing.count : 0;
    state->n_spent += state->place == PLACE_INSIDE;

    struct str bytes = tokenizer_bytes(tokenizer, token);
    if (tokenizer_is_special(tokenizer, token)) {
        /* One that is in neither marker is left out of the text, and so cannot come between a marker's bytes. */
        if (!memmem(budget->opener.data, budget->opener.length, bytes.data, bytes.length) &&
            !memmem(budget->closer.data, budget->closer.length, bytes.data, bytes.length))
            return;
        take_byte(state, budget, SPECIAL_TOKEN_MARK);
    }
    for (size_t i = 0; i < bytes.length; i++)
        take_byte(state, budget, bytes.data[i]);
}
