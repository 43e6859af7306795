#include "grammar/schema/formats.h"

/* Where validators disagree (year 0, leap seconds, quoted mailboxes), these take the side that all of them accept. */
#define YEAR "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define MONTH_AND_DAY "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" MONTH_AND_DAY "|([0-9]{2}" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](\\.[0-9]{1,9})?(Z|[+-]" CLOCK ")"

#define SOME(unit) "([0-9]{1,6}" unit ")"
#define ONE_OR_MORE(a, b, c) "(" SOME(a) SOME(b) "?" SOME(c) "?|" SOME(b) SOME(c) "?|" SOME(c) ")"
#define HOURS "(T" ONE_OR_MORE("H", "M", "S") ")"

#define HEX "[0-9a-fA-F]"
#define LABEL "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*"
#define ATOM "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
#define URI_CHAR(more) "([a-zA-Z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY "(" URI_CHAR(":") "*@)?" URI_CHAR("") "+(:[0-9]{1,5})?"
#define PATH URI_CHAR(":@") URI_CHAR(":@/") "*"
#define HIERARCHY "(//" AUTHORITY "(/" URI_CHAR(":@/") "*)?|(/|///)?" PATH ")"
#define QUERY URI_CHAR(":@/?") "*"

#define OCTET "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define GROUP HEX "{1,4}"
#define GROUPS(most_after_first) "(" GROUP "(:" GROUP "){0," #most_after_first "})?"
#define GAP(before, after) "|" GROUPS(before) "::" GROUPS(after)
#define LATE_GAPS GAP(3, 2) GAP(4, 1) GAP(5, 0) "|" GROUPS(6) "::"

static const struct {
    const char *name, *regex;
} formats[N_FORMATS] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" ONE_OR_MORE("Y", "M", "D") HOURS "?|" HOURS "|" SOME("W") ")"},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
    {"email", ATOM "(\\." ATOM ")*@(" LABEL "\\.)+[a-zA-Z]{2,}"},
    {"uri", "[a-zA-Z][a-zA-Z0-9+.-]*:" HIERARCHY "(\\?" QUERY ")?(#" QUERY ")?"},
    {"ipv4", OCTET "(\\." OCTET "){3}"},
    {"ipv6", "(" GROUP ":){7}" GROUP "|::" GROUPS(6) GAP(0, 5) GAP(1, 4) GAP(2, 3) LATE_GAPS},
};

int32_t format_find(struct str name)
{
    for (int32_t i = 0; i < N_FORMATS; i++)
        if (str_equal(name, str_from(formats[i].name)))
            return i;
    return -1;
}

const char *format_regex(int32_t format)
{
    return formats[format].regex;
}
