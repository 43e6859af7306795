/* The ways in which models write tool calls. */
#pragma once

#include "grammar/tool_calls.h"

struct call_format {
    const char *name;
    struct call_syntax syntax;
    const char *lead_token; /* a special token that announces calls, or "" */
    bool needs_lead_token;  /* the model hardly calls without it, and no grammar lets it through */
    bool has_short_ids;     /* the template takes only ids of nine letters and digits */
};

/* Hermes and Qwen's, which is also the one that the fallback prompt asks for. */
extern const struct call_format hermes_format;

/* The format of the call to `name` in a rendered conversation, or NULL if it is none of ours. Squeezes `text`. */
const struct call_format *call_format_recognize(struct buffer *text, const char *name);
