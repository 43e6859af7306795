/* The model's chat template, and what it tells about the model. Read-only once made, so threads share it. */
#pragma once

#include "server/chat/dialects/dialect.h"
#include "text/template/template.h"

struct chat_model {
    const struct tokenizer *tokenizer;
    struct buffer source;
    struct chat_template *template;      /* or NULL, and `refusal` then tells a caller what to do */
    struct chat_template *tool_template; /* for requests with tools, if the model has one of its own for them */
    struct chat_template *fallback;      /* the supplement of the Hermes dialect */
    struct chat_template *supplement;    /* that of the model's dialect, if it is needed */
    struct error refusal;

    const struct dialect *dialect; /* NULL if the template's calls are none that we can read */
    bool omits_calls; /* the template asks for calls in that dialect, but does not write those of past turns */
    bool omits_tools; /* it does not offer `tools`, so the supplement does */
    bool wants_arguments_as_text;
    struct marker_tokens tokens; /* of its reasoning, its dialect and the fallback prompt's */
    const struct reasoning_syntax *reasoning;
    bool thinks;           /* the template or the dialect is known to use that syntax */
    bool shields_messages; /* no special token is read from a request's text */
    int64_t fixed_time;    /* for `strftime_now`, or 0 for the clock's */
};

/* `template_path` may be NULL. A model without a usable template of its own is no failure. Borrows the tokenizer. */
struct chat_model *chat_model_create(const struct tokenizer *tokenizer, const char *template_path,
                                     bool shields_messages, struct error *error);
/* Takes NULL. */
void chat_model_free(struct chat_model *model);

/* Whether it has a template for such a request. The rest needs that. */
bool chat_model_serves(const struct chat_model *model, bool with_tools);
const struct chat_template *chat_model_template(const struct chat_model *model, bool with_tools);

/* `tools` and `variables` may be NULL. See template_render for the output. */
bool chat_model_render(const struct chat_model *model, json_t *messages, json_t *tools, json_t *variables,
                       bool add_generation_prompt, struct template_output *output, struct error *error);
