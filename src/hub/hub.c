/* Which files a model needs, and when the hub is asked for them. */
#include "hub/hub.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/json_input.h"
#include "base/log.h"
#include "hub/cache.h"
#include "hub/gguf_choice.h"
#include "model/config.h"
#include "weights/gguf/open.h"
#include "weights/skipped.h"

enum { MAX_ID_PART = 96 };

static const char *const optional_files[] = {
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    /* Of a model's named templates, transformers picks only these two by itself. */
    "additional_chat_templates/default.jinja",
    "additional_chat_templates/tool_use.jinja",
};

struct wish {
    bool refreshes;
    const char *scratch; /* NULL for the weights too */
};

/* A pass over one commit's files. Without a client it only looks in the cache. */
struct gathering {
    const struct hub_cache *cache;
    struct hub_client *client;
    char commit[HUB_COMMIT_LENGTH + 1];
    const char *tag;     /* of the one GGUF model that is wanted, or NULL */
    json_t *listed;      /* then: the commit's files, once the hub has said */
    char *folder;        /* [PATH_MAX]: the commit's snapshot, and in the end any GGUF file */
    bool uncertain;      /* the cache does not know whether some file exists */
    bool doubts_absence; /* asks again about files that the cache has as absent, which another client may have got wrong
                          */
    struct error *error;
};

static bool fetch(struct gathering *gathering, const char *name, bool *present)
{
    struct hub_file file;
    if (!hub_client_describe(gathering->client, gathering->commit, name, &file, gathering->error))
        return false;
    *present = file.exists;
    if (file.is_never_there)
        hub_cache_note_absent(gathering->cache, gathering->commit, name);
    if (!file.exists)
        return true;
    if (strcmp(file.commit, gathering->commit) != 0)
        return fail_as(gathering->error, ERROR_SYSTEM, "the hub offers %s from another commit than was asked", name);
    return hub_cache_add(gathering->cache, gathering->client, &file, gathering->error);
}

/* A file that differs from the hub's may have been edited on purpose, so it counts only if it no longer parses. The
 * hash comes first because it is much the quicker. */
static bool is_damaged_json(const struct gathering *gathering, const char *name)
{
    if (!strstr(name, ".json") || hub_cache_is_intact(gathering->cache, gathering->commit, name))
        return false;
    json_t *root = json_input_load(gathering->folder, name, gathering->error);
    bool damaged = !root && gathering->error->kind == ERROR_INVALID;
    json_decref(root);
    return damaged;
}

/* The gathering's error says what is wrong with the cached file. */
static bool fetch_again(struct gathering *gathering, const char *name, bool *present)
{
    if (!gathering->client)
        return false;
    log_warning("%s; checking it against the hub", gathering->error->message);
    return fetch(gathering, name, present);
}

/* For a file that is not in the snapshot, and that the model need not have. */
static bool fetch_if_there(struct gathering *gathering, const char *name, bool *present)
{
    *present = false;
    if (hub_cache_look_up(gathering->cache, gathering->commit, name) == CACHE_ABSENT && !gathering->doubts_absence)
        return true;
    gathering->uncertain |= !gathering->client;
    return !gathering->client || fetch(gathering, name, present);
}

static bool gather_optional(struct gathering *gathering, const char *name, bool *present)
{
    *present = hub_cache_look_up(gathering->cache, gathering->commit, name) == CACHE_PRESENT;
    if (!*present)
        return fetch_if_there(gathering, name, present);
    return !is_damaged_json(gathering, name) || fetch_again(gathering, name, present);
}

static bool fail_missing(const struct gathering *gathering, const char *name)
{
    return fail_as(gathering->error, ERROR_NOT_FOUND, "%s has no %s", gathering->client ? "the model" : "the cache",
                   name);
}

static bool gather_required(struct gathering *gathering, const char *name)
{
    bool present = hub_cache_look_up(gathering->cache, gathering->commit, name) == CACHE_PRESENT;
    if (present && is_damaged_json(gathering, name))
        return fetch_again(gathering, name, &present) && (present || fail_missing(gathering, name));
    if (!present && gathering->client && !fetch(gathering, name, &present))
        return false;
    return present || fail_missing(gathering, name);
}

/* A cached file whose header does not fit its length counts as missing, so that it is fetched again. */
static bool gather_weight_file(struct gathering *gathering, const char *name, bool *present)
{
    *present = checkpoint_check_file(gathering->folder, name, gathering->error);
    if (*present)
        return true;
    if (gathering->error->kind != ERROR_NOT_FOUND)
        return fetch_again(gathering, name, present);
    return fetch_if_there(gathering, name, present);
}

static bool fail_no_weights(struct gathering *gathering)
{
    if (!gathering->client)
        return fail_missing(gathering, CHECKPOINT_SINGLE_FILE);
    struct hub_file foreign = {0};
    for (const char *const *name = checkpoint_foreign_files; *name && !foreign.exists; name++)
        if (!hub_client_describe(gathering->client, gathering->commit, *name, &foreign, gathering->error))
            return false;
    return checkpoint_fail_no_weights("the model", foreign.exists ? foreign.name : NULL, gathering->error);
}

static bool gather_shards(struct gathering *gathering)
{
    json_t *shards = checkpoint_read_index(gathering->folder, gathering->error);
    bool ok = shards != NULL;
    for (void *shard = json_object_iter(shards); ok && shard; shard = json_object_iter_next(shards, shard)) {
        const char *name = json_object_iter_key(shard);
        bool present;
        if (!shard_is_skipped(json_object_iter_value(shard)))
            ok = gather_weight_file(gathering, name, &present) && (present || fail_missing(gathering, name));
        else if (gathering->client)
            log_info("not fetching %s: it holds only vision, audio or mtp tensors", name);
    }
    json_decref(shards);
    return ok;
}

/* The single file wins, as in transformers: a second save_pretrained leaves the first one's index behind. */
static bool gather_weights(struct gathering *gathering)
{
    bool present;
    if (!gather_weight_file(gathering, CHECKPOINT_SINGLE_FILE, &present))
        return false;
    if (present)
        return true;
    return gather_optional(gathering, CHECKPOINT_INDEX_FILE, &present) &&
           (present ? gather_shards(gathering) : fail_no_weights(gathering));
}

/* Spares the user a long download of a model that would be refused. */
static bool check_config(const char *folder, struct error *error)
{
    json_t *root = json_input_load(folder, "config.json", error);
    struct model_config *config = root ? model_config_parse(root, (struct config_options){0}, error) : NULL;
    bool ok = root && (config || fail_within(error, "config.json"));
    model_config_free(config);
    json_decref(root);
    return ok;
}

static bool gather_gguf_part(struct gathering *gathering, const char *name)
{
    char path[PATH_MAX];
    struct arena arena = {0};
    struct watched_file file;
    struct gguf_header header;
    bool present = path_join(path, gathering->folder, name, gathering->error) &&
                   gguf_read_header(path, &file, &arena, &header, gathering->error);
    arena_free(&arena);
    if (!present && gathering->error->kind != ERROR_NOT_FOUND)
        return fetch_again(gathering, name, &present) && (present || fail_missing(gathering, name));
    return present || gather_required(gathering, name);
}

static bool gather_gguf(struct gathering *gathering)
{
    char name[PATH_MAX], path[PATH_MAX];
    json_t *names = gathering->client ? json_incref(gathering->listed) : gguf_list_snapshot(gathering->folder);
    bool ok = names ? gguf_choose(names, gathering->tag, name, gathering->error) : fail_no_memory(gathering->error);
    json_decref(names);
    for (int32_t i = 0; ok && i < MIN(gguf_count_parts(name), GGUF_MAX_PARTS); i++) {
        gguf_name_part(name, i, path);
        ok = gather_gguf_part(gathering, path);
    }
    if (!ok || !path_join(path, gathering->folder, name, gathering->error))
        return false;
    memcpy(gathering->folder, path, strlen(path) + 1);
    return true;
}

static bool gather_optional_files(struct gathering *gathering)
{
    bool present;
    for (size_t i = 0; i < COUNT_OF(optional_files); i++)
        if (!gather_optional(gathering, optional_files[i], &present))
            return false;
    return true;
}

/* As in transformers, its base is the one that it names, whatever else the repository holds. */
static bool gather_adapter(struct gathering *gathering)
{
    bool present;
    return gather_optional(gathering, "tokenizer.json", &present) && (!present || gather_optional_files(gathering)) &&
           gather_weight_file(gathering, CHECKPOINT_ADAPTER_WEIGHTS, &present) &&
           (present || fail_missing(gathering, CHECKPOINT_ADAPTER_WEIGHTS));
}

/* The weights come last, so that an interrupted pass never leaves a snapshot that merely looks usable. */
static bool gather(struct gathering *gathering)
{
    bool is_adapter;
    if (!hub_cache_snapshot(gathering->cache, gathering->commit, gathering->folder, gathering->error))
        return false;
    if (gathering->tag)
        return gather_gguf(gathering);
    if (!gather_optional(gathering, CHECKPOINT_ADAPTER_FILE, &is_adapter))
        return false;
    if (is_adapter)
        return gather_adapter(gathering);
    return gather_required(gathering, "config.json") && check_config(gathering->folder, gathering->error) &&
           gather_required(gathering, "tokenizer.json") && gather_optional_files(gathering) &&
           gather_weights(gathering);
}

static bool resolve_revision(struct gathering *gathering, const char *revision)
{
    struct hub_file file;
    if (gathering->tag) {
        gathering->listed = hub_client_list(gathering->client, revision, file.commit, gathering->error);
        if (!gathering->listed)
            return false;
        file.exists = true;
    } else if (!hub_client_describe(gathering->client, revision, "config.json", &file, gathering->error) ||
               (!file.exists &&
                !hub_client_describe(gathering->client, revision, CHECKPOINT_ADAPTER_FILE, &file, gathering->error))) {
        return false;
    }
    if (!file.exists)
        return fail_as(gathering->error, ERROR_NOT_FOUND,
                       "there is no such folder, and the hub has no config.json for it at revision %s (for GGUF files, "
                       "add a type such as :Q4_K_M)",
                       revision);
    if (hub_is_hash(revision, HUB_COMMIT_LENGTH) && strcmp(revision, file.commit) != 0)
        return fail_as(gathering->error, ERROR_SYSTEM, "the hub offers another commit than %s", revision);
    memcpy(gathering->commit, file.commit, sizeof file.commit);
    return true;
}

static bool open_client(struct gathering *gathering, const char *repo)
{
    struct buffer token = {0};
    if (hub_cache_read_token(&token, gathering->error))
        gathering->client = hub_client_open(repo, buffer_str(&token).data, gathering->error);
    buffer_free(&token);
    return gathering->client != NULL;
}

static void close_client(struct gathering *gathering)
{
    hub_client_close(gathering->client);
    json_decref(gathering->listed);
    gathering->client = NULL;
    gathering->listed = NULL;
}

/* After the hub has failed us. The snapshot is looked over again, since what did arrive may rule it out. */
static bool fall_back_on_cache(struct gathering *gathering, const char *repo)
{
    struct error cause = *gathering->error;
    if (!gather(gathering))
        return false;
    log_warning("using the cached files of %s as they are: %s", repo, cause.message);
    return true;
}

/* Asks for the files that a usable snapshot may lack, at its own commit. That is not worth a retry. */
static bool complete_snapshot(struct gathering *gathering, const char *repo)
{
    bool ok = open_client(gathering, repo);
    if (ok)
        hub_client_set_retrying(gathering->client, false);
    ok = ok && resolve_revision(gathering, gathering->commit) && gather(gathering);
    close_client(gathering);
    return ok || fall_back_on_cache(gathering, repo);
}

/* Fetches the revision's newest commit. If the hub cannot say which that is, a `usable` snapshot stands in. */
static bool fetch_revision(struct gathering *gathering, const char *repo, const char *revision, bool usable)
{
    if (!open_client(gathering, repo))
        return false;
    hub_client_set_retrying(gathering->client, !usable);
    if (!resolve_revision(gathering, revision)) {
        close_client(gathering);
        bool hub_faltered = gathering->error->kind == ERROR_UNAVAILABLE || gathering->error->kind == ERROR_SYSTEM;
        return usable && hub_faltered && fall_back_on_cache(gathering, repo);
    }
    if (gathering->cache->holds_outlines)
        log_info("fetching all of %s but its weights", repo);
    else
        log_info("fetching %s into %s", repo, gathering->cache->folder);
    hub_client_set_retrying(gathering->client, true);
    gathering->doubts_absence = true;
    bool ok = gather(gathering) && hub_cache_write_ref(gathering->cache, revision, gathering->commit, gathering->error);
    close_client(gathering);
    return ok;
}

static bool is_offline(void)
{
    const char *setting = hub_setting("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    return setting && (strcmp(setting, "1") == 0 || strcasecmp(setting, "on") == 0 || strcasecmp(setting, "yes") == 0 ||
                       strcasecmp(setting, "true") == 0);
}

static bool locate_repo(const char *repo, const char *tag, const char *revision, struct wish wish,
                        char folder[PATH_MAX], struct error *error)
{
    struct hub_cache cache = {0};
    if (!hub_cache_find(repo, &cache, error))
        return false;
    struct gathering gathering = {.cache = &cache, .tag = tag, .folder = folder, .error = error};
    bool usable =
        hub_cache_read_ref(&cache, revision, gathering.commit)
            ? gather(&gathering)
            : fail_as(error, ERROR_NOT_FOUND, "there is no such folder, and the cache has no revision %s in %s",
                      revision, cache.folder);
    if (is_offline())
        return usable || fail_as(error, error->kind, "%s (HF_HUB_OFFLINE is set)", error->message);
    if (wish.scratch)
        return usable || (hub_cache_move_to_scratch(&cache, wish.scratch, error) &&
                          fetch_revision(&gathering, repo, revision, false));
    bool may_have_moved = wish.refreshes && !hub_is_hash(revision, HUB_COMMIT_LENGTH);
    if (!usable || may_have_moved)
        return fetch_revision(&gathering, repo, revision, usable);
    return !gathering.uncertain || complete_snapshot(&gathering, repo);
}

static bool is_word_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_';
}

/* At most `max_parts` names between slashes. Each starts with a word byte, so none can be "." or "..". */
static bool is_plain_path(const char *text, const char *punctuation, int max_parts)
{
    for (int n_parts = 1; n_parts <= max_parts; n_parts++) {
        size_t length = 0;
        while (text[length] && (is_word_byte(text[length]) || strchr(punctuation, text[length])))
            length++;
        if (!is_word_byte(text[0]) || length > MAX_ID_PART)
            return false;
        if (text[length] != '/')
            return text[length] == '\0';
        text += length + 1;
    }
    return false;
}

static bool locate(const char *model, const char *revision, struct wish wish, char folder[PATH_MAX],
                   struct error *error)
{
    struct stat status;
    if (stat(model, &status) == 0) {
        if (!S_ISDIR(status.st_mode) && !gguf_is_file(model))
            return fail_as(error, ERROR_INVALID, "%s is a file: give the folder that holds config.json, or a GGUF file",
                           model);
        if (revision)
            return fail_as(error, ERROR_INVALID, "--revision is for hub models, and %s is a %s", model,
                           S_ISDIR(status.st_mode) ? "folder" : "file");
        if (!gguf_locate(model, folder, error))
            return false;
        if (!folder[0])
            snprintf(folder, PATH_MAX, "%s", model);
        return true;
    }
    char repo[4 * MAX_ID_PART];
    snprintf(repo, sizeof repo, "%.*s", (int)strcspn(model, ":"), model);
    const char *tag = strchr(model, ':') ? strchr(model, ':') + 1 : NULL;
    if (!is_plain_path(repo, "-.", 2) || strstr(repo, "--") || strstr(repo, "..") || (tag && !is_word_byte(tag[0])))
        return fail_as(error, ERROR_NOT_FOUND, "%s is neither a folder nor a hub id such as openai-community/gpt2",
                       model);
    if (revision && !is_plain_path(revision, "-.+@=,", 8))
        return fail_as(error, ERROR_INVALID, "--revision must be a branch, a tag or a commit, not \"%s\"", revision);
    return locate_repo(repo, tag, revision ? revision : "main", wish, folder, error) || fail_within(error, "%s", model);
}

bool hub_locate(const char *model, const char *revision, bool refreshes, char folder[PATH_MAX], struct error *error)
{
    return locate(model, revision, (struct wish){.refreshes = refreshes}, folder, error);
}

bool hub_locate_outline(const char *model, const char *revision, const char *scratch, char folder[PATH_MAX],
                        struct error *error)
{
    return locate(model, revision, (struct wish){.scratch = scratch}, folder, error);
}
