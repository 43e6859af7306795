/* PCRE2 has the tables, but no call to read them. So it is given every character in turn, and marks the runs that have
 * the property. A later Unicode may give any property to what is unassigned now, so that is wide and never narrow. */
#include "grammar/automata/properties.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>
#include <utf8proc.h>

enum { MAX_NAME_BYTES = 60, BLOCK_LENGTH = 0x800 };

/* ECMAScript's spellings of the general categories, which PCRE2 lacks. */
static const char *const long_names[][2] = {
    {"Letter", "L"},
    {"Cased_Letter", "Lc"},
    {"Uppercase_Letter", "Lu"},
    {"Lowercase_Letter", "Ll"},
    {"Titlecase_Letter", "Lt"},
    {"Modifier_Letter", "Lm"},
    {"Other_Letter", "Lo"},
    {"Mark", "M"},
    {"Nonspacing_Mark", "Mn"},
    {"Spacing_Mark", "Mc"},
    {"Enclosing_Mark", "Me"},
    {"Number", "N"},
    {"Decimal_Number", "Nd"},
    {"Letter_Number", "Nl"},
    {"Other_Number", "No"},
    {"Punctuation", "P"},
    {"Connector_Punctuation", "Pc"},
    {"Dash_Punctuation", "Pd"},
    {"Open_Punctuation", "Ps"},
    {"Close_Punctuation", "Pe"},
    {"Initial_Punctuation", "Pi"},
    {"Final_Punctuation", "Pf"},
    {"Other_Punctuation", "Po"},
    {"Symbol", "S"},
    {"Math_Symbol", "Sm"},
    {"Currency_Symbol", "Sc"},
    {"Modifier_Symbol", "Sk"},
    {"Other_Symbol", "So"},
    {"Separator", "Z"},
    {"Space_Separator", "Zs"},
    {"Line_Separator", "Zl"},
    {"Paragraph_Separator", "Zp"},
    {"Other", "C"},
    {"Control", "Cc"},
    {"Format", "Cf"},
    {"Private_Use", "Co"},
    {"Unassigned", "Cn"},
};

static const char *shorten(const char *name)
{
    static const char *const prefixes[] = {"General_Category=", "gc="};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            name += strlen(prefixes[i]);
    for (size_t i = 0; i < COUNT_OF(long_names); i++)
        if (strcmp(name, long_names[i][0]) == 0)
            return long_names[i][1];
    return name;
}

/* Matches a run of members, and captures the run of others after it. NULL if the name is unknown. */
static pcre2_code *compile_runs(struct work_budget *budget, const char *prefix, const char *name, bool wide)
{
    char class[2 * MAX_NAME_BYTES], pattern[5 * MAX_NAME_BYTES];
    snprintf(class, sizeof class, "\\%c{%s%s}\\p{Cn}", wide ? 'p' : 'P', prefix, name);
    snprintf(pattern, sizeof pattern, "[%s%s]*+([%s%s]*+)", wide ? "" : "^", class, wide ? "^" : "", class);
    int cause;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_ANCHORED, &cause, &offset, NULL);
    if (!code && cause == PCRE2_ERROR_HEAP_FAILED)
        work_fail_no_memory(budget);
    return code;
}

/* The characters are all of one length in UTF-8, so an offset gives a character. */
static void scan_block(struct work_budget *budget, const pcre2_code *code, pcre2_match_data *match,
                       struct char_range block, char_set *set)
{
    uint8_t text[4 * BLOCK_LENGTH];
    size_t length = 0, width = 1;
    for (int32_t c = block.low; c <= block.high; c++, length += width)
        width = (size_t)utf8proc_encode_char(c, text + length);
    for (size_t at = 0; at < length;) {
        if (pcre2_match(code, text, length, at, PCRE2_NO_UTF_CHECK, match, NULL) < 0) {
            work_fail_no_memory(budget);
            return;
        }
        const PCRE2_SIZE *others = pcre2_get_ovector_pointer(match) + 2;
        char_set_add(budget, set, block.low + (int32_t)(at / width), block.low + (int32_t)(others[0] / width) - 1);
        at = others[1];
    }
}

static char_set scan(struct work_budget *budget, const pcre2_code *code, bool wide)
{
    /* The rest is unassigned or private, and is left in doubt. */
    static const struct char_range scanned[] = {
        {0, 0x7f}, {0x80, 0x7ff}, {0x800, FIRST_SURROGATE - 1}, {LAST_SURROGATE + 1, 0x337ff}, {0xe0000, 0xe07ff}};
    char_set set = {0};
    pcre2_match_data *match = pcre2_match_data_create(2, NULL);
    if (!match)
        work_fail_no_memory(budget);
    for (size_t i = 0; i < COUNT_OF(scanned); i++) {
        int32_t last = scanned[i].high;
        for (int32_t low = scanned[i].low; low <= last && work_spend(budget, BLOCK_LENGTH); low += BLOCK_LENGTH)
            scan_block(budget, code, match, (struct char_range){low, MIN(low + BLOCK_LENGTH - 1, last)}, &set);
        if (wide)
            char_set_add(budget, &set, last + 1, i + 1 < COUNT_OF(scanned) ? scanned[i + 1].low - 1 : LAST_CODE_POINT);
    }
    pcre2_match_data_free(match);
    return char_set_tidy(budget, set);
}

static bool make_set(struct work_budget *budget, struct str name, bool wide, char_set *set)
{
    char text[MAX_NAME_BYTES + 1] = {0};
    for (size_t i = 0; i < name.length; i++) {
        unsigned char c = (unsigned char)name.data[i];
        if (i == MAX_NAME_BYTES || c == 0 || !(isalnum(c) || strchr("_= -&", c)))
            return false;
        text[i] = name.data[i];
    }
    /* A script's bare name means Script to some engines, and the larger Script_Extensions to others. */
    pcre2_code *code = wide ? NULL : compile_runs(budget, "sc=", shorten(text), wide);
    if (!code && !(code = compile_runs(budget, "", shorten(text), wide)))
        return false;
    *set = scan(budget, code, wide);
    pcre2_code_free(code);
    return true;
}

bool property_find(struct work_budget *budget, struct property_cache *cache, struct str name, bool wide, char_set *set)
{
    int32_t number = intern(budget, &cache->names, name.data, name.length);
    if (number == cache->sets.count)
        return make_set(budget, name, wide, set) && vector_push(budget, cache->sets, *set) && !budget->failed;
    if (!budget->failed)
        *set = cache->sets.at[number];
    return !budget->failed;
}
