#include "weights/gguf/open.h"

#include <stdio.h>

#include "base/buffer.h"
#include "weights/gguf/blocks.h"

static bool check_place(const struct gguf_header *header, const char *path, size_t part, size_t n_parts,
                        struct error *error)
{
    double stated_part = gguf_number(header, "split.no", 0), count = MAX(gguf_number(header, "split.count", 1), 1);
    return (stated_part == (double)part && count == (double)n_parts) ||
           fail_as(error, ERROR_INVALID,
                   "%s is part %g of %g, but its name says %zu of %zu: parts end as in -00001-of-00003.gguf", path,
                   stated_part + 1, count, part + 1, n_parts);
}

static bool read_parts(struct checkpoint *checkpoint, const char *path, size_t n_parts, struct buffer *tensors,
                       struct error *error)
{
    struct arena *arena = &checkpoint->arena;
    struct gguf_header *headers = arena_alloc(arena, n_parts, sizeof *headers);
    checkpoint->files = arena_alloc(arena, n_parts, sizeof *checkpoint->files);
    checkpoint->gguf = headers;
    if (!headers || !checkpoint->files)
        return fail_no_memory(error);
    for (size_t i = 0; i < n_parts; i++) {
        char part[PATH_MAX];
        gguf_name_part(path, (int32_t)i, part);
        if (!gguf_read_header(part, &checkpoint->files[i], arena, &headers[i], error) ||
            !watched_file_check_no_writer(&checkpoint->files[i], error) ||
            !check_place(&headers[i], part, i, n_parts, error))
            return false;
        buffer_append(tensors, headers[i].tensors.items, headers[i].tensors.count * sizeof(struct stored_tensor));
        checkpoint->n_files++;
    }
    return true;
}

static bool list_tensors(struct checkpoint *checkpoint, const struct buffer *found, struct error *error)
{
    struct tensor_list *tensors = &checkpoint->tensors;
    tensors->items = arena_copy(&checkpoint->arena, buffer_str(found).data, found->length);
    if (!tensors->items || found->failed)
        return fail_no_memory(error);
    tensors->count = found->length / sizeof *tensors->items;
    checkpoint_sort(checkpoint);
    for (size_t i = 1; i < tensors->count; i++)
        if (strcmp(tensors->items[i - 1].name, tensors->items[i].name) == 0)
            return fail_as(error, ERROR_INVALID, "tensor %s is there twice", tensors->items[i].name);
    return true;
}

/* Takes NVFP4's scales for whole matrices out of the list, and those for inputs, which are not used. Gemma 4 keeps its
 * router's scales under such a name. */
static bool attach_scales(struct checkpoint *checkpoint, struct error *error)
{
    struct tensor_list *tensors = &checkpoint->tensors;
    bool is_gemma4 = str_equal(gguf_text(checkpoint->gguf, "general.architecture"), str_from("gemma4"));
    bool *is_taken = arena_alloc(&checkpoint->arena, tensors->count, sizeof *is_taken);
    if (!is_taken)
        return fail_no_memory(error);
    for (struct stored_tensor *tensor = tensors->items; tensor < tensors->items + tensors->count; tensor++) {
        const char *dot = strrchr(tensor->name, '.');
        if (!dot || strcmp(dot, ".weight") != 0 || strcmp(tensor->type_name, "NVFP4") != 0)
            continue;
        char name[NAME_MAX + sizeof ".input_scale"];
        snprintf(name, sizeof name, "%.*s.input_scale", (int)(dot - tensor->name), tensor->name);
        const struct stored_tensor *scales = checkpoint_find(checkpoint, name);
        if (scales)
            is_taken[scales - tensors->items] = true;
        snprintf(name, sizeof name, "%.*s.scale", (int)(dot - tensor->name), tensor->name);
        if (!(scales = checkpoint_find(checkpoint, name)) || (is_gemma4 && strstr(name, "ffn_down_exps")))
            continue;
        is_taken[scales - tensors->items] = true;
        if (!gguf_attach_scales(tensor, scales, &checkpoint->arena, error))
            return false;
    }
    size_t n_kept = 0;
    for (size_t i = 0; i < tensors->count; i++)
        if (!is_taken[i])
            tensors->items[n_kept++] = tensors->items[i];
    tensors->count = n_kept;
    return true;
}

static bool open_gguf(struct checkpoint *checkpoint, const char *path, struct error *error)
{
    int32_t n_parts = gguf_count_parts(path);
    if (n_parts > GGUF_MAX_PARTS)
        return fail_as(error, ERROR_INVALID, "%s may have at most %d parts", path, GGUF_MAX_PARTS);
    struct buffer tensors = {0};
    bool ok = read_parts(checkpoint, path, n_parts, &tensors, error) &&
              ((list_tensors(checkpoint, &tensors, error) && attach_scales(checkpoint, error)) ||
               fail_within(error, "%s", path));
    buffer_free(&tensors);
    return ok;
}

bool gguf_locate(const char *location, char path[PATH_MAX], struct error *error)
{
    snprintf(path, PATH_MAX, "%s", gguf_is_file(location) ? location : "");
    return path[0] || checkpoint_is_in(location) || gguf_find_in_folder(location, path, error);
}

bool checkpoint_open_any(const char *location, struct checkpoint *checkpoint, struct error *error)
{
    char path[PATH_MAX];
    *checkpoint = (struct checkpoint){0};
    return gguf_locate(location, path, error) &&
           (path[0] ? open_gguf(checkpoint, path, error) : checkpoint_open(location, checkpoint, error));
}
