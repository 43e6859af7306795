/* Expressions and calls. Every node passes through tpl_evaluate, which counts its work and its depth. Operators of
 * one precedence are a list rather than a tree, so a long `a ~ b ~ c` takes no stack. A macro runs in a new frame
 * inside the one that defined it, and the serial shows whether that frame has since been used again. */
#include "text/template/interpreter.h"

static struct run *run_of(const struct frame *frame)
{
    return frame->interpreter->run;
}

/* The run, for work on a node whose parts have moved the line. */
static struct run *run_at(const struct frame *frame, const struct node *node)
{
    run_of(frame)->line = node->line;
    return run_of(frame);
}

static struct value evaluate_collection(struct frame *frame, const struct node *node)
{
    size_t count = 0;
    for (const struct node *item = node->parts[0]; item; item = item->next)
        count++;
    struct value *items = tpl_alloc(run_of(frame), count, sizeof *items), *end = items;
    for (const struct node *item = node->parts[0]; item; item = item->next)
        *end++ = tpl_evaluate(frame, item);
    if (node->kind != NODE_DICT)
        return tpl_sequence(node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, items, count);
    struct value dict = tpl_empty(VALUE_DICT);
    for (size_t i = 0; i < count; i += 2)
        tpl_dict_set(run_at(frame, node), &dict, items[i], items[i + 1]);
    return dict;
}

static struct value evaluate_access(struct frame *frame, const struct node *node)
{
    struct value parts[COUNT_OF(node->parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = node->parts[i] ? tpl_evaluate(frame, node->parts[i]) : tpl_empty(VALUE_ABSENT);
    struct run *run = run_at(frame, node);
    if (node->kind == NODE_ATTRIBUTE)
        return tpl_attribute(run, parts[0], node->value);
    return node->kind == NODE_ITEM ? tpl_item(run, parts[0], parts[1]) : tpl_slice(run, parts[0], parts + 1);
}

static struct value evaluate_operations(struct frame *frame, const struct node *node)
{
    struct value left = tpl_evaluate(frame, node->parts[0]);
    for (const struct node *operand = node->parts[1]; operand; operand = operand->next) {
        bool is_logical = operand->operation == OP_AND || operand->operation == OP_OR;
        if (is_logical && tpl_truth(left) == (operand->operation == OP_OR))
            break;
        struct value right = tpl_evaluate(frame, operand->parts[0]);
        struct value result = is_logical ? right : tpl_operate(run_at(frame, operand), operand->operation, left, right);
        left = node->kind == NODE_COMPARISONS && operand->next && result.integer ? right : result;
        if (node->kind == NODE_COMPARISONS && !result.integer)
            break;
    }
    return left;
}

static void add_keyword(struct run *run, struct arguments *arguments, struct value name, struct value value)
{
    if (tpl_dict_find(run, arguments->keywords, tpl_need_string(run, name)))
        tpl_fail(run, "the argument '%.*s' is repeated", QUOTED(name.text));
    tpl_extend(run, &arguments->keywords, (struct value[]){name, value}, 2);
}

static void add_argument(struct frame *frame, struct arguments *arguments, const struct node *node)
{
    struct run *run = run_of(frame);
    bool is_plain = node->kind != NODE_KEYWORD && node->kind != NODE_SPREAD && node->kind != NODE_SPREAD_DICT;
    struct value value = tpl_evaluate(frame, is_plain ? node : node->parts[0]);
    if (is_plain) {
        tpl_push(run, &arguments->positional, value);
    } else if (node->kind == NODE_KEYWORD) {
        add_keyword(run, arguments, node->value, value);
    } else if (node->kind == NODE_SPREAD) {
        value = tpl_iterate(run, value);
        tpl_extend(run, &arguments->positional, value.items, value.count);
    } else {
        if (value.kind != VALUE_DICT)
            tpl_fail_type(run, "take named arguments from", value);
        for (size_t i = 0; i < value.count; i += 2)
            add_keyword(run, arguments, value.items[i], value.items[i + 1]);
    }
}

static void bind_parameters(struct frame *frame, const struct node *macro, const struct arguments *arguments)
{
    struct run *run = run_of(frame);
    size_t n_positional = 0, n_keywords = 0;
    for (const struct node *parameter = macro->parts[1]; parameter; parameter = parameter->next) {
        bool is_positional = n_positional < arguments->positional.count;
        const struct value *given = is_positional ? &arguments->positional.items[n_positional++]
                                                  : tpl_dict_find(run, arguments->keywords, parameter->value);
        n_keywords += given && !is_positional;
        frame->slots[parameter->slot] = given ? *given : tpl_undefined(parameter->value.text);
    }
    if (n_positional < arguments->positional.count || 2 * n_keywords < arguments->keywords.count)
        tpl_fail(run, "the macro '%.*s' does not take these arguments", QUOTED(macro->parts[0]->value.text));
    /* A default may read any parameter that was given. */
    size_t index = 0;
    for (const struct node *parameter = macro->parts[1]; parameter; parameter = parameter->next) {
        if (index++ >= n_positional && parameter->parts[0] &&
            !tpl_dict_find(run, arguments->keywords, parameter->value))
            frame->slots[parameter->slot] = tpl_evaluate(frame, parameter->parts[0]);
    }
}

static struct value call_macro(struct run *run, struct value macro, const struct arguments *arguments)
{
    const struct node *node = macro.macro.node;
    struct frame *home = macro.macro.frame;
    if (home->serial != macro.macro.serial)
        tpl_fail(run, "calling a macro after the block that defines it has ended is not supported");
    struct frame *frame = tpl_enter_scope(home->interpreter, node->scope, home);
    struct value out = tpl_empty(VALUE_STRING);
    bind_parameters(frame, node, arguments);
    tpl_execute(frame, node->parts[2], &out);
    tpl_leave_scope(frame);
    return out;
}

static struct value evaluate_call(struct frame *frame, const struct node *node)
{
    struct value room[3], subject = tpl_evaluate(frame, node->parts[0]);
    struct block block = {.start = room, .capacity = COUNT_OF(room)};
    struct arguments arguments = {{.kind = VALUE_TUPLE, .items = room, .block = &block}, tpl_empty(VALUE_DICT)};
    for (const struct node *argument = node->parts[1]; argument; argument = argument->next)
        add_argument(frame, &arguments, argument);

    struct run *run = run_at(frame, node);
    if (node->kind != NODE_CALL && !node->builtin)
        tpl_fail_unknown(run, node->kind == NODE_TEST ? "test" : "filter", node->value.text);
    if (node->kind != NODE_CALL)
        return tpl_invoke(run, node->builtin, subject, &arguments);
    if (subject.kind == VALUE_MACRO)
        return call_macro(run, subject, &arguments);
    if (subject.kind != VALUE_FUNCTION)
        tpl_fail_type(run, "call", subject);
    return tpl_call_function(run, subject, &arguments);
}

static struct value evaluate_compound(struct frame *frame, const struct node *node)
{
    struct value result = tpl_empty(VALUE_STRING);
    switch (node->kind) {
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT:
        return evaluate_collection(frame, node);
    case NODE_ATTRIBUTE:
    case NODE_ITEM:
    case NODE_SLICE:
        return evaluate_access(frame, node);
    case NODE_NOT:
        return tpl_bool(!tpl_truth(tpl_evaluate(frame, node->parts[0])));
    case NODE_NEGATE:
        return tpl_negate(run_of(frame), tpl_evaluate(frame, node->parts[0]));
    case NODE_OPERATIONS:
    case NODE_COMPARISONS:
        return evaluate_operations(frame, node);
    case NODE_CONDITIONAL:
        node = node->parts[tpl_truth(tpl_evaluate(frame, node->parts[0])) ? 1 : 2];
        return node ? tpl_evaluate(frame, node) : tpl_empty(VALUE_UNDEFINED);
    case NODE_CAPTURE:
        tpl_execute(frame, node->parts[0], &result);
        return result;
    case NODE_SCOPE:
        frame = tpl_enter_scope(frame->interpreter, node->scope, frame);
        result = tpl_evaluate(frame, node->parts[0]);
        tpl_leave_scope(frame);
        return result;
    default:
        return evaluate_call(frame, node);
    }
}

struct value tpl_evaluate(struct frame *frame, const struct node *expression)
{
    struct run *run = run_at(frame, expression);
    tpl_enter(run);
    struct value result = expression->kind == NODE_LITERAL    ? expression->value
                          : expression->kind == NODE_VARIABLE ? frame->slots[expression->slot]
                                                              : evaluate_compound(frame, expression);
    tpl_leave(run);
    return result;
}
