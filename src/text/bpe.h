/* The "model" of tokenizer.json: byte-pair encoding of one word at a time. */
#pragma once

#include "text/token_table.h"
#include "text/tokenizer_file.h"

struct bpe;

struct bpe *bpe_load(const struct tokenizer_file *file, struct error *error);
void bpe_free(struct bpe *bpe);

const struct token_table *bpe_vocabulary(const struct bpe *bpe);
void bpe_digest(const struct bpe *bpe, uint64_t *digest);
/* Whether each character of any word, or of any in ByteLevel's alphabet, is sure to have its own place in some token.
 */
bool bpe_keeps_everything(const struct bpe *bpe, bool is_byte_level, const bool *banned);

/* Room that one thread reuses from word to word. Starts zeroed. */
struct bpe_scratch {
    struct buffer waiting; /* the int32_t ids of the symbols that are still to be merged */
    struct buffer symbols, queue;
};

void bpe_scratch_free(struct bpe_scratch *scratch);

/* Appends the int32_t ids of a word, which is valid UTF-8. `banned` is NULL, or says for each id whether to act as if
 * its spelling were not in the vocabulary. It gives up part-way if `ids` is then sure to outgrow `max_ids`. */
bool bpe_encode(const struct bpe *bpe, struct str word, const bool *banned, int32_t max_ids,
                struct bpe_scratch *scratch, struct buffer *ids, struct error *error);

static inline bool bpe_fail_too_many(int32_t max_ids, struct error *error)
{
    return fail_as(error, ERROR_CONTEXT_LENGTH, "the text has more than %d tokens", max_ids);
}
