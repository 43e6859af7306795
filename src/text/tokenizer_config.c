#include "text/tokenizer_config.h"

#include "base/file.h"
#include "text/component.h"
#include "text/utf8.h"

#define END_OF_TEXT "<|endoftext|>"

enum { N_ROLES = 4 };

/* The tokens that transformers' classes assume where no file names them: BOS, EOS, padding and unknown. */
static const struct family {
    const char *class_name, *model_types[2], *tokens[N_ROLES];
} families[] = {
    {"GPT2Tokenizer", {"gpt2", "gpt2"}, {END_OF_TEXT, END_OF_TEXT, "", END_OF_TEXT}},
    {"Qwen2Tokenizer", {"qwen2", "qwen3"}, {"", END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"LlamaTokenizer", {"llama", "mistral"}, {"<s>", "</s>", "", "<unk>"}},
};

static const char *default_token(const json_t *settings, const json_t *model, int role)
{
    const char *class_name = json_string_value(json_member(settings, "tokenizer_class"));
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const struct family *family = &families[i];
        if (class_name ? strncmp(class_name, family->class_name, strlen(family->class_name)) == 0
                       : component_says(model, "model_type", family->model_types[0]) ||
                             component_says(model, "model_type", family->model_types[1]))
            return family->tokens[role];
    }
    return "";
}

static bool load_optional(const char *folder, const char *name, json_t **object, struct error *error)
{
    struct error cause;
    *object = json_input_load(folder, name, &cause);
    if (*object || cause.kind == ERROR_NOT_FOUND)
        return true;
    *error = cause;
    return false;
}

static bool read_tokens(struct tokenizer_config *config, const json_t *settings, const json_t *map, const json_t *model,
                        struct arena *arena, struct error *error)
{
    static const char *const keys[N_ROLES] = {"bos_token", "eos_token", "pad_token", "unk_token"};
    struct str *spellings[N_ROLES] = {&config->bos, &config->eos, &config->pad, &config->unk};
    /* As in transformers, the map wins, unless the settings are in the newer form that replaces it. */
    if (json_member(settings, "added_tokens_decoder"))
        map = NULL;
    for (int role = 0; role < N_ROLES; role++) {
        const json_t *source = json_object_get(map, keys[role]) ? map : settings;
        const json_t *token = json_object_get(source, keys[role]);
        bool ok = true;
        if (!token)
            *spellings[role] = str_from(default_token(settings, model, role));
        else if (json_is_object(token))
            ok =
                component_text(token, "content", arena, spellings[role], error) || fail_within(error, "%s", keys[role]);
        else if (!json_is_null(token))
            ok = component_text(source, keys[role], arena, spellings[role], error);
        if (!ok)
            return fail_within(error, "%s", source == map ? "special_tokens_map.json" : "tokenizer_config.json");
    }
    return true;
}

static bool read_inline_templates(struct tokenizer_config *config, const json_t *settings, struct arena *arena,
                                  struct error *error)
{
    const json_t *templates = json_member(settings, "chat_template");
    if (templates && !json_is_array(templates))
        return component_text(settings, "chat_template", arena, &config->chat_template, error);
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *named = json_array_get(templates, i);
        struct str *template = component_says(named, "name", "default")    ? &config->chat_template
                               : component_says(named, "name", "tool_use") ? &config->tool_chat_template
                                                                           : NULL;
        if (template && !component_text(named, "template", arena, template, error))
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

bool tokenizer_config_load(struct tokenizer_config *config, const char *folder, struct arena *arena,
                           struct error *error)
{
    struct str none = str_from("");
    *config = (struct tokenizer_config){none, none, none, none, none, none};
    json_t *settings = NULL, *map = NULL, *model = NULL;
    bool ok = load_optional(folder, "tokenizer_config.json", &settings, error) &&
              load_optional(folder, "special_tokens_map.json", &map, error) &&
              load_optional(folder, "config.json", &model, error) &&
              read_tokens(config, settings, map, model, arena, error) &&
              read_template_file(&config->chat_template, folder, "chat_template.jinja", arena, error) &&
              read_template_file(&config->tool_chat_template, folder, "additional_chat_templates/tool_use.jinja", arena,
                                 error);
    if (ok && config->chat_template.length == 0 && config->tool_chat_template.length == 0)
        ok = read_inline_templates(config, settings, arena, error) || fail_within(error, "tokenizer_config.json");
    json_decref(settings);
    json_decref(map);
    json_decref(model);
    return ok;
}
