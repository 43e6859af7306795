/* Rules for strings, numbers, booleans and null. */
#include "grammar/schema/translation.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "grammar/schema/formats.h"

enum { NUMBER_SIZE = 32 };

static const struct automaton *compile_format(struct translation *translation, const struct format *format)
{
    if (format->regex)
        return schema_graph_regex(&translation->graph, str_from(format->regex), REGEX_WHOLE);
    struct buffer regex = {0};
    format->write(&regex);
    if (regex.failed)
        work_fail_no_memory(translation->budget);
    work_spend(translation->budget, 4 * (int64_t)regex.length);
    const struct automaton *automaton = schema_graph_regex(&translation->graph, buffer_str(&regex), REGEX_WHOLE);
    buffer_free(&regex);
    return automaton;
}

static const struct automaton *restrict_to(struct translation *translation, const struct automaton *strings,
                                           const struct automaton *other)
{
    return strings == translation->anything ? other
                                            : automaton_combine(translation->budget, strings, AUTOMATON_BOTH, other);
}

typedef VECTOR(const json_t *) value_list;

/* The scalars that the value must not be. */
static value_list list_excluded(struct schema_graph *graph, int_vector terms)
{
    value_list excluded = {0};
    for (int32_t i = 0; i < terms.count; i++) {
        const json_t *json = term_part(graph, terms.at[i]).json;
        if (term_kind(terms.at[i]) == TERM_UNEQUAL)
            (void)vector_push(graph->budget, excluded, json);
        for (size_t k = 0; term_kind(terms.at[i]) == TERM_UNLISTED && k < json_array_size(json); k++)
            (void)vector_push(graph->budget, excluded, json_array_get(json, k));
    }
    return excluded;
}

static const struct automaton *unlisted_strings(struct translation *translation, int_vector terms)
{
    struct work_budget *budget = translation->budget;
    value_list excluded = list_excluded(&translation->graph, terms);
    str_vector texts = {0};
    for (int32_t i = 0; i < excluded.count; i++)
        if (json_is_string(excluded.at[i]))
            (void)vector_push(budget, texts, json_to_str(excluded.at[i]));
    if (texts.count == 0)
        return translation->anything;
    return automaton_combine(budget, translation->anything, AUTOMATON_FIRST_ONLY,
                             automaton_of_texts(budget, texts.at, texts.count));
}

const struct automaton *translate_strings(struct translation *translation, int_vector terms, struct facts *facts)
{
    struct schema_graph *graph = &translation->graph;
    struct work_budget *budget = translation->budget;
    const struct automaton *strings;
    struct candidates candidates = terms_candidates(graph, terms);
    if (candidates.position >= 0) {
        str_vector texts = {0};
        for (size_t i = 0; i < candidates.count && !budget->failed; i++)
            if (json_is_string(candidate_at(candidates, i)) &&
                terms_admit(graph, terms, facts, candidate_at(candidates, i)))
                (void)vector_push(budget, texts, json_to_str(candidate_at(candidates, i)));
        strings = automaton_of_texts(budget, texts.at, texts.count);
    } else {
        strings = unlisted_strings(translation, terms);
    }
    for (int32_t i = 0; i < terms.count && !budget->failed; i++) {
        const json_t *pattern = term_keyword(graph, terms.at[i], "pattern");
        const struct format *format = format_find(json_to_str(term_keyword(graph, terms.at[i], "format")));
        const struct claim *claim = term_claim(graph, terms.at[i]);
        if (claim && claim->kind == CLAIM_NO_MATCH)
            strings = automaton_combine(budget, strings, AUTOMATON_FIRST_ONLY,
                                        schema_graph_regex(graph, json_to_str(claim->json), REGEX_WIDE_PATTERN));
        if (format)
            strings = restrict_to(translation, strings, compile_format(translation, format));
        if (format && format->max_length > 0)
            facts->length.max = MIN(facts->length.max, format->max_length);
        if (pattern)
            strings = restrict_to(translation, strings,
                                  schema_graph_regex(&translation->graph, json_to_str(pattern), REGEX_PATTERN));
        if (pattern && budget->failed)
            error_prepend(budget->error, "'pattern' at %s", term_part(graph, terms.at[i]).path);
    }
    if (translation->syntax && translation->syntax->strings)
        strings = restrict_to(translation, strings, syntax_texts(translation, translation->syntax->strings));
    return budget->failed ? NULL : strings;
}

/* A bare string must not look like a value of another type that its reader expects, unless any value will do. */
static int32_t translate_raw_string(struct translation *translation, int_vector terms, const struct automaton *strings,
                                    struct limits length)
{
    static const struct {
        unsigned type;
        const char *pattern;
    } lookalikes[] = {
        {TYPE_NULL, "\\s*(?:null|None)\\s*"},
        {TYPE_BOOLEAN, "\\s*(?:[tT]rue|[fF]alse)\\s*"},
        {TYPE_INTEGER, "\\s*-?(?:0|[1-9][0-9]*)(?:\\.[0-9]+)?(?:[eE][+\\-]?[0-9]+)?\\s*"},
        {TYPE_ARRAY, "\\s*\\[[\\s\\S]*\\]\\s*"},
        {TYPE_OBJECT, "\\s*\\{[\\s\\S]*\\}\\s*"},
    };
    for (size_t i = 0; i < COUNT_OF(lookalikes) && terms.count > 0; i++)
        if (translation->position.types & lookalikes[i].type)
            strings = automaton_combine(
                translation->budget, strings, AUTOMATON_FIRST_ONLY,
                schema_graph_regex(&translation->graph, str_from(lookalikes[i].pattern), REGEX_WHOLE));
    struct rule_builder *builder = translation->builder;
    return RULE_CHAIN(builder, translation->syntax->before_string, rule_text(builder, strings, length, SPELT_RAW),
                      translation->syntax->after_string);
}

int32_t translate_string(struct translation *translation, int_vector terms, struct facts facts)
{
    const struct automaton *strings = translate_strings(translation, terms, &facts);
    if (is_respelt(translation, POSITION_MEMBER))
        return translate_raw_string(translation, terms, strings, facts.length);
    bool is_free = strings == translation->anything;
    int32_t text = is_free && facts.length.min == 0 && facts.length.max == NO_LIMIT
                       ? translation->any_string
                       : rule_text(translation->builder, strings, facts.length, is_free ? SPELT_JSON : SPELT_PLAINLY);
    return rule_sequence(translation->builder, translation->quote, text);
}

/* An integer beyond int64_t was rounded when it was read, so such a bound moves inwards. */
static void allow_for_rounding(struct number_bound *bound, int32_t side)
{
    if (isfinite(bound->value) && (bound->value >= 0x1p63L || bound->value < -0x1p63L))
        bound->value = nextafter((double)bound->value, side * HUGE_VAL);
}

/* `side` is 1 to take in only what surely equals the value, and -1 for all that might. */
static const struct automaton *spellings_of(struct work_budget *budget, const json_t *value, int32_t side,
                                            enum number_style style)
{
    struct number_range range = {.low.value = json_exact_number(value), .high.value = json_exact_number(value)};
    allow_for_rounding(&range.low, side);
    allow_for_rounding(&range.high, -side);
    return automaton_of_numbers(budget, &range, style);
}

static const struct automaton *listed_numbers(struct translation *translation, int_vector terms,
                                              const struct facts *facts, enum number_style style)
{
    struct work_budget *budget = translation->budget;
    struct candidates candidates = terms_candidates(&translation->graph, terms);
    const struct automaton *numbers = automaton_of_texts(budget, NULL, 0);
    for (size_t i = 0; i < candidates.count && (style != NUMBERS_POINTED || !facts->numbers.only_integers); i++) {
        const json_t *value = candidate_at(candidates, i);
        if (json_is_number(value) && terms_admit(&translation->graph, terms, facts, value))
            numbers = automaton_combine(budget, numbers, AUTOMATON_EITHER, spellings_of(budget, value, 1, style));
    }
    return numbers;
}

const struct automaton *translate_plain_numbers(struct translation *translation, int_vector terms,
                                                const struct facts *facts, enum number_style style)
{
    struct schema_graph *graph = &translation->graph;
    struct work_budget *budget = translation->budget;
    if (terms_candidates(graph, terms).position >= 0)
        return listed_numbers(translation, terms, facts, style);
    struct number_range range = facts->numbers;
    allow_for_rounding(&range.low, 1);
    allow_for_rounding(&range.high, -1);
    const struct automaton *numbers = automaton_of_numbers(budget, &range, style);
    struct divisor divisor = {.units = 1};
    if (!(facts->types & TYPE_INTEGER))
        numbers = automaton_combine(budget, numbers, AUTOMATON_FIRST_ONLY, automaton_of_multiples(budget, divisor));
    for (int32_t i = 0; i < terms.count; i++) {
        const struct claim *claim = term_claim(graph, terms.at[i]);
        if (!claim || claim->kind != CLAIM_NO_MULTIPLE || !divisor_read(json_exact_number(claim->json), &divisor))
            continue;
        numbers = automaton_combine(budget, numbers, AUTOMATON_FIRST_ONLY, automaton_of_multiples(budget, divisor));
        if (json_is_real(claim->json)) /* a validator that divides doubles would take any long number for a multiple */
            numbers = automaton_limit_length(budget, numbers, (struct limits){0, DBL_DIG - divisor.n_decimals});
    }
    value_list excluded = list_excluded(graph, terms);
    for (int32_t i = 0; i < excluded.count && !budget->failed; i++)
        if (json_is_number(excluded.at[i]))
            numbers = automaton_combine(budget, numbers, AUTOMATON_FIRST_ONLY,
                                        spellings_of(budget, excluded.at[i], -1, NUMBERS_PLAIN));
    return numbers;
}

/* Whether a range of doubles cannot say which numbers the terms allow. */
static bool needs_plain_numbers(struct schema_graph *graph, int_vector terms, const struct facts *facts)
{
    bool needs = !(facts->types & TYPE_INTEGER) || facts->numbers.multiple_of.n_decimals > 0;
    value_list excluded = list_excluded(graph, terms);
    for (int32_t i = 0; i < excluded.count; i++)
        needs |= json_is_number(excluded.at[i]);
    for (int32_t i = 0; i < terms.count; i++)
        needs |= term_claim(graph, terms.at[i]) && term_claim(graph, terms.at[i])->kind == CLAIM_NO_MULTIPLE;
    return needs;
}

static int32_t translate_numbers(struct translation *translation, int_vector terms, const struct facts *facts)
{
    struct work_budget *budget = translation->budget;
    struct number_range range = facts->numbers;
    if (needs_plain_numbers(&translation->graph, terms, facts))
        return rule_text(translation->builder, translate_plain_numbers(translation, terms, facts, NUMBERS_PLAIN),
                         (struct limits){0, range.only_integers ? MAX_NUMBER_LENGTH : MAX_PLAIN_LENGTH}, SPELT_RAW);
    allow_for_rounding(&range.low, 1);
    allow_for_rounding(&range.high, -1);
    char key[160];
    snprintf(key, sizeof key, "%La %d %La %d %lld %d", range.low.value, range.low.is_exclusive, range.high.value,
             range.high.is_exclusive, (long long)range.multiple_of.units, range.only_integers);
    int32_t number = intern(budget, &translation->number_ranges, key, strlen(key));
    if (number == translation->rule_of_range.count) {
        int32_t rule = rule_text(translation->builder, automaton_of_numbers(budget, &range, NUMBERS_ANY),
                                 (struct limits){0, MAX_NUMBER_LENGTH}, SPELT_RAW);
        (void)vector_push(budget, translation->rule_of_range, rule);
    }
    return budget->failed ? RULE_NOTHING : translation->rule_of_range.at[number];
}

static void add_spellings(struct translation *translation, str_vector *words, const json_t *value)
{
    static const char *const spellings[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
    struct work_budget *budget = translation->budget;
    if (!json_is_number(value)) {
        const char *const *both = spellings[json_is_true(value) + 2 * json_is_false(value)];
        (void)vector_push(budget, *words, str_from(both[0]));
        if (translation->syntax)
            (void)vector_push(budget, *words, str_from(both[1]));
        return;
    }
    int64_t integer;
    char *whole = work_alloc(budget, 2, NUMBER_SIZE);
    if (json_is_real(value) && fabs(json_real_value(value)) >= 0x1p63)
        work_fail(budget, "'enum' and 'const' cannot hold a number as large as %g exactly", json_real_value(value));
    if (!whole || !work_spend(budget, 256))
        return;
    if (json_to_integer(value, &integer)) {
        snprintf(whole, NUMBER_SIZE, "%lld", (long long)integer);
        (void)vector_push(budget, *words, str_from(whole));
    }
    if (json_is_real(value)) {
        spell_double(json_real_value(value), whole + NUMBER_SIZE);
        (void)vector_push(budget, *words, str_from(whole + NUMBER_SIZE));
    }
}

/* Null, booleans, and the numbers that are listed. */
static int32_t translate_words(struct translation *translation, int_vector terms, const struct facts *facts,
                               struct candidates candidates)
{
    const json_t *unlisted[] = {json_null(), json_true(), json_false()};
    str_vector words = {0};
    for (size_t i = 0; i < (candidates.position < 0 ? COUNT_OF(unlisted) : candidates.count); i++) {
        const json_t *value = candidates.position < 0 ? unlisted[i] : candidate_at(candidates, i);
        if (json_is_scalar(value) && !json_is_string(value) && terms_admit(&translation->graph, terms, facts, value))
            add_spellings(translation, &words, value);
    }
    if (words.count == 0)
        return RULE_NOTHING;
    return rule_text(translation->builder, automaton_of_texts(translation->budget, words.at, words.count), ANY_LENGTH,
                     SPELT_RAW);
}

int32_t translate_scalars(struct translation *translation, int_vector terms, const struct facts *facts)
{
    struct candidates candidates = terms_candidates(&translation->graph, terms);
    int32_t rule = translate_words(translation, terms, facts, candidates);
    if (!(facts->types & TYPE_NUMBER) || candidates.position >= 0 || translation->budget->failed)
        return rule;
    rule = rule_either(translation->builder, rule, translate_numbers(translation, terms, facts));
    if (translation->budget->failed && facts->numbers.multiple_of.units > 0)
        error_prepend(translation->budget->error, "'multipleOf' at %s",
                      term_part(&translation->graph, terms.at[0]).path);
    return rule;
}
