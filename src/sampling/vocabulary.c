#include "sampling/vocabulary.h"

#include <stdlib.h>

static const char *token_bytes(const struct tombola_vocabulary *vocabulary, int32_t token, size_t *length)
{
    struct str bytes = tokenizer_bytes(((const struct vocabulary *)vocabulary)->tokenizer, token);
    *length = bytes.length;
    return bytes.data;
}

bool vocabulary_init(struct vocabulary *vocabulary, const struct tokenizer *tokenizer, int32_t n_vocab,
                     const int32_t *end_tokens, int32_t n_end_tokens, struct error *error)
{
    *vocabulary = (struct vocabulary){
        .tokenizer = tokenizer,
        .n_vocab = n_vocab,
        .drawable = calloc((size_t)mask_words(n_vocab), sizeof(uint32_t)),
        .end_tokens = {calloc((size_t)n_end_tokens + 1, sizeof(int32_t)), n_end_tokens},
    };
    if (!vocabulary->drawable || !vocabulary->end_tokens.ids)
        return fail_no_memory(error);
    struct token_list *ends = &vocabulary->end_tokens;
    memcpy(ends->ids, end_tokens, (size_t)n_end_tokens * sizeof *end_tokens);
    int32_t eos = tokenizer_info(tokenizer)->eos;
    if (eos >= 0 && eos < n_vocab && !token_list_has(*ends, eos))
        ends->ids[ends->count++] = eos;
    vocabulary->for_plugins = (struct tombola_vocabulary){n_vocab, ends->count, ends->ids, token_bytes};

    int32_t n_drawable = 0;
    for (int32_t token = 0; token < n_vocab; token++)
        if (tokenizer_has(tokenizer, token)) {
            mask_set(vocabulary->drawable, token);
            n_drawable++;
        }
    if (n_drawable == n_vocab) {
        free(vocabulary->drawable);
        vocabulary->drawable = NULL;
    }
    return true;
}

void vocabulary_destroy(struct vocabulary *vocabulary)
{
    free(vocabulary->drawable);
    free(vocabulary->end_tokens.ids);
}
