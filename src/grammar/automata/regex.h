/* Regular expressions in Python's syntax. The automaton never accepts a text that Python would reject, unless
 * it is a wide one. */
#pragma once

#include "grammar/automata/automaton.h"
#include "grammar/automata/regex_syntax.h"

const struct automaton *regex_compile(struct work_budget *budget, struct str source, enum regex_use use);
