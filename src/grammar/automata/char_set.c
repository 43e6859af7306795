#include "grammar/automata/char_set.h"

#include <stdlib.h>
#include <utf8proc.h>

void char_set_add(struct work_budget *budget, char_set *set, int32_t low, int32_t high)
{
    if (low > high)
        return;
    if (set->count > 0 && set->at[set->count - 1].high + 1 == low)
        set->at[set->count - 1].high = high;
    else
        (void)vector_push(budget, *set, (struct char_range){low, high});
}

static void add_ranges(struct work_budget *budget, char_set *set, const struct char_range *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++)
        char_set_add(budget, set, ranges[i].low, ranges[i].high);
}

void char_set_add_all(struct work_budget *budget, char_set *set, char_set more)
{
    if (work_spend(budget, more.count))
        add_ranges(budget, set, more.at, (size_t)more.count);
}

static void add_characters(struct work_budget *budget, char_set *set, int32_t low, int32_t high)
{
    char_set_add(budget, set, low, MIN(high, FIRST_SURROGATE - 1));
    char_set_add(budget, set, MAX(low, LAST_SURROGATE + 1), high);
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const struct char_range *)a)->low - ((const struct char_range *)b)->low;
}

char_set char_set_tidy(struct work_budget *budget, char_set set)
{
    char_set tidy = {0};
    if (set.count == 0 || !work_spend(budget, 8 * (int64_t)set.count))
        return tidy;
    qsort(set.at, (size_t)set.count, sizeof *set.at, compare_ranges);
    for (int32_t i = 0, unseen = 0; i < set.count; i++) {
        add_characters(budget, &tidy, MAX(set.at[i].low, unseen), set.at[i].high);
        unseen = MAX(unseen, set.at[i].high + 1);
    }
    return tidy;
}

char_set char_set_complement(struct work_budget *budget, char_set set)
{
    char_set tidy = char_set_tidy(budget, set), rest = {0};
    int32_t unseen = 0;
    for (int32_t i = 0; i < tidy.count; i++) {
        add_characters(budget, &rest, unseen, tidy.at[i].low - 1);
        unseen = tidy.at[i].high + 1;
    }
    add_characters(budget, &rest, unseen, LAST_CODE_POINT);
    return rest;
}

/* Whether a character that utf8proc knows is also known to Unicode 14, and so to Python 3.11. Nearly all later letters
 * and digits are outside the first plane. */
static bool is_settled(int32_t c)
{
    if (c > 0xffff)
        return c >= 0x1d400 && c <= 0x1d7ff;
    return c != 0x88f && c != 0xc5c && c != 0xcdc && c != 0x1c89 && c != 0x1c8a && c != 0xa7d2 && c != 0xa7d4 &&
           !(c >= 0xa7cb && c <= 0xa7cf) && !(c >= 0xa7da && c <= 0xa7f1);
}

static void add_by_category(struct work_budget *budget, char_set *set, char name, bool wide)
{
    for (int32_t c = 0x80; c < 0x20000; c++) {
        if (!wide && !is_settled(c))
            continue;
        utf8proc_category_t category = utf8proc_category(c);
        bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
        bool is_number = category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
        if ((name == 'd' ? category == UTF8PROC_CATEGORY_ND : is_letter || is_number) ||
            (wide && category == UTF8PROC_CATEGORY_CN))
            char_set_add(budget, set, c, c);
    }
    if (name == 'w') /* ideographs */
        char_set_add(budget, set, 0x20000, wide ? 0x3ffff : 0x2a6df);
    work_spend(budget, 0x20000);
}

static void add_spaces(struct work_budget *budget, char_set *set, enum class_meaning meaning, bool wide)
{
    static const struct char_range ascii[] = {{'\t', '\r'}, {' ', ' '}}, python[] = {{0x1c, 0x1f}, {0x85, 0x85}};
    static const struct char_range unicode[] = {{0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029},
                                                {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}};
    add_ranges(budget, set, ascii, COUNT_OF(ascii));
    if (meaning == CLASSES_ASCII)
        return;
    add_ranges(budget, set, unicode, COUNT_OF(unicode));
    if (meaning == CLASSES_PYTHON || wide)
        add_ranges(budget, set, python, COUNT_OF(python));
    if (meaning == CLASSES_PORTABLE && wide)
        char_set_add(budget, set, 0xfeff, 0xfeff);
}

char_set char_set_class(struct work_budget *budget, char name, enum class_meaning meaning, bool wide)
{
    static const struct char_range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    char_set set = {0};
    if (name == 's') {
        add_spaces(budget, &set, meaning, wide);
    } else {
        add_ranges(budget, &set, word, name == 'd' ? 1 : COUNT_OF(word));
        if (meaning == CLASSES_PYTHON || (meaning == CLASSES_PORTABLE && wide))
            add_by_category(budget, &set, name, wide);
    }
    return char_set_tidy(budget, set);
}

/* The other of a plain pair of cases, or the character itself. */
static int32_t other_case(int32_t c)
{
    int32_t lower = utf8proc_tolower(c), upper = utf8proc_toupper(c), other = lower != c ? lower : upper;
    bool is_pair = utf8proc_tolower(upper) == lower && utf8proc_toupper(lower) == upper;
    return is_pair && is_settled(c) && is_settled(other) ? other : c;
}

char_set char_set_fold_case(struct work_budget *budget, char_set set, enum class_meaning meaning, bool wide)
{
    /* Outside ASCII, these alone fold to ASCII letters. */
    static const struct char_range odd[][2] = {
        {{0x130, 0x131}, {'i', 'i'}}, {{0x17f, 0x17f}, {'s', 's'}}, {{0x212a, 0x212a}, {'k', 'k'}}};
    char_set folded = {0};
    char_set_add_all(budget, &folded, set);
    for (int32_t i = 0; i < set.count; i++) {
        struct char_range range = set.at[i];
        int32_t last = MIN(range.high, meaning == CLASSES_ASCII ? 0x7f : 0xffff);
        for (int32_t c = range.low; c <= last && work_spend(budget, 4); c++)
            if (other_case(c) != c)
                char_set_add(budget, &folded, other_case(c), other_case(c));
        if (!wide || meaning == CLASSES_ASCII)
            continue;
        if (range.high > 0x7f)
            char_set_add(budget, &folded, 0x80, LAST_CODE_POINT);
        for (size_t k = 0; k < COUNT_OF(odd); k++) {
            int32_t lower = odd[k][1].low, upper = lower - 'a' + 'A';
            if ((range.low <= odd[k][0].high && range.high >= odd[k][0].low) ||
                (range.low <= lower && range.high >= lower) || (range.low <= upper && range.high >= upper)) {
                add_ranges(budget, &folded, odd[k], 2);
                char_set_add(budget, &folded, upper, upper);
            }
        }
    }
    return char_set_tidy(budget, folded);
}
