/* Reads tokenizer.json. Its two long tables bypass jansson, which cannot hold a key with a NUL in it (Mistral has such
 * a token), and whose tree for them would take most of the start-up time. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/json_input.h"

typedef bool token_visitor(void *context, struct str spelling, int64_t id, struct error *error);
/* The two tokens come joined, and the first is `left_length` bytes long. */
typedef bool merge_visitor(void *context, struct str joined, size_t left_length, struct error *error);

/* The two tables, where they come from a file of another format. */
struct token_tables {
    const void *source;
    bool (*each_token)(const void *source, token_visitor *visit, void *context, struct error *error);
    bool (*each_merge)(const void *source, merge_visitor *visit, void *context, struct error *error);
};

struct tokenizer_file {
    json_t *root; /* with null for model.vocab and model.merges */
    struct buffer contents;
    struct str vocab, merges;   /* their JSON text, within `contents`; empty where absent */
    struct token_tables tables; /* instead, if it has a source */
    struct arena arena;         /* which holds that */
};

/* `file` starts zeroed, and is closed even after a failure. */
bool tokenizer_file_open(struct tokenizer_file *file, const char *path, struct error *error);
void tokenizer_file_close(struct tokenizer_file *file);

/* These visit each entry in order, until a visit fails. The strings are valid UTF-8 and last for one visit. */
bool tokenizer_file_each_token(const struct tokenizer_file *file, token_visitor *visit, void *context,
                               struct error *error);
bool tokenizer_file_each_merge(const struct tokenizer_file *file, merge_visitor *visit, void *context,
                               struct error *error);
