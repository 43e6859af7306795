/* A recursive-descent parser of Python's syntax. Flags and classes are resolved here, so the tree holds only sets of
 * code points. After the first fault `peek` gives END_OF_SOURCE, which ends every loop, so callers need not check.
 *
 *     alternatives = item* ("|" item*)*
 *     item         = anchor | atom quantifier?
 *     atom         = "(" alternatives ")" | "[" members "]" | "." | escape | character
 */
#include "grammar/automata/regex_syntax.h"

#include <ctype.h>

#include "grammar/automata/properties.h"
#include "text/utf8.h"

enum { MAX_GROUP_DEPTH = 100, MAX_REPEAT = 1000000000, END_OF_SOURCE = -1, NOT_ONE_CHARACTER = -2 };

/* What a group restores when it closes. */
struct mode {
    enum class_meaning meaning;
    bool ignores_case, dot_is_all;
    bool wide; /* inside a negative look-around, where matching more is the safe side */
    int32_t depth;
};

struct parser {
    struct work_budget *budget;
    struct str source;
    size_t at;
    enum regex_use use;
    struct mode mode;
    char_set classes[3][3][2];           /* [name][meaning][wide], made on first use */
    struct property_cache properties[2]; /* [wide] */
};

static void *refuse(struct parser *parser, const char *what)
{
    work_fail(parser->budget, "the regular expression has %s, near character %zu", what,
              utf8_count((struct str){parser->source.data, parser->at}));
    return NULL;
}

static int32_t peek(const struct parser *parser)
{
    return parser->at < parser->source.length && !parser->budget->failed
               ? utf8_read(parser->source, parser->at).code_point
               : END_OF_SOURCE;
}

static int32_t take(struct parser *parser)
{
    int32_t c = peek(parser);
    if (c != END_OF_SOURCE)
        parser->at += (size_t)utf8_read(parser->source, parser->at).length;
    return c;
}

static bool skip(struct parser *parser, const char *text)
{
    size_t length = strlen(text);
    bool found =
        parser->source.length - parser->at >= length && !memcmp(parser->source.data + parser->at, text, length);
    parser->at += found ? length : 0;
    return found;
}

static bool is_among(int32_t c, const char *characters)
{
    return c > 0 && c < 0x80 && strchr(characters, c);
}

static struct regex_node *make(struct parser *parser, struct regex_node node)
{
    struct regex_node *made = work_alloc(parser->budget, 1, sizeof *made);
    if (made)
        *made = node;
    return made;
}

/* Reads up to `most` digits into `value`, which stops growing past MAX_REPEAT, and says how many there were. */
static int32_t read_digits(struct parser *parser, int32_t base, int32_t most, int32_t *value)
{
    int32_t n_digits = 0;
    for (; n_digits < most && is_among(peek(parser), "0123456789abcdefABCDEF"); n_digits++) {
        int32_t c = peek(parser), digit = c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10;
        if (digit >= base)
            break;
        *value = (int32_t)MIN((int64_t)*value * base + digit, MAX_REPEAT);
        parser->at++;
    }
    return n_digits;
}

static void add_class(struct parser *parser, char_set *set, int32_t letter, bool wide)
{
    char name = (char)(letter | 0x20);
    bool is_negated = name != letter;
    char_set *class = &parser->classes[name == 'd' ? 0 : name == 's' ? 1 : 2][parser->mode.meaning][wide != is_negated];
    if (class->count == 0)
        *class = char_set_class(parser->budget, name, parser->mode.meaning, wide != is_negated);
    char_set_add_all(parser->budget, set, is_negated ? char_set_complement(parser->budget, *class) : *class);
}

/* After \p or \P: a letter, or a name in braces. */
static void add_property(struct parser *parser, char_set *set, bool is_negated, bool wide)
{
    struct work_budget *budget = parser->budget;
    bool has_braces = skip(parser, "{");
    is_negated ^= has_braces && skip(parser, "^");
    size_t start = parser->at;
    do
        take(parser);
    while (has_braces && peek(parser) != END_OF_SOURCE && peek(parser) != '}');
    struct str name = {parser->source.data + start, parser->at - start};
    bool is_wide = wide != is_negated;
    char_set members = {0};
    if ((has_braces && !skip(parser, "}")) ||
        !property_find(budget, &parser->properties[is_wide], name, is_wide, &members))
        refuse(parser, "an unknown Unicode property");
    if (parser->mode.ignores_case && is_wide) /* some engines fold a property's members, and some do not */
        members = char_set_fold_case(budget, members, CLASSES_PYTHON, true);
    char_set_add_all(budget, set, is_negated ? char_set_complement(budget, members) : members);
}

static int32_t read_octal(struct parser *parser, int32_t first, bool is_in_brackets)
{
    int32_t value = first - '0', n_more = read_digits(parser, 8, 2, &value);
    if (first != '0' && !is_in_brackets && (n_more < 2 || first > '7'))
        refuse(parser, "a back-reference, which is not supported");
    else if (first > '7' || value > 0xff)
        refuse(parser, "a bad octal escape");
    return value;
}

/* After a backslash. Gives a character, or adds a class to `classes`. */
static int32_t read_escape(struct parser *parser, char_set *classes, bool wide, bool is_in_brackets)
{
    static const char letters[] = "abfnrtv", controls[] = "\a\b\f\n\r\t\v";
    int32_t c = take(parser), value = 0;
    if (is_among(c, "dswDSW")) {
        add_class(parser, classes, c, wide);
        return NOT_ONE_CHARACTER;
    }
    if (c == 'B' && !is_in_brackets) {
        refuse(parser, "a negated word boundary (\\B), which is not supported");
    } else if (is_among(c, letters)) {
        return controls[strchr(letters, c) - letters];
    } else if (is_among(c, "xuU")) {
        int32_t n_digits = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        if (read_digits(parser, 16, n_digits, &value) == n_digits && value <= LAST_CODE_POINT)
            return value;
        refuse(parser, "a bad \\x, \\u or \\U escape");
    } else if (is_among(c, "0123456789")) {
        return read_octal(parser, c, is_in_brackets);
    } else if (is_among(c, "pP")) {
        add_property(parser, classes, c == 'P', wide);
    } else if (c == 'N') {
        refuse(parser, "a character's name (\\N), which is not supported");
    } else if (c == END_OF_SOURCE || (c < 0x80 && isalpha(c))) {
        refuse(parser, "an unknown escape");
    } else {
        return c;
    }
    return NOT_ONE_CHARACTER;
}

/* Case folding applies to the characters that are spelt out, and not to the classes. */
static struct regex_node *make_set(struct parser *parser, char_set spelt, char_set classes, bool is_negated)
{
    struct work_budget *budget = parser->budget;
    if (parser->mode.ignores_case)
        spelt = char_set_fold_case(budget, spelt, parser->mode.meaning, parser->mode.wide != is_negated);
    char_set_add_all(budget, &spelt, classes);
    char_set set = is_negated ? char_set_complement(budget, spelt) : char_set_tidy(budget, spelt);
    return make(parser, (struct regex_node){.kind = REGEX_SET, .set = set});
}

static int32_t read_member(struct parser *parser, char_set *classes, bool wide)
{
    int32_t c = take(parser);
    if (c == END_OF_SOURCE)
        refuse(parser, "a [ that is never closed");
    return c == '\\' ? read_escape(parser, classes, wide, true) : c;
}

static struct regex_node *parse_brackets(struct parser *parser)
{
    char_set spelt = {0}, classes = {0};
    bool is_negated = skip(parser, "^"), wide = parser->mode.wide != is_negated;
    do {
        int32_t low = read_member(parser, &classes, wide), high = low;
        if (skip(parser, "-]")) {
            parser->at -= 2;
        } else if (skip(parser, "-")) {
            high = read_member(parser, &classes, wide);
            if (low < 0 || high < low)
                return refuse(parser, "a bad range of characters");
        }
        if (low >= 0)
            char_set_add(parser->budget, &spelt, low, high);
    } while (!parser->budget->failed && !skip(parser, "]"));
    return make_set(parser, spelt, classes, is_negated);
}

static struct regex_node *parse_dot(struct parser *parser)
{
    char_set breaks = {0};
    if (!parser->mode.dot_is_all)
        char_set_add(parser->budget, &breaks, '\n', '\n');
    if (!parser->mode.dot_is_all && parser->use != REGEX_WHOLE && !parser->mode.wide) {
        char_set_add(parser->budget, &breaks, '\r', '\r');
        char_set_add(parser->budget, &breaks, 0x2028, 0x2029);
    }
    return make_set(parser, (char_set){0}, breaks, true);
}

static void read_flags(struct parser *parser)
{
    for (bool is_on = true; is_among(peek(parser), "aiLmsux-");) {
        int32_t flag = take(parser);
        if (flag == '-')
            is_on = false;
        else if (flag == 'i')
            parser->mode.ignores_case = is_on;
        else if (flag == 's')
            parser->mode.dot_is_all = is_on;
        else if (is_on && (flag == 'a' || flag == 'u'))
            parser->mode.meaning = flag == 'a' ? CLASSES_ASCII : CLASSES_PYTHON;
        else
            refuse(parser, "a flag other than a, i, s and u, which is not supported");
    }
}

/* After "(?". */
static enum regex_kind read_extension(struct parser *parser)
{
    if (skip(parser, "="))
        return REGEX_AHEAD;
    if (skip(parser, "!"))
        return REGEX_NOT_AHEAD;
    if (skip(parser, "<="))
        return REGEX_BEHIND;
    if (skip(parser, "<!"))
        return REGEX_NOT_BEHIND;
    if (skip(parser, "P=") || skip(parser, "(")) {
        refuse(parser, "a back-reference, which is not supported");
    } else if (skip(parser, ">")) {
        refuse(parser, "an atomic group, which is not supported");
    } else if (skip(parser, "P<") || skip(parser, "<")) {
        while (peek(parser) >= 0x80 || peek(parser) == '_' || isalnum(peek(parser)))
            take(parser);
        if (!skip(parser, ">"))
            refuse(parser, "a bad group name");
    } else {
        read_flags(parser);
        if (!skip(parser, ":"))
            refuse(parser, "an unknown kind of group, or flags that are not at its start");
    }
    return REGEX_SEQUENCE;
}

static struct regex_node *parse_alternatives(struct parser *parser);

static struct regex_node *parse_group(struct parser *parser)
{
    struct mode outer = parser->mode;
    if (++parser->mode.depth > MAX_GROUP_DEPTH)
        return refuse(parser, "groups nested too deeply");
    enum regex_kind kind = skip(parser, "?") ? read_extension(parser) : REGEX_SEQUENCE;
    parser->mode.wide ^= kind == REGEX_NOT_AHEAD || kind == REGEX_NOT_BEHIND;
    const struct regex_node *body = parse_alternatives(parser);
    parser->mode = outer;
    if (!skip(parser, ")"))
        return refuse(parser, "a ( that is never closed");
    return make(parser, (struct regex_node){.kind = kind, .last_child = body});
}

/* A brace that does not begin a well-formed count is a plain character. */
static bool read_quantifier(struct parser *parser, struct regex_node *repeat)
{
    *repeat = (struct regex_node){.kind = REGEX_REPEAT};
    size_t start = parser->at;
    int32_t c = take(parser);
    if (is_among(c, "*+?")) {
        repeat->min = c == '+';
        repeat->max = c == '?' ? 1 : -1;
        return true;
    }
    if (c == '{' && peek(parser) != '}') {
        read_digits(parser, 10, INT32_MAX, &repeat->min);
        if (!skip(parser, ","))
            repeat->max = repeat->min;
        else if (read_digits(parser, 10, INT32_MAX, &repeat->max) == 0)
            repeat->max = -1;
        if (skip(parser, "}"))
            return true;
    }
    parser->at = start;
    return false;
}

static struct regex_node *parse_atom(struct parser *parser)
{
    struct regex_node unused;
    if (read_quantifier(parser, &unused))
        return refuse(parser, "a quantifier with nothing to repeat");
    if (skip(parser, "("))
        return parse_group(parser);
    if (skip(parser, "["))
        return parse_brackets(parser);
    if (skip(parser, "."))
        return parse_dot(parser);
    char_set spelt = {0}, classes = {0};
    int32_t c = take(parser);
    if (c == '\\')
        c = read_escape(parser, &classes, parser->mode.wide, false);
    if (c >= 0)
        char_set_add(parser->budget, &spelt, c, c);
    return make_set(parser, spelt, classes, false);
}

static struct regex_node *parse_word_boundary(struct parser *parser)
{
    struct str source = parser->source;
    size_t at = parser->at;
    parser->source = str_from("(?<=\\w)(?!\\w)|(?<!\\w)(?=\\w)");
    parser->at = 0;
    struct regex_node *boundary = parse_alternatives(parser);
    parser->source = source;
    parser->at = at;
    return boundary;
}

static struct regex_node *parse_item(struct parser *parser)
{
    if (skip(parser, "\\b"))
        return parse_word_boundary(parser);
    if (skip(parser, "^") || skip(parser, "\\A"))
        return make(parser, (struct regex_node){.kind = REGEX_START});
    if (skip(parser, "$"))
        return make(parser, (struct regex_node){.kind = parser->mode.wide ? REGEX_LINE_END : REGEX_END});
    if (skip(parser, "\\Z") || skip(parser, "\\z"))
        return make(parser, (struct regex_node){.kind = REGEX_END});
    struct regex_node repeat, *atom = parse_atom(parser);
    if (!read_quantifier(parser, &repeat))
        return atom;
    if (repeat.max >= 0 && repeat.max < repeat.min)
        return refuse(parser, "a count whose minimum exceeds its maximum");
    if (!skip(parser, "?") && skip(parser, "+"))
        return refuse(parser, "a possessive quantifier, which is not supported");
    repeat.last_child = atom;
    return make(parser, repeat);
}

static void adopt(struct regex_node *parent, struct regex_node *child)
{
    if (parent && child) {
        child->previous = parent->last_child;
        parent->last_child = child;
    }
}

static struct regex_node *parse_alternatives(struct parser *parser)
{
    struct regex_node *alternatives = make(parser, (struct regex_node){.kind = REGEX_ALTERNATIVES});
    do {
        struct regex_node *sequence = make(parser, (struct regex_node){.kind = REGEX_SEQUENCE});
        while (peek(parser) != END_OF_SOURCE && !is_among(peek(parser), "|)"))
            adopt(sequence, parse_item(parser));
        adopt(alternatives, sequence);
    } while (!parser->budget->failed && skip(parser, "|"));
    return alternatives;
}

const struct regex_node *regex_parse(struct work_budget *budget, struct str source, enum regex_use use)
{
    struct mode plain = {.meaning = use == REGEX_WHOLE ? CLASSES_PYTHON : CLASSES_PORTABLE,
                         .wide = use == REGEX_WIDE_PATTERN};
    struct parser parser = {.budget = budget, .source = source, .use = use, .mode = plain};
    if (skip(&parser, "(?")) {
        read_flags(&parser);
        if (parser.at == 2 || !skip(&parser, ")")) {
            parser.at = 0;
            parser.mode = plain;
        }
    }
    const struct regex_node *tree = parse_alternatives(&parser);
    if (peek(&parser) != END_OF_SOURCE)
        refuse(&parser, "a ) that was never opened");
    return budget->failed ? NULL : tree;
}
