/* The sorted list of spellings serves as a trie: each further byte of the text narrows it, by binary search, to the
 * tokens that still agree. A table of first bytes lets most of a text pass without a search. */
#include "text/added_tokens.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "text/digest.h"
#include "text/utf8.h"

void added_set_add(struct added_set *set, struct added_token token)
{
    set->is_first_byte[(uint8_t)token.spelling.data[0]] = true;
    set->strips |= token.lstrip || token.rstrip;
    buffer_append(&set->tokens, &token, sizeof token);
}

static int compare_tokens(const void *first, const void *second)
{
    const struct added_token *a = first, *b = second;
    int order = memcmp(a->spelling.data, b->spelling.data, MIN(a->spelling.length, b->spelling.length));
    return order != 0 ? order : (a->spelling.length > b->spelling.length) - (a->spelling.length < b->spelling.length);
}

bool added_set_seal(struct added_set *set)
{
    size_t size = sizeof(struct added_token);
    if (set->tokens.length > 0)
        qsort(set->tokens.data, set->tokens.length / size, size, compare_tokens);
    return !set->tokens.failed;
}

void added_set_free(struct added_set *set)
{
    buffer_free(&set->tokens);
}

void added_set_digest(const struct added_set *set, uint64_t *digest)
{
    const struct added_token *tokens = (const struct added_token *)set->tokens.data;
    size_t count = set->tokens.length / sizeof *tokens;
    digest_number(digest, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        struct added_token token = tokens[i];
        digest_text(digest, token.spelling);
        digest_number(digest, token.id);
        digest_number(digest, token.is_special | token.single_word << 1 | token.lstrip << 2 | token.rstrip << 3);
    }
}

/* Of tokens that agree before `depth`, the first whose byte there is at least `byte`. */
static size_t lower_bound(const struct added_token *tokens, size_t low, size_t high, size_t depth, int byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        struct str spelling = tokens[middle].spelling;
        if (spelling.length > depth && (uint8_t)spelling.data[depth] >= byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static const struct added_token *longest_at(const struct added_search *search, size_t start)
{
    const struct added_token *tokens = (const struct added_token *)search->set->tokens.data, *longest = NULL;
    size_t low = 0, high = search->set->tokens.length / sizeof *tokens;
    bool is_marked = false;
    for (size_t depth = 0; low < high && start + depth < search->text.length; depth++) {
        uint8_t byte = search->text.data[start + depth];
        low = lower_bound(tokens, low, high, depth, byte);
        high = lower_bound(tokens, low, high, depth, byte + 1);
        is_marked |= search->marks && search->marks[start + depth];
        if (low < high && tokens[low].spelling.length == depth + 1 && !(tokens[low].is_special && is_marked))
            longest = &tokens[low];
    }
    return longest;
}

static bool is_white_space(int32_t code_point)
{
    utf8proc_category_t category = utf8proc_category(code_point);
    return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* \w as Unicode defines it: letters, marks, digits, connectors, the two joiners, and circled and squared letters. */
static bool is_word_character(int32_t code_point)
{
    static const int32_t others[][2] = {
        {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (code_point >= others[i][0] && code_point <= others[i][1])
            return true;
    utf8proc_category_t category = utf8proc_category(code_point);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC;
}

static struct utf8_char character_before(struct str text, size_t at)
{
    do
        at--;
    while (utf8_is_continuation(text.data[at]));
    return utf8_read(text, at);
}

static bool stands_alone(struct str text, size_t start, size_t end)
{
    return (start == 0 || !is_word_character(character_before(text, start).code_point)) &&
           (end == text.length || !is_word_character(utf8_read(text, end).code_point));
}

struct added_split added_search_next(struct added_search *search)
{
    struct str text = search->text;
    const bool *is_first_byte = search->set->is_first_byte;
    while (search->n_searched < text.length) {
        size_t start = search->n_searched;
        while (start + 1 < text.length && !is_first_byte[(uint8_t)text.data[start]])
            start++;
        search->n_searched = start + 1;
        const struct added_token *token = longest_at(search, start);
        if (!token)
            continue;
        size_t end = search->n_searched = start + token->spelling.length;
        if (token->single_word && !stands_alone(text, start, end))
            continue;
        while (token->lstrip && start > search->n_taken && is_white_space(character_before(text, start).code_point))
            start -= character_before(text, start).length;
        /* A token can lie within the spaces that the one before it stripped. */
        if (token->rstrip)
            end = MAX(end, search->n_taken);
        while (token->rstrip && end < text.length && is_white_space(utf8_read(text, end).code_point))
            end += utf8_read(text, end).length;
        struct added_split split = {search->n_taken, MAX(start, search->n_taken), token->id};
        search->n_taken = end;
        return split;
    }
    return (struct added_split){search->n_taken, text.length, -1};
}
