/* From a conversation to the tokens of its prompt. */
#pragma once

#include "engine/request/budget.h"
#include "server/chat/chat_model.h"

/* What the tokenizer may allocate for each byte of a prompt's text. */
enum { TOKENIZER_BYTES_PER_BYTE = 48 };

/* A worker's charge while it reads a body, and the length of text that this lets it tokenize. */
struct scratch {
    struct charge *charge;
    size_t n_text_bytes;
};

/* Borrowed, and left as it is. */
struct conversation {
    json_t *messages;  /* from message_read; not empty */
    json_t *tools;     /* or NULL */
    json_t *variables; /* more for the template, or NULL */
    bool add_generation_prompt, continue_final_message;
    int32_t max_tokens;      /* as in `struct encode_options` */
    struct scratch *scratch; /* or NULL */
};

struct chat_prompt {
    struct token_list tokens; /* not empty; the caller frees the ids */
    bool falls_back;          /* it asks for Hermes calls by the fallback prompt, and not for the model's own */
    enum thinking thinking;
};

/* The model has a template for it. */
bool chat_prompt_make(const struct chat_model *model, const struct conversation *conversation,
                      struct chat_prompt *prompt, struct error *error);
