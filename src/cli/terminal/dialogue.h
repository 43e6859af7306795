/* Prompts from the user, and streamed replies to them. Answers go to standard output, and all else to standard error.
 */
#pragma once

#include <jansson.h>

#include "cli/terminal/endpoint.h"

struct dialogue_plan {
    struct endpoint endpoint;
    bool is_chat;
    const char *system_prompt; /* or NULL */
    const json_t *fields;      /* of every request */
    struct str only_prompt;    /* or empty, to read them from the terminal */
};

bool dialogue_run(const struct dialogue_plan *plan, struct error *error);
