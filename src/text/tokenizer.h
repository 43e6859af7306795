/* A model's tokenizer.json. Read-only once loaded, so any thread may use it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "text/tokenizer_info.h"

struct tokenizer;

/* Reads a folder's tokenizer.json and the files that amend it, or else a GGUF file. Refuses, by name, any part that it
 * could not apply exactly. */
struct tokenizer *tokenizer_load(const char *location, struct error *error);
/* The same, in place of a model's own. `location` may also be tokenizer.json itself, under any name that ends in .json.
 * If `model` is a GGUF file, it supplies the templates and the names of special tokens that are missing. */
struct tokenizer *tokenizer_load_for(const char *model, const char *location, struct error *error);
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

/* How many ids `add_special_tokens` puts before and after a text. */
struct special_counts {
    int32_t n_before, n_after;
};

struct special_counts tokenizer_special_counts(const struct tokenizer *tokenizer);

struct byte_range {
    size_t start, end;
};

struct encode_options {
    bool add_special_tokens;
    /* No special token is read from text that overlaps one of these ranges, such as a user's words in a rendered chat.
     * The text is not cut at the ranges, so it gets the usual ids wherever they spell no special token. */
    const struct byte_range *shielded;
    size_t n_shielded;
    /* 0 for no limit. A text that has more is ERROR_CONTEXT_LENGTH, and the work stops as soon as that is certain. */
    int32_t max_tokens;
};

bool tokenizer_encode_with(const struct tokenizer *tokenizer, struct str text, struct encode_options options,
                           struct token_list *tokens, struct error *error);

/* Appends a whole text as valid UTF-8, with U+FFFD for invalid bytes. */
void tokenizer_decode(const struct tokenizer *tokenizer, struct token_list tokens, bool skip_special_tokens,
                      struct buffer *text);
