/* Rewrites a conversation for a template that would refuse it or leave a part of it out. docs/chat.md has the rules. */
#pragma once

#include "server/chat/chat_model.h"

/* Each in order of how much it changes. */
enum system_style { SYSTEM_AS_SENT, SYSTEM_MERGED, SYSTEM_ONLY_FIRST, SYSTEM_AS_USER };
enum calls_style { CALLS_AS_SENT, CALLS_WITH_CONTENT, CALLS_ONE_A_TURN, CALLS_WITH_ONE_TEXT, CALLS_AS_TEXT };

struct adaptation {
    enum system_style system;
    enum calls_style calls; /* CALLS_AS_TEXT also puts the tools in the messages */
    bool wraps_arguments;   /* those that are no JSON object go in one */
};

/* A new list, which may share messages with the old one. `tools` may be NULL. */
json_t *adapt_messages(const struct chat_model *model, const json_t *messages, json_t *tools, struct adaptation how,
                       struct error *error);

/* A new list in which every function has a description and parameters, or NULL when memory runs out. */
json_t *adapt_tools(const json_t *tools);
