/* Every field of every route. */
#pragma once

#include "server/fields/reading.h"

/* The sets of scopes that share fields. */
enum {
    LISTING_CHOICES = SCOPE_COMPLETIONS | SCOPE_CHAT | SCOPE_GENERATE,
    CONVERSING = SCOPE_CHAT | SCOPE_RESPONSES,
    TEMPLATING = CONVERSING | SCOPE_TOKENIZE,
    GENERATING = LISTING_CHOICES | CONVERSING,
};

/* No two rows have both a name and a scope in common. */
extern const struct field field_table[];
extern const size_t field_table_size;
