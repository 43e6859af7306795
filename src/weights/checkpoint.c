#include "weights/checkpoint.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_input.h"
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

static bool map_file(const char *path, struct str *mapping, struct error *error)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return fail_as(error, error_kind_of_errno(errno), "%s: %s", path, strerror(errno));
    struct stat status;
    bool ok = fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
    if (ok) {
        *mapping = (struct str){mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0), status.st_size};
        ok = mapping->data != MAP_FAILED || fail_as(error, error_kind_of_errno(errno), "%s: %s", path, strerror(errno));
    } else {
        fail_as(error, ERROR_INVALID, "%s is empty or is not a file", path);
    }
    close(file);
    return ok;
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

/* Takes the next of the checkpoint's mappings. */
static bool open_file(struct checkpoint *checkpoint, const char *folder, const char *name, struct tensor_list *tensors,
                      struct error *error)
{
    char path[PATH_MAX];
    struct str *mapping = &checkpoint->mappings[checkpoint->n_mappings];
    if (!path_join(path, folder, name, error) || !map_file(path, mapping, error))
        return false;
    checkpoint->n_mappings++;
    if (!file_check_not_lfs_pointer(path, *mapping, error))
        return false;
    if (!safetensors_parse(*mapping, &checkpoint->arena, tensors, error))
        return fail_within(error, "%s", path);
    sort_by_name(tensors);
    return true;
}

static bool open_single(struct checkpoint *checkpoint, const char *folder, const char *name, struct error *error)
{
    checkpoint->mappings = arena_alloc(&checkpoint->arena, 1, sizeof *checkpoint->mappings);
    return checkpoint->mappings ? open_file(checkpoint, folder, name, &checkpoint->tensors, error)
                                : fail_no_memory(error);
}

static bool open_shards(struct checkpoint *checkpoint, const char *folder, json_t *shards, struct error *error)
{
    size_t n_tensors = 0;
    for (void *shard = json_object_iter(shards); shard; shard = json_object_iter_next(shards, shard))
        n_tensors += json_array_size(json_object_iter_value(shard));
    struct tensor_list *all = &checkpoint->tensors;
    all->items = arena_alloc(&checkpoint->arena, n_tensors, sizeof *all->items);
    checkpoint->mappings = arena_alloc(&checkpoint->arena, json_object_size(shards), sizeof *checkpoint->mappings);
    if (!all->items || !checkpoint->mappings)
        return fail_no_memory(error);

    for (void *shard = json_object_iter(shards); shard; shard = json_object_iter_next(shards, shard)) {
        const char *file = json_object_iter_key(shard);
        const json_t *names = json_object_iter_value(shard);
        if (shard_is_skipped(names))
            continue;
        struct tensor_list held;
        if (!open_file(checkpoint, folder, file, &held, error))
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

static const char *find_foreign_file(const char *folder, struct error *error)
{
    char path[PATH_MAX];
    const char *const *name = checkpoint_foreign_files;
    while (*name && !(path_join(path, folder, *name, error) && access(path, F_OK) == 0))
        name++;
    return *name;
}

bool checkpoint_open(const char *folder, struct checkpoint *checkpoint, struct error *error)
{
    *checkpoint = (struct checkpoint){0};
    json_t *shards = checkpoint_read_index(folder, error);
    if (shards) {
        bool ok = open_shards(checkpoint, folder, shards, error);
        json_decref(shards);
        return ok;
    }
    if (error->kind != ERROR_NOT_FOUND)
        return false;
    if (open_single(checkpoint, folder, CHECKPOINT_SINGLE_FILE, error))
        return true;
    if (error->kind == ERROR_NOT_FOUND)
        checkpoint_fail_no_weights(folder, find_foreign_file(folder, error), error);
    return false;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->n_mappings; i++)
        munmap((void *)checkpoint->mappings[i].data, checkpoint->mappings[i].length);
    arena_free(&checkpoint->arena);
    *checkpoint = (struct checkpoint){0};
}

bool checkpoint_check_file(const char *folder, const char *name, struct error *error)
{
    struct checkpoint checkpoint = {0};
    bool ok = open_single(&checkpoint, folder, name, error);
    checkpoint_close(&checkpoint);
    return ok;
}

const struct stored_tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name)
{
    return find_sorted(&checkpoint->tensors, name);
}

bool checkpoint_page_in(const struct stored_tensor *tensor, struct error *error)
{
    enum { POPULATE_READ = 22 }; /* Linux 5.14; an older kernel refuses it, and pages then come as they are touched */
    size_t lead = (uintptr_t)tensor->bytes.data % (size_t)sysconf(_SC_PAGESIZE);
    if (madvise((void *)(tensor->bytes.data - lead), lead + tensor->bytes.length, POPULATE_READ) != 0 &&
        errno == EFAULT)
        return fail_as(error, ERROR_SYSTEM, "cannot read tensor %s: its file has shrunk, or the disk has failed",
                       tensor->name);
    return true;
}

void checkpoint_page_out(const struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->n_mappings; i++)
        madvise((void *)checkpoint->mappings[i].data, checkpoint->mappings[i].length, MADV_DONTNEED);
}
