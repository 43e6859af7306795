/* Builds the index once for each compiler. Tokens are sorted by their bytes, so each adds a node for every byte that
 * it does not share with the one before, and the nodes come out in preorder. A walk then needs no pointers: it goes
 * to the next node to descend, and to `end` to skip a subtree. For the tokens a, ab, ac and b:
 *
 *     node     0  1  2  3
 *     byte     a  b  c  b
 *     depth    0  1  1  0
 *     end      3  2  3  4
 */
#include "grammar/match/trie.h"

#include <stdlib.h>

#include "grammar/automata/automaton.h"
#include "text/utf8.h"

struct entry {
    struct str bytes;
    int32_t token;
    enum token_sort sort;
};

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return a->sort != b->sort ? (int)a->sort - (int)b->sort : str_compare(a->bytes, b->bytes);
}

static size_t shared_length(const struct entry *entries, int32_t i)
{
    struct str a = entries[i].bytes, b = i > 0 ? entries[i - 1].bytes : (struct str){0};
    size_t length = 0;
    while (length < a.length && length < b.length && a.data[length] == b.data[length])
        length++;
    return length;
}

static void build_trie(struct token_index *index, struct trie *trie, const struct entry *entries, int32_t count)
{
    size_t n_nodes = 0, depth = 0;
    int32_t path[MAX_TOKEN_BYTES];
    for (int32_t i = 0; i < count; i++)
        n_nodes += entries[i].bytes.length - shared_length(entries, i);
    if (!(trie->nodes = work_alloc(&index->budget, n_nodes, sizeof *trie->nodes)))
        return;
    for (int32_t i = 0; i <= count; i++) {
        for (size_t shared = i < count ? shared_length(entries, i) : 0; depth > shared;)
            trie->nodes[path[--depth]].end = trie->n_nodes;
        if (i == count)
            break;
        for (; depth < entries[i].bytes.length; depth++) {
            path[depth] = trie->n_nodes;
            trie->nodes[trie->n_nodes++] = (struct trie_node){
                .token = -1,
                .depth = (uint16_t)depth,
                .byte = (uint8_t)entries[i].bytes.data[depth],
            };
        }
        struct trie_node *last = &trie->nodes[trie->n_nodes - 1];
        if (last->token < 0)
            last->token = entries[i].token;
        else if (vector_push(&index->budget, index->duplicates, last->token))
            (void)vector_push(&index->budget, index->duplicates, entries[i].token);
    }
}

/* The characters that a token begins, or -1 if a JSON string cannot take it between characters. */
static int32_t count_characters(struct str bytes)
{
    int32_t count = 0;
    for (size_t at = 0; at < bytes.length; count++) {
        struct utf8_char next = utf8_read(bytes, at);
        if (next.kind == UTF8_INVALID || next.code_point < ' ')
            return -1;
        at += (size_t)next.length;
    }
    return count;
}

static void sort_by_length(struct token_index *index, const struct entry *plain, int32_t count)
{
    size_t n_words = (size_t)index->n_words;
    for (int32_t i = 0; i < count; i++)
        index->longest_plain = MAX(index->longest_plain, count_characters(plain[i].bytes));
    size_t n_rows = (size_t)index->longest_plain + 1;
    if (!(index->by_length = work_alloc(&index->budget, n_rows * n_words, sizeof(uint32_t))))
        return;
    for (int32_t i = 0; i < count; i++) {
        int32_t length = count_characters(plain[i].bytes);
        if (length > 0)
            token_mask_set(index->by_length + (size_t)length * n_words, plain[i].token);
    }
    for (size_t i = n_words; i < n_rows * n_words; i++)
        index->by_length[i] |= index->by_length[i - n_words];
}

static int32_t letter_of(uint8_t byte)
{
    return byte >= 0x80 ? LETTER_BEYOND_ASCII : byte < ' ' ? LETTER_CONTROL : byte;
}

static void sort_by_letter(struct token_index *index, const struct entry *plain, int32_t count)
{
    size_t n_words = (size_t)index->n_words;
    index->by_letter = work_alloc(&index->budget, N_LETTERS * n_words, sizeof(uint32_t));
    for (int32_t i = 0; index->by_letter && i < count; i++)
        for (size_t k = 0; k < plain[i].bytes.length; k++)
            token_mask_set(index->by_letter + (size_t)letter_of((uint8_t)plain[i].bytes.data[k]) * n_words,
                           plain[i].token);
}

/* Down the trie each node gets the letters that lead to it, and back up those of its children. */
static void find_alphabets(struct token_index *index)
{
    const struct trie *trie = &index->tries[TOKENS_WHOLE];
    struct alphabet *alphabets = work_alloc(&index->budget, (size_t)trie->n_nodes, sizeof *alphabets);
    if (!(index->alphabets = alphabets))
        return;
    for (int32_t at = 0; at < trie->n_nodes; at++) {
        alphabet_add(&alphabets[at], letter_of(trie->nodes[at].byte));
        for (int32_t child = at + 1; child < trie->nodes[at].end; child = trie->nodes[child].end)
            alphabets[child] = alphabets[at];
    }
    for (int32_t at = trie->n_nodes - 1; at >= 0; at--)
        for (int32_t child = at + 1; child < trie->nodes[at].end; child = trie->nodes[child].end)
            for (size_t half = 0; half < COUNT_OF(alphabets->bits); half++)
                alphabets[at].bits[half] |= alphabets[child].bits[half];
}

/* Judges a character by its first byte. */
static void find_spellable(struct token_index *index, const struct entry *entries, int32_t count)
{
    bool has[256] = {false};
    for (int32_t i = 0; i < count; i++)
        for (size_t k = 0; k < entries[i].bytes.length; k++)
            has[(uint8_t)entries[i].bytes.data[k]] = true;
    char_set set = {0};
    for (int32_t byte = 0; byte <= 0xf4; byte++) {
        int32_t n_more = byte < 0x80 ? 0 : byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
        int32_t low = n_more == 0 ? byte : (byte & (0x3f >> n_more)) << (6 * n_more);
        int32_t least = (int32_t[]){0, 0x80, 0x800, 0x10000}[n_more];
        if (has[byte] && (byte < 0x80 || byte >= 0xc2))
            char_set_add(&index->budget, &set, MAX(low, least), MIN(low + (1 << (6 * n_more)) - 1, LAST_CODE_POINT));
    }
    index->spellable = char_set_tidy(&index->budget, set);
}

bool token_index_build(struct token_index *index, const struct tokenizer *tokenizer, int32_t n_vocab,
                       struct error *error)
{
    *index = (struct token_index){
        .budget = {.left = INT64_MAX, .error = error},
        .n_vocab = n_vocab,
        .n_words = (int32_t)divide_up(n_vocab, 32),
    };
    struct entry *entries = calloc((size_t)n_vocab + 1, sizeof *entries);
    if (!entries)
        return fail_no_memory(error);
    int32_t count = 0, counts[N_TOKEN_SORTS] = {0};
    for (int32_t token = 0; token < n_vocab; token++) {
        struct str bytes = tokenizer_bytes(tokenizer, token);
        if (bytes.length == 0 || bytes.length > MAX_TOKEN_BYTES || tokenizer_is_special(tokenizer, token))
            continue;
        bool is_quoting = memchr(bytes.data, '"', bytes.length) || memchr(bytes.data, '\\', bytes.length);
        enum token_sort sort = is_quoting ? TOKENS_QUOTING : utf8_is_valid(bytes) ? TOKENS_WHOLE : TOKENS_RAGGED;
        entries[count++] = (struct entry){.bytes = bytes, .token = token, .sort = sort};
        counts[sort]++;
        index->longest = MAX(index->longest, (int32_t)bytes.length);
    }
    qsort(entries, (size_t)count, sizeof *entries, compare_entries);
    for (int32_t sort = 0, first = 0; sort < N_TOKEN_SORTS; first += counts[sort++])
        build_trie(index, &index->tries[sort], entries + first, counts[sort]);
    sort_by_length(index, entries, count - counts[TOKENS_QUOTING]);
    sort_by_letter(index, entries, count - counts[TOKENS_QUOTING]);
    find_alphabets(index);
    find_spellable(index, entries, count);
    free(entries);
    return !index->budget.failed;
}
