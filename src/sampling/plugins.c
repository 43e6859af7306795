#include "sampling/plugins.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/file.h"

static bool check_processor(const struct plugins *plugins, const struct tombola_logits_processor *processor,
                            struct error *error)
{
    if (!processor)
        return fail_as(error, ERROR_INVALID, "it does not define tombola_logits_processor");
    if (processor->version < 1 || processor->version > TOMBOLA_LOGITS_PROCESSOR_VERSION)
        return fail_as(error, ERROR_INVALID, "it was built for version %u of the plug-in ABI, and this release has %d",
                       processor->version, TOMBOLA_LOGITS_PROCESSOR_VERSION);
    if (!processor->name || !*processor->name || !processor->create || !processor->process)
        return fail_as(error, ERROR_INVALID, "it must set name, create and process");
    if (plugins_find(plugins, str_from(processor->name)))
        return fail_as(error, ERROR_INVALID, "a processor named %s is loaded already", processor->name);
    return true;
}

static bool hash_file(const char *path, uint64_t *hash, struct error *error)
{
    struct buffer contents = {0};
    bool was_read = file_read(path, &contents, error);
    *hash = XXH3_64bits(contents.data, contents.length);
    buffer_free(&contents);
    return was_read;
}

static bool load(struct plugins *plugins, const char *path, struct error *error)
{
    if (plugins->count == MAX_PLUGINS)
        return fail_as(error, ERROR_INVALID, "at most %d can be loaded", MAX_PLUGINS);
    /* Given a bare name, dlopen would search the library path and not the current folder. */
    char absolute[PATH_MAX];
    if (!realpath(path, absolute))
        return fail_as(error, ERROR_INVALID, "%s", strerror(errno));
    void *library = dlopen(absolute, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail_as(error, ERROR_INVALID, "%s", dlerror());
    const struct tombola_logits_processor *processor = dlsym(library, "tombola_logits_processor");
    if (!check_processor(plugins, processor, error) ||
        !hash_file(absolute, &plugins->file_hash[plugins->count], error)) {
        dlclose(library);
        return false;
    }
    plugins->processor[plugins->count] = processor;
    plugins->library[plugins->count++] = library;
    return true;
}

bool plugins_load(struct plugins *plugins, const char *path, struct error *error)
{
    return load(plugins, path, error) || fail_within(error, "--logits-processor %s", path);
}

void plugins_unload(struct plugins *plugins)
{
    while (plugins->count > 0)
        dlclose(plugins->library[--plugins->count]);
}

const struct tombola_logits_processor *plugins_find(const struct plugins *plugins, struct str name)
{
    for (int32_t i = 0; i < plugins->count; i++)
        if (str_equal(name, str_from(plugins->processor[i]->name)))
            return plugins->processor[i];
    return NULL;
}
