/* Python's full case mappings, made from utf8proc's one-to-one mappings and its case folding. */
#include <utf8proc.h>

#include "text/template/strings.h"
#include "text/utf8.h"

enum { CAPITAL_I_WITH_DOT = 0x130, COMBINING_DOT = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };

static bool is_cased(int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) || c == 0xaa || c == 0xba ||
           utf8proc_toupper(c) != c || utf8proc_tolower(c) != c;
}

static bool is_case_ignorable(int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_LM || category == UTF8PROC_CATEGORY_SK || c == '\'' || c == '.' || c == ':' ||
           c == 0xb7 || c == 0x387 || c == 0x2018 || c == 0x2019;
}

/* Whether the nearest character on one side of `at` that is not ignorable is cased. */
static bool has_cased_neighbour(struct run *run, struct str text, size_t at, enum side side)
{
    while (side == SIDE_LEFT ? at > 0 : tpl_next_char(text, at) < text.length) {
        tpl_spend(run, 1);
        at = side == SIDE_LEFT ? tpl_previous_char(text, at) : tpl_next_char(text, at);
        int32_t c = utf8_read(text, at).code_point;
        if (!is_case_ignorable(c))
            return is_cased(c);
    }
    return false;
}

/* These two write up to three code points, and return how many. */
static int lower(struct run *run, struct str text, size_t at, int32_t mapped[3])
{
    int32_t c = utf8_read(text, at).code_point;
    bool ends_word = c == CAPITAL_SIGMA && has_cased_neighbour(run, text, at, SIDE_LEFT) &&
                     !has_cased_neighbour(run, text, at, SIDE_RIGHT);
    mapped[0] = ends_word ? FINAL_SIGMA : utf8proc_tolower(c);
    mapped[1] = COMBINING_DOT;
    return c == CAPITAL_I_WITH_DOT ? 2 : 1;
}

static int upper(struct run *run, int32_t c, bool title, int32_t mapped[3])
{
    int unused = 0;
    int count = (int)utf8proc_decompose_char(c, mapped, 3, UTF8PROC_CASEFOLD, &unused);
    if (count < 2 || count > 3 || utf8proc_category(c) == UTF8PROC_CATEGORY_LU) {
        mapped[0] = title ? utf8proc_totitle(c) : utf8proc_toupper(c);
        return 1;
    }
    if (title && mapped[0] >= 0x80)
        tpl_fail(run, "the title case of U+%04X is not supported", (unsigned)c);
    for (int i = 0; i < (title ? 1 : count); i++)
        mapped[i] = utf8proc_toupper(mapped[i]);
    return count;
}

struct value tpl_change_case(struct run *run, struct value string, enum casing casing)
{
    struct value result = tpl_empty(VALUE_STRING);
    struct str text = string.text;
    bool starts_word = casing != CASE_LOWER;
    size_t context = 0; /* the filter lowers the rest of each word without seeing its first letter */
    for (size_t at = 0; at < text.length; at = tpl_next_char(text, at)) {
        int32_t c = utf8_read(text, at).code_point, mapped[3];
        int count = starts_word ? upper(run, c, casing == CASE_CAPITALIZE || casing == CASE_TITLE, mapped)
                                : lower(run, tpl_substring(string, context, text.length).text, at - context, mapped);
        for (int i = 0; i < count; i++)
            tpl_append_code_point(run, &result, mapped[i], tpl_is_untrusted_at(string, at));
        if (casing == CASE_JINJA_TITLE) {
            context = starts_word ? tpl_next_char(text, at) : context;
            starts_word = tpl_is_space(c) || (c > 0 && c < 0x80 && strchr("-({[<", c));
        } else {
            starts_word = casing == CASE_UPPER || (casing == CASE_TITLE && !is_cased(c));
        }
    }
    result.markup = string.markup && casing != CASE_JINJA_TITLE;
    return result;
}
