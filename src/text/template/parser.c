/* What the two recursive-descent parsers share: the cursor over the lexemes, and the binding of names. A name gets a
 * slot in its scope when it is first seen. Which outer slot it starts from is settled only at the end, since an
 * outer scope may mention the name after the inner one has closed. */
#include "text/template/parser.h"

struct node *tpl_node(struct parser *parser, enum node_kind kind, struct node *first_part)
{
    struct node *node = tpl_alloc(parser->run, 1, sizeof *node);
    node->kind = kind;
    node->line = parser->run->line = parser->next->line;
    node->parts[0] = first_part;
    return node;
}

bool tpl_sees(const struct parser *parser, const char *spelling)
{
    const struct lexeme *next = parser->next;
    return (next->kind == LEXEME_NAME || next->kind == LEXEME_SYMBOL) && tpl_spells(next->spelling, spelling);
}

bool tpl_accept(struct parser *parser, const char *spelling)
{
    bool seen = tpl_sees(parser, spelling);
    parser->next += seen;
    return seen;
}

void tpl_fail_expected(struct parser *parser, const char *wanted)
{
    parser->run->line = parser->next->line;
    if (parser->next->kind == LEXEME_END)
        tpl_fail(parser->run, "expected %s before the end of the template", wanted);
    tpl_fail(parser->run, "expected %s instead of '%.*s'", wanted, QUOTED(parser->next->spelling));
}

void tpl_expect(struct parser *parser, const char *spelling)
{
    if (!tpl_accept(parser, spelling))
        tpl_fail_expected(parser, spelling);
}

struct value tpl_expect_name(struct parser *parser)
{
    if (parser->next->kind != LEXEME_NAME)
        tpl_fail_expected(parser, "a name");
    return tpl_string(parser->next++->spelling, false);
}

struct node *tpl_nested(struct parser *parser, struct node *(*parse)(struct parser *parser))
{
    /* A level of brackets passes through every precedence, so it takes the stack of several levels elsewhere. */
    enum { EXTRA_DEPTH = 3 };
    parser->run->line = parser->next->line;
    parser->run->depth += EXTRA_DEPTH;
    tpl_enter(parser->run);
    struct node *node = parse(parser);
    tpl_leave(parser->run);
    parser->run->depth -= EXTRA_DEPTH;
    return node;
}

void tpl_note_literal(struct parser *parser, struct str text)
{
    struct program *program = parser->program;
    program->literals = tpl_grow(parser->run, program->literals, program->n_literals, sizeof text);
    program->literals[program->n_literals++] = text;
}

struct surroundings tpl_open_scope(struct parser *parser, struct node *owner)
{
    struct program *program = parser->program;
    struct surroundings before = parser->around;
    struct scope *scope = tpl_alloc(parser->run, 1, sizeof *scope);
    *scope = (struct scope){.outer = before.scope, .index = program->n_scopes};
    program->scopes = tpl_grow(parser->run, program->scopes, program->n_scopes, sizeof scope);
    program->scopes[program->n_scopes++] = owner->scope = parser->around.scope = scope;
    parser->around.in_branch = false;
    return before;
}

static size_t intern(struct run *run, struct program *program, struct str text)
{
    size_t index = 0;
    while (index < program->n_names && !str_equal(program->names[index].text, text))
        index++;
    tpl_spend(run, index * (1 + text.length / TPL_BYTES_PER_STEP));
    if (index == program->n_names) {
        program->names = tpl_grow(run, program->names, index, sizeof *program->names);
        program->names[program->n_names++] = (struct name){.text = text};
    }
    return index;
}

/* The number of symbols where the scope lacks the name. */
static size_t find_slot(struct run *run, const struct scope *scope, size_t name)
{
    size_t slot = 0;
    while (slot < scope->n_symbols && scope->symbols[slot].name != name)
        slot++;
    tpl_spend(run, 1 + slot);
    return slot;
}

void tpl_bind(struct parser *parser, struct node *variable, bool is_assigned)
{
    struct scope *scope = parser->around.scope;
    size_t name = intern(parser->run, parser->program, variable->value.text);
    variable->slot = find_slot(parser->run, scope, name);
    if (variable->slot == scope->n_symbols) {
        scope->symbols = tpl_grow(parser->run, scope->symbols, scope->n_symbols, sizeof *scope->symbols);
        scope->symbols[scope->n_symbols++] =
            (struct symbol){.name = name, .assigned_first = is_assigned && !parser->around.in_branch};
    }
}

static void link_symbol(struct parser *parser, const struct scope *scope, struct symbol *symbol)
{
    size_t hops = 1;
    for (const struct scope *outer = scope->outer; outer; outer = outer->outer, hops++) {
        symbol->outer_slot = find_slot(parser->run, outer, symbol->name);
        if (symbol->outer_slot < outer->n_symbols) {
            symbol->hops = hops;
            return;
        }
    }
    parser->program->names[symbol->name].is_input |= !symbol->assigned_first;
}

void tpl_link_scopes(struct parser *parser)
{
    for (size_t i = 0; i < parser->program->n_scopes; i++) {
        struct scope *scope = parser->program->scopes[i];
        for (size_t slot = 0; slot < scope->n_symbols; slot++)
            link_symbol(parser, scope, &scope->symbols[slot]);
    }
}
