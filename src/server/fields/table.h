/* Every field of every route. */
#pragma once

#include "server/fields/reading.h"

/* The sets of scopes that share fields. */
enum {
    LISTING_CHOICES = SCOPE_COMPLETIONS | SCOPE_CHAT,
    CONVERSING = SCOPE_CHAT | SCOPE_RESPONSES,
    TEMPLATING = CONVERSING | SCOPE_TOKENIZE,
    GENERATING = SCOPE_COMPLETIONS | CONVERSING,
};

/* No two rows have both a name and a scope in common. */
extern const struct field field_table[];
extern const size_t field_table_size;
