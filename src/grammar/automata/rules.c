/* Rules have at most two parts, and refer to them by number. The builder folds away RULE_NOTHING and RULE_EMPTY as
 * it goes. That cannot see through rules that are declared before they are defined, so finishing also finds the
 * productive rules, by the usual worklist over their uses, and turns the others into KIND_NOTHING. */
#include "grammar/automata/rules.h"

static int32_t add(struct rule_builder *builder, struct rule rule)
{
    return !builder->budget->failed && vector_push(builder->budget, builder->rules, rule) ? builder->rules.count - 1
                                                                                          : RULE_NOTHING;
}

struct rule_builder rule_builder_start(struct work_budget *budget, struct rule_set *set)
{
    struct rule_builder builder = {.budget = budget, .set = set};
    add(&builder, (struct rule){.kind = KIND_END});
    add(&builder, (struct rule){.kind = KIND_NOTHING});
    add(&builder, (struct rule){.kind = KIND_EMPTY});
    return builder;
}

/* Strings that differ only in their limits share it, and with it the costly part of their masks. */
static int32_t uncounted_text(struct rule_builder *builder, const struct automaton *automaton)
{
    int32_t number = intern(builder->budget, &builder->counted_automata, &automaton, sizeof(void *));
    if (number == builder->uncounted_rules.count)
        (void)vector_push(builder->budget, builder->uncounted_rules,
                          rule_text(builder, automaton, ANY_LENGTH, SPELT_JSON));
    return builder->budget->failed ? RULE_NOTHING : builder->uncounted_rules.at[number];
}

int32_t rule_text(struct rule_builder *builder, const struct automaton *automaton, struct limits length,
                  enum spelling spelling)
{
    const struct language *language = language_create(builder->budget, &builder->set->arena, automaton, length);
    if (!language || !language_can_finish(language, (struct place){0}))
        return RULE_NOTHING;
    builder->set->n_bytes += language->n_bytes;
    bool is_counted = spelling != SPELT_RAW && (length.min > 0 || length.max != NO_LIMIT);
    int32_t uncounted = is_counted ? uncounted_text(builder, automaton) : 0;
    return add(builder, (struct rule){
                            .kind = KIND_TEXT,
                            .first = RULE_EMPTY,
                            .times = {1, 1},
                            .spelling = spelling,
                            .uncounted = uncounted,
                            .language = language,
                        });
}

int32_t rule_spellable(struct rule_builder *builder, const struct automaton *automaton, struct limits length)
{
    const struct automaton *spellable = automaton_of_set(builder->budget, builder->spellable);
    return rule_text(builder, automaton_combine(builder->budget, automaton, AUTOMATON_BOTH, spellable), length,
                     SPELT_RAW);
}

int32_t rule_literal(struct rule_builder *builder, struct str text, enum spelling spelling)
{
    return rule_text(builder, automaton_of_texts(builder->budget, &text, 1), ANY_LENGTH, spelling);
}

int32_t rule_token(struct rule_builder *builder, int32_t token)
{
    return add(builder, (struct rule){.kind = KIND_TOKEN, .first = RULE_EMPTY, .token = token});
}

int32_t rule_sequence(struct rule_builder *builder, int32_t first, int32_t second)
{
    if (first == RULE_NOTHING || second == RULE_NOTHING)
        return RULE_NOTHING;
    if (first == RULE_EMPTY || second == RULE_EMPTY)
        return first == RULE_EMPTY ? second : first;
    return add(builder, (struct rule){.kind = KIND_SEQUENCE, .first = first, .second = second});
}

int32_t rule_chain(struct rule_builder *builder, const int32_t *parts, size_t count)
{
    int32_t chain = RULE_EMPTY;
    while (count > 0)
        chain = rule_sequence(builder, parts[--count], chain);
    return chain;
}

int32_t rule_either(struct rule_builder *builder, int32_t first, int32_t second)
{
    if (first == RULE_NOTHING || second == RULE_NOTHING || first == second)
        return first == RULE_NOTHING ? second : first;
    return add(builder, (struct rule){.kind = KIND_EITHER, .first = first, .second = second});
}

int32_t rule_repeat(struct rule_builder *builder, int32_t item, struct limits times)
{
    if (times.min > times.max)
        return RULE_NOTHING;
    if (times.max == 0 || item == RULE_NOTHING)
        return times.min == 0 ? RULE_EMPTY : RULE_NOTHING;
    return add(builder, (struct rule){.kind = KIND_REPEAT, .first = item, .times = times});
}

static bool has_texts(struct work_budget *budget, const struct language *language, int32_t count)
{
    int64_t work = 0;
    bool has_enough = language_has_endings(language, (struct place){0}, count, &work, budget->left);
    return work_spend(budget, work) && has_enough;
}

/* The maximum is lowered to the number of texts that there are, so another can always begin. */
int32_t rule_distinct(struct rule_builder *builder, int32_t text, struct limits count, int32_t between)
{
    if (text == RULE_NOTHING || builder->budget->failed)
        return RULE_NOTHING;
    struct rule rule = builder->rules.at[text];
    count.max = MIN(count.max, MAX_DISTINCT_TEXTS);
    while (count.max >= count.min && !has_texts(builder->budget, rule.language, count.max))
        count.max--;
    rule.first = between;
    rule.times = count;
    return count.max < count.min ? RULE_NOTHING : count.max == 1 ? text : add(builder, rule);
}

static const void *keep(struct rule_builder *builder, const void *data, size_t size)
{
    const void *copy =
        work_spend(builder->budget, (int64_t)size / 4) ? arena_copy(&builder->set->arena, data, size) : NULL;
    if (!copy)
        work_fail_no_memory(builder->budget);
    builder->set->n_bytes += size;
    return copy;
}

/* Which members are possible is known only at the end, so this asks the question as a rule: the required members, and
 * then enough optional ones, in their order, to reach the minimum or a filler. */
static int32_t witness_members(struct rule_builder *builder, const struct members *members)
{
    int32_t n_fillers = members->fillers.count;
    int32_t *after = work_alloc(builder->budget, (size_t)n_fillers + 1, sizeof *after); /* n optional members */
    if (!after)
        return RULE_NOTHING;
    for (int32_t n = 0; n < n_fillers; n++)
        after[n] = members->fillers.at[n];
    after[n_fillers] = members->required.count + n_fillers >= members->count.min ? RULE_EMPTY : RULE_NOTHING;
    for (int32_t i = 0; i < members->optional.count && work_spend(builder->budget, n_fillers); i++)
        for (int32_t n = 0; n < n_fillers; n++)
            after[n] = rule_either(builder, after[n], rule_sequence(builder, members->optional.at[i], after[n + 1]));
    return rule_sequence(builder, rule_chain(builder, members->required.at, (size_t)members->required.count), after[0]);
}

int32_t rule_members(struct rule_builder *builder, struct members members)
{
    if (MAX(members.count.min, members.required.count) > members.count.max)
        return RULE_NOTHING;
    int32_t witness = witness_members(builder, &members);
    if (witness == RULE_NOTHING)
        return RULE_NOTHING;
    struct rule_list *lists[] = {&members.required, &members.optional, &members.fillers};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        lists[i]->at = keep(builder, lists[i]->at, (size_t)lists[i]->count * sizeof(int32_t));
    const struct members *kept = keep(builder, &members, sizeof members);
    return add(builder, (struct rule){.kind = KIND_MEMBERS, .first = witness, .members = kept});
}

int32_t rule_declare(struct rule_builder *builder)
{
    return add(builder, (struct rule){.kind = KIND_EITHER, .first = RULE_NOTHING, .second = RULE_NOTHING});
}

void rule_define(struct rule_builder *builder, int32_t declared, int32_t definition)
{
    if (!builder->budget->failed)
        builder->rules.at[declared].first = definition;
}

/* How many of its parts must be possible for the rule to be. */
static int32_t n_parts_needed(const struct rule *rule)
{
    switch (rule->kind) {
    case KIND_EMPTY:
        return 0;
    case KIND_SEQUENCE:
        return 2;
    case KIND_REPEAT:
        return rule->times.min > 0;
    default:
        return 1;
    }
}

/* Turns every rule that no finite text matches into KIND_NOTHING. Then nothing that has begun can lead to one. */
static void remove_impossible(struct work_budget *budget, struct rule *rules, int32_t n_rules)
{
    struct tally {
        int32_t n_needed;
        int32_t first_use, next_use[2]; /* lists of uses, each twice the user's number plus the part's; 0 ends one */
    } *tallies = work_alloc(budget, (size_t)n_rules, sizeof *tallies);
    int32_t *possible = work_alloc(budget, (size_t)n_rules, sizeof *possible), n_possible = 0;
    if (!tallies || !possible)
        return;
    for (int32_t id = RULE_EMPTY; id < n_rules; id++) {
        if ((tallies[id].n_needed = n_parts_needed(&rules[id])) == 0)
            possible[n_possible++] = id;
        for (int32_t part = 0; part < 2; part++) {
            struct tally *used = &tallies[part ? rules[id].second : rules[id].first];
            tallies[id].next_use[part] = used->first_use;
            used->first_use = id * 2 + part;
        }
    }
    for (int32_t at = 0; at < n_possible; at++)
        for (int32_t use = tallies[possible[at]].first_use; use; use = tallies[use / 2].next_use[use % 2])
            if (--tallies[use / 2].n_needed == 0)
                possible[n_possible++] = use / 2;
    for (int32_t id = RULE_EMPTY; id < n_rules; id++)
        if (tallies[id].n_needed > 0)
            rules[id].kind = KIND_NOTHING;
}

bool rule_builder_finish(struct rule_builder *builder, int32_t root)
{
    struct rule_set *set = builder->set;
    size_t size = (size_t)builder->rules.count * sizeof(struct rule);
    remove_impossible(builder->budget, builder->rules.at, builder->rules.count);
    if (builder->budget->failed)
        return false;
    if (!(set->rules = arena_copy(&set->arena, builder->rules.at, size))) {
        work_fail_no_memory(builder->budget);
        return false;
    }
    set->n_rules = builder->rules.count;
    set->root = root;
    set->n_bytes += size;
    return set->rules[root].kind != KIND_NOTHING;
}
