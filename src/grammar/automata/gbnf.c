/* A recursive-descent parser that makes rules as it reads. After the first fault `peek` gives END_OF_SOURCE, which
 * ends every loop, so callers need not check.
 *
 *     grammar      = (name "::=" alternatives)*
 *     alternatives = item* ("|" item*)*
 *     item         = (literal | class | "." | name | "(" alternatives ")") quantifier*
 *
 * A definition ends where the next begins, so line breaks are mere space. The matcher cannot run a rule that reaches
 * itself without reading. The plain case, `a ::= a x | y`, becomes `a ::= y x*`; the search at the end of the file
 * refuses any other, and ranks the rules for the matcher. */
#include "grammar/automata/gbnf.h"

#include <ctype.h>
#include <stdio.h>

#include "text/utf8.h"

enum { MAX_NESTING = 256, MAX_COUNT = 1000000000, END_OF_SOURCE = -1, NO_SYMBOL = -1 };

enum { TERMINAL_LITERAL, TERMINAL_CLASS, N_TERMINAL_KINDS };

struct symbol {
    int32_t rule;
    bool is_defined;
    size_t at; /* of its definition, or until then of its first use */
};

struct parser {
    struct work_budget *budget;
    struct rule_builder *builder;
    struct str source;
    size_t at;
    int32_t depth;
    struct intern_table names;
    VECTOR(struct symbol) symbols;
    /* Equal terminals are one rule, so that the matcher reads them once. */
    struct intern_table terminals[N_TERMINAL_KINDS];
    int_vector rule_of_terminal[N_TERMINAL_KINDS];
};

static void refuse_at(struct parser *parser, size_t at, const char *what)
{
    if (parser->budget->failed)
        return;
    size_t line = 1, start = 0;
    for (size_t i = 0; i < at; i++) {
        const char *c = parser->source.data + i;
        if (*c == '\n' || (*c == '\r' && (i + 1 == parser->source.length || c[1] != '\n'))) {
            line++;
            start = i + 1;
        }
    }
    size_t column = utf8_count((struct str){parser->source.data + start, at - start}) + 1;
    work_fail(parser->budget, "the grammar has %s, at line %zu, column %zu", what, line, column);
}

/* `what` is followed by the symbol's name. */
static void refuse_symbol(struct parser *parser, int32_t symbol, size_t at, const char *what)
{
    const struct interned *name = &parser->names.keys.at[symbol];
    char text[160];
    snprintf(text, sizeof text, "%s '%.*s'", what, (int)MIN(name->size, 60), (const char *)name->data);
    refuse_at(parser, at, text);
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

static bool looks_at(const struct parser *parser, const char *text)
{
    return parser->source.length - parser->at >= strlen(text) && !parser->budget->failed &&
           memcmp(parser->source.data + parser->at, text, strlen(text)) == 0;
}

static bool next_is_among(const struct parser *parser, const char *characters)
{
    int32_t c = peek(parser);
    return c > 0 && c < 0x80 && strchr(characters, c);
}

static void skip_space(struct parser *parser)
{
    for (bool is_comment = false; peek(parser) != END_OF_SOURCE; take(parser)) {
        is_comment = peek(parser) == '#' || (is_comment && !next_is_among(parser, "\r\n"));
        if (!is_comment && !next_is_among(parser, " \t\r\n"))
            return;
    }
}

/* Passes a mark, if it comes next, and the space after it. */
static bool skip_mark(struct parser *parser, const char *mark)
{
    if (!looks_at(parser, mark))
        return false;
    parser->at += strlen(mark);
    skip_space(parser);
    return true;
}

/* Empty if no name comes next. */
static struct str read_name(struct parser *parser)
{
    size_t start = parser->at;
    while (next_is_among(parser, "-_") || (peek(parser) > 0 && peek(parser) < 0x80 && isalnum(peek(parser))))
        parser->at++;
    struct str name = {parser->source.data + start, parser->at - start};
    skip_space(parser);
    return name;
}

/* NO_SYMBOL once the budget has failed. */
static int32_t find_symbol(struct parser *parser, struct str name)
{
    int32_t number = intern(parser->budget, &parser->names, name.data, name.length);
    if (number == parser->symbols.count) {
        struct symbol symbol = {.rule = rule_declare(parser->builder), .at = (size_t)(name.data - parser->source.data)};
        (void)vector_push(parser->budget, parser->symbols, symbol);
    }
    return parser->budget->failed ? NO_SYMBOL : number;
}

/* One character of a literal or a class, which may be escaped. */
static int32_t read_character(struct parser *parser)
{
    static const char letters[] = "abefnrtv0", controls[] = "\a\b\033\f\n\r\t\v";
    size_t start = parser->at;
    int32_t c = take(parser);
    if (c != '\\')
        return c;
    if (next_is_among(parser, letters))
        return controls[strchr(letters, take(parser)) - letters];
    if (!next_is_among(parser, "xuU")) {
        if ((c = take(parser)) < 0 || c >= 0x80 || !ispunct(c))
            refuse_at(parser, start, "an unknown escape");
        return c;
    }
    c = take(parser);
    int64_t value = 0;
    int32_t n_left = c == 'x' ? 2 : c == 'u' ? 4 : 8;
    for (; n_left > 0 && next_is_among(parser, "0123456789abcdefABCDEF"); n_left--) {
        c = take(parser);
        value = value * 16 + (c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10);
    }
    if (n_left > 0 || value > LAST_CODE_POINT)
        refuse_at(parser, start, "a bad \\x, \\u or \\U escape");
    return (int32_t)MIN(value, LAST_CODE_POINT);
}

/* In the budget's arena. */
static struct str read_literal(struct parser *parser)
{
    struct buffer text = {0};
    size_t start = parser->at++;
    while (peek(parser) != END_OF_SOURCE && peek(parser) != '"') {
        size_t at = parser->at;
        int32_t c = read_character(parser);
        if (c >= FIRST_SURROGATE && c <= LAST_SURROGATE)
            refuse_at(parser, at, "a surrogate, where \\U and the whole character's number are needed");
        else if (c >= 0)
            utf8_append_code_point(&text, c);
    }
    if (!skip_mark(parser, "\""))
        refuse_at(parser, start, "a \" that is never closed");
    if (text.failed)
        work_fail_no_memory(parser->budget);
    char *kept = work_alloc(parser->budget, text.length + 1, 1);
    struct str literal =
        kept ? (struct str){memcpy(kept, buffer_str(&text).data, text.length), text.length} : str_from("");
    buffer_free(&text);
    return literal;
}

static char_set read_class(struct parser *parser)
{
    char_set set = {0};
    if (skip_mark(parser, "."))
        return char_set_complement(parser->budget, set);
    size_t start = parser->at++;
    bool is_negated = peek(parser) == '^';
    parser->at += is_negated;
    while (peek(parser) != END_OF_SOURCE && peek(parser) != ']') {
        size_t at = parser->at;
        int32_t low = read_character(parser), high = low;
        if (looks_at(parser, "-") && !looks_at(parser, "-]")) {
            parser->at++;
            high = read_character(parser);
        }
        if (high >= low)
            char_set_add(parser->budget, &set, low, high);
        else if (high != END_OF_SOURCE)
            refuse_at(parser, at, "a range of characters that runs backwards");
    }
    if (!skip_mark(parser, "]"))
        refuse_at(parser, start, "a [ that is never closed");
    if (set.count == 0)
        refuse_at(parser, start, "an empty class of characters");
    return is_negated ? char_set_complement(parser->budget, set) : char_set_tidy(parser->budget, set);
}

/* -1 if no digit comes next. */
static int32_t read_count(struct parser *parser)
{
    size_t start = parser->at;
    int64_t count = -1;
    while (next_is_among(parser, "0123456789"))
        if ((count = MAX(count, 0) * 10 + take(parser) - '0') > MAX_COUNT)
            refuse_at(parser, start, "a count above 1000000000");
    skip_space(parser);
    return (int32_t)MIN(count, MAX_COUNT);
}

/* False if none comes next. */
static bool read_quantifier(struct parser *parser, struct limits *times)
{
    size_t start = parser->at;
    if (next_is_among(parser, "*+?")) {
        int32_t c = take(parser);
        *times = (struct limits){c == '+', c == '?' ? 1 : NO_LIMIT};
        skip_space(parser);
        return true;
    }
    if (!skip_mark(parser, "{"))
        return false;
    int32_t min = read_count(parser), max = skip_mark(parser, ",") ? read_count(parser) : min;
    *times = (struct limits){MAX(min, 0), max < 0 ? NO_LIMIT : max};
    if (min < 0 || !skip_mark(parser, "}"))
        refuse_at(parser, start, "a count that is not {m}, {m,} or {m,n}");
    if (times->min > times->max)
        refuse_at(parser, start, "a count whose minimum exceeds its maximum");
    return true;
}

static int32_t rule_of_literal(struct parser *parser, struct str text)
{
    if (text.length == 0)
        return RULE_EMPTY;
    struct work_budget *budget = parser->budget;
    int_vector *rules = &parser->rule_of_terminal[TERMINAL_LITERAL];
    int32_t number = intern(budget, &parser->terminals[TERMINAL_LITERAL], text.data, text.length);
    if (number == rules->count)
        (void)vector_push(budget, *rules,
                          rule_spellable(parser->builder, automaton_of_texts(budget, &text, 1), ANY_LENGTH));
    return budget->failed ? RULE_NOTHING : rules->at[number];
}

/* A class and its quantifier are one terminal. */
static int32_t parse_class(struct parser *parser)
{
    struct work_budget *budget = parser->budget;
    char_set set = read_class(parser), key = {0};
    struct limits times = {1, 1};
    read_quantifier(parser, &times);
    char_set_add_all(budget, &key, set);
    if (!vector_push(budget, key, (struct char_range){times.min, times.max}))
        return RULE_NOTHING;
    int_vector *rules = &parser->rule_of_terminal[TERMINAL_CLASS];
    int32_t number = intern(budget, &parser->terminals[TERMINAL_CLASS], key.at, (size_t)key.count * sizeof *key.at);
    if (number == rules->count)
        (void)vector_push(budget, *rules, rule_spellable(parser->builder, automaton_of_set(budget, set), times));
    return budget->failed ? RULE_NOTHING : rules->at[number];
}

static int32_t parse_alternatives(struct parser *parser, int32_t own_rule);

static int32_t parse_group(struct parser *parser)
{
    size_t start = parser->at;
    if (looks_at(parser, "(="))
        refuse_at(parser, start, "a look-ahead, which is not supported");
    if (++parser->depth > MAX_NESTING)
        refuse_at(parser, start, "groups nested more than 256 deep");
    skip_mark(parser, "(");
    int32_t rule = parse_alternatives(parser, RULE_END);
    parser->depth--;
    if (!skip_mark(parser, ")"))
        refuse_at(parser, start, "a ( that is never closed");
    return rule;
}

static int32_t parse_atom(struct parser *parser)
{
    if (peek(parser) == '"')
        return rule_of_literal(parser, read_literal(parser));
    if (next_is_among(parser, "[."))
        return parse_class(parser);
    if (peek(parser) == '(')
        return parse_group(parser);
    if (next_is_among(parser, "<!"))
        refuse_at(parser, parser->at, "a token (<...>), which is not supported");
    if (next_is_among(parser, "*+?{"))
        refuse_at(parser, parser->at, "a quantifier with nothing to repeat");
    struct str name = read_name(parser);
    if (name.length == 0)
        refuse_at(parser, parser->at, "an unexpected character");
    int32_t symbol = find_symbol(parser, name);
    return symbol == NO_SYMBOL ? RULE_NOTHING : parser->symbols.at[symbol].rule;
}

static bool is_at_end_of_sequence(struct parser *parser)
{
    size_t start = parser->at;
    bool is_at_definition = read_name(parser).length > 0 && looks_at(parser, "::=");
    parser->at = start;
    return is_at_definition || peek(parser) == END_OF_SOURCE || next_is_among(parser, "|)");
}

static void parse_sequence(struct parser *parser, int_vector *items)
{
    items->count = 0;
    while (!is_at_end_of_sequence(parser)) {
        int32_t item = parse_atom(parser);
        for (struct limits times; read_quantifier(parser, &times);)
            item = item == RULE_EMPTY ? item : rule_repeat(parser->builder, item, times);
        (void)vector_push(parser->budget, *items, item);
    }
}

/* Takes the next alternative if it is only a literal. */
static bool read_lone_literal(struct parser *parser, str_vector *literals)
{
    if (peek(parser) != '"')
        return false;
    size_t start = parser->at;
    struct str literal = read_literal(parser);
    if (is_at_end_of_sequence(parser))
        return vector_push(parser->budget, *literals, literal);
    parser->at = start;
    return false;
}

/* `own_rule` is the one being defined, or RULE_END in a group. Lone literals share a trie, so a list of thousands is
 * one head to the matcher. */
static int32_t parse_alternatives(struct parser *parser, int32_t own_rule)
{
    struct rule_builder *builder = parser->builder;
    int32_t starts = RULE_NOTHING, tails = RULE_NOTHING;
    str_vector literals = {0};
    int_vector items = {0};
    do {
        if (read_lone_literal(parser, &literals))
            continue;
        parse_sequence(parser, &items);
        if (items.count > 0 && items.at[0] == own_rule)
            tails = rule_either(builder, tails, rule_chain(builder, items.at + 1, (size_t)items.count - 1));
        else
            starts = rule_either(builder, starts, rule_chain(builder, items.at, (size_t)items.count));
    } while (skip_mark(parser, "|"));
    if (literals.count > 0) {
        const struct automaton *trie = automaton_of_texts(parser->budget, literals.at, literals.count);
        starts = rule_either(builder, starts, rule_spellable(builder, trie, ANY_LENGTH));
    }
    return rule_sequence(builder, starts, rule_repeat(builder, tails, ANY_LENGTH));
}

static void parse_definition(struct parser *parser)
{
    size_t start = parser->at;
    if (peek(parser) == ')')
        refuse_at(parser, start, "a ) that was never opened");
    struct str name = read_name(parser);
    if (name.length == 0 || !skip_mark(parser, "::="))
        refuse_at(parser, start, "no 'name ::=' to begin a rule (it must be GBNF, not Lark)");
    int32_t symbol = find_symbol(parser, name);
    if (symbol == NO_SYMBOL)
        return;
    if (parser->symbols.at[symbol].is_defined)
        refuse_symbol(parser, symbol, start, "a second definition of");
    int32_t rule = parser->symbols.at[symbol].rule;
    parser->symbols.at[symbol] = (struct symbol){.rule = rule, .is_defined = true, .at = start};
    rule_define(parser->builder, rule, parse_alternatives(parser, rule));
}

/* What the search knows of a rule. */
struct corner {
    enum { UNSEEN, OPEN, DONE } progress;
    bool may_be_empty;
    int32_t rank; /* the most named rules that it can enter, one in another, without reading */
};

/* Finishes `corners[id]` and gives RULE_END, or gives a part that must be finished first. */
static int32_t visit(const struct rule *rules, struct corner *corners, int32_t id)
{
    const struct rule *rule = &rules[id];
    struct corner *corner = &corners[id];
    const struct corner *first = &corners[rule->first], *second = &corners[rule->second];
    corner->progress = OPEN;
    if (rule->kind == KIND_TEXT || id <= RULE_EMPTY) {
        corner->may_be_empty = rule->language ? language_can_end(rule->language, (struct place){0}) : id == RULE_EMPTY;
    } else if (first->progress != DONE) {
        return rule->first;
    } else if (rule->kind == KIND_EITHER || (rule->kind == KIND_SEQUENCE && first->may_be_empty)) {
        if (second->progress != DONE)
            return rule->second;
        corner->may_be_empty = second->may_be_empty || (rule->kind == KIND_EITHER && first->may_be_empty);
        corner->rank = MAX(first->rank, second->rank);
    } else {
        corner->may_be_empty = first->may_be_empty || (rule->kind == KIND_REPEAT && rule->times.min == 0);
        corner->rank = first->rank + (rule->kind == KIND_CALL);
    }
    corner->progress = DONE;
    return RULE_END;
}

/* Depth first, through the parts that a rule can enter without reading. Only named rules and terminals are used twice,
 * so a part that is found open is a named rule that has reached itself. */
static void rank_rules(struct parser *parser)
{
    struct rule *rules = parser->builder->rules.at;
    struct corner *corners = work_alloc(parser->budget, (size_t)parser->builder->rules.count, sizeof *corners);
    int_vector path = {0};
    for (int32_t i = 0; i < parser->symbols.count && corners; i++)
        rules[parser->symbols.at[i].rule].kind = KIND_CALL;
    for (int32_t i = 0; i < parser->symbols.count && corners && !parser->budget->failed; i++) {
        int32_t named = parser->symbols.at[i].rule;
        (void)vector_push(parser->budget, path, named);
        while (path.count > 0 && work_spend(parser->budget, 4)) {
            int32_t part = visit(rules, corners, path.at[path.count - 1]);
            if (part == RULE_END)
                path.count--;
            else if (corners[part].progress == UNSEEN)
                (void)vector_push(parser->budget, path, part);
            else
                for (int32_t k = 0; k < parser->symbols.count; k++)
                    if (parser->symbols.at[k].rule == part)
                        refuse_symbol(parser, k, parser->symbols.at[k].at, "indirect left recursion in");
        }
        rules[named].rank = corners[named].rank;
    }
}

int32_t rule_of_gbnf(struct rule_builder *builder, struct str source)
{
    struct parser parser = {.budget = builder->budget, .builder = builder, .source = source};
    if (looks_at(&parser, "\xef\xbb\xbf"))
        parser.source = (struct str){source.data + 3, source.length - 3};
    skip_space(&parser);
    while (peek(&parser) != END_OF_SOURCE)
        parse_definition(&parser);
    for (int32_t i = 0; i < parser.symbols.count; i++)
        if (!parser.symbols.at[i].is_defined)
            refuse_symbol(&parser, i, parser.symbols.at[i].at, "no definition of");
    int32_t root = intern(parser.budget, &parser.names, "root", strlen("root"));
    if (root < 0 || root >= parser.symbols.count) {
        work_fail(parser.budget, "the grammar has no rule named 'root'");
        return RULE_NOTHING;
    }
    rank_rules(&parser);
    return parser.budget->failed ? RULE_NOTHING : parser.symbols.at[root].rule;
}
