/* Runs the stages of tokenizer.json in the order of the tokenizers library. Each stage sees only the
 * text between the tokens that earlier ones have taken out:
 *
 *     text -> raw added tokens -> normalizer -> normalized added tokens -> pretokenizer -> BPE of each word -> ids
 *
 * Nothing changes after loading, and a call keeps its scratch in its own `struct encoding`, so threads need no lock.
 * A shielded text carries one mark for each byte through the normalizer, so that neither search for added tokens
 * takes a special one from it. */
#include "text/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "text/tokenizer_parts.h"
#include "text/utf8.h"

const struct tokenizer_info *tokenizer_info(const struct tokenizer *tokenizer)
{
    return &tokenizer->info;
}

uint64_t tokenizer_digest(const struct tokenizer *tokenizer)
{
    return tokenizer->digest;
}

struct unicode_versions tokenizer_unicode_versions(void)
{
    struct unicode_versions versions = {0};
    snprintf(versions.utf8proc, sizeof versions.utf8proc, "%s", utf8proc_unicode_version());
    pattern_unicode_version(versions.pcre2);
    return versions;
}

int32_t tokenizer_size(const struct tokenizer *tokenizer)
{
    return tokenizer->size;
}

bool tokenizer_has(const struct tokenizer *tokenizer, int32_t id)
{
    return tokenizer_spelling(tokenizer, id).length > 0;
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < tokenizer->size && tokenizer->is_special[id];
}

struct str tokenizer_bytes(const struct tokenizer *tokenizer, int32_t id)
{
    if (id < 0 || id >= tokenizer->size)
        return str_from("");
    return str_slice(buffer_str(&tokenizer->bytes), tokenizer->byte_starts[id], tokenizer->byte_starts[id + 1]);
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str spelling)
{
    int32_t id = token_table_find(&tokenizer->added, spelling);
    return id >= 0 ? id : token_table_find(bpe_vocabulary(tokenizer->bpe), spelling);
}

/* Encoding and decoding */

/* One call's state. Marks hold a 1 for each byte that the caller shields from special tokens, and a 0 for the rest. */
struct encoding {
    const struct tokenizer *tokenizer;
    struct buffer ids; /* int32_t */
    int32_t max_ids;
    const bool *banned; /* for the text at hand */
    struct buffer normal, normal_marks;
    struct words words;
    struct bpe_scratch scratch;
    struct error *error;
};

static bool check_count(const struct encoding *encoding)
{
    return encoding->ids.length / sizeof(int32_t) <= (size_t)encoding->max_ids ||
           bpe_fail_too_many(encoding->max_ids, encoding->error);
}

/* Encodes text that holds no added token. `marks` may be NULL. */
typedef bool text_encoder(struct encoding *encoding, struct str text, const char *marks, bool starts_input);

static bool encode_around(struct encoding *encoding, struct added_search search, bool starts_input,
                          text_encoder *encode_between)
{
    for (;;) {
        struct added_split split = added_search_next(&search);
        if (split.end > split.start &&
            !encode_between(encoding, str_slice(search.text, split.start, split.end),
                            search.marks ? search.marks + split.start : NULL, starts_input && split.start == 0))
            return false;
        if (split.id < 0)
            return true;
        buffer_append(&encoding->ids, &split.id, sizeof split.id);
        if (!check_count(encoding))
            return false;
    }
}

static bool encode_word(void *context, struct str word, struct error *error)
{
    struct encoding *encoding = context;
    return bpe_encode(encoding->tokenizer->bpe, word, encoding->banned, encoding->max_ids, &encoding->scratch,
                      &encoding->ids, error) &&
           check_count(encoding);
}

static bool encode_words(struct encoding *encoding, struct str text, const char *marks, bool starts_input)
{
    /* Merges could otherwise rebuild a special token that the vocabulary also lists. */
    encoding->banned = marks && memchr(marks, 1, text.length) ? encoding->tokenizer->is_special : NULL;
    return words_visit(&encoding->words, text, starts_input, encoding->error);
}

static bool encode_normalized(struct encoding *encoding, struct str text, const char *marks, bool starts_input)
{
    buffer_truncate(&encoding->normal, 0);
    buffer_truncate(&encoding->normal_marks, 0);
    buffer_append(&encoding->normal, text.data, text.length);
    if (marks)
        buffer_append(&encoding->normal_marks, marks, text.length);
    if (!normalizer_apply(&encoding->tokenizer->normalizer, &encoding->normal, &encoding->normal_marks))
        return fail_no_memory(encoding->error);
    struct added_search search = {
        .set = &encoding->tokenizer->normalized_tokens,
        .text = buffer_str(&encoding->normal),
        .marks = marks ? encoding->normal_marks.data : NULL,
    };
    return encode_around(encoding, search, starts_input, encode_words);
}

static bool encode_marked(const struct tokenizer *tokenizer, struct str text, const char *marks,
                          struct encode_options options, struct token_list *tokens, struct error *error)
{
    size_t n_valid = utf8_valid_length(text);
    if (n_valid < text.length)
        return fail_as(error, ERROR_INVALID, "the text is not valid UTF-8 at byte %zu", n_valid);

    struct encoding encoding = {
        .tokenizer = tokenizer,
        .max_ids = options.max_tokens,
        .words = {.pretokenizer = &tokenizer->pretokenizer, .visit = encode_word, .context = &encoding},
        .error = error,
    };
    struct added_search search = {.set = &tokenizer->raw_tokens, .text = text, .marks = marks};
    if (options.add_special_tokens)
        buffer_append(&encoding.ids, tokenizer->prefix_ids.data, tokenizer->prefix_ids.length);
    bool ok = encode_around(&encoding, search, true, encode_normalized);
    if (options.add_special_tokens)
        buffer_append(&encoding.ids, tokenizer->suffix_ids.data, tokenizer->suffix_ids.length);
    /* Reserving gives even an empty list an allocation. */
    ok = ok && (buffer_reserve(&encoding.ids, 0) || fail_no_memory(error)) && check_count(&encoding);

    if (ok)
        *tokens = (struct token_list){(int32_t *)encoding.ids.data, encoding.ids.length / sizeof(int32_t)};
    else
        buffer_free(&encoding.ids);
    buffer_free(&encoding.normal);
    buffer_free(&encoding.normal_marks);
    words_free(&encoding.words);
    bpe_scratch_free(&encoding.scratch);
    return ok;
}

struct special_counts tokenizer_special_counts(const struct tokenizer *tokenizer)
{
    return (struct special_counts){
        .n_before = (int32_t)(tokenizer->prefix_ids.length / sizeof(int32_t)),
        .n_after = (int32_t)(tokenizer->suffix_ids.length / sizeof(int32_t)),
    };
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct str text, bool add_special_tokens,
                      struct token_list *tokens, struct error *error)
{
    struct encode_options options = {.add_special_tokens = add_special_tokens};
    return tokenizer_encode_with(tokenizer, text, options, tokens, error);
}

bool tokenizer_encode_with(const struct tokenizer *tokenizer, struct str text, struct encode_options options,
                           struct token_list *tokens, struct error *error)
{
    *tokens = (struct token_list){0};
    if (options.max_tokens == 0)
        options.max_tokens = INT32_MAX;
    if ((double)text.length > tokenizer->most_bytes_per_token * options.max_tokens)
        return bpe_fail_too_many(options.max_tokens, error);
    const struct byte_range *shielded = options.shielded;
    size_t n_shielded = options.n_shielded;
    for (size_t i = 0; i < n_shielded; i++)
        if (shielded[i].start > shielded[i].end || shielded[i].end > text.length)
            return fail_as(error, ERROR_INVALID, "a shielded range lies outside the text");
    char *marks = n_shielded > 0 ? calloc(text.length + 1, 1) : NULL;
    if (n_shielded > 0 && !marks)
        return fail_no_memory(error);
    for (size_t i = 0; i < n_shielded; i++)
        memset(marks + shielded[i].start, 1, shielded[i].end - shielded[i].start);
    bool ok = encode_marked(tokenizer, text, marks, options, tokens, error);
    free(marks);
    return ok;
}

void tokenizer_decode(const struct tokenizer *tokenizer, struct token_list tokens, bool skip_special_tokens,
                      struct buffer *text)
{
    struct buffer bytes = {0};
    bool is_first = true;
    for (int32_t i = 0; i < tokens.count; i++) {
        int32_t id = tokens.ids[i];
        if (!tokenizer_has(tokenizer, id) || (skip_special_tokens && tokenizer_is_special(tokenizer, id)))
            continue;
        decoder_append(&tokenizer->decoder, tokenizer_spelling(tokenizer, id), is_first, &bytes);
        is_first = false;
    }
    utf8_append_repaired(text, decoder_strip(&tokenizer->decoder, buffer_str(&bytes)));
    text->failed |= bytes.failed;
    buffer_free(&bytes);
}
