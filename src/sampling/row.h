/* From a request's rules and a choice's past to the sampler's row. One thread at a time may use a state, and only
 * the engine's may reach its plug-ins: in init, advance, destroy and the sampler's hook. */
#pragma once

#include "sampling/history.h"
#include "sampling/processors.h"
#include "sampling/rules.h"
#include "sampling/thinking.h"

/* One choice's own. */
struct row_state {
    const struct row_rules *rules;
    uint64_t seed;
    uint32_t choice;
    int32_t n_prompt_tokens;
    struct token_list sequence; /* borrowed: the prompt and the output so far */

    struct history history;
    struct processor_chain processors;
    struct thinking_state thinking;
    struct grammar_matcher *matcher; /* or NULL */
    uint32_t *mask;                  /* for the next draw; NULL where the rules' masks always do */
    bool lacks_mask;                 /* the matcher has yet to take in the last token and make the mask */
    bool was_processed;              /* the plug-ins have run since the row was filled */
};

/* `seed` is its prompt's, and `choice` counts within that prompt. The caller appends each drawn token to the array of
 * `prompt`. A zeroed state, or one that failed here, may be destroyed. */
bool row_state_init(struct row_state *state, const struct row_rules *rules, int64_t seed, int32_t choice,
                    struct token_list prompt, int32_t max_new_tokens, struct error *error);
void row_state_destroy(struct row_state *state);

/* Fills all of a drawing row but its logits. The row points into the state. */
void row_state_fill(struct row_state *state, struct sample_row *row);

/* Takes in the token that has been appended to the sequence. `is_ending` says that it ends the choice, and so is no
 * part of a constraint's text. */
void row_state_advance(struct row_state *state, bool is_ending);

/* Must come next while the state `lacks_mask`. It may take seconds. */
bool row_state_make_mask(struct row_state *state, struct error *error);

/* Makes `next` the state that would follow if `state`, which has no plug-ins, drew the token just past the end of its
 * sequence. `next` is zeroed, or left from an earlier call for this choice. False if no draw could follow that token,
 * or memory runs out. With a grammar it is as slow as row_state_make_mask. */
bool row_state_suppose(struct row_state *next, const struct row_state *state);

/* Whether a stop string may end in the next token. It must not cut a constraint short: `stop` says that it was met. */
bool row_state_matches_stops(const struct row_state *state);

/* Whether a constraint has been met and allows nothing more. */
bool row_state_is_finished(const struct row_state *state);
