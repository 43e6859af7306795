/* The names that an object's properties may have, as automata. */
#pragma once

#include "grammar/schema/translation.h"

struct names {
    const struct automaton *automaton;
    struct limits length;
    str_vector patterns; /* those of `patternProperties` that they all match. They match none of the rest */
};

typedef VECTOR(struct names) names_list;

/* Those that `propertyNames` allows. The list's members may overlap. For undeclared names, the claims count too. */
names_list names_allowed(struct translation *translation, int_vector terms, bool are_undeclared);
bool names_have(names_list list, struct str name);

/* Divides names by the patterns that they match. Those about which engines disagree are left out, and so are those that
 * match no pattern, unless they are wanted. */
names_list names_divide(struct translation *translation, int_vector terms, names_list list, bool wants_unmatched);
