/* `tools` and `tool_choice`, and the grammar that follows from them. */
#pragma once

#include "server/chat/prompt.h"
#include "server/fields/constraints.h"

enum tool_mode { TOOLS_AUTO, TOOLS_REQUIRED, TOOLS_NAMED };

struct tool_set {
    json_t *listed;     /* for the prompt, in chat's shape, or NULL */
    json_t *callable;   /* from name to function, or NULL if no tool may be called */
    json_t *namespaces; /* from the name of each tool that has one to the length of its name, or NULL */
    enum tool_mode mode;
    bool allows_parallel_calls;
};

/* The target is a `struct tool_set`, in which they make every tool callable. */
field_reader read_tools, read_flat_tools, read_anthropic_tools;

/* Narrows the set by the reading of `tool_choice`. */
bool tools_choose(const struct field_reading *reading, struct tool_set *tools);
bool tools_choose_anthropic(const struct field_reading *reading, struct tool_set *tools);

/* A new reference to the name by which the model knows a tool. `space` may be NULL. NULL when memory runs out. */
json_t *tools_full_name(const json_t *space, json_t *name);

/* Sets `fields->syntax`, and the grammar that the tools, the constraint and the prompt call for together. `reading` is
 * that of the conversation, and `constraint` is compiled already, or NULL. */
bool tools_shape_reply(const struct field_reading *reading, const struct tool_set *tools,
                       const struct constraint *constraint, const struct chat_prompt *prompt, struct fields *fields);
