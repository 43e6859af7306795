/* The characters that \p{NAME} stands for. */
#pragma once

#include "grammar/automata/char_set.h"
#include "grammar/core/intern.h"

/* For one value of `wide`. A zeroed one is empty. */
struct property_cache {
    struct intern_table names;
    VECTOR(char_set) sets;
};

/* A general category, a script or a binary property, as a tidy set. `wide` is as in char_set.h. False if the name is
 * unknown or the budget has failed. */
bool property_find(struct work_budget *budget, struct property_cache *cache, struct str name, bool wide, char_set *set);
