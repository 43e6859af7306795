/* Sets of code points, and the classes that regular expressions name. */
#pragma once

#include "grammar/core/work_budget.h"

enum { LAST_CODE_POINT = 0x10ffff, FIRST_SURROGATE = 0xd800, FIRST_LOW_SURROGATE = 0xdc00, LAST_SURROGATE = 0xdfff };

struct char_range {
    int32_t low, high; /* inclusive */
};

typedef VECTOR(struct char_range) char_set;

void char_set_add(struct work_budget *budget, char_set *set, int32_t low, int32_t high);
void char_set_add_all(struct work_budget *budget, char_set *set, char_set more);
/* Sorts and joins the ranges, and takes out surrogates. */
char_set char_set_tidy(struct work_budget *budget, char_set set);
/* The result is tidy. */
char_set char_set_complement(struct work_budget *budget, char_set set);

/* Engines, and versions of Unicode, disagree about some characters. A narrow set has those that all of them include,
 * and a `wide` one those that any might. Negation swaps the two. */
enum class_meaning {
    CLASSES_ASCII,
    CLASSES_PYTHON,
    CLASSES_PORTABLE, /* Python or ECMAScript, whichever is asked */
};

/* `name` is 'd', 's' or 'w'. */
char_set char_set_class(struct work_budget *budget, char name, enum class_meaning meaning, bool wide);
/* Adds what also matches when case is ignored. */
char_set char_set_fold_case(struct work_budget *budget, char_set set, enum class_meaning meaning, bool wide);
