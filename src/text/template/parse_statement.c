#include "text/template/parser.h"

static struct node *parse_statements(struct parser *parser);

static void expect_kind(struct parser *parser, enum lexeme_kind kind, const char *spelling)
{
    if (parser->next->kind != kind)
        tpl_fail_expected(parser, spelling);
    parser->next++;
}

/* From the end of a tag to the name of the tag that ends its body. */
static struct node *parse_body(struct parser *parser)
{
    tpl_accept(parser, ":");
    expect_kind(parser, LEXEME_TAG_CLOSE, "%}");
    return tpl_nested(parser, parse_statements);
}

/* The variable is not yet bound. */
static struct node *parse_new_name(struct parser *parser)
{
    struct node *variable = tpl_node(parser, NODE_VARIABLE, NULL);
    variable->value = tpl_expect_name(parser);
    struct str name = variable->value.text;
    if (tpl_among(name, "true True false False none None") || (parser->around.in_loop && tpl_spells(name, "loop")))
        tpl_fail(parser->run, "cannot assign to '%.*s'", QUOTED(name));
    return variable;
}

static struct node *parse_targets(struct parser *parser);

static struct node *parse_target(struct parser *parser)
{
    if (!tpl_accept(parser, "("))
        return parse_new_name(parser);
    struct node *inner = tpl_nested(parser, parse_targets);
    tpl_expect(parser, ")");
    return inner;
}

static struct node *parse_targets(struct parser *parser)
{
    struct node *first = parse_target(parser), *last = first;
    if (!tpl_sees(parser, ","))
        return first;
    while (tpl_accept(parser, ",") && !tpl_sees(parser, ")"))
        last = last->next = parse_target(parser);
    return tpl_node(parser, NODE_TUPLE, first);
}

static void bind_target(struct parser *parser, struct node *target)
{
    if (target->kind == NODE_VARIABLE)
        tpl_bind(parser, target, true);
    else if (target->kind == NODE_ATTRIBUTE)
        tpl_bind(parser, target->parts[0], false);
    for (struct node *item = target->kind == NODE_TUPLE ? target->parts[0] : NULL; item; item = item->next)
        bind_target(parser, item);
}

/* The text that a body writes in a scope of its own, through any filters. `has_filter` is for a first one that has no
 * bar. A break cannot leave it. */
static struct node *parse_captured(struct parser *parser, bool has_filter, const char *end)
{
    struct node *capture = tpl_node(parser, NODE_CAPTURE, NULL), *scoped = tpl_node(parser, NODE_SCOPE, capture);
    struct surroundings before = tpl_open_scope(parser, scoped);
    parser->around.may_break = false;
    for (; has_filter || tpl_accept(parser, "|"); has_filter = false)
        scoped->parts[0] = tpl_parse_filter(parser, scoped->parts[0]);
    capture->parts[0] = parse_body(parser);
    tpl_expect(parser, end);
    parser->around = before;
    return scoped;
}

static struct node *parse_set(struct parser *parser)
{
    struct node *target = parse_targets(parser);
    if (target->kind == NODE_VARIABLE && tpl_accept(parser, ".")) {
        target = tpl_node(parser, NODE_ATTRIBUTE, target);
        target->value = tpl_expect_name(parser);
    }
    struct node *node = tpl_node(parser, NODE_SET, target);
    node->parts[1] = tpl_accept(parser, "=") ? tpl_parse_tuple(parser, true) : parse_captured(parser, false, "endset");
    bind_target(parser, target);
    return node;
}

static struct node *parse_if(struct parser *parser)
{
    struct node *node = tpl_node(parser, NODE_IF, NULL), **tail = &node->parts[0];
    struct surroundings before = parser->around;
    parser->around.in_branch = true;
    for (bool is_else = false; !node->parts[0] || tpl_accept(parser, "elif") || (is_else = tpl_accept(parser, "else"));
         tail = &(*tail)->next) {
        *tail = tpl_node(parser, NODE_BRANCH, is_else ? NULL : tpl_parse_tuple(parser, false));
        (*tail)->parts[1] = parse_body(parser);
        if (is_else)
            break;
    }
    tpl_expect(parser, "endif");
    parser->around = before;
    return node;
}

/* Opens the scope of a loop's body or filter. Each has slots of its own for the targets, so each reads them anew. */
static struct node *open_clause(struct parser *parser, const struct lexeme *targets)
{
    const struct lexeme *resume = parser->next;
    parser->next = targets;
    parser->around.in_loop = true;
    struct node *clause = tpl_node(parser, NODE_CLAUSE, parse_targets(parser));
    parser->next = resume;
    tpl_open_scope(parser, clause);
    bind_target(parser, clause->parts[0]);
    return clause;
}

static struct node *parse_for(struct parser *parser)
{
    struct node *node = tpl_node(parser, NODE_FOR, NULL);
    struct surroundings before = parser->around;
    const struct lexeme *targets = parser->next;
    parse_targets(parser);
    tpl_expect(parser, "in");
    node->parts[0] = tpl_parse_tuple(parser, false);
    if (tpl_accept(parser, "if")) {
        node->parts[2] = open_clause(parser, targets);
        node->parts[2]->parts[1] = tpl_parse_expression(parser);
        parser->around = before;
    }
    if (tpl_sees(parser, "recursive"))
        tpl_fail(parser->run, "recursive loops are not supported");

    struct node *body = node->parts[1] = open_clause(parser, targets);
    body->parts[2] = tpl_node(parser, NODE_VARIABLE, NULL);
    body->parts[2]->value = tpl_literal("loop");
    tpl_bind(parser, body->parts[2], true);
    parser->around.may_break = true;
    body->parts[1] = parse_body(parser);
    parser->around = before;
    if (tpl_accept(parser, "else")) {
        node->parts[3] = tpl_node(parser, NODE_CLAUSE, NULL);
        tpl_open_scope(parser, node->parts[3]);
        parser->around.in_loop = true;
        node->parts[3]->parts[1] = parse_body(parser);
        parser->around = before;
    }
    tpl_expect(parser, "endfor");
    return node;
}

static struct node *parse_parameters(struct parser *parser)
{
    struct node *first = NULL;
    bool has_defaults = false;
    tpl_expect(parser, "(");
    for (struct node **tail = &first; !tpl_accept(parser, ")"); tail = &(*tail)->next) {
        if (first)
            tpl_expect(parser, ",");
        struct node *parameter = *tail = parse_new_name(parser);
        tpl_bind(parser, parameter, true);
        for (const struct node *other = first; other != parameter; other = other->next) {
            if (other->slot == parameter->slot)
                tpl_fail(parser->run, "the parameter '%.*s' is repeated", QUOTED(parameter->value.text));
        }
        if (has_defaults || tpl_sees(parser, "=")) {
            tpl_expect(parser, "=");
            parameter->parts[0] = tpl_parse_expression(parser);
            has_defaults = true;
        }
    }
    return first;
}

static struct node *parse_macro(struct parser *parser)
{
    struct node *node = tpl_node(parser, NODE_MACRO, parse_new_name(parser));
    tpl_bind(parser, node->parts[0], true);
    struct surroundings before = tpl_open_scope(parser, node);
    parser->around.in_macro = true;
    parser->around.may_break = false;
    node->parts[1] = parse_parameters(parser);
    node->parts[2] = parse_body(parser);
    tpl_expect(parser, "endmacro");
    parser->around = before;
    return node;
}

static struct node *parse_tag(struct parser *parser)
{
    parser->run->line = parser->next->line;
    struct str name = tpl_expect_name(parser).text;
    if (tpl_spells(name, "if"))
        return parse_if(parser);
    if (tpl_spells(name, "for"))
        return parse_for(parser);
    if (tpl_spells(name, "set"))
        return parse_set(parser);
    if (tpl_spells(name, "macro"))
        return parse_macro(parser);
    if (tpl_spells(name, "filter")) {
        /* Jinja writes the result as it is, so it must be a string. */
        struct node *print = tpl_node(parser, NODE_PRINT, parse_captured(parser, true, "endfilter"));
        print->value = tpl_bool(true);
        return print;
    }
    if (tpl_spells(name, "generation") && !tpl_sees(parser, "|"))
        return tpl_node(parser, NODE_PRINT, parse_captured(parser, false, "endgeneration"));
    if (!tpl_among(name, "break continue"))
        tpl_fail_unknown(parser->run, "tag", name);
    if (!parser->around.may_break)
        tpl_fail(parser->run, "'%.*s' is only supported directly in a loop", QUOTED(name));
    return tpl_node(parser, tpl_spells(name, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

/* Stops at the end of the template, or at the name of a tag that ends a body. */
static struct node *parse_statements(struct parser *parser)
{
    struct node *first = NULL;
    for (struct node **tail = &first; parser->next->kind != LEXEME_END; tail = &(*tail)->next) {
        const struct lexeme *lexeme = parser->next++;
        if (lexeme->kind == LEXEME_TEXT) {
            *tail = tpl_node(parser, NODE_PRINT, tpl_node(parser, NODE_LITERAL, NULL));
            (*tail)->parts[0]->value = tpl_string(lexeme->spelling, false);
        } else if (lexeme->kind == LEXEME_PRINT_OPEN) {
            *tail = tpl_node(parser, NODE_PRINT, tpl_parse_tuple(parser, true));
            expect_kind(parser, LEXEME_PRINT_CLOSE, "}}");
        } else if (tpl_among(parser->next->spelling,
                             "elif else endif endfor endset endmacro endfilter endgeneration")) {
            break;
        } else {
            *tail = parse_tag(parser);
            expect_kind(parser, LEXEME_TAG_CLOSE, "%}");
        }
    }
    return first;
}

void tpl_parse(struct run *run, struct str source, struct program *program)
{
    struct parser parser = {.run = run, .program = program, .next = tpl_lex(run, source)};
    struct node *capture = tpl_node(&parser, NODE_CAPTURE, NULL);
    program->root = tpl_node(&parser, NODE_SCOPE, capture);
    tpl_open_scope(&parser, program->root);
    capture->parts[0] = parse_statements(&parser);
    if (parser.next->kind != LEXEME_END)
        tpl_fail_expected(&parser, "the start of a block");
    if (parser.unknown) {
        run->line = parser.unknown->line;
        tpl_fail_unknown(run, parser.unknown->kind == NODE_TEST ? "test" : "filter", parser.unknown->value.text);
    }
    tpl_link_scopes(&parser);
}
