/* What the files that turn a schema into rules share. */
#pragma once

#include "grammar/automata/rules.h"
#include "grammar/schema/options.h"
#include "grammar/schema/terms.h"

struct translation {
    struct work_budget *budget;
    struct rule_builder *builder;
    struct schema_options options;
    struct schema_graph graph;

    struct intern_table term_lists;
    int_vector rule_of_list;
    struct intern_table regexes[2]; /* by enum regex_use */
    VECTOR(const struct automaton *) automaton_of_regex[2];
    struct intern_table number_ranges;
    int_vector rule_of_range;
    struct intern_table names;
    int_vector rule_of_name;

    const struct automaton *anything;
    /* Punctuation. Each but `quote` and the closers takes the whitespace after it. */
    int32_t space, quote, comma, colon, open_array, close_array, open_object, close_object;
    int32_t comma_and_quote, any_string;
};

/* The rule for a value. It is only declared here, and defined later, so that recursion takes no stack. */
int32_t translate(struct translation *translation, int_vector terms);
int32_t translate_object(struct translation *translation, int_vector terms, struct limits n_properties);

/* The strings that the terms allow, apart from `facts->length`, which a format may narrow. The terms hold no anyOf or
 * oneOf. */
const struct automaton *translate_strings(struct translation *translation, int_vector terms, struct facts *facts);
int32_t translate_scalars(struct translation *translation, int_vector terms, const struct facts *facts);
