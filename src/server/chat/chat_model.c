#include "server/chat/chat_model.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/json_input.h"
#include "base/log.h"
#include "text/utf8.h"

#define BOM "\xef\xbb\xbf"
#define WAYS_OUT "use /v1/completions, or start the server with --chat-template FILE"

const struct chat_template *chat_model_template(const struct chat_model *model, bool with_tools)
{
    return with_tools && model->tool_template ? model->tool_template : model->template;
}

bool chat_model_render(const struct chat_model *model, json_t *messages, json_t *tools, json_t *variables,
                       bool add_generation_prompt, struct template_output *output, struct error *error)
{
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", NULL};
    json_t *all = json_pack("{sO sO? sn sb}", "messages", messages, "tools", tools, "documents",
                            "add_generation_prompt", add_generation_prompt);
    struct template_input input = {model->special_tokens, all, roles, time(NULL)};
    bool rendered = all && !(variables && json_object_update(all, variables))
                        ? template_render(chat_model_template(model, tools != NULL), &input, output, error)
                        : fail_no_memory(error);
    json_decref(all);
    return rendered;
}

static bool name_special_tokens(struct chat_model *model, struct error *error)
{
    const struct tokenizer_info *info = tokenizer_info(model->tokenizer);
    const struct {
        const char *name;
        int32_t id;
    } tokens[] = {
        {"bos_token", info->bos}, {"eos_token", info->eos}, {"pad_token", info->pad}, {"unk_token", info->unk}};
    if (!(model->special_tokens = json_object()))
        return fail_no_memory(error);
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        struct str spelling = tokenizer_bytes(model->tokenizer, tokens[i].id);
        if (spelling.length > 0 && utf8_is_valid(spelling) &&
            json_object_set_new(model->special_tokens, tokens[i].name, json_stringn(spelling.data, spelling.length)))
            return fail_no_memory(error);
    }
    return true;
}

static bool compile_file(struct chat_model *model, const char *path, struct error *error)
{
    struct buffer file = {0};
    bool was_read = file_read(path, &file, error);
    size_t start = strncmp(buffer_str(&file).data, BOM, strlen(BOM)) == 0 ? strlen(BOM) : 0;
    buffer_append(&model->source, buffer_str(&file).data + start, file.length - start);
    buffer_free(&file);
    return (was_read && (model->template = template_compile(buffer_str(&model->source), error))) ||
           fail_within(error, "--chat-template");
}

static void compile_own(struct chat_model *model)
{
    const struct tokenizer_info *info = tokenizer_info(model->tokenizer);
    struct error *refusal = &model->refusal;
    if (info->chat_template.length == 0) {
        fail_as(refusal, ERROR_INVALID, "this model has no chat template: " WAYS_OUT);
        return;
    }
    buffer_append(&model->source, info->chat_template.data, info->chat_template.length);
    if (!(model->template = template_compile(info->chat_template, refusal))) {
        fail_as(refusal, ERROR_INVALID, "this model's chat template cannot be used (%.300s): " WAYS_OUT,
                refusal->message);
        log_warning("%s", refusal->message);
    } else if (info->tool_chat_template.length > 0 &&
               !(model->tool_template = template_compile(info->tool_chat_template, refusal))) {
        log_warning("this model's template for tools cannot be used: %s", refusal->message);
    }
}

/* The model writes calls as its template does, or as it tells the model to. */
static bool learn_dialect(struct chat_model *model, struct error *error)
{
    static const char sample[] =
        "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"offered\", \"description\": \"A tool.\","
        "  \"parameters\": {\"type\": \"object\", \"properties\": {}}}}],"
        " \"messages\": [{\"role\": \"user\", \"content\": \"Hello.\"},"
        "  {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"123456789\", \"type\": "
        "\"function\","
        "   \"function\": {\"name\": \"called_tool\", \"arguments\": {}}}]}]}";
    json_t *chat = json_loads(sample, 0, NULL);
    if (!chat)
        return fail_no_memory(error);
    struct template_output output;
    bool rendered = chat_model_render(model, json_member(chat, "messages"), json_member(chat, "tools"), NULL, false,
                                      &output, error);
    json_decref(chat);
    if (rendered) {
        model->dialect = dialect_recognize(&output.text, "called_tool");
        model->omits_calls = model->dialect && !strstr(buffer_str(&output.text).data, "called_tool");
        template_output_free(&output);
    }
    return rendered || error->kind == ERROR_INVALID;
}

static bool prepare(struct chat_model *model, const char *template_path, struct error *error)
{
    if (!name_special_tokens(model, error) || !(model->fallback = template_compile(str_from(fallback_template), error)))
        return false;
    if (!template_path)
        compile_own(model);
    else if (!compile_file(model, template_path, error))
        return false;
    if (model->source.failed)
        return fail_no_memory(error);
    if (!model->template)
        return true;
    if (!learn_dialect(model, error))
        return false;
    model->reasoning = model->dialect ? model->dialect->reasoning : &think_block;
    model->thinks = strstr(buffer_str(&model->source).data, model->reasoning->opener) != NULL;
    if (model->dialect)
        log_info("chat: tool calls are in the %s format", model->dialect->name);
    else
        log_info("chat: the template has no tool calls in a known format, so tools get the fallback prompt");
    return true;
}

struct chat_model *chat_model_create(const struct tokenizer *tokenizer, const char *template_path,
                                     bool shields_messages, struct error *error)
{
    struct chat_model *model = calloc(1, sizeof *model);
    if (!model) {
        fail_no_memory(error);
        return NULL;
    }
    model->tokenizer = tokenizer;
    model->shields_messages = shields_messages;
    if (prepare(model, template_path, error))
        return model;
    chat_model_free(model);
    return NULL;
}

void chat_model_free(struct chat_model *model)
{
    if (!model)
        return;
    struct chat_template *templates[] = {model->template, model->tool_template, model->fallback};
    for (size_t i = 0; i < COUNT_OF(templates); i++)
        if (templates[i])
            template_free(templates[i]);
    json_decref(model->special_tokens);
    buffer_free(&model->source);
    free(model);
}
