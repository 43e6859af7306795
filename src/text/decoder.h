/* The "decoder" of tokenizer.json, for those that give each token the same bytes wherever it stands, but for the start
 * of a text. Only these can be streamed. */
#pragma once

#include "text/component.h"

struct decoder {
    struct replacement replacement; /* `from` is empty where there is none */
    bool first_token_drops;         /* the first token of a text loses `from` and gets nothing in its place */
    bool byte_fallback, byte_level;
    struct str strip; /* a text loses up to `n_strip` of these from its start */
    int64_t n_strip;
};

/* `decoder` starts zeroed, and borrows from `arena`. */
bool decoder_load(struct decoder *decoder, const json_t *stage, struct arena *arena, struct error *error);

/* Appends the bytes that a token stands for. */
void decoder_append(const struct decoder *decoder, struct str spelling, bool is_first, struct buffer *bytes);
/* What remains of a whole text's bytes. */
struct str decoder_strip(const struct decoder *decoder, struct str bytes);
