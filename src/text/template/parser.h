/* What the parsers of expressions and of statements share. */
#pragma once

#include "text/template/lexer.h"
#include "text/template/syntax.h"

/* What surrounds the current place, within its scope. */
struct surroundings {
    struct scope *scope;
    bool in_branch, in_loop, in_macro;
    bool may_break;
};

struct parser {
    struct run *run;
    struct program *program;
    const struct lexeme *next;
    struct surroundings around;
    /* The first filter or test that we lack outside any condition. Under one, Jinja only fails on reaching it. */
    const struct node *unknown;
};

struct node *tpl_node(struct parser *parser, enum node_kind kind, struct node *first_part);
/* Whether the next lexeme is this name or symbol. */
bool tpl_sees(const struct parser *parser, const char *spelling);
bool tpl_accept(struct parser *parser, const char *spelling);
void tpl_expect(struct parser *parser, const char *spelling);
struct value tpl_expect_name(struct parser *parser);
_Noreturn void tpl_fail_expected(struct parser *parser, const char *wanted);
/* Runs `parse` as one level of nesting. */
struct node *tpl_nested(struct parser *parser, struct node *(*parse)(struct parser *parser));
void tpl_note_literal(struct parser *parser, struct str text);

/* Returns what to put back in `around` at the scope's end. */
struct surroundings tpl_open_scope(struct parser *parser, struct node *owner);
/* Gives a variable its slot in the current scope. */
void tpl_bind(struct parser *parser, struct node *variable, bool is_assigned);
/* Joins each symbol to the outer one that it copies, once all scopes are whole. */
void tpl_link_scopes(struct parser *parser);

struct node *tpl_parse_expression(struct parser *parser);
/* Expressions with commas between them, which make a tuple. Some tags give `if` a meaning of their own. */
struct node *tpl_parse_tuple(struct parser *parser, bool allow_conditional);
/* One filter, after its bar. */
struct node *tpl_parse_filter(struct parser *parser, struct node *subject);
