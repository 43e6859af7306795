/* Tokens join in the order in which transformers adds them:
 *
 *     1. the added_tokens of tokenizer.json
 *     2. the added_tokens_decoder of tokenizer_config.json, or else added_tokens.json, in the order of their ids
 *     3. the special tokens that the settings name or list, if they are still missing
 *
 * A token has its id in the vocabulary, or else the next that is free. An id that a file states decides nothing. */
#include "text/added_list.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "text/component.h"

void added_list_free(struct added_list *list)
{
    buffer_free(&list->tokens);
    token_table_free(&list->places);
}

static struct added_token *find(const struct added_list *list, struct str spelling)
{
    int32_t index = token_table_find(&list->places, spelling);
    return index < 0 ? NULL : added_list_at(list, index);
}

/* The spelling is borrowed from `json`, and the id is that which the token has or would get. */
static struct added_token read_token(const struct added_list *list, const json_t *json, bool is_special)
{
    struct str spelling = json_to_str(token_content(json));
    const struct added_token *known = find(list, spelling);
    int32_t id = known ? known->id : token_table_find(list->vocabulary, spelling);
    is_special |= component_flag(json, "special", false);
    return (struct added_token){
        .spelling = spelling,
        .id = id < 0 ? list->n_ids : id,
        .is_special = is_special,
        .is_normalized = component_flag(json, "normalized", !is_special),
        .single_word = component_flag(json, "single_word", false),
        .lstrip = component_flag(json, "lstrip", false),
        .rstrip = component_flag(json, "rstrip", false),
    };
}

static bool has_same_flags(const struct added_token *a, const struct added_token *b)
{
    return a->is_special == b->is_special && a->is_normalized == b->is_normalized && a->single_word == b->single_word &&
           a->lstrip == b->lstrip && a->rstrip == b->rstrip;
}

/* Adds the token, or gives the one of its spelling its flags. */
static bool put(struct added_list *list, struct added_token token, struct error *error)
{
    struct added_token *known = find(list, token.spelling);
    token.spelling.data =
        known ? known->spelling.data : arena_copy(list->arena, token.spelling.data, token.spelling.length);
    if (known) {
        *known = token;
        return true;
    }
    buffer_append(&list->tokens, &token, sizeof token);
    if (!token.spelling.data || list->tokens.failed)
        return fail_no_memory(error);
    list->n_ids = MAX(list->n_ids, token.id + 1);
    return token_table_add(&list->places, token.spelling, list->places.count, error);
}

static bool check_content(const json_t *json, struct error *error)
{
    return json_string_length(json_member(json, "content")) > 0 ||
           fail_as(error, ERROR_INVALID, "content must be a string that is not empty");
}

static bool add_from_file(struct added_list *list, const json_t *json, struct error *error)
{
    if (!check_content(json, error))
        return false;
    struct added_token token = read_token(list, json, false);
    /* A file that states another id has two readings. */
    int64_t stated_id;
    if (!json_to_integer(json_member(json, "id"), &stated_id) || stated_id != token.id)
        return fail_as(error, ERROR_INVALID, "\"%.*s\" should have the id %d", QUOTED(token.spelling), token.id);
    /* Some real files list a token twice over. */
    const struct added_token *known = find(list, token.spelling);
    if (known && !has_same_flags(known, &token))
        return fail_as(error, ERROR_INVALID, "two tokens have the id %d", token.id);
    return put(list, token, error);
}

static bool is_named(const struct tokenizer_config *config, struct str spelling)
{
    for (void *at = json_object_iter(config->named); at; at = json_object_iter_next(config->named, at))
        if (str_equal(json_to_str(token_content(json_object_iter_value(at))), spelling))
            return true;
    return false;
}

static bool is_listed(const struct tokenizer_config *config, struct str spelling)
{
    for (size_t i = 0; i < json_array_size(config->unnamed); i++)
        if (str_equal(json_to_str(token_content(json_array_get(config->unnamed, i))), spelling))
            return true;
    return false;
}

/* A member of added_tokens_decoder, which is "id": {token}, or of added_tokens.json, which is "spelling": id. */
struct numbered {
    int64_t id;
    const char *key;
    const json_t *value;
};

static int compare_ids(const void *first, const void *second)
{
    const struct numbered *a = first, *b = second;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id) : strcmp(a->key, b->key);
}

static bool put_numbered(struct added_list *list, struct added_token token, int64_t stated_id, struct error *error)
{
    if (token.id != stated_id)
        log_warning("the added token that is numbered %" PRId64 " gets the id %d, as in transformers", stated_id,
                    token.id);
    return put(list, token, error);
}

static bool add_from_decoder(struct added_list *list, struct numbered entry, const struct tokenizer_config *config,
                             struct error *error)
{
    if (!check_content(entry.value, error))
        return false;
    struct added_token token = read_token(list, entry.value, false);
    const struct added_token *known = find(list, token.spelling);
    if (known && has_same_flags(known, &token))
        return true;
    /* The generic class keeps the file's tokens, and there a special one stays so. */
    token.is_special |= is_named(config, token.spelling) || (known && known->is_special && !config->class->name);
    return put_numbered(list, token, entry.id, error);
}

static bool add_from_ids(struct added_list *list, struct numbered entry, const struct tokenizer_config *config,
                         struct error *error)
{
    struct str spelling = str_from(entry.key);
    if (spelling.length == 0 || find(list, spelling))
        return true;
    json_t *text = json_string(entry.key);
    bool is_special = is_named(config, spelling) || is_listed(config, spelling);
    bool ok = text ? put_numbered(list, read_token(list, text, is_special), entry.id, error) : fail_no_memory(error);
    json_decref(text);
    return ok;
}

static bool read_id(struct numbered *entry, bool is_key, struct error *error)
{
    char *end = NULL;
    if (is_key)
        entry->id = strtoll(entry->key, &end, 10);
    return (is_key ? end > entry->key && *end == '\0' : json_to_integer(entry->value, &entry->id)) ||
           fail_as(error, ERROR_INVALID, "\"%.80s\" must pair a token with an id", entry->key);
}

static bool add_numbered(struct added_list *list, const struct tokenizer_config *config, struct error *error)
{
    json_t *decoder = json_member(config->settings, "added_tokens_decoder"), *source = decoder ? decoder : config->ids;
    struct numbered *entries = calloc(json_object_size(source) + 1, sizeof *entries);
    size_t count = 0;
    bool ok = entries || fail_no_memory(error);
    for (void *at = json_object_iter(source); ok && at; at = json_object_iter_next(source, at)) {
        entries[count] = (struct numbered){.key = json_object_iter_key(at), .value = json_object_iter_value(at)};
        ok = read_id(&entries[count++], decoder != NULL, error);
    }
    if (ok)
        qsort(entries, count, sizeof *entries, compare_ids);
    for (size_t i = 0; ok && i < count; i++)
        ok = (decoder ? add_from_decoder : add_from_ids)(list, entries[i], config, error);
    free(entries);
    return ok || fail_within(error, decoder ? "those of tokenizer_config.json" : "those of added_tokens.json");
}

static bool add_special(struct added_list *list, const json_t *json, bool has_name, const struct tokenizer_class *class,
                        struct error *error)
{
    struct added_token token = read_token(list, class->resets_special_tokens ? token_content(json) : json, true);
    struct added_token *known = find(list, token.spelling);
    if (known && !class->resets_special_tokens) {
        /* A class of its own adds every token anew, and so sees which have names. */
        known->is_special |= has_name && class->name;
        return true;
    }
    return token.spelling.length == 0 || put(list, token, error);
}

bool added_list_gather(struct added_list *list, const json_t *in_file, const struct tokenizer_config *config,
                       struct error *error)
{
    if (in_file && !json_is_array(in_file))
        return fail_as(error, ERROR_INVALID, "it must be a list");
    list->n_ids = list->vocabulary->size;
    for (size_t i = 0; i < json_array_size(in_file); i++)
        if (!add_from_file(list, json_array_get(in_file, i), error))
            return false;
    if (!add_numbered(list, config, error))
        return false;
    for (void *at = json_object_iter(config->named); at; at = json_object_iter_next(config->named, at))
        if (!add_special(list, json_object_iter_value(at), true, config->class, error))
            return false;
    for (size_t i = 0; i < json_array_size(config->unnamed); i++)
        if (!add_special(list, json_array_get(config->unnamed, i), false, config->class, error))
            return false;
    return true;
}
