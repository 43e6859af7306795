/* A model's tokenizer.json. Read-only once loaded, so any thread may use it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct tokenizer;

/* What tokenizer_config.json and its neighbours say. An id is -1, and the template empty, where they name none. */
struct tokenizer_info {
    int32_t bos, eos, pad;
    struct str chat_template;
    int32_t unk;
    struct str tool_chat_template; /* the one named "tool_use", which transformers prefers when there are tools */
};

/* Refuses, by name, any part of the file that it could not apply exactly. */
struct tokenizer *tokenizer_load(const char *folder, struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);

const struct tokenizer_info *tokenizer_info(const struct tokenizer *tokenizer);
/* A hash of all that was loaded and can change ids or text, the chat templates included. How the files are formatted
 * does not change it. */
uint64_t tokenizer_digest(const struct tokenizer *tokenizer);

/* The versions of Unicode, such as "15.0.0", in the libraries that this process runs with. They can change ids too. */
struct unicode_versions {
    char utf8proc[24], pcre2[24];
};

struct unicode_versions tokenizer_unicode_versions(void);

/* One more than the largest id. */
int32_t tokenizer_size(const struct tokenizer *tokenizer);
/* These three take any id. */
bool tokenizer_has(const struct tokenizer *tokenizer, int32_t id);
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);
/* The bytes that a token adds in the middle of a text: not always valid UTF-8, and empty for an id that it lacks. */
struct str tokenizer_bytes(const struct tokenizer *tokenizer, int32_t id);
/* The id of a token as tokenizer.json spells it, such as "<think>", or -1. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str spelling);

/* Invalid UTF-8 is an error. The caller frees `tokens->ids`. */
bool tokenizer_encode(const struct tokenizer *tokenizer, struct str text, bool add_special_tokens,
                      struct token_list *tokens, struct error *error);

struct byte_range {
    size_t start, end;
};

/* The same, except that no special token is read from text that overlaps a shielded range, such as a user's words in a
 * rendered chat. The text is not cut at the ranges, so it gets the usual ids wherever they spell no special token. */
bool tokenizer_encode_shielded(const struct tokenizer *tokenizer, struct str text, const struct byte_range *shielded,
                               size_t n_shielded, bool add_special_tokens, struct token_list *tokens,
                               struct error *error);

/* Appends a whole text as valid UTF-8, with U+FFFD for invalid bytes. */
void tokenizer_decode(const struct tokenizer *tokenizer, struct token_list tokens, bool skip_special_tokens,
                      struct buffer *text);
