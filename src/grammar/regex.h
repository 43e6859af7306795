/* Regular expressions in Python's syntax. The automaton never accepts a text that Python would reject. */
#pragma once

#include "grammar/automaton.h"

enum regex_use {
    REGEX_WHOLE,   /* as re.fullmatch */
    REGEX_PATTERN, /* JSON Schema's: it may match anywhere, and must do so in both Python and ECMAScript */
};

const struct automaton *regex_compile(struct effort *effort, struct str source, enum regex_use use);
