#include "server/chat/chat_model.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/json_input.h"
#include "base/log.h"
#include "server/chat/recognize.h"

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
        if (!json_object_get(variables, name) &&
            json_object_set_new(tokens, name, json_deep_copy(json_object_iter_value(at))) != 0) {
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
    struct template_input input = {
        .trusted = tokens,
        .untrusted = all,
        .trusted_roles = roles,
        .now = model->fixed_time ? model->fixed_time : time(NULL),
        .has_trust_marks = true,
    };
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

/* The sample question, and the sample call if there are `arguments`, whose reference it takes. A template that refuses
 * them leaves `text` empty. */
static bool render_sample(const struct chat_model *model, json_t *arguments, struct buffer *text, struct error *error)
{
    json_t *tools = json_pack("[{ss s{ss ss s{ss s{}}}}]", "type", "function", "function", "name", SAMPLE_OFFERED_TOOL,
                              "description", "A tool.", "parameters", "type", "object", "properties");
    json_t *messages = json_pack("[{ss ss}]", "role", "user", "content", SAMPLE_QUESTION);
    bool is_made = tools && messages;
    if (arguments)
        is_made &=
            !json_array_append_new(messages, json_pack("{ss ss s[{ss ss s{ss so}}]}", "role", "assistant", "content",
                                                       "", "tool_calls", "id", "123456789", "type", "function",
                                                       "function", "name", SAMPLE_CALLED_TOOL, "arguments", arguments));
    struct template_output output;
    bool rendered =
        is_made ? chat_model_render(model, messages, tools, NULL, !arguments, &output, error) : fail_no_memory(error);
    json_decref(messages);
    json_decref(tools);
    if (rendered) {
        *text = output.text;
        free(output.shielded);
    }
    return rendered || error->kind == ERROR_INVALID;
}

/* Sets the dialect if the template writes the sample call in one. Most templates take its arguments as an object. */
static bool read_sample_call(struct chat_model *model, struct str prompt, bool *is_shown, struct error *error)
{
    for (int32_t as_text = 0; as_text < 2 && !model->dialect; as_text++) {
        json_t *arguments = as_text ? json_string(SAMPLE_ARGUMENTS) : json_loads(SAMPLE_ARGUMENTS, 0, NULL);
        struct buffer text = {0};
        bool works = (arguments || fail_no_memory(error)) && render_sample(model, arguments, &text, error) &&
                     (recognize_call(buffer_str(&text), prompt, &model->dialect) || fail_no_memory(error));
        bool omits_call = text.length > 0 && !strstr(text.data, SAMPLE_CALLED_TOOL);
        *is_shown |= text.length > 0 && !omits_call;
        model->wants_arguments_as_text = as_text && model->dialect;
        buffer_free(&text);
        if (!works || omits_call)
            return works;
    }
    return true;
}

/* The model writes calls as its template does, or as it tells the model to. */
static bool learn_dialect(struct chat_model *model, struct error *error)
{
    struct buffer prompt = {0};
    bool shows_calls = false;
    bool works =
        render_sample(model, NULL, &prompt, error) && read_sample_call(model, buffer_str(&prompt), &shows_calls, error);
    bool offers_tools = strstr(buffer_str(&prompt).data, SAMPLE_OFFERED_TOOL) != NULL;
    if (!shows_calls)
        model->omits_calls = (model->dialect = recognize_sign(&prompt, buffer_str(&model->source))) != NULL;
    buffer_free(&prompt);
    if (!works)
        return false;

    const struct dialect *dialect = model->dialect;
    model->omits_tools =
        dialect && !offers_tools &&
        (dialect->offer_member ||
         (dialect->offer_token && tokenizer_find(model->tokenizer, str_from(dialect->offer_token)) >= 0));
    if (dialect && (offers_tools || model->omits_tools))
        log_info("chat: tool calls are in the %s format", dialect->name);
    else if (offers_tools)
        log_warning("chat: the template's tool calls are in a format that Tombola cannot read. Tools get the fallback "
                    "prompt, which the model was not trained on");
    else
        log_info("chat: the template offers no tools, so they get the fallback prompt");
    return !dialect || !(model->omits_calls || model->omits_tools) ||
           (model->supplement = template_compile(str_from(dialect->supplement), error));
}

static void learn_reasoning(struct chat_model *model)
{
    const struct reasoning_syntax *own = model->dialect ? model->dialect->reasoning : NULL;
    const struct reasoning_syntax *spelt = recognize_reasoning(buffer_str(&model->source));
    model->reasoning = own ? own : spelt ? spelt : &think_block;
    model->thinks = spelt || (own && own != &loose_think_block);
}

static void list_marker_tokens(struct chat_model *model)
{
    struct marker_tokens *tokens = &model->tokens;
    for (int32_t id = 0; id < tokenizer_size(model->tokenizer) && tokens->count < MAX_MARKER_TOKENS; id++) {
        struct str spelling = tokenizer_bytes(model->tokenizer, id);
        if (tokenizer_is_special(model->tokenizer, id) && spelling.length > 1 &&
            (reasoning_mentions(model->reasoning, spelling) || dialect_mentions(model->dialect, spelling) ||
             dialect_mentions(&hermes_dialect, spelling)))
            tokens->at[tokens->count++] = (struct marker_token){.id = id, .spelling = spelling};
    }
}

static bool prepare(struct chat_model *model, const char *template_path, struct error *error)
{
    if (!(model->fallback = template_compile(str_from(hermes_dialect.supplement), error)))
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
    learn_reasoning(model);
    list_marker_tokens(model);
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
    struct chat_template *templates[] = {model->template, model->tool_template, model->fallback, model->supplement};
    for (size_t i = 0; i < COUNT_OF(templates); i++)
        if (templates[i])
            template_free(templates[i]);
    buffer_free(&model->source);
    free(model);
}
