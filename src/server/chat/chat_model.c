#include "server/chat/chat_model.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/json_input.h"
#include "base/log.h"

#define BOM "\xef\xbb\xbf"
#define WAYS_OUT "use /v1/completions, or start the server with --chat-template FILE"

const struct chat_template *chat_model_template(const struct chat_model *model, bool with_tools)
{
    return model->tool_template && (with_tools || !model->template) ? model->tool_template : model->template;
}

bool chat_model_serves(const struct chat_model *model, bool with_tools)
{
    return model->template || (with_tools && model->tool_template);
}

/* As in transformers, a variable of the request's wins over a token of the same name. NULL when memory runs out. */
static json_t *name_tokens(const struct chat_model *model, const json_t *variables)
{
    json_t *named = (json_t *)tokenizer_info(model->tokenizer)->named_tokens, *tokens = json_object();
    for (void *at = json_object_iter(named); at; at = json_object_iter_next(named, at)) {
        const char *name = json_object_iter_key(at);
        if (!json_object_get(variables, name) && json_object_set(tokens, name, json_object_iter_value(at)) != 0) {
            json_decref(tokens);
            return NULL;
        }
    }
    return tokens;
}

bool chat_model_render(const struct chat_model *model, json_t *messages, json_t *tools, json_t *variables,
                       bool add_generation_prompt, struct template_output *output, struct error *error)
{
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", NULL};
    json_t *tokens = name_tokens(model, variables);
    json_t *all = json_pack("{sO sO? sn sb}", "messages", messages, "tools", tools, "documents",
                            "add_generation_prompt", add_generation_prompt);
    struct template_input input = {tokens, all, roles, time(NULL)};
    bool rendered = tokens && all && !(variables && json_object_update(all, variables))
                        ? template_render(chat_model_template(model, tools != NULL), &input, output, error)
                        : fail_no_memory(error);
    json_decref(tokens);
    json_decref(all);
    return rendered;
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
    struct str plain = info->chat_template, for_tools = info->tool_chat_template;
    struct str source = plain.length > 0 ? plain : for_tools;
    buffer_append(&model->source, source.data, source.length);
    if (for_tools.length > 0 && !(model->tool_template = template_compile(for_tools, refusal)))
        log_warning("this model's template for tools cannot be used: %s", refusal->message);
    if (plain.length == 0) {
        fail_as(refusal, ERROR_INVALID, "this model has no chat template%s: " WAYS_OUT,
                model->tool_template ? " for a request without tools" : "");
    } else if (!(model->template = template_compile(plain, refusal))) {
        fail_as(refusal, ERROR_INVALID, "this model's chat template cannot be used (%.300s): " WAYS_OUT,
                refusal->message);
        log_warning("%s", refusal->message);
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
    if (!(model->fallback = template_compile(str_from(fallback_template), error)))
        return false;
    if (!template_path)
        compile_own(model);
    else if (!compile_file(model, template_path, error))
        return false;
    if (model->source.failed)
        return fail_no_memory(error);
    if (!chat_model_serves(model, true))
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
    buffer_free(&model->source);
    free(model);
}
