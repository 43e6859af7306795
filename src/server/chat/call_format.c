#include "server/chat/call_format.h"

#include <stdio.h>

const struct call_format hermes_format = {
    .name = "Hermes",
    .syntax = {"<tool_call>", "</tool_call>", "arguments", "", "", "", WHITESPACE},
    .lead_token = "",
};

static const struct call_format llama_format = {
    .name = "Llama 3",
    .syntax = {"", "", "parameters", "", ";", "", WHITESPACE ";,"},
    .lead_token = "<|python_tag|>",
};

static const struct call_format mistral_format = {
    .name = "Mistral",
    .syntax = {"", "", "arguments", "[", ",", "]", WHITESPACE "[,]"},
    .lead_token = "[TOOL_CALLS]",
    .needs_lead_token = true,
    .has_short_ids = true,
};

static void remove_whitespace(struct buffer *text)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < text->length; i++)
        if (!strchr(WHITESPACE, text->data[i]))
            text->data[n_kept++] = text->data[i];
    buffer_truncate(text, n_kept);
}

const struct call_format *call_format_recognize(struct buffer *text, const char *name)
{
    const struct call_format *const formats[] = {&hermes_format, &mistral_format, &llama_format};
    remove_whitespace(text);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const struct call_syntax *syntax = &formats[i]->syntax;
        char start[128];
        snprintf(start, sizeof start, "%s%s%s{\"name\":\"%s\",\"%s\":{",
                 formats[i]->needs_lead_token ? formats[i]->lead_token : "", syntax->list_opener, syntax->opener, name,
                 syntax->arguments_key);
        if (strstr(buffer_str(text).data, start))
            return formats[i];
    }
    return NULL;
}
