/* Most of a pattern's tokens go round one loop, as in [^0-9]*. Those can be found without a walk of the vocabulary. */
#pragma once

#include "grammar/automata/language.h"
#include "grammar/match/trie.h"

/* From where it was found, any text of these letters but "" leads to `state`, from which the text can be finished. */
struct loop {
    struct alphabet letters;
    int32_t state;
};

/* The one with most letters, in a language with no limits on length. False if there is none worth using. */
bool loop_find(const struct language *language, int32_t from, struct loop *loop, int64_t *work);

/* Fills `mask` with the plain tokens that a JSON string can take and that have only the loop's letters. */
void loop_tokens(const struct token_index *index, const struct loop *loop, uint32_t *mask, int64_t *work);
