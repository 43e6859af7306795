/* Builds a tokenizer from its folder. The files beside tokenizer.json are read first, since they can change its stages
 * and add to its tokens, as they do under transformers' AutoTokenizer. */
#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "text/added_list.h"
#include "text/digest.h"
#include "text/tokenizer.h"
#include "text/tokenizer_gguf.h"
#include "text/tokenizer_parts.h"
#include "weights/gguf/files.h"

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

static bool add_token(struct tokenizer *tokenizer, struct added_token token, bool splits_special_tokens,
                      struct error *error)
{
    if (!token_table_add(&tokenizer->added, token.spelling, token.id, error) ||
        (token.is_normalized && !normalize_token(tokenizer, &token, error)))
        return false;
    tokenizer->is_special[token.id] = token.is_special;
    if (!(token.is_special && splits_special_tokens))
        added_set_add(token.is_normalized ? &tokenizer->normalized_tokens : &tokenizer->raw_tokens, token);
    return true;
}

static bool add_tokens(struct tokenizer *tokenizer, const struct added_list *list, bool splits_special_tokens,
                       struct error *error)
{
    tokenizer->size = list->n_ids;
    tokenizer->is_special = arena_alloc(&tokenizer->arena, tokenizer->size, sizeof(bool));
    if (!tokenizer->is_special)
        return fail_no_memory(error);
    for (int32_t i = 0; i < list->places.count; i++)
        if (!add_token(tokenizer, *added_list_at(list, i), splits_special_tokens, error))
            return false;
    return (added_set_seal(&tokenizer->raw_tokens) && added_set_seal(&tokenizer->normalized_tokens)) ||
           fail_no_memory(error);
}

static bool load_added_tokens(struct tokenizer *tokenizer, const json_t *in_file, const struct tokenizer_config *config,
                              struct error *error)
{
    struct added_list list = {.vocabulary = bpe_vocabulary(tokenizer->bpe), .arena = &tokenizer->arena};
    bool ok = added_list_gather(&list, in_file, config, error) &&
              add_tokens(tokenizer, &list, component_flag(config->settings, "split_special_tokens", false), error);
    added_list_free(&list);
    return ok;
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

static bool load_stages(struct tokenizer *tokenizer, const struct tokenizer_file *file,
                        const struct tokenizer_config *config, struct error *error)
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
    if (!load_added_tokens(tokenizer, json_member(root, "added_tokens"), config, error))
        return fail_within(error, "added_tokens");
    if (!load_post_processor(tokenizer, json_member(root, "post_processor"), error))
        return fail_within(error, "post_processor");
    if (!decoder_load(&tokenizer->decoder, json_member(root, "decoder"), arena, error))
        return fail_within(error, "decoder");
    return decode_every_token(tokenizer, error);
}

static size_t longest_spelling(const struct token_table *table)
{
    size_t longest = 1;
    for (int32_t id = 0; id < table->size; id++)
        longest = MAX(longest, token_table_spelling(table, id).length);
    return longest;
}

/* Past the normalizer, text only grows, so where none can go missing a token stands for no more than it spells. */
static double most_bytes_per_token(const struct tokenizer *tokenizer)
{
    const struct pretokenizer *pretokenizer = &tokenizer->pretokenizer;
    if (tokenizer->raw_tokens.strips || tokenizer->normalized_tokens.strips || pretokenizer_can_remove(pretokenizer) ||
        !bpe_keeps_everything(tokenizer->bpe, pretokenizer_ends_in_bytes(pretokenizer), tokenizer->is_special))
        return INFINITY;
    size_t longest_added = MAX(longest_spelling(&tokenizer->added), longest_spelling(&tokenizer->normal_forms));
    size_t longest = longest_spelling(bpe_vocabulary(tokenizer->bpe));
    return normalizer_shrinkage(&tokenizer->normalizer) * (double)MAX(longest, longest_added);
}

static bool make_info(struct tokenizer *tokenizer, const struct tokenizer_config *config, struct error *error)
{
    json_t *named = json_object();
    tokenizer->info.named_tokens = named;
    if (!named)
        return fail_no_memory(error);
    const char *name;
    json_t *token;
    json_object_foreach(config->named, name, token)
    {
        if (json_object_set(named, name, token_content(token)) != 0)
            return fail_no_memory(error);
    }
    tokenizer->info = (struct tokenizer_info){
        .bos = tokenizer_find(tokenizer, json_to_str(json_member(named, "bos_token"))),
        .eos = tokenizer_find(tokenizer, json_to_str(json_member(named, "eos_token"))),
        .pad = tokenizer_find(tokenizer, json_to_str(json_member(named, "pad_token"))),
        .unk = tokenizer_find(tokenizer, json_to_str(json_member(named, "unk_token"))),
        .named_tokens = named,
        .chat_template = config->chat_template,
        .tool_chat_template = config->tool_chat_template,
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
    digest_text(digest, (struct str){(const char *)tokenizer->is_special, sizeof(bool) * tokenizer->size});
    digest_text(digest, info->chat_template);
    digest_text(digest, info->tool_chat_template);
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        if (!digest_json(digest, json_member(root, stages[i]), error))
            return false;
    return digest_json(digest, info->named_tokens, error);
}

static bool is_json_name(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".json") == 0;
}

/* Leaves in `path` the file that has the stages. */
static bool read_files(const char *location, bool is_json, char path[PATH_MAX], struct tokenizer_file *file,
                       struct tokenizer_config *config, struct arena *arena, struct error *error)
{
    char folder[PATH_MAX];
    snprintf(path, PATH_MAX, "%s", location);
    snprintf(folder, sizeof folder, "%s", location);
    if (gguf_is_file(location))
        return tokenizer_gguf_open(file, location, false, &config->settings, error) &&
               tokenizer_config_from_settings(config, arena, error);
    return (is_json || path_join(path, folder, "tokenizer.json", error)) && tokenizer_file_open(file, path, error) &&
           tokenizer_config_load(config, is_json ? dirname(folder) : folder, file->root, arena, error) &&
           tokenizer_class_amend(config->class, config->settings, file->root, error);
}

static bool complete_from_gguf(const char *model, struct tokenizer_config *config, struct arena *arena,
                               struct error *error)
{
    struct tokenizer_file file = {0};
    json_t *settings = NULL;
    bool ok = tokenizer_gguf_open(&file, model, true, &settings, error) &&
              tokenizer_config_complete(config, settings, arena, error);
    json_decref(settings);
    tokenizer_file_close(&file);
    return ok;
}

struct tokenizer *tokenizer_load(const char *location, struct error *error)
{
    return tokenizer_load_for(NULL, location, error);
}

struct tokenizer *tokenizer_load_for(const char *model, const char *location, struct error *error)
{
    char path[PATH_MAX];
    struct tokenizer_file file = {0};
    struct tokenizer_config config = {0};
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    bool ok = (tokenizer || fail_no_memory(error)) &&
              read_files(location, model && is_json_name(location), path, &file, &config, &tokenizer->arena, error) &&
              (!model || !gguf_is_file(model) || complete_from_gguf(model, &config, &tokenizer->arena, error)) &&
              (load_stages(tokenizer, &file, &config, error) || fail_within(error, "%s", path)) &&
              make_info(tokenizer, &config, error) && make_digest(tokenizer, file.root, error);
    tokenizer_file_close(&file);
    tokenizer_config_free(&config);
    if (ok) {
        tokenizer->most_bytes_per_token = most_bytes_per_token(tokenizer);
        return tokenizer;
    }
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
    json_decref((json_t *)tokenizer->info.named_tokens);
    arena_free(&tokenizer->arena);
    free(tokenizer);
}
