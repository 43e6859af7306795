/* Rules for arrays. A plain one is its leading items and then a repeat. Where items are counted, by `contains` or by a
 * negation, the array is a finite automaton over items: a state is an index and the counts so far, and a step chooses
 * which of the counts its item adds to. */
#include "grammar/schema/translation.h"

#include "grammar/schema/proof.h"

enum { MAX_COUNTS = 8 };

/* An item, with the comma before it and the whitespace after. */
static int32_t translate_item(struct translation *translation, int_vector item, int32_t index)
{
    int32_t value = translate(translation, item);
    return RULE_CHAIN(translation->builder, index > 0 ? translation->comma : RULE_EMPTY, value, translation->space);
}

static int32_t translate_plain_items(struct translation *translation, int_vector terms, struct limits n_items)
{
    struct schema_graph *graph = &translation->graph;
    struct rule_builder *builder = translation->builder;
    int32_t n_leading = (int32_t)MIN(MAX(terms_n_leading_items(graph, terms), 1), (size_t)n_items.max);
    struct limits n_more = {MAX(n_items.min - n_leading, 0), n_items.max - (n_items.max == NO_LIMIT ? 0 : n_leading)};
    int32_t item = translate_item(translation, terms_of_item(graph, terms, (size_t)n_leading), n_leading);
    int32_t rest = rule_repeat(builder, item, n_more);
    for (int32_t i = n_leading - 1; i >= 0 && !translation->budget->failed; i--) {
        item = translate_item(translation, terms_of_item(graph, terms, (size_t)i), i);
        rest = rule_either(builder, rule_sequence(builder, item, rest), i >= n_items.min ? RULE_EMPTY : RULE_NOTHING);
    }
    return rest;
}

struct tally {
    int32_t index; /* stops at the horizon */
    int32_t counts[MAX_COUNTS];
};

struct counting {
    struct translation *translation;
    int_vector terms;
    struct limits n_items;
    const struct claim *claims[MAX_COUNTS];
    int32_t n_claims;
    int32_t horizon; /* from which all indices are alike */
    struct intern_table tallies;
    int_vector rule_of_tally;
};

/* Of the items that follow. It is defined when its turn comes. */
static int32_t declare_tally(struct counting *counting, struct tally tally)
{
    struct translation *translation = counting->translation;
    int32_t number = intern(translation->budget, &counting->tallies, &tally, sizeof tally);
    if (number == counting->rule_of_tally.count)
        (void)vector_push(translation->budget, counting->rule_of_tally, rule_declare(translation->builder));
    return translation->budget->failed ? RULE_NOTHING : counting->rule_of_tally.at[number];
}

/* One item, which adds to the counts whose bits are `chosen`, and those that follow. */
static int32_t translate_step(struct counting *counting, struct tally tally, unsigned open, unsigned chosen)
{
    struct translation *translation = counting->translation;
    struct schema_graph *graph = &translation->graph;
    int_vector item = terms_of_item(graph, counting->terms, (size_t)tally.index);
    for (int32_t i = 0; i < counting->n_claims; i++) {
        const struct claim *claim = counting->claims[i];
        if (chosen >> i & 1) {
            if (tally.counts[i]++ == claim->count.max)
                return RULE_NOTHING;
            terms_add(graph, &item, claim->inner, claim->json);
        } else if (open >> i & 1 && claim->count.max != NO_LIMIT) {
            terms_add(graph, &item, TERM_NOT, claim->json);
        }
    }
    if (terms_are_futile(graph, item, (int_vector){0}))
        return RULE_NOTHING;
    int32_t rule = translate_item(translation, item, tally.index);
    tally.index = MIN(tally.index + 1, counting->horizon);
    return rule_sequence(translation->builder, rule, declare_tally(counting, tally));
}

static int32_t translate_tally(struct counting *counting, struct tally tally)
{
    bool may_end = tally.index >= counting->n_items.min;
    unsigned open = 0; /* the counts that the next item matters to */
    for (int32_t i = 0; i < counting->n_claims; i++) {
        const struct claim *claim = counting->claims[i];
        bool is_short = tally.counts[i] < claim->count.min;
        may_end &= !is_short;
        if (tally.index >= claim->indices.min && tally.index < claim->indices.max &&
            (is_short || claim->count.max != NO_LIMIT))
            open |= 1u << i;
    }
    int32_t rule = may_end ? RULE_EMPTY : RULE_NOTHING;
    for (unsigned chosen = 0; chosen <= open && tally.index < counting->n_items.max; chosen++)
        if ((chosen & open) == chosen)
            rule = rule_either(counting->translation->builder, rule, translate_step(counting, tally, open, chosen));
    return rule;
}

static int32_t translate_counted_items(struct counting *counting)
{
    struct translation *translation = counting->translation;
    struct limits n_items = counting->n_items;
    int32_t horizon = MAX((int32_t)terms_n_leading_items(&translation->graph, counting->terms), 1);
    horizon = MAX(horizon, n_items.max == NO_LIMIT ? n_items.min : n_items.max);
    for (int32_t i = 0; i < counting->n_claims; i++) {
        struct limits indices = counting->claims[i]->indices;
        horizon = MAX(horizon, indices.max == NO_LIMIT ? indices.min : indices.max);
    }
    counting->horizon = horizon;
    int32_t start = declare_tally(counting, (struct tally){0});
    for (int32_t i = 0; i < counting->rule_of_tally.count && !translation->budget->failed; i++) {
        int32_t rule = translate_tally(counting, *(const struct tally *)counting->tallies.keys.at[i].data);
        rule_define(translation->builder, counting->rule_of_tally.at[i], rule);
    }
    return start;
}

int32_t translate_array(struct translation *translation, int_vector terms, struct limits n_items)
{
    struct schema_graph *graph = &translation->graph;
    struct counting counting = {.translation = translation, .terms = terms, .n_items = n_items};
    const char *unique_at = NULL;
    for (int32_t i = 0; i < terms.count; i++) {
        const struct claim *claim = term_claim(graph, terms.at[i]);
        if (json_is_true(term_keyword(graph, terms.at[i], "uniqueItems")) && n_items.max > 1)
            unique_at = term_part(graph, terms.at[i]).path;
        if (!claim || claim->kind != CLAIM_ITEMS)
            continue;
        if (counting.n_claims < MAX_COUNTS)
            counting.claims[counting.n_claims++] = claim;
        else
            work_fail(graph->budget, "the array at %s has more than %d conditions such as 'contains'",
                      term_part(graph, terms.at[0]).path, MAX_COUNTS);
    }
    if (unique_at && (counting.n_claims > 0 || terms_n_leading_items(graph, terms) > 0))
        work_fail(graph->budget, "'uniqueItems' at %s cannot be enforced unless all items have the same schema",
                  unique_at);
    int32_t items = unique_at ? translate_set(translation, terms_of_item(graph, terms, 0), n_items, unique_at)
                    : counting.n_claims > 0 ? translate_counted_items(&counting)
                                            : translate_plain_items(translation, terms, n_items);
    return RULE_CHAIN(translation->builder, translation->open_array, items, translation->close_array);
}
