#include "cli/locate.h"

#include <unistd.h>

#include "base/file.h"
#include "hub/hub.h"
#include "model/adapter/adapter.h"
#include "weights/checkpoint.h"

/* NULL when memory runs out. */
static const char *keep(struct located *located, struct str text, struct error *error)
{
    const char *copy = arena_copy(&located->arena, text.data, text.length);
    if (!copy)
        fail_no_memory(error);
    return copy;
}

static const char *locate(struct located *located, const char *name, const char *revision, bool refreshes,
                          struct error *error)
{
    if (!revision && adapter_is_in(name)) /* a GGUF file beside it is no model */
        return keep(located, str_from(name), error);
    char folder[PATH_MAX];
    bool is_found = located->scratch ? hub_locate_outline(name, revision, located->scratch, folder, error)
                                     : hub_locate(name, revision, refreshes, folder, error);
    return is_found ? keep(located, str_from(folder), error) : NULL;
}

static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    return path_join(path, folder, name, &ignored) && access(path, F_OK) == 0;
}

static bool add_adapter(struct located *located, struct str name, const char *folder, struct error *error)
{
    name.data = keep(located, name, error);
    located->adapter[located->n_adapters++] = (struct adapter_order){name, folder, .is_operators = true};
    return name.data != NULL;
}

static bool locate_named_base(struct located *located, const char *adapter, bool refreshes, struct error *error)
{
    json_t *config = json_input_load(adapter, CHECKPOINT_ADAPTER_FILE, error);
    if (!config)
        return false;
    const char *name = json_string_value(json_member(config, "base_model_name_or_path"));
    const char *revision = json_string_value(json_member(config, "revision"));
    bool found = name && *name ? (located->base_name = keep(located, str_from(name), error)) &&
                                     (located->folder = locate(located, name, revision, refreshes, error))
                               : fail_as(error, ERROR_INVALID, "base_model_name_or_path is not set");
    json_decref(config);
    if (found && adapter_is_in(located->folder))
        found = fail_as(error, ERROR_INVALID, "%s is an adapter too", located->base_name);
    return found || fail_within(error,
                                "%s has " CHECKPOINT_ADAPTER_FILE ", whose base cannot be served (name another with "
                                "tombola serve BASE --lora-modules NAME=PATH)",
                                adapter);
}

/* As in transformers, a folder that holds a whole model too is the adapter's base. */
static bool locate_base(const struct options *options, bool refreshes, struct located *located, struct error *error)
{
    const char *adapter = located->folder;
    bool holds_base = has_file(adapter, "config.json") && checkpoint_is_in(adapter);
    if (!holds_base && !locate_named_base(located, adapter, refreshes, error))
        return false;
    if (holds_base || strcmp(located->base_name, options->server.model_name) == 0)
        located->base_name = strcmp(options->server.model_name, "base") == 0 ? "base model" : "base";
    located->tokenizer_folder = has_file(adapter, "tokenizer.json") ? adapter : NULL;
    return add_adapter(located, str_from(options->server.model_name), adapter, error);
}

static bool locate_module(struct located *located, struct str name, const char *path, bool refreshes,
                          struct error *error)
{
    if (name.length == 0 || !path || !*path)
        return fail_as(error, ERROR_INVALID, "write NAME=PATH, or {\"name\": NAME, \"path\": PATH}");
    const char *folder = locate(located, path, NULL, refreshes, error);
    return folder && add_adapter(located, name, folder, error);
}

/* In either of vLLM's forms. */
static bool read_module(struct located *located, const char *text, bool refreshes, struct error *error)
{
    if (text[0] != '{') {
        const char *sign = strchr(text, '=');
        return locate_module(located, (struct str){text, sign ? sign - text : 0}, sign ? sign + 1 : NULL, refreshes,
                             error);
    }
    json_t *module = json_input_parse(str_from(text), 16, error);
    bool found = module && locate_module(located, json_to_str(json_member(module, "name")),
                                         json_string_value(json_member(module, "path")), refreshes, error);
    json_decref(module);
    return found;
}

static bool locate_each(const struct options *options, bool refreshes, struct located *located, struct error *error)
{
    located->folder = locate(located, options->model, options->revision, refreshes, error);
    if (!located->folder || (adapter_is_in(located->folder) && !locate_base(options, refreshes, located, error)))
        return false;
    const char *base_name = located->base_name ? located->base_name : options->server.model_name;
    for (int32_t i = 0; i < options->lora_modules.count; i++) {
        if (!read_module(located, options->lora_modules.text[i], refreshes, error))
            return fail_within(error, "--lora-modules");
        if (str_equal(located->adapter[located->n_adapters - 1].name, str_from(base_name)))
            return fail_as(error, ERROR_INVALID, "--lora-modules: %s is the name of the base model", base_name);
        if (name_list_has(options->server.other_names, located->adapter[located->n_adapters - 1].name))
            return fail_as(error, ERROR_INVALID, "--lora-modules: an adapter has one of the model's names");
    }
    return true;
}

bool locate_all(const struct options *options, bool refreshes, struct located *located, struct error *error)
{
    *located = (struct located){0};
    return locate_each(options, refreshes, located, error);
}

bool locate_outlines(const struct options *options, const char *scratch, struct located *located, struct error *error)
{
    *located = (struct located){.scratch = scratch};
    return locate_each(options, false, located, error);
}
