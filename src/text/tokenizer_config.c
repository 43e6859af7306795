#include "text/tokenizer_config.h"

#include "base/file.h"
#include "text/component.h"
#include "text/utf8.h"

#define SETTINGS "tokenizer_config.json"
#define MAP "special_tokens_map.json"

static bool load_optional(const char *folder, const char *name, json_t **object, struct error *error)
{
    struct error cause;
    *object = json_input_load(folder, name, &cause);
    if (*object || cause.kind == ERROR_NOT_FOUND)
        return true;
    *error = cause;
    return false;
}

static bool check_token(const json_t *token, const char *name, struct error *error)
{
    return json_is_string(token_content(token)) || fail_as(error, ERROR_INVALID, "%.80s must be a string", name);
}

/* A null takes the name away. */
static bool set_name(struct tokenizer_config *config, const char *name, json_t *token, struct error *error)
{
    return (json_is_null(token) || check_token(token, name, error)) &&
           (json_object_set(config->named, name, token) == 0 || fail_no_memory(error));
}

/* The standard names come first and in this order, which decides the ids of any tokens that they add. */
static bool name_defaults(struct tokenizer_config *config, const json_t *file, struct error *error)
{
    const struct tokenizer_class *class = config->class;
    const char *padding = json_string_value(json_member(json_member(file, "padding"), "pad_token"));
    config->named = json_pack("{ss? ss? ss? sn ss? sn ss?}", "bos_token", class->bos, "eos_token", class->eos,
                              "unk_token", class->unk, "sep_token", "pad_token", class->pad ? class->pad : padding,
                              "cls_token", "mask_token", class->mask);
    return config->named || fail_no_memory(error);
}

/* A model may give tokens names of its own: any key that ends in _token, and the keys of two objects. */
static bool read_names(struct tokenizer_config *config, json_t *source, struct error *error)
{
    static const char *const groups[] = {"model_specific_special_tokens", "extra_special_tokens"};
    static const char suffix[] = "_token";
    const char *name;
    json_t *token;
    json_object_foreach(source, name, token)
    {
        bool has_suffix = strlen(name) >= strlen(suffix) && strcmp(strchr(name, '\0') - strlen(suffix), suffix) == 0;
        bool is_name = json_object_get(config->named, name) || (has_suffix && json_is_string(token_content(token)));
        if (is_name && !set_name(config, name, token, error))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        json_object_foreach(json_member(source, groups[i]), name, token)
        {
            if (!set_name(config, name, token, error))
                return false;
        }
    }
    return true;
}

static void drop_null_names(json_t *named)
{
    const char *name;
    json_t *token;
    void *next;
    json_object_foreach_safe(named, next, name, token)
    {
        if (json_is_null(token))
            json_object_del(named, name);
    }
}

static bool read_unnamed(struct tokenizer_config *config, const json_t *source, const char *key, struct error *error)
{
    json_t *list = json_member(source, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!check_token(json_array_get(list, i), "each token", error))
            return fail_within(error, "%s", key);
    return !json_is_array(list) || json_array_extend(config->unnamed, list) == 0 || fail_no_memory(error);
}

/* "additional_special_tokens" is the older name of the list, and counts only where there is no other. */
static bool read_tokens(struct tokenizer_config *config, json_t *source, struct error *error)
{
    return read_names(config, source, error) && read_unnamed(config, source, "extra_special_tokens", error) &&
           (json_array_size(config->unnamed) > 0 || read_unnamed(config, source, "additional_special_tokens", error));
}

static bool read_all_tokens(struct tokenizer_config *config, const char *folder, const json_t *file,
                            struct error *error)
{
    if (!(config->unnamed = json_array()))
        return fail_no_memory(error);
    /* Settings in the newer form replace two files. Where they do not, the map wins. */
    json_t *map = NULL;
    bool ok = (!folder || json_member(config->settings, "added_tokens_decoder") ||
               (load_optional(folder, MAP, &map, error) &&
                load_optional(folder, "added_tokens.json", &config->ids, error))) &&
              name_defaults(config, file, error) &&
              (read_tokens(config, config->settings, error) || fail_within(error, SETTINGS)) &&
              (read_tokens(config, map, error) || fail_within(error, MAP));
    json_decref(map);
    drop_null_names(config->named);
    return ok;
}

static bool read_inline_template(struct tokenizer_config *config, struct str name, const json_t *holder,
                                 const char *key, struct arena *arena, struct error *error)
{
    if (str_equal(name, str_from("default")))
        return component_text(holder, key, arena, &config->chat_template, error);
    return !str_equal(name, str_from("tool_use")) ||
           component_text(holder, key, arena, &config->tool_chat_template, error);
}

/* One template, or a list of names and templates, or an object from the one to the other. */
static bool read_inline_templates(struct tokenizer_config *config, const json_t *settings, struct arena *arena,
                                  struct error *error)
{
    json_t *templates = json_member(settings, "chat_template");
    if (templates && !json_is_array(templates) && !json_is_object(templates))
        return component_text(settings, "chat_template", arena, &config->chat_template, error);
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *named = json_array_get(templates, i);
        if (!read_inline_template(config, json_to_str(json_member(named, "name")), named, "template", arena, error))
            return fail_within(error, "chat_template");
    }
    for (void *at = json_object_iter(templates); at; at = json_object_iter_next(templates, at)) {
        const char *name = json_object_iter_key(at);
        if (!read_inline_template(config, str_from(name), templates, name, arena, error))
            return fail_within(error, "chat_template");
    }
    return true;
}

/* Leaves `template` as it is if there is no such file. A BOM and CRLF line ends are not part of a template. */
static bool read_template_file(struct str *template, const char *folder, const char *name, struct arena *arena,
                               struct error *error)
{
    char path[PATH_MAX];
    struct buffer contents = {0}, cleaned = {0};
    struct error cause;
    bool ok = path_join(path, folder, name, &cause) && file_read(path, &contents, &cause) &&
              file_check_not_lfs_pointer(path, buffer_str(&contents), &cause) &&
              (utf8_is_valid(buffer_str(&contents)) || fail_as(&cause, ERROR_INVALID, "%s is not UTF-8", path));
    if (ok) {
        struct str text = buffer_str(&contents);
        if (text.length > 0 && utf8_read(text, 0).code_point == 0xfeff)
            text = str_slice(text, 3, text.length);
        replacement_apply(&(struct replacement){str_from("\r\n"), str_from("\n")}, text, &cleaned);
        *template = (struct str){arena_copy(arena, cleaned.data, cleaned.length), cleaned.length};
        ok = (template->data && !cleaned.failed) || fail_no_memory(&cause);
    }
    buffer_free(&contents);
    buffer_free(&cleaned);
    if (ok || cause.kind == ERROR_NOT_FOUND)
        return true;
    *error = cause;
    return false;
}

/* Any file replaces all the templates in the settings. */
static bool read_templates(struct tokenizer_config *config, const char *folder, struct arena *arena,
                           struct error *error)
{
    config->chat_template = config->tool_chat_template = str_from("");
    if (!read_template_file(&config->chat_template, folder, "chat_template.jinja", arena, error) ||
        !read_template_file(&config->chat_template, folder, "additional_chat_templates/default.jinja", arena, error) ||
        !read_template_file(&config->tool_chat_template, folder, "additional_chat_templates/tool_use.jinja", arena,
                            error))
        return false;
    return config->chat_template.length > 0 || config->tool_chat_template.length > 0 ||
           read_inline_templates(config, config->settings, arena, error) || fail_within(error, SETTINGS);
}

bool tokenizer_config_load(struct tokenizer_config *config, const char *folder, const json_t *file, struct arena *arena,
                           struct error *error)
{
    json_t *model;
    if (!load_optional(folder, SETTINGS, &config->settings, error) ||
        !load_optional(folder, "config.json", &model, error))
        return false;
    config->class = tokenizer_class_choose(config->settings, model, file);
    json_decref(model);
    return read_all_tokens(config, folder, file, error) && read_templates(config, folder, arena, error);
}

bool tokenizer_config_from_settings(struct tokenizer_config *config, struct arena *arena, struct error *error)
{
    config->class = tokenizer_class_choose(NULL, NULL, NULL);
    config->chat_template = config->tool_chat_template = str_from("");
    return read_all_tokens(config, NULL, NULL, error) && read_inline_templates(config, config->settings, arena, error);
}

bool tokenizer_config_complete(struct tokenizer_config *config, json_t *settings, struct arena *arena,
                               struct error *error)
{
    const char *name;
    json_t *token;
    json_object_foreach(settings, name, token)
    {
        if (json_is_string(token) && !json_object_get(config->named, name) && !set_name(config, name, token, error))
            return false;
    }
    return config->chat_template.length > 0 || config->tool_chat_template.length > 0 ||
           read_inline_templates(config, settings, arena, error);
}

void tokenizer_config_free(struct tokenizer_config *config)
{
    json_decref(config->settings);
    json_decref(config->named);
    json_decref(config->unnamed);
    json_decref(config->ids);
}
