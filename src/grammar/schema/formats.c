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

#define IPV4 OCTET "(\\." OCTET "){3}"
#define IPV6 "((" GROUP ":){7}" GROUP "|::" GROUPS(6) GAP(0, 5) GAP(1, 4) GAP(2, 3) LATE_GAPS ")"
#define IPV4_INTERFACE IPV4 "(/(3[0-2]|[12]?[0-9]))?"
#define IPV6_INTERFACE IPV6 "(/(12[0-8]|1[01][0-9]|[1-9]?[0-9]))?"

#define UUID(version) HEX "{8}-" HEX "{4}-" #version HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}"
#define SHORT "(?![a-zA-Z0-9-]{64})"
#define EMAIL "(?=[^@]{1,64}@)" ATOM "(\\." ATOM ")*@(" SHORT LABEL "\\.)+[a-zA-Z]{2,63}"
/* Hyphens in the third and fourth places mark Punycode, which validators go on to decode. */
#define HOST_LABEL "(?!..--)[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define PORT "([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
#define HOST_AND_PORT "((" LABEL "\\.)*[a-zA-Z](-?[a-zA-Z0-9])*|" IPV4 ")(:" PORT ")?"
#define USER "([a-zA-Z0-9._~-]+(:[a-zA-Z0-9._~-]+)?@)?"
/* With its padding, and with zeros in the bits that are left over. */
#define BASE64(digit) "(" digit "{4})*(" digit "[AQgw]==|" digit "{2}[AEIMQUYcgkosw048]=)?"
#define POINTER "(/([^~/]|~[01])*)*"

/* A network's address is 0 after its prefix. */
static void write_ipv4_network(struct buffer *regex)
{
    buffer_append_text(regex, IPV4 "(/32)?");
    for (int32_t length = 0; length < 32; length++) {
        buffer_printf(regex, "|(" OCTET "\\.){%d}(0", length / 8);
        for (int32_t step = 256 >> length % 8, octet = step; octet < 256; octet += step)
            buffer_printf(regex, "|%d", octet);
        buffer_printf(regex, ")(\\.0){%d}/%d", 3 - length / 8, length);
    }
}

/* The same, written as some groups and "::". A prefix may end inside the last of them, or anywhere after. */
static void write_ipv6_network(struct buffer *regex)
{
    static const char *const digits[] = {HEX, "[02468aceACE]", "[048cC]", "[08]"}; /* by their low bits that are 0 */
    buffer_append_text(regex, IPV6 "(/128)?");
    for (int32_t n_groups = 0; n_groups < 8; n_groups++) {
        if (n_groups > 0)
            buffer_printf(regex, "|(" GROUP ":){%d}(" GROUP "::/(128", n_groups - 1);
        else
            buffer_append_text(regex, "|(::/(128");
        for (int32_t length = 16 * n_groups; length < 128; length++)
            buffer_printf(regex, "|%d", length);
        buffer_append_text(regex, ")");
        for (int32_t n_zeros = 1; n_groups > 0 && n_zeros < 16; n_zeros++)
            buffer_printf(regex, "|(0|" HEX "{0,%d}%s0{%d})::/%d", 3 - n_zeros / 4, digits[n_zeros % 4], n_zeros / 4,
                          16 * n_groups - n_zeros);
        buffer_append_text(regex, ")");
    }
}

static void write_any_network(struct buffer *regex)
{
    write_ipv4_network(regex);
    buffer_append_text(regex, "|");
    write_ipv6_network(regex);
}

static const struct format formats[] = {
    {"date", .regex = DATE},
    {"time", .regex = TIME},
    {"date-time", .regex = DATE "T" TIME},
    {"duration", .regex = "P(" ONE_OR_MORE("Y", "M", "D") HOURS "?|" HOURS "|" SOME("W") ")"},
    {"uuid", .regex = HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
    {"email", .regex = EMAIL, .max_length = 254},
    {"hostname", .regex = HOST_LABEL "(\\." HOST_LABEL ")*", .max_length = 253},
    {"uri", .regex = "[a-zA-Z][a-zA-Z0-9+.-]*:" HIERARCHY "(\\?" QUERY ")?(#" QUERY ")?"},
    {"ipv4", .regex = IPV4},
    {"ipv6", .regex = IPV6},
    {"json-pointer", .regex = POINTER},

    /* Pydantic's own. */
    {"uuid1", .regex = UUID(1)},
    {"uuid2", .regex = UUID(2)},
    {"uuid3", .regex = UUID(3)},
    {"uuid4", .regex = UUID(4)},
    {"uuid5", .regex = UUID(5)},
    {"uuid6", .regex = UUID(6)},
    {"uuid7", .regex = UUID(7)},
    {"uuid8", .regex = UUID(8)},
    {"ipvanyaddress", .regex = IPV4 "|" IPV6},
    {"ipv4interface", .regex = IPV4_INTERFACE},
    {"ipv6interface", .regex = IPV6_INTERFACE},
    {"ipvanyinterface", .regex = IPV4_INTERFACE "|" IPV6_INTERFACE},
    {"ipv4network", .write = write_ipv4_network},
    {"ipv6network", .write = write_ipv6_network},
    {"ipvanynetwork", .write = write_any_network},
    {"base64", .regex = BASE64("[a-zA-Z0-9+/]")},
    {"base64url", .regex = BASE64("[a-zA-Z0-9_-]")},
    {"fraction", .regex = "-?[0-9]+(/[1-9][0-9]*|\\.[0-9]+)?", .max_length = 200},
    {"name-email", .regex = EMAIL "|[\\w'-]+( [\\w'-]+)* <" EMAIL ">", .max_length = 254},
    {"multi-host-uri", .regex = "[a-z][a-z0-9+]*://" USER HOST_AND_PORT "(," USER HOST_AND_PORT
                                ")*(/" URI_CHAR(":@/") "*(\\?" QUERY ")?)?"},
};

const struct format *format_find(struct str name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (str_equal(name, str_from(formats[i].name)))
            return &formats[i];
    return NULL;
}
