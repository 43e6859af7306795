/* What the files that turn a schema into rules share. */
#pragma once

#include "grammar/automata/rules.h"
#include "grammar/schema/member_syntax.h"
#include "grammar/schema/options.h"
#include "grammar/schema/terms.h"

/* Where a value stands, if that changes how it is spelt. The branches of a value stand where it does. */
struct position {
    enum position_kind { POSITION_ANY, POSITION_ROOT, POSITION_MEMBER } kind; /* a member of the root, between tags */
    unsigned types; /* of a member: those that a reader would take a bare text for, if it looked like one */
};

struct translation {
    struct work_budget *budget;
    struct rule_builder *builder;
    struct schema_options options;
    struct schema_graph graph;
    const struct member_syntax *syntax; /* or NULL */
    json_t *property_types;             /* of the root, if the syntax has bare values */
    struct position position;           /* of the value in hand */

    struct intern_table term_lists;
    int_vector rule_of_list;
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
int32_t translate_at(struct translation *translation, int_vector terms, struct position position);
int32_t translate_object(struct translation *translation, int_vector terms, struct limits n_properties);
int32_t translate_array(struct translation *translation, int_vector terms, struct limits n_items);
/* The inside of an array whose items all differ. `path` is that of `uniqueItems`. */
int32_t translate_set(struct translation *translation, int_vector item, struct limits n_items, const char *path);

/* The strings that the terms allow, apart from `facts->length`, which a format may narrow. No term branches. */
const struct automaton *translate_strings(struct translation *translation, int_vector terms, struct facts *facts);
int32_t translate_string(struct translation *translation, int_vector terms, struct facts facts);
/* The numbers that the terms allow, in a style other than NUMBERS_ANY. Unless they are all integers, only those of at
 * most MAX_PLAIN_LENGTH characters are sure to be right. */
const struct automaton *translate_plain_numbers(struct translation *translation, int_vector terms,
                                                const struct facts *facts, enum number_style style);
/* Those other than strings. */
int32_t translate_scalars(struct translation *translation, int_vector terms, const struct facts *facts);

/* Of `names` or `strings` in the syntax. */
static inline const struct automaton *syntax_texts(const struct translation *translation, int32_t rule)
{
    const struct language *language =
        translation->budget->failed ? NULL : translation->builder->rules.at[rule].language;
    return language ? &language->automaton : automaton_of_texts(translation->budget, NULL, 0);
}

/* Whether the value in hand has the syntax's spelling, if it is of a kind that has one at this position. */
static inline bool is_respelt(const struct translation *translation, enum position_kind kind)
{
    return translation->syntax && (translation->syntax->values == VALUES_QUOTED || translation->position.kind == kind);
}
