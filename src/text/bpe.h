/* The "model" of tokenizer.json: byte-pair encoding of one word at a time. */
#pragma once

#include "text/token_table.h"
#include "text/tokenizer_file.h"

struct bpe;

struct bpe *bpe_load(const struct tokenizer_file *file, struct error *error);
void bpe_free(struct bpe *bpe);

const struct token_table *bpe_vocabulary(const struct bpe *bpe);
void bpe_digest(const struct bpe *bpe, uint64_t *digest);

/* Room that one thread reuses from word to word. Starts zeroed. */
struct bpe_scratch {
    struct buffer symbols, queue;
};

void bpe_scratch_free(struct bpe_scratch *scratch);

/* Appends the int32_t ids of a word, which is valid UTF-8 and shorter than 2 GiB. `banned` is NULL, or says for each id
 * whether to act as if its spelling were not in the vocabulary. */
bool bpe_encode(const struct bpe *bpe, struct str word, const bool *banned, struct bpe_scratch *scratch,
                struct buffer *ids, struct error *error);
