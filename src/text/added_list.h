/* Gathers a tokenizer's added tokens from all the files that have some, and gives them their ids. */
#pragma once

#include "text/added_tokens.h"
#include "text/token_table.h"
#include "text/tokenizer_config.h"

/* Starts zeroed but for the first two members. */
struct added_list {
    const struct token_table *vocabulary; /* the BPE model's */
    struct arena *arena;                  /* for the spellings */
    struct buffer tokens;                 /* struct added_token */
    struct token_table places;            /* from a spelling to its index in `tokens` */
    int32_t n_ids;                        /* one more than the largest id, the vocabulary's included */
};

/* `in_file` is the "added_tokens" of tokenizer.json, or NULL. The list is freed even after a failure. */
bool added_list_gather(struct added_list *list, const json_t *in_file, const struct tokenizer_config *config,
                       struct error *error);
void added_list_free(struct added_list *list);

static inline struct added_token *added_list_at(const struct added_list *list, int32_t index)
{
    return (struct added_token *)list->tokens.data + index;
}
