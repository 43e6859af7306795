/* Scopes and statements. A statement appends to the string that it is given, and `break` and `continue` travel up to
 * their loop as the returned flow. A failure jumps out of the whole run, so nothing here unwinds. */
#include "text/template/interpreter.h"
#include "text/template/print.h"
#include "text/template/strings.h"

struct frame *tpl_enter_scope(struct interpreter *interpreter, const struct scope *scope, struct frame *outer)
{
    struct frame *frame = interpreter->spare[scope->index];
    if (frame)
        interpreter->spare[scope->index] = frame->outer;
    else
        frame = tpl_alloc(interpreter->run, 1, sizeof *frame + scope->n_symbols * sizeof(struct value));
    *frame = (struct frame){
        .interpreter = interpreter,
        .scope = scope,
        .outer = outer,
        .serial = ++interpreter->n_entries,
    };
    size_t work = 0;
    for (size_t slot = 0; slot < scope->n_symbols; slot++) {
        const struct symbol *symbol = &scope->symbols[slot];
        const struct frame *source = frame;
        for (size_t hop = 0; hop < symbol->hops && source->outer; hop++)
            source = source->outer;
        if (symbol->hops > 0)
            frame->slots[slot] = source->slots[symbol->outer_slot];
        else if (symbol->assigned_first)
            frame->slots[slot] = tpl_undefined(interpreter->program->names[symbol->name].text);
        else
            frame->slots[slot] = interpreter->inputs[symbol->name];
        work += 1 + symbol->hops;
    }
    tpl_spend(interpreter->run, 1 + work / 8);
    return frame;
}

void tpl_leave_scope(struct frame *frame)
{
    struct frame **spare = &frame->interpreter->spare[frame->scope->index];
    frame->serial = 0;
    frame->outer = *spare;
    *spare = frame;
}

void tpl_assign(struct frame *frame, const struct node *target, struct value value)
{
    struct run *run = frame->interpreter->run;
    tpl_enter(run);
    run->line = target->line;
    if (target->kind == NODE_VARIABLE) {
        frame->slots[target->slot] = value;
    } else if (target->kind == NODE_ATTRIBUTE) {
        tpl_namespace_set(run, frame->slots[target->parts[0]->slot], target->value, value);
    } else {
        struct value list = tpl_iterate(run, value);
        const struct node *item = target->parts[0];
        size_t i = 0;
        for (; item && i < list.count; item = item->next)
            tpl_assign(frame, item, list.items[i++]);
        if (item || i < list.count)
            tpl_fail(run, "cannot unpack %zu values into these names", list.count);
    }
    tpl_leave(run);
}

static enum flow execute_one(struct frame *frame, const struct node *node, struct value *out)
{
    struct run *run = frame->interpreter->run;
    switch (node->kind) {
    case NODE_PRINT: {
        struct value value = tpl_evaluate(frame, node->parts[0]);
        tpl_append(run, out, tpl_truth(node->value) ? tpl_need_string(run, value) : tpl_str(run, value));
        return FLOW_ONWARD;
    }
    case NODE_IF:
        for (const struct node *branch = node->parts[0]; branch; branch = branch->next) {
            if (!branch->parts[0] || tpl_truth(tpl_evaluate(frame, branch->parts[0])))
                return tpl_execute(frame, branch->parts[1], out);
        }
        return FLOW_ONWARD;
    case NODE_FOR:
        return tpl_run_loop(frame, node, out);
    case NODE_SET:
        tpl_assign(frame, node->parts[0], tpl_evaluate(frame, node->parts[1]));
        return FLOW_ONWARD;
    case NODE_MACRO:
        tpl_assign(frame, node->parts[0], (struct value){.kind = VALUE_MACRO, .macro = {node, frame, frame->serial}});
        return FLOW_ONWARD;
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

enum flow tpl_execute(struct frame *frame, const struct node *statements, struct value *out)
{
    enum flow flow = FLOW_ONWARD;
    tpl_enter(frame->interpreter->run);
    for (const struct node *node = statements; node && flow == FLOW_ONWARD; node = node->next)
        flow = execute_one(frame, node, out);
    tpl_leave(frame->interpreter->run);
    return flow;
}

struct value tpl_interpret(struct run *run, const struct program *program, const struct value *inputs)
{
    struct interpreter interpreter = {
        .run = run,
        .program = program,
        .inputs = inputs,
        .spare = tpl_alloc(run, program->n_scopes, sizeof(void *)),
    };
    return tpl_evaluate(tpl_enter_scope(&interpreter, program->root->scope, NULL), program->root->parts[0]);
}
