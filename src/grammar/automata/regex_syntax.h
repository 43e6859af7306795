/* The tree of a regular expression. */
#pragma once

#include "grammar/automata/char_set.h"

enum regex_use {
    REGEX_WHOLE,        /* as re.fullmatch */
    REGEX_PATTERN,      /* JSON Schema's: it may match anywhere, and must do so in both Python and ECMAScript */
    REGEX_WIDE_PATTERN, /* all that either of them might match: only a text outside it surely does not */
    N_REGEX_USES,
};

enum regex_kind {
    REGEX_SET,
    REGEX_SEQUENCE,
    REGEX_ALTERNATIVES,
    REGEX_REPEAT,
    REGEX_START,
    REGEX_END,
    REGEX_LINE_END, /* the end, or just before a final newline */
    REGEX_AHEAD,
    REGEX_NOT_AHEAD,
    REGEX_BEHIND,
    REGEX_NOT_BEHIND,
};

struct regex_node {
    enum regex_kind kind;
    const struct regex_node *last_child, *previous; /* children are linked from right to left */
    char_set set;
    int32_t min, max; /* max is -1 for no limit */
};

const struct regex_node *regex_parse(struct work_budget *budget, struct str source, enum regex_use use);
