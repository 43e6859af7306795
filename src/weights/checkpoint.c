#include "weights/checkpoint.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_input.h"
#include "weights/safetensors.h"
#include "weights/skipped.h"

const char *const checkpoint_foreign_files[] = {"pytorch_model.bin", "pytorch_model.bin.index.json", NULL};

bool checkpoint_fail_no_weights(const char *model, const char *foreign_file, struct error *error)
{
    if (foreign_file)
        return fail_as(error, ERROR_INVALID,
                       "%s has %s but no safetensors weights: load it with transformers and call save_pretrained",
                       model, foreign_file);
    return fail_as(error, ERROR_NOT_FOUND, "%s has neither " CHECKPOINT_SINGLE_FILE " nor " CHECKPOINT_INDEX_FILE,
                   model);
}

static bool is_shard_name(struct str name)
{
    struct str suffix = str_from(".safetensors");
    for (size_t i = 0; i < name.length; i++)
        if (name.data[i] == '/' || iscntrl((unsigned char)name.data[i]))
            return false;
    return name.length > suffix.length && name.length <= NAME_MAX &&
           strcmp(name.data + name.length - suffix.length, suffix.data) == 0;
}

static bool group_by_shard(json_t *weight_map, json_t *shards, struct error *error)
{
    if (json_object_size(weight_map) == 0)
        return fail_as(error, ERROR_INVALID, CHECKPOINT_INDEX_FILE " has no weight_map");
    for (void *member = json_object_iter(weight_map); member; member = json_object_iter_next(weight_map, member)) {
        const char *tensor = json_object_iter_key(member);
        struct str file = json_to_str(json_object_iter_value(member));
        if (!is_shard_name(file))
            return fail_as(error, ERROR_INVALID,
                           CHECKPOINT_INDEX_FILE " puts %.*s somewhere other than a .safetensors file beside it",
                           (int)strcspn(tensor, "\r\n"), tensor);
        if (!json_object_get(shards, file.data))
            json_object_set_new(shards, file.data, json_array());
        if (json_array_append_new(json_object_get(shards, file.data), json_string(tensor)) != 0)
            return fail_no_memory(error);
    }
    return true;
}

json_t *checkpoint_read_index(const char *folder, struct error *error)
{
    json_t *index = json_input_load(folder, CHECKPOINT_INDEX_FILE, error);
    if (!index)
        return NULL;
    json_t *shards = json_object();
    if (!group_by_shard(json_member(index, "weight_map"), shards, error)) {
        json_decref(shards);
        shards = NULL;
    }
    json_decref(index);
    return shards;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct stored_tensor *)left)->name, ((const struct stored_tensor *)right)->name);
}

static void sort_by_name(struct tensor_list *tensors)
{
    qsort(tensors->items, tensors->count, sizeof *tensors->items, compare_names);
}

static const struct stored_tensor *find_sorted(const struct tensor_list *tensors, const char *name)
{
    struct stored_tensor key = {.name = name};
    return bsearch(&key, tensors->items, tensors->count, sizeof key, compare_names);
}

static bool parse_header(const struct watched_file *file, int descriptor, struct arena *arena,
                         struct tensor_list *tensors, struct error *error)
{
    char first[64];
    size_t size = (size_t)file->status.st_size, data_offset;
    struct str start = {first, MIN(sizeof first, size)};
    if (size == 0)
        return fail_as(error, ERROR_INVALID, "%s is empty", file->path);
    if (!watched_file_read(file, descriptor, 0, start.length, first, error) ||
        !file_check_not_lfs_pointer(file->path, start, error))
        return false;
    if (!safetensors_find_data(start, size, &data_offset, error))
        return fail_within(error, "%s", file->path);

    char *header = malloc(data_offset);
    bool ok = header ? watched_file_read(file, descriptor, 0, data_offset, header, error) : fail_no_memory(error);
    if (ok && !safetensors_parse((struct str){header, data_offset}, size, arena, tensors, error))
        ok = fail_within(error, "%s", file->path);
    free(header);
    return ok;
}

/* Sorted by name. */
static bool list_tensors(const struct watched_file *file, struct arena *arena, struct tensor_list *tensors,
                         struct error *error)
{
    int descriptor = watched_file_open(file, error);
    if (descriptor < 0)
        return false;
    bool ok = parse_header(file, descriptor, arena, tensors, error);
    close(descriptor);
    if (!ok)
        return false;
    for (size_t i = 0; i < tensors->count; i++)
        tensors->items[i].file = file;
    sort_by_name(tensors);
    return true;
}

/* Takes the next of the checkpoint's files, which is being watched. */
static bool add_file(struct checkpoint *checkpoint, struct tensor_list *tensors, struct error *error)
{
    const struct watched_file *file = &checkpoint->files[checkpoint->n_files++];
    return watched_file_check_no_writer(file, error) && list_tensors(file, &checkpoint->arena, tensors, error);
}

static bool open_shards(struct checkpoint *checkpoint, const char *folder, json_t *shards, struct error *error)
{
    size_t n_tensors = 0;
    for (void *shard = json_object_iter(shards); shard; shard = json_object_iter_next(shards, shard))
        n_tensors += json_array_size(json_object_iter_value(shard));
    struct tensor_list *all = &checkpoint->tensors;
    all->items = arena_alloc(&checkpoint->arena, n_tensors, sizeof *all->items);
    checkpoint->files = arena_alloc(&checkpoint->arena, json_object_size(shards), sizeof *checkpoint->files);
    if (!all->items || !checkpoint->files)
        return fail_no_memory(error);

    for (void *shard = json_object_iter(shards); shard; shard = json_object_iter_next(shards, shard)) {
        const char *file = json_object_iter_key(shard);
        const json_t *names = json_object_iter_value(shard);
        if (shard_is_skipped(names))
            continue;
        struct tensor_list held;
        if (!watched_file_begin(&checkpoint->files[checkpoint->n_files], &checkpoint->arena, folder, file, error) ||
            !add_file(checkpoint, &held, error))
            return false;
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = json_string_value(json_array_get(names, i));
            const struct stored_tensor *tensor = find_sorted(&held, name);
            if (!tensor)
                return fail_as(error, ERROR_INVALID, "%s/%s lacks %.*s, which the index puts there", folder, file,
                               (int)strcspn(name, "\r\n"), name);
            all->items[all->count++] = *tensor;
        }
    }
    sort_by_name(all);
    return true;
}

static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct error error;
    return path_join(path, folder, name, &error) && access(path, F_OK) == 0;
}

static const char *find_foreign_file(const char *folder)
{
    const char *const *name = checkpoint_foreign_files;
    while (*name && !has_file(folder, *name))
        name++;
    return *name;
}

static void note_times(struct checkpoint *checkpoint, const char *folder)
{
    struct stat status;
    if (stat(folder, &status) != 0)
        return;
    struct save_times times = {
        .device = status.st_dev,
        .inode = status.st_ino,
        .oldest_shard = INT64_MAX,
        .index = watched_file_time(&checkpoint->index),
    };
    for (size_t i = 0; i < checkpoint->n_files; i++) {
        times.oldest_shard = MIN(times.oldest_shard, watched_file_time(&checkpoint->files[i]));
        times.newest_shard = MAX(times.newest_shard, watched_file_time(&checkpoint->files[i]));
    }
    checkpoint->times = times;
}

bool checkpoint_open(const char *folder, struct checkpoint *checkpoint, struct error *error)
{
    *checkpoint = (struct checkpoint){0};
    if (!watched_file_begin(&checkpoint->single, &checkpoint->arena, folder, CHECKPOINT_SINGLE_FILE, error) ||
        !watched_file_begin(&checkpoint->index, &checkpoint->arena, folder, CHECKPOINT_INDEX_FILE, error))
        return false;
    if (checkpoint->single.exists) {
        checkpoint->files = &checkpoint->single;
        return add_file(checkpoint, &checkpoint->tensors, error);
    }
    if (!checkpoint->index.exists)
        return checkpoint_fail_no_weights(folder, find_foreign_file(folder), error);
    json_t *shards = checkpoint_read_index(folder, error);
    bool ok = shards && open_shards(checkpoint, folder, shards, error);
    json_decref(shards);
    if (ok)
        note_times(checkpoint, folder);
    return ok;
}

bool checkpoint_is_in(const char *folder)
{
    return has_file(folder, CHECKPOINT_SINGLE_FILE) || has_file(folder, CHECKPOINT_INDEX_FILE);
}

void checkpoint_sort(struct checkpoint *checkpoint)
{
    sort_by_name(&checkpoint->tensors);
}

bool checkpoint_open_file(const char *folder, const char *name, struct checkpoint *checkpoint, struct error *error)
{
    *checkpoint = (struct checkpoint){.files = &checkpoint->single};
    return watched_file_begin(&checkpoint->single, &checkpoint->arena, folder, name, error) &&
           add_file(checkpoint, &checkpoint->tensors, error);
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    arena_free(&checkpoint->arena);
    *checkpoint = (struct checkpoint){0};
}

bool checkpoint_check_unchanged(const struct checkpoint *checkpoint, struct error *error)
{
    for (size_t i = 0; i < checkpoint->n_files; i++)
        if (!watched_file_check_no_writer(&checkpoint->files[i], error))
            return false;
    return !checkpoint->index.path || /* only a model's safetensors could have an index */
           (watched_file_check_same(&checkpoint->single, error) && watched_file_check_same(&checkpoint->index, error));
}

bool checkpoint_check_file(const char *folder, const char *name, struct error *error)
{
    struct arena arena = {0};
    struct watched_file file;
    struct tensor_list tensors;
    bool ok = watched_file_begin(&file, &arena, folder, name, error) && list_tensors(&file, &arena, &tensors, error);
    arena_free(&arena);
    return ok;
}

const struct stored_tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name)
{
    return find_sorted(&checkpoint->tensors, name);
}
