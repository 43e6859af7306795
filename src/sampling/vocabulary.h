/* What sampling needs to know of the served model's tokens. Read-only once made. */
#pragma once

#include "api/logits_processor.h"
#include "kernels/step.h"
#include "text/tokenizer.h"

struct vocabulary {
    struct tombola_vocabulary for_plugins; /* first, so that its callback finds the rest */
    const struct tokenizer *tokenizer;
    int32_t n_vocab;
    uint32_t *drawable; /* a mask of the ids that the tokenizer has, or NULL if it has them all */
    struct token_list end_tokens;
};

/* Borrows the tokenizer, whose EOS joins `end_tokens`. After a failure it must still be destroyed. */
bool vocabulary_init(struct vocabulary *vocabulary, const struct tokenizer *tokenizer, int32_t n_vocab,
                     const int32_t *end_tokens, int32_t n_end_tokens, struct error *error);
void vocabulary_destroy(struct vocabulary *vocabulary);

static inline bool mask_has(const uint32_t *mask, int32_t token)
{
    return mask[token / 32] >> (token % 32) & 1;
}

static inline void mask_set(uint32_t *mask, int32_t token)
{
    mask[token / 32] |= 1u << (token % 32);
}

static inline void mask_clear(uint32_t *mask, int32_t token)
{
    mask[token / 32] &= ~(1u << (token % 32));
}

/* A NULL source allows every token. */
static inline void mask_copy(uint32_t *mask, const uint32_t *source, int32_t n_vocab)
{
    int32_t n_words = mask_words(n_vocab);
    for (int32_t i = 0; i < n_words; i++)
        mask[i] = source ? source[i] : UINT32_MAX;
    mask[n_words - 1] &= UINT32_MAX >> (n_words * 32 - n_vocab);
}

static inline bool token_list_has(struct token_list list, int32_t token)
{
    for (int32_t i = 0; i < list.count; i++)
        if (list.ids[i] == token)
            return true;
    return false;
}
