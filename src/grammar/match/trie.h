/* The vocabulary, arranged for making masks. Read-only once built. */
#pragma once

#include "grammar/automata/char_set.h"
#include "text/tokenizer.h"

/* Nodes are in preorder, and the root is left out. */
struct trie_node {
    int32_t token;  /* that ends here, or -1 */
    int32_t end;    /* of its subtree */
    uint16_t depth; /* of its parent */
    uint8_t byte;
};

struct trie {
    struct trie_node *nodes;
    int32_t n_nodes;
};

/* Longer tokens are never allowed. */
enum { MAX_TOKEN_BYTES = 4096 };

/* Only a token with a quote or a backslash can leave a JSON string, or depend on how it is spelt. The rest are plain.
 */
enum token_sort {
    TOKENS_WHOLE,  /* plain, and valid UTF-8 */
    TOKENS_RAGGED, /* plain, and holding part of a character */
    TOKENS_QUOTING,
    N_TOKEN_SORTS,
};

/* A set of printable ASCII characters. Two more members stand for all other characters, of each kind. */
struct alphabet {
    uint64_t bits[2];
};

enum { LETTER_BEYOND_ASCII, LETTER_CONTROL, N_LETTERS = 128 };

static inline void alphabet_add(struct alphabet *alphabet, int32_t letter)
{
    alphabet->bits[letter / 64] |= (uint64_t)1 << (letter % 64);
}

static inline bool alphabet_has(struct alphabet alphabet, int32_t letter)
{
    return alphabet.bits[letter / 64] >> (letter % 64) & 1;
}

static inline bool alphabet_is_within(struct alphabet part, struct alphabet whole)
{
    return !((part.bits[0] & ~whole.bits[0]) | (part.bits[1] & ~whole.bits[1]));
}

struct token_index {
    struct work_budget budget; /* owns everything */
    int32_t n_vocab, n_words;
    struct trie tries[N_TOKEN_SORTS];
    int32_t longest; /* in bytes */
    /* [longest_plain + 1][n_words]: the plain tokens that a JSON string can take between characters, and that begin at
     * most `row` characters. */
    uint32_t *by_length;
    int32_t longest_plain;
    uint32_t *by_letter;        /* [N_LETTERS][n_words]: the plain tokens that hold each */
    struct alphabet *alphabets; /* for each node of the whole tokens' trie: the letters of all tokens that pass it */
    /* Pairs of tokens with the same bytes, of which a trie has only the first. */
    int_vector duplicates;
    char_set spellable; /* all characters but those whose first byte is in no token */
};

/* The caller frees `budget.arena` whatever happens. */
bool token_index_build(struct token_index *index, const struct tokenizer *tokenizer, int32_t n_vocab,
                       struct error *error);

static inline void token_mask_set(uint32_t *mask, int32_t token)
{
    mask[token / 32] |= 1u << (token % 32);
}
