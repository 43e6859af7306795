/* The files beside tokenizer.json that name and add special tokens, and hold the chat templates. All are optional. */
#pragma once

#include "base/arena.h"
#include "text/tokenizer_class.h"

/* A token here is a string, or an object with a string as its "content" and with flags. */
struct tokenizer_config {
    const struct tokenizer_class *class;
    json_t *settings;                             /* tokenizer_config.json, or NULL */
    json_t *named;                                /* an object from a name, such as bos_token, to a token */
    json_t *unnamed;                              /* a list of the other special tokens */
    json_t *ids;                                  /* added_tokens.json, or NULL where it is absent or does not count */
    struct str chat_template, tool_chat_template; /* each is empty where there is none */
};

/* `file` is tokenizer.json. `config` starts zeroed, borrows from `arena`, and is freed even after a failure. */
bool tokenizer_config_load(struct tokenizer_config *config, const char *folder, const json_t *file, struct arena *arena,
                           struct error *error);
/* The same, for `settings` that are in `config` already, with no files beside them. */
bool tokenizer_config_from_settings(struct tokenizer_config *config, struct arena *arena, struct error *error);
/* Takes from other settings the templates, if there are none, and the names that are missing. */
bool tokenizer_config_complete(struct tokenizer_config *config, json_t *settings, struct arena *arena,
                               struct error *error);
void tokenizer_config_free(struct tokenizer_config *config);

static inline json_t *token_content(const json_t *token)
{
    return json_is_object(token) ? json_member(token, "content") : (json_t *)token;
}
