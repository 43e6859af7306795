/* Finds the dialect of a chat template, from what it makes of a sample conversation. */
#pragma once

#include "server/chat/dialects/dialect.h"

#define SAMPLE_QUESTION "Hello."
#define SAMPLE_OFFERED_TOOL "offered_tool"
#define SAMPLE_CALLED_TOOL "called_tool"
#define SAMPLE_ARGUMENTS "{\"count\": 1, \"word\": \"a\"}"

/* Sets `*dialect` to the one in which the parser reads the sample call back from `rendered`, or to NULL. `prompt` is
 * what the template writes before a reply to the question. False when memory runs out. */
bool recognize_call(struct str rendered, struct str prompt, const struct dialect **dialect);

/* For a template that writes no calls: the dialect that it asks for, or NULL. One that takes tools from a message shows
 * that only in its `source`. Takes the whitespace out of `prompt`. */
const struct dialect *recognize_sign(struct buffer *prompt, struct str source);

/* The reasoning block whose opener the template spells, or NULL. */
const struct reasoning_syntax *recognize_reasoning(struct str source);
