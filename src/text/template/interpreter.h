/* Walks a program's tree: statements in execute.c and loop.c, and expressions in evaluate.c, which call each other.
 *
 *     source -> lexer.c -> parse_*.c -> struct program -> this interpreter -> text, with a mark for each untrusted byte
 *
 * The program is only read, so threads share it; all that a rendering changes is in its own run. The parser has
 * given each variable a slot in its scope, so nothing is looked up by name. Entering a scope takes a frame and
 * copies into it the outer variables that the scope names. That is Jinja's rule that an assignment does not outlive
 * its block, and only a namespace is shared. A frame is used again once its scope is left, so passes of a loop add
 * no frames. */
#pragma once

#include "text/template/syntax.h"

struct interpreter {
    struct run *run;
    const struct program *program;
    const struct value *inputs; /* for each of the program's names, the caller's variable or undefined */
    struct frame **spare;       /* for each scope, the frames that are free to use again */
    int64_t n_entries;
};

/* The variables of a scope that is running. */
struct frame {
    struct interpreter *interpreter;
    const struct scope *scope;
    struct frame *outer; /* or, while it is spare, the next spare one */
    int64_t serial;      /* tells one entry from the next, and is 0 while the frame is spare */
    struct value slots[];
};

enum flow { FLOW_ONWARD, FLOW_BREAK, FLOW_CONTINUE };

struct frame *tpl_enter_scope(struct interpreter *interpreter, const struct scope *scope, struct frame *outer);
void tpl_leave_scope(struct frame *frame);

struct value tpl_evaluate(struct frame *frame, const struct node *expression);
/* Appends what the statements write to `out`. */
enum flow tpl_execute(struct frame *frame, const struct node *statements, struct value *out);
void tpl_assign(struct frame *frame, const struct node *target, struct value value);

enum flow tpl_run_loop(struct frame *frame, const struct node *node, struct value *out);
/* Absent for a name that loops lack. */
struct value tpl_loop_attribute(struct loop *loop, struct str name);

/* The text of the whole program. */
struct value tpl_interpret(struct run *run, const struct program *program, const struct value *inputs);
