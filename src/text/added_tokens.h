/* Finds the "added_tokens" of tokenizer.json in a text. They are taken out whole before the rest is tokenized. */
#pragma once

#include "base/buffer.h"

struct added_token {
    struct str spelling; /* borrowed, not empty, and unique within a set */
    int32_t id;
    bool is_special, is_normalized, single_word, lstrip, rstrip;
};

/* A zeroed set is empty. Add every token, seal the set, and then search with it. */
struct added_set {
    struct buffer tokens; /* struct added_token; once sealed, ordered by spelling */
    bool is_first_byte[256];
    bool strips; /* some token takes the white space beside it */
};

void added_set_add(struct added_set *set, struct added_token token);
/* False if memory ran out. */
bool added_set_seal(struct added_set *set);
void added_set_free(struct added_set *set);
void added_set_digest(const struct added_set *set, uint64_t *digest);

/* Starts zeroed but for the first three members. */
struct added_search {
    const struct added_set *set;
    struct str text;   /* valid UTF-8 */
    const char *marks; /* NULL, or 1 for each byte that may not be part of a special token and 0 for the others */
    size_t n_searched, n_taken;
};

/* Ordinary text, which may be empty, and the token after it. */
struct added_split {
    size_t start, end;
    int32_t id; /* -1 at the end of the text */
};

/* Takes the leftmost token, and the longest of those that start there. */
struct added_split added_search_next(struct added_search *search);
