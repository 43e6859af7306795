/* Every field of every route. */
#pragma once

#include "server/fields/reading.h"

/* The sets of scopes that share fields. */
enum {
    LISTING_CHOICES = SCOPE_COMPLETIONS | SCOPE_CHAT | SCOPE_GENERATE,
    ONE_CHOICE = SCOPE_RESPONSES | SCOPE_MESSAGES,
    CONVERSING = SCOPE_CHAT | ONE_CHOICE,
    TEMPLATING = CONVERSING | SCOPE_TOKENIZE | SCOPE_COUNT_TOKENS,
    GENERATING = LISTING_CHOICES | CONVERSING,
};

/* No two rows have both a name and a scope in common. */
extern const struct field field_table[];
extern const size_t field_table_size;
