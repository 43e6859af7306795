#include "hub/gguf_choice.h"

#include <dirent.h>
#include <stdio.h>
#include <strings.h>

#include "base/file.h"
#include "base/json_input.h"
#include "weights/gguf/files.h"

/* At most one folder deep, and nothing hidden, so no "..". */
static bool is_safe(struct str name)
{
    const char *slash = strchr(name.data, '/');
    for (size_t i = 0; i < name.length; i++)
        if (name.data[i] < ' ' || name.data[i] > '~')
            return false;
    return name.length <= NAME_MAX && name.data[0] != '.' && slash != name.data &&
           (!slash || (slash[1] != '.' && !strchr(slash + 1, '/')));
}

static bool ends_with(const char *text, size_t length, const char *ending)
{
    return length >= strlen(ending) && strncasecmp(text + length - strlen(ending), ending, strlen(ending)) == 0;
}

/* Unsloth's UD-Q4_K_M is another mix of types than Q4_K_M, and may stand beside it. */
static bool has_tag(const char *name, const char *tag)
{
    const char *slash = strchr(name, '/');
    if (strcasecmp(slash ? slash + 1 : name, tag) == 0)
        return true;
    size_t stem = gguf_stem_length(name);
    if (!ends_with(name, stem, tag))
        return false;
    size_t before = stem - strlen(tag);
    return before == 0 || (strchr("-._/", name[before - 1]) && !ends_with(name, before, "-UD-"));
}

bool gguf_choose(const json_t *names, const char *tag, char name[PATH_MAX], struct error *error)
{
    struct buffer others = {0};
    const char *found = NULL, *second = NULL;
    for (size_t i = 0; !second && i < json_array_size(names); i++) {
        struct str listed = json_to_str(json_array_get(names, i));
        if (!is_safe(listed) || !gguf_is_model_name(listed.data))
            continue;
        if (has_tag(listed.data, tag))
            *(found ? &second : &found) = listed.data;
        else if (others.length < sizeof error->message)
            buffer_printf(&others, "%s%s", others.length ? ", " : "", listed.data);
    }
    if (second)
        fail_as(error, ERROR_INVALID, "both %s and %s match: put a file's name after the colon", found, second);
    else if (found)
        snprintf(name, PATH_MAX, "%s", found);
    else
        fail_as(error, ERROR_NOT_FOUND, "no GGUF file is named for %s%s%s", tag, others.length ? "; there are " : "",
                buffer_str(&others).data);
    buffer_free(&others);
    return found && !second;
}

/* `inner` is NULL, or a name in the folder, which need not be a folder. */
static bool list(const char *folder, const char *inner, json_t *names)
{
    char path[PATH_MAX];
    struct error error;
    DIR *listing = path_join(path, folder, inner ? inner : ".", &error) ? opendir(path) : NULL;
    bool ok = true;
    for (const struct dirent *entry; ok && listing && (entry = readdir(listing));) {
        if (entry->d_name[0] == '.')
            continue;
        snprintf(path, sizeof path, "%s%s%s", inner ? inner : "", inner ? "/" : "", entry->d_name);
        ok = json_array_append_new(names, json_string_nocheck(path)) == 0 &&
             (inner || list(folder, entry->d_name, names));
    }
    if (listing)
        closedir(listing);
    return ok;
}

json_t *gguf_list_snapshot(const char *folder)
{
    json_t *names = json_array();
    if (names && list(folder, NULL, names))
        return names;
    json_decref(names);
    return NULL;
}
