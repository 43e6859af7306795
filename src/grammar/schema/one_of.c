/* Any two branches can be searched for a contradiction, but a union of hundreds has too many pairs. Such a union has a
 * tag: a required property, or the value itself, for which each branch lists a few scalars. One pass finds the branches
 * whose scalars no other lists, and only the pairs that this leaves in doubt are searched. */
#include "grammar/schema/one_of.h"

#include "grammar/schema/proof.h"

enum { MAX_TAGS_TRIED = 8 };

enum tagging { UNTAGGED, TAG_SHARED, TAG_UNIQUE };

struct branches {
    struct schema_graph *graph;
    int_vector *terms; /* [count] */
    int32_t count;
};

/* The scalars that a branch allows for a tag, or none if it might allow anything else. A NULL `tag.data` stands for the
 * value itself. */
static struct candidates tag_values(struct schema_graph *graph, int_vector terms, struct str tag)
{
    if (tag.data) {
        if (!property_is_required(terms_names(graph, terms), tag) || terms_facts(graph, terms).types != TYPE_OBJECT)
            return (struct candidates){0};
        terms = terms_of_property(graph, terms, (struct key){.name = tag, .is_for_proof = true});
    }
    struct candidates values = terms_candidates(graph, terms);
    for (size_t i = 0; i < values.count; i++)
        if (!work_spend(graph->budget, 1) || !json_is_scalar(candidate_at(values, i)))
            return (struct candidates){0};
    return values;
}

/* Equal scalars get one number. So do a few unequal ones, which only leaves their branches to the search. */
static int32_t number_scalar(struct work_budget *budget, struct intern_table *seen, const json_t *scalar)
{
    if (json_is_string(scalar))
        return intern(budget, seen, json_string_value(scalar), json_string_length(scalar));
    double number = json_is_number(scalar) ? json_number_value(scalar) + 0.0 : json_is_true(scalar); /* -0 + 0 is 0 */
    return intern(budget, seen, &number, sizeof number);
}

/* Fills `taggings`, [count], and gives how many are TAG_UNIQUE. */
static int32_t try_tag(const struct branches *branches, struct str tag, enum tagging *taggings)
{
    struct work_budget *budget = branches->graph->budget;
    struct intern_table seen = {0};
    int_vector owners = {0};
    for (int32_t branch = 0; branch < branches->count && !budget->failed; branch++) {
        struct candidates values = tag_values(branches->graph, branches->terms[branch], tag);
        taggings[branch] = values.count > 0 ? TAG_UNIQUE : UNTAGGED;
        for (size_t i = 0; i < values.count; i++) {
            int32_t number = number_scalar(budget, &seen, candidate_at(values, i));
            if (number == owners.count)
                (void)vector_push(budget, owners, branch);
            else if (number >= 0 && number < owners.count && owners.at[number] != branch)
                taggings[branch] = taggings[owners.at[number]] = TAG_SHARED;
        }
    }
    int32_t n_unique = 0;
    for (int32_t branch = 0; branch < branches->count; branch++)
        n_unique += taggings[branch] == TAG_UNIQUE;
    return n_unique;
}

/* By the tag that tells most branches apart. The one in the middle suggests tags, since an odd one out, such as null,
 * tends to come first or last. NULL on failure. */
static const enum tagging *tag_branches(const struct branches *branches)
{
    struct schema_graph *graph = branches->graph;
    enum tagging *best = work_alloc(graph->budget, (size_t)branches->count, sizeof *best);
    enum tagging *trial = work_alloc(graph->budget, (size_t)branches->count, sizeof *trial);
    if (!best || !trial)
        return NULL;
    int32_t most = try_tag(branches, (struct str){0}, best), n_tried = 0;
    int_vector middle = branches->terms[branches->count / 2];
    property_list names = terms_names(graph, middle);
    for (int32_t i = 0; i < names.count && most < branches->count && n_tried < MAX_TAGS_TRIED; i++) {
        struct str name = names.at[i].name;
        if (!names.at[i].is_required ||
            terms_candidates(graph, terms_of_property(graph, middle, (struct key){.name = name})).count == 0)
            continue;
        n_tried++;
        int32_t n_unique = try_tag(branches, name, trial);
        if (n_unique > most) {
            most = n_unique;
            memcpy(best, trial, (size_t)branches->count * sizeof *best);
        }
    }
    return graph->budget->failed ? NULL : best;
}

static void add_rivals(const struct branches *branches, int_vector terms, int32_t position,
                       const enum tagging *taggings)
{
    struct schema_graph *graph = branches->graph;
    const json_t *list = term_part(graph, terms.at[position]).json;
    bool overlaps = false; /* from then on, pairs are left to the shorter search that a TERM_RIVAL gets */
    for (int32_t i = 0; i < branches->count && work_spend(graph->budget, i / 4); i++) {
        for (int32_t k = 0; k < i && !graph->budget->failed; k++) {
            if (MIN(taggings[k], taggings[i]) != UNTAGGED && MAX(taggings[k], taggings[i]) != TAG_SHARED)
                continue;
            if (!overlaps) {
                int_vector both = terms_choose(graph, terms, position, (size_t)i);
                terms_add_schema(graph, &both, json_array_get(list, (size_t)k));
                overlaps = !terms_contradict(graph, both);
            }
            if (overlaps) {
                terms_add(graph, &branches->terms[i], TERM_RIVAL, json_array_get(list, (size_t)k));
                terms_add(graph, &branches->terms[k], TERM_RIVAL, json_array_get(list, (size_t)i));
            }
        }
    }
    graph->has_conditions |= overlaps;
}

/* Pydantic leaves a tag that has a default out of `required`, and yet needs it to choose a branch. */
static void require_discriminator(const struct branches *branches, const json_t *tag)
{
    struct schema_graph *graph = branches->graph;
    for (int32_t i = 0; json_is_string(tag) && i < branches->count; i++)
        if (terms_find(branches->terms[i], TERM_RIVAL, TERM_RIVAL) >= 0 &&
            property_named(terms_names(graph, branches->terms[i]), json_to_str(tag)))
            terms_require(graph, &branches->terms[i], json_to_str(tag));
}

term_lists terms_branches(struct schema_graph *graph, int_vector terms, int32_t position)
{
    struct schema_part list = term_part(graph, terms.at[position]);
    struct branches branches = {.graph = graph, .count = (int32_t)json_array_size(list.json)};
    if (!(branches.terms = work_alloc(graph->budget, (size_t)branches.count, sizeof *branches.terms)))
        return (term_lists){0};
    for (int32_t i = 0; i < branches.count; i++)
        branches.terms[i] = terms_choose(graph, terms, position, (size_t)i);
    const enum tagging *taggings = term_kind(terms.at[position]) == TERM_ONE_OF ? tag_branches(&branches) : NULL;
    if (taggings) {
        add_rivals(&branches, terms, position, taggings);
        require_discriminator(&branches, list.tag);
    }
    return (term_lists){branches.terms, branches.count, branches.count};
}
