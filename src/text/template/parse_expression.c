#include "text/template/parser.h"
#include "text/template/strings.h"

static struct node *literal(struct parser *parser, struct value value)
{
    struct node *node = tpl_node(parser, NODE_LITERAL, NULL);
    /* Without a block, no rendering can append to it in place. */
    node->value = value.kind == VALUE_STRING ? tpl_string(value.text, false) : value;
    if (value.kind == VALUE_STRING)
        tpl_note_literal(parser, value.text);
    return node;
}

static bool sees_string(const struct parser *parser)
{
    return parser->next->kind == LEXEME_LITERAL && parser->next->literal->kind == VALUE_STRING;
}

static struct node *parse_name(struct parser *parser)
{
    struct value name = tpl_expect_name(parser);
    if (tpl_among(name.text, "true True false False"))
        return literal(parser, tpl_bool(tpl_among(name.text, "true True")));
    if (tpl_among(name.text, "none None"))
        return literal(parser, tpl_empty(VALUE_NONE));
    struct node *variable = tpl_node(parser, NODE_VARIABLE, NULL);
    if (tpl_among(name.text, parser->around.in_macro ? "self caller varargs kwargs" : "self"))
        tpl_fail_unknown(parser->run, "special variable", name.text);
    variable->value = name;
    tpl_bind(parser, variable, false);
    return variable;
}

/* Whether another item comes before `close`. Consumes the comma or the bracket. */
static bool has_more(struct parser *parser, const char *close, bool is_first)
{
    if (!is_first && !tpl_accept(parser, ",")) {
        tpl_expect(parser, close);
        return false;
    }
    return !tpl_accept(parser, close);
}

static struct node *parse_collection(struct parser *parser, enum node_kind kind, const char *close)
{
    struct node *node = tpl_node(parser, kind, NULL);
    struct node **tail = &node->parts[0];
    for (bool is_first = true; has_more(parser, close, is_first); is_first = false) {
        struct node *last = *tail = tpl_parse_expression(parser);
        if (kind == NODE_DICT) {
            tpl_expect(parser, ":");
            last = last->next = tpl_parse_expression(parser);
        }
        tail = &last->next;
    }
    return node;
}

static struct node *parse_primary(struct parser *parser)
{
    if (parser->next->kind == LEXEME_NAME)
        return parse_name(parser);
    if (parser->next->kind == LEXEME_LITERAL) {
        struct value value = *parser->next++->literal;
        while (value.kind == VALUE_STRING && sees_string(parser))
            tpl_append(parser->run, &value, *parser->next++->literal);
        return literal(parser, value);
    }
    if (tpl_accept(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (tpl_accept(parser, "{"))
        return parse_collection(parser, NODE_DICT, "}");
    if (!tpl_accept(parser, "("))
        tpl_fail_expected(parser, "a value");
    struct node *inner = tpl_sees(parser, ")") ? tpl_node(parser, NODE_TUPLE, NULL) : tpl_parse_tuple(parser, true);
    tpl_expect(parser, ")");
    return inner;
}

static struct node *parse_argument(struct parser *parser)
{
    struct node *argument;
    if (tpl_accept(parser, "*")) {
        argument = tpl_node(parser, NODE_SPREAD, NULL);
    } else if (tpl_accept(parser, "**")) {
        argument = tpl_node(parser, NODE_SPREAD_DICT, NULL);
    } else if (parser->next->kind == LEXEME_NAME && tpl_spells(parser->next[1].spelling, "=")) {
        argument = tpl_node(parser, NODE_KEYWORD, NULL);
        argument->value = tpl_expect_name(parser);
        parser->next++;
    } else {
        return tpl_parse_expression(parser);
    }
    argument->parts[0] = tpl_parse_expression(parser);
    return argument;
}

/* After the opening bracket. */
static struct node *parse_arguments(struct parser *parser)
{
    struct node *first = NULL;
    bool positional_ended = false, spread = false, spread_dict = false;
    for (struct node **tail = &first; has_more(parser, ")", !first); tail = &(*tail)->next) {
        *tail = parse_argument(parser);
        enum node_kind kind = (*tail)->kind;
        bool is_positional = kind != NODE_KEYWORD && kind != NODE_SPREAD && kind != NODE_SPREAD_DICT;
        if (spread_dict || (is_positional && positional_ended) || (kind == NODE_SPREAD && spread))
            tpl_fail(parser->run, "the arguments are in the wrong order");
        positional_ended |= !is_positional;
        spread |= kind == NODE_SPREAD;
        spread_dict |= kind == NODE_SPREAD_DICT;
    }
    return first;
}

static struct node *parse_call(struct parser *parser, struct node *callee)
{
    struct node *call = tpl_node(parser, NODE_CALL, callee);
    call->parts[1] = parse_arguments(parser);
    return call;
}

static struct node *parse_dotted(struct parser *parser, struct node *object)
{
    struct node *node = tpl_node(parser, NODE_ATTRIBUTE, object);
    if (parser->next->kind == LEXEME_LITERAL && parser->next->literal->kind == VALUE_INT) {
        node->kind = NODE_ITEM;
        node->parts[1] = parse_primary(parser);
    } else {
        node->value = tpl_expect_name(parser);
        tpl_note_literal(parser, node->value.text);
    }
    return node;
}

static struct node *parse_subscript(struct parser *parser, struct node *object)
{
    struct node *node = tpl_node(parser, NODE_ITEM, object);
    if (!tpl_sees(parser, ":"))
        node->parts[1] = tpl_parse_expression(parser);
    for (int part = 2; part <= 3 && tpl_accept(parser, ":"); part++) {
        node->kind = NODE_SLICE;
        if (!tpl_sees(parser, ":") && !tpl_sees(parser, "]"))
            node->parts[part] = tpl_parse_expression(parser);
    }
    tpl_expect(parser, "]");
    return node;
}

static struct node *parse_postfix(struct parser *parser, struct node *node)
{
    for (;;) {
        if (tpl_accept(parser, "."))
            node = parse_dotted(parser, node);
        else if (tpl_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (tpl_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

static struct node *parse_builtin(struct parser *parser, enum node_kind kind, struct node *subject)
{
    struct node *node = tpl_node(parser, kind, subject);
    node->value = tpl_expect_name(parser);
    struct str name = node->value.text;
    node->builtin = kind == NODE_TEST ? tpl_find_builtin(tpl_tests, name) : tpl_find_filter(name);
    if (!node->builtin && !parser->around.in_branch && !parser->unknown)
        parser->unknown = node;
    return node;
}

struct node *tpl_parse_filter(struct parser *parser, struct node *subject)
{
    struct node *filter = parse_builtin(parser, NODE_FILTER, subject);
    if (tpl_accept(parser, "("))
        filter->parts[1] = parse_arguments(parser);
    return filter;
}

static struct node *parse_test(struct parser *parser, struct node *subject)
{
    bool negated = tpl_accept(parser, "not");
    struct node *test = parse_builtin(parser, NODE_TEST, subject);
    const struct lexeme *next = parser->next;
    if (tpl_sees(parser, "is"))
        tpl_fail(parser->run, "tests cannot be chained");
    if (tpl_accept(parser, "("))
        test->parts[1] = parse_arguments(parser);
    else if (next->kind == LEXEME_LITERAL || tpl_sees(parser, "[") || tpl_sees(parser, "{") ||
             (next->kind == LEXEME_NAME && !tpl_among(next->spelling, "else or and")))
        test->parts[1] = parse_postfix(parser, parse_primary(parser));
    return negated ? tpl_node(parser, NODE_NOT, test) : test;
}

static struct node *parse_signed(struct parser *parser)
{
    bool is_plus = tpl_accept(parser, "+");
    if (!is_plus && !tpl_accept(parser, "-"))
        return parse_postfix(parser, parse_primary(parser));
    struct node *negated = tpl_node(parser, NODE_NEGATE, tpl_nested(parser, parse_signed));
    return is_plus ? tpl_node(parser, NODE_NEGATE, negated) : negated;
}

static struct node *parse_filtered(struct parser *parser)
{
    struct node *node = parse_signed(parser);
    for (;;) {
        if (tpl_accept(parser, "|"))
            node = tpl_parse_filter(parser, node);
        else if (tpl_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (tpl_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

enum precedence { LEVEL_OR, LEVEL_AND, LEVEL_COMPARE, LEVEL_ADD, LEVEL_CONCATENATE, LEVEL_MULTIPLY, LEVEL_POWER };

static bool accept_operator(struct parser *parser, enum precedence level, enum operation *operation)
{
    static const enum operation spans[][2] = {
        [LEVEL_OR] = {OP_OR, OP_OR},
        [LEVEL_AND] = {OP_AND, OP_AND},
        [LEVEL_COMPARE] = {OP_EQUAL, OP_IN},
        [LEVEL_ADD] = {OP_ADD, OP_SUBTRACT},
        [LEVEL_CONCATENATE] = {OP_CONCATENATE, OP_CONCATENATE},
        [LEVEL_MULTIPLY] = {OP_MULTIPLY, OP_MODULO},
        [LEVEL_POWER] = {OP_POWER, OP_POWER},
    };
    for (*operation = spans[level][0]; *operation <= spans[level][1]; (*operation)++) {
        if (tpl_accept(parser, tpl_operator_spelling(*operation)))
            return true;
    }
    if (level != LEVEL_COMPARE || !tpl_sees(parser, "not") || !tpl_spells(parser->next[1].spelling, "in"))
        return false;
    parser->next += 2;
    *operation = OP_NOT_IN;
    return true;
}

static struct node *parse_level(struct parser *parser, enum precedence level);

static struct node *parse_not(struct parser *parser)
{
    if (tpl_accept(parser, "not"))
        return tpl_node(parser, NODE_NOT, tpl_nested(parser, parse_not));
    return parse_level(parser, LEVEL_COMPARE);
}

static struct node *parse_operand(struct parser *parser, enum precedence level)
{
    if (level == LEVEL_AND)
        return parse_not(parser);
    return level == LEVEL_POWER ? parse_filtered(parser) : parse_level(parser, level + 1);
}

static struct node *parse_level(struct parser *parser, enum precedence level)
{
    struct node *first = parse_operand(parser, level), *others = NULL;
    enum operation operation;
    for (struct node **tail = &others; accept_operator(parser, level, &operation); tail = &(*tail)->next) {
        *tail = tpl_node(parser, NODE_OPERAND, NULL);
        (*tail)->operation = operation;
        (*tail)->parts[0] = parse_operand(parser, level);
    }
    if (!others)
        return first;
    struct node *node = tpl_node(parser, level == LEVEL_COMPARE ? NODE_COMPARISONS : NODE_OPERATIONS, first);
    node->parts[1] = others;
    return node;
}

static struct node *parse_or(struct parser *parser)
{
    return parse_level(parser, LEVEL_OR);
}

static struct node *parse_conditional(struct parser *parser)
{
    const struct node *unknown_before = parser->unknown;
    struct node *node = parse_or(parser);
    while (tpl_accept(parser, "if")) {
        struct node *value = node;
        node = tpl_node(parser, NODE_CONDITIONAL, parse_or(parser));
        node->parts[1] = value;
        if (tpl_accept(parser, "else"))
            node->parts[2] = tpl_parse_expression(parser);
        parser->unknown = unknown_before;
    }
    return node;
}

struct node *tpl_parse_expression(struct parser *parser)
{
    return tpl_nested(parser, parse_conditional);
}

struct node *tpl_parse_tuple(struct parser *parser, bool allow_conditional)
{
    struct node *(*parse)(struct parser *) = allow_conditional ? parse_conditional : parse_or;
    struct node *first = tpl_nested(parser, parse), *last = first;
    if (!tpl_sees(parser, ","))
        return first;
    while (tpl_accept(parser, ",") && !tpl_sees(parser, ")") && parser->next->kind != LEXEME_PRINT_CLOSE &&
           parser->next->kind != LEXEME_TAG_CLOSE)
        last = last->next = tpl_nested(parser, parse);
    return tpl_node(parser, NODE_TUPLE, first);
}
