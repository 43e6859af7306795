/* The for statement and its variable `loop`. */
#include "text/template/interpreter.h"

struct loop {
    struct frame *frame; /* the one around the loop, or NULL once the loop has ended */
    struct run *run;
    const struct node *filter;
    struct value source; /* a list or a range */
    size_t n_source, n_tested;
    struct value passed; /* what the filter has let through so far */
    size_t index;
    bool testing;
};

/* The filter sees an item only when the loop needs it, since the body may change what the filter reads. */
static bool has_item(struct loop *loop, size_t index)
{
    if (!loop->filter)
        return index < loop->n_source;
    if (loop->testing || !loop->frame)
        tpl_fail(loop->run, "using a filtered loop outside its body is not supported");
    loop->testing = true;
    while (index >= loop->passed.count && loop->n_tested < loop->n_source) {
        struct value item = tpl_element(loop->source, loop->n_tested++);
        struct frame *frame = tpl_enter_scope(loop->frame->interpreter, loop->filter->scope, loop->frame);
        const struct node *target = loop->filter->parts[0];
        tpl_assign(frame, target, item);
        /* Jinja passes on the target, so several names make a tuple. */
        if (tpl_truth(tpl_evaluate(frame, loop->filter->parts[1])))
            tpl_push(loop->run, &loop->passed, tpl_evaluate(frame, target));
        tpl_leave_scope(frame);
    }
    loop->testing = false;
    return index < loop->passed.count;
}

static struct value item_at(struct loop *loop, size_t index)
{
    if (!has_item(loop, index))
        return tpl_empty(VALUE_UNDEFINED);
    return tpl_element(loop->filter ? loop->passed : loop->source, index);
}

static int64_t length_of(struct loop *loop)
{
    has_item(loop, SIZE_MAX);
    return (int64_t)(loop->filter ? loop->passed.count : loop->n_source);
}

struct value tpl_loop_attribute(struct loop *loop, struct str name)
{
    int64_t index = (int64_t)loop->index;
    if (tpl_among(name, "index0 index"))
        return tpl_int(index + tpl_spells(name, "index"));
    if (tpl_spells(name, "first"))
        return tpl_bool(index == 0);
    if (tpl_spells(name, "last"))
        return tpl_bool(!has_item(loop, loop->index + 1));
    if (tpl_spells(name, "previtem"))
        return index > 0 ? item_at(loop, loop->index - 1) : tpl_undefined(name);
    if (tpl_spells(name, "nextitem"))
        return item_at(loop, loop->index + 1);
    if (tpl_spells(name, "length"))
        return tpl_int(length_of(loop));
    if (tpl_among(name, "revindex0 revindex"))
        return tpl_int(length_of(loop) - index - tpl_spells(name, "revindex0"));
    return tpl_among(name, "depth0 depth") ? tpl_int(tpl_spells(name, "depth")) : tpl_empty(VALUE_ABSENT);
}

/* `loop` is NULL for the else clause. */
static enum flow run_clause(struct frame *outer, const struct node *clause, struct loop *loop, struct value *out)
{
    struct frame *frame = tpl_enter_scope(outer->interpreter, clause->scope, outer);
    if (loop) {
        tpl_assign(frame, clause->parts[0], item_at(loop, loop->index));
        frame->slots[clause->parts[2]->slot] = (struct value){.kind = VALUE_LOOP, .loop = loop};
    }
    enum flow flow = tpl_execute(frame, clause->parts[1], out);
    tpl_leave_scope(frame);
    return flow;
}

enum flow tpl_run_loop(struct frame *frame, const struct node *node, struct value *out)
{
    struct run *run = frame->interpreter->run;
    struct loop *loop = tpl_alloc(run, 1, sizeof *loop); /* a namespace could keep it */
    *loop = (struct loop){.frame = frame, .run = run, .filter = node->parts[2], .passed = tpl_empty(VALUE_LIST)};
    loop->source = tpl_evaluate(frame, node->parts[0]);
    if (loop->source.kind != VALUE_RANGE)
        loop->source = tpl_iterate(run, loop->source);
    loop->n_source = tpl_length(run, loop->source);

    /* As in Jinja, only a pass that reaches the end of the body rules out the else clause. */
    bool completed_a_pass = false;
    enum flow flow = FLOW_ONWARD;
    for (size_t index = 0; flow != FLOW_BREAK && has_item(loop, index); index++) {
        loop->index = index;
        flow = run_clause(frame, node->parts[1], loop, out);
        completed_a_pass |= flow == FLOW_ONWARD;
    }
    loop->frame = NULL;
    return node->parts[3] && !completed_a_pass ? run_clause(frame, node->parts[3], NULL, out) : FLOW_ONWARD;
}
