/* Owns the stages of tokenizer.json and runs them in the order of the tokenizers library. Each stage sees only the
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

#include "base/file.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/digest.h"
#include "text/normalize.h"
#include "text/pretokenize.h"
#include "text/tokenizer_config.h"
#include "text/utf8.h"

struct tokenizer {
    struct arena arena;
    /* The stages of encoding, in order. */
    struct added_set raw_tokens;
    struct normalizer normalizer;
    struct added_set normalized_tokens;
    struct pretokenizer pretokenizer;
    struct bpe *bpe;
    struct buffer prefix_ids, suffix_ids; /* int32_t; what the post-processor puts around a text */

    struct decoder decoder;
    struct token_table added;        /* every added token, whether or not the BPE vocabulary has it too */
    struct token_table normal_forms; /* of the added tokens that are matched after normalizing */
    int32_t size;
    bool *is_special;      /* [size] */
    struct buffer bytes;   /* what every token decodes to, end to end */
    uint32_t *byte_starts; /* [size + 1] */
    struct tokenizer_info info;
    uint64_t digest;
};

/* What the decoder is given for a token, or nothing for an id that the tokenizer lacks. An added token keeps what the
 * normalizer gave it, such as a leading space, unless it is special. */
static struct str tokenizer_spelling(const struct tokenizer *tokenizer, int32_t id)
{
    struct str spelling = token_table_spelling(&tokenizer->normal_forms, id);
    if (spelling.length == 0 || tokenizer->is_special[id])
        spelling = token_table_spelling(&tokenizer->added, id);
    return spelling.length > 0 ? spelling : token_table_spelling(bpe_vocabulary(tokenizer->bpe), id);
}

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
    struct buffer normal, normal_marks;
    struct words words;
    struct bpe_scratch scratch;
    struct error *error;
};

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
    }
}

static bool encode_words(struct encoding *encoding, struct str text, const char *marks, bool starts_input)
{
    const struct tokenizer *tokenizer = encoding->tokenizer;
    /* Merges could otherwise rebuild a special token that the vocabulary also lists. */
    const bool *banned = marks && memchr(marks, 1, text.length) ? tokenizer->is_special : NULL;
    bool ok = pretokenizer_apply(&tokenizer->pretokenizer, text, starts_input, &encoding->words, encoding->error);
    for (size_t i = 0; ok && i < words_count(&encoding->words); i++)
        ok = bpe_encode(tokenizer->bpe, words_at(&encoding->words, i), banned, &encoding->scratch, &encoding->ids,
                        encoding->error);
    return ok;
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
                          bool add_special_tokens, struct token_list *tokens, struct error *error)
{
    size_t n_valid = utf8_valid_length(text);
    if (n_valid < text.length)
        return fail_as(error, ERROR_INVALID, "the text is not valid UTF-8 at byte %zu", n_valid);

    struct encoding encoding = {.tokenizer = tokenizer, .error = error};
    struct added_search search = {.set = &tokenizer->raw_tokens, .text = text, .marks = marks};
    if (add_special_tokens)
        buffer_append(&encoding.ids, tokenizer->prefix_ids.data, tokenizer->prefix_ids.length);
    bool ok = encode_around(&encoding, search, true, encode_normalized);
    if (add_special_tokens)
        buffer_append(&encoding.ids, tokenizer->suffix_ids.data, tokenizer->suffix_ids.length);
    size_t count = encoding.ids.length / sizeof(int32_t);
    /* Reserving gives even an empty list an allocation. */
    ok = ok && (buffer_reserve(&encoding.ids, 0) || fail_no_memory(error)) &&
         (count <= INT32_MAX || fail_as(error, ERROR_INVALID, "the text is too long to tokenize"));

    if (ok)
        *tokens = (struct token_list){(int32_t *)encoding.ids.data, count};
    else
        buffer_free(&encoding.ids);
    buffer_free(&encoding.normal);
    buffer_free(&encoding.normal_marks);
    words_free(&encoding.words);
    bpe_scratch_free(&encoding.scratch);
    return ok;
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct str text, bool add_special_tokens,
                      struct token_list *tokens, struct error *error)
{
    return tokenizer_encode_shielded(tokenizer, text, NULL, 0, add_special_tokens, tokens, error);
}

bool tokenizer_encode_shielded(const struct tokenizer *tokenizer, struct str text, const struct byte_range *shielded,
                               size_t n_shielded, bool add_special_tokens, struct token_list *tokens,
                               struct error *error)
{
    *tokens = (struct token_list){0};
    for (size_t i = 0; i < n_shielded; i++)
        if (shielded[i].start > shielded[i].end || shielded[i].end > text.length)
            return fail_as(error, ERROR_INVALID, "a shielded range lies outside the text");
    char *marks = n_shielded > 0 ? calloc(text.length + 1, 1) : NULL;
    if (n_shielded > 0 && !marks)
        return fail_no_memory(error);
    for (size_t i = 0; i < n_shielded; i++)
        memset(marks + shielded[i].start, 1, shielded[i].end - shielded[i].start);
    bool ok = encode_marked(tokenizer, text, marks, add_special_tokens, tokens, error);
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

/* Loading */

static bool normalize_token(struct tokenizer *tokenizer, struct added_token *token, struct error *error)
{
    struct buffer text = {0}, no_marks = {0};
    buffer_append(&text, token->spelling.data, token->spelling.length);
    bool ok = normalizer_apply(&tokenizer->normalizer, &text, &no_marks);
    token->spelling = (struct str){arena_copy(&tokenizer->arena, text.data, text.length), text.length};
    buffer_free(&text);
    if (!ok || !token->spelling.data)
        return fail_no_memory(error);
    return token_table_add(&tokenizer->normal_forms, token->spelling, token->id, error) ||
           fail_within(error, "once normalized");
}

static bool load_added_token(struct tokenizer *tokenizer, const json_t *json, struct error *error)
{
    struct added_token token = {
        .is_special = component_flag(json, "special", false),
        .single_word = component_flag(json, "single_word", false),
        .lstrip = component_flag(json, "lstrip", false),
        .rstrip = component_flag(json, "rstrip", false),
    };
    if (!component_text(json, "content", &tokenizer->arena, &token.spelling, error))
        return false;
    /* The tokenizers library works the id out for itself, so a file that says otherwise has two readings. */
    const struct token_table *vocabulary = bpe_vocabulary(tokenizer->bpe);
    token.id = token_table_find(vocabulary, token.spelling);
    if (token.id < 0)
        token.id = MAX(vocabulary->size, tokenizer->added.size);
    int64_t stated_id;
    if (!json_to_integer(json_member(json, "id"), &stated_id) || stated_id != token.id)
        return fail_as(error, ERROR_INVALID, "\"%.*s\" should have the id %d", QUOTED(token.spelling), token.id);
    if (!token_table_add(&tokenizer->added, token.spelling, token.id, error))
        return false;

    bool is_normalized = component_flag(json, "normalized", !token.is_special);
    if (is_normalized && !normalize_token(tokenizer, &token, error))
        return false;
    tokenizer->is_special[token.id] = token.is_special;
    added_set_add(is_normalized ? &tokenizer->normalized_tokens : &tokenizer->raw_tokens, token);
    return true;
}

/* Some real files list a token twice over. */
static bool is_repeated(const struct tokenizer *tokenizer, const json_t *list, size_t index)
{
    json_t *entry = json_array_get(list, index);
    if (token_table_find(&tokenizer->added, json_to_str(json_member(entry, "content"))) < 0)
        return false;
    while (index-- > 0)
        if (json_equal(json_array_get(list, index), entry))
            return true;
    return false;
}

static bool load_added_tokens(struct tokenizer *tokenizer, const json_t *list, struct error *error)
{
    if (list && !json_is_array(list))
        return fail_as(error, ERROR_INVALID, "it must be a list");
    int32_t n_model_ids = bpe_vocabulary(tokenizer->bpe)->size;
    tokenizer->is_special = arena_alloc(&tokenizer->arena, n_model_ids + json_array_size(list), sizeof(bool));
    if (!tokenizer->is_special)
        return fail_no_memory(error);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!is_repeated(tokenizer, list, i) && !load_added_token(tokenizer, json_array_get(list, i), error))
            return false;
    tokenizer->size = MAX(n_model_ids, tokenizer->added.size);
    return (added_set_seal(&tokenizer->raw_tokens) && added_set_seal(&tokenizer->normalized_tokens)) ||
           fail_no_memory(error);
}

static bool append_template_ids(const struct tokenizer *tokenizer, const json_t *step, const char *name,
                                struct buffer *ids, struct error *error)
{
    const json_t *list = json_member(json_member(json_member(step, "special_tokens"), name), "ids");
    if (!json_is_array(list))
        return fail_as(error, ERROR_INVALID, "special_tokens has no ids for \"%.80s\"", name);
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t id;
        if (!json_to_integer(json_array_get(list, i), &id) || id != (int32_t)id || !tokenizer_has(tokenizer, id))
            return fail_as(error, ERROR_INVALID, "an id of \"%.80s\" is not in the vocabulary", name);
        buffer_append(ids, &(int32_t){id}, sizeof(int32_t));
    }
    return !ids->failed || fail_no_memory(error);
}

static bool load_template(struct tokenizer *tokenizer, const json_t *step, struct error *error)
{
    const json_t *pieces = json_member(step, "single");
    bool is_past_text = false;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        const char *name = json_string_value(json_member(json_member(piece, "SpecialToken"), "id"));
        if (name) {
            struct buffer *ids = is_past_text ? &tokenizer->suffix_ids : &tokenizer->prefix_ids;
            if (!append_template_ids(tokenizer, step, name, ids, error))
                return false;
        } else if (!is_past_text && component_says(json_member(piece, "Sequence"), "id", "A")) {
            is_past_text = true;
        } else {
            return component_refuse(step, "single", error);
        }
    }
    return is_past_text || component_refuse(step, "single", error);
}

static bool load_post_processor(struct tokenizer *tokenizer, const json_t *stage, struct error *error)
{
    struct component component = {0};
    if (!component_flatten(stage, "processors", &component, error))
        return false;
    bool has_template = false;
    for (int32_t i = 0; i < component.count; i++) {
        const json_t *step = component.steps[i];
        if (component_says(step, "type", "ByteLevel"))
            continue; /* it changes offsets only */
        if (!component_says(step, "type", "TemplateProcessing"))
            return component_refuse(step, "type", error);
        if (has_template)
            return fail_as(error, ERROR_INVALID, "a second TemplateProcessing is not supported");
        if (!load_template(tokenizer, step, error))
            return fail_within(error, "TemplateProcessing");
        has_template = true;
    }
    return true;
}

static bool decode_every_token(struct tokenizer *tokenizer, struct error *error)
{
    tokenizer->byte_starts = arena_alloc(&tokenizer->arena, tokenizer->size + 1, sizeof *tokenizer->byte_starts);
    if (!tokenizer->byte_starts)
        return fail_no_memory(error);
    for (int32_t id = 0; id < tokenizer->size; id++) {
        decoder_append(&tokenizer->decoder, tokenizer_spelling(tokenizer, id), false, &tokenizer->bytes);
        if (tokenizer->bytes.failed || tokenizer->bytes.length > INT32_MAX)
            return fail_no_memory(error);
        tokenizer->byte_starts[id + 1] = tokenizer->bytes.length;
    }
    return true;
}

static bool load_stages(struct tokenizer *tokenizer, const struct tokenizer_file *file, struct error *error)
{
    const json_t *root = file->root;
    struct arena *arena = &tokenizer->arena;
    tokenizer->bpe = bpe_load(file, error);
    if (!tokenizer->bpe)
        return fail_within(error, "model");
    if (!normalizer_load(&tokenizer->normalizer, json_member(root, "normalizer"), arena, error))
        return fail_within(error, "normalizer");
    if (!pretokenizer_load(&tokenizer->pretokenizer, json_member(root, "pre_tokenizer"), arena, error))
        return fail_within(error, "pre_tokenizer");
    if (!load_added_tokens(tokenizer, json_member(root, "added_tokens"), error))
        return fail_within(error, "added_tokens");
    if (!load_post_processor(tokenizer, json_member(root, "post_processor"), error))
        return fail_within(error, "post_processor");
    if (!decoder_load(&tokenizer->decoder, json_member(root, "decoder"), arena, error))
        return fail_within(error, "decoder");
    return decode_every_token(tokenizer, error);
}

static bool load_info(struct tokenizer *tokenizer, const char *folder, struct error *error)
{
    struct tokenizer_config config;
    if (!tokenizer_config_load(&config, folder, &tokenizer->arena, error))
        return false;
    tokenizer->info = (struct tokenizer_info){
        .bos = tokenizer_find(tokenizer, config.bos),
        .eos = tokenizer_find(tokenizer, config.eos),
        .pad = tokenizer_find(tokenizer, config.pad),
        .unk = tokenizer_find(tokenizer, config.unk),
        .chat_template = config.chat_template,
        .tool_chat_template = config.tool_chat_template,
    };
    return true;
}

static bool digest_json(uint64_t *digest, const json_t *value, struct error *error)
{
    char *text = json_dumps(value ? value : json_null(), JSON_ENCODE_ANY | JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return fail_no_memory(error);
    digest_text(digest, str_from(text));
    free(text);
    return true;
}

/* The small stages count as JSON, so that no setting of theirs can be forgotten here. */
static bool make_digest(struct tokenizer *tokenizer, const json_t *root, struct error *error)
{
    static const char *const stages[] = {"normalizer", "pre_tokenizer", "post_processor", "decoder"};
    const struct tokenizer_info *info = &tokenizer->info;
    uint64_t *digest = &tokenizer->digest;
    bpe_digest(tokenizer->bpe, digest);
    added_set_digest(&tokenizer->raw_tokens, digest);
    added_set_digest(&tokenizer->normalized_tokens, digest);
    digest_text(digest, buffer_str(&tokenizer->added.spellings)); /* as they are before normalizing */
    const int32_t roles[] = {info->bos, info->eos, info->pad, info->unk};
    digest_text(digest, (struct str){(const char *)roles, sizeof roles});
    digest_text(digest, info->chat_template);
    digest_text(digest, info->tool_chat_template);
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        if (!digest_json(digest, json_member(root, stages[i]), error))
            return false;
    return true;
}

struct tokenizer *tokenizer_load(const char *folder, struct error *error)
{
    char path[PATH_MAX];
    struct tokenizer_file file = {0};
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    bool ok = (tokenizer || fail_no_memory(error)) && path_join(path, folder, "tokenizer.json", error) &&
              tokenizer_file_open(&file, path, error) &&
              (load_stages(tokenizer, &file, error) || fail_within(error, "%s", path)) &&
              load_info(tokenizer, folder, error) && make_digest(tokenizer, file.root, error);
    tokenizer_file_close(&file);
    if (ok)
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_set_free(&tokenizer->raw_tokens);
    added_set_free(&tokenizer->normalized_tokens);
    pretokenizer_free(&tokenizer->pretokenizer);
    bpe_free(tokenizer->bpe);
    buffer_free(&tokenizer->prefix_ids);
    buffer_free(&tokenizer->suffix_ids);
    token_table_free(&tokenizer->added);
    token_table_free(&tokenizer->normal_forms);
    buffer_free(&tokenizer->bytes);
    arena_free(&tokenizer->arena);
    free(tokenizer);
}
