/* The input is a request's body. It is read for every route, and what is accepted is made into a submission and held
 * to what sampling/params.h promises, since nothing later checks. */
#include <ctype.h>
#include <math.h>

#include "engine/submission.h"
#include "fuzz/small_tokenizer.h"
#include "fuzz/support.h"
#include "sampling/thinking.h"
#include "server/chat/chat_model.h"
#include "server/fields/bounds.h"
#include "server/fields/read.h"
#include "server/fields/table.h"
#include "text/utf8.h"

enum { N_VOCAB = 400, MAX_CONTEXT = 1024, MAX_LOGPROBS = 20 };

#define EACH_CALL(opener, key, closer)                                                                                 \
    "{% for c in m.tool_calls or [] %}" opener "{\"name\": \"{{ c.function.name }}\", \"" key "\": "                   \
    "{{ c.function.arguments | tojson }}}" closer "{% endfor %}"
#define HERMES_CALLS EACH_CALL("<tool_call>", "arguments", "</tool_call>")
#define LLAMA_CALLS EACH_CALL("", "parameters", "")
#define MISTRAL_CALLS EACH_CALL("[TOOL_CALLS][", "arguments", "]")
#define EACH_ARGUMENT(head, argument, tail)                                                                            \
    "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}" head                          \
    "{% for k, v in c.function.arguments | items %}" argument "{% endfor %}" tail "{% endfor %}{% endfor %}"

/* One for each notation of calls, and one that refuses or drops most things. */
static const char *const templates[] = {
    "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}" HERMES_CALLS
    "<|im_end|>{% endfor %}{{ '<think>' if enable_thinking }}",
    "{{ tools | tojson }}{% for m in messages %}{{ m.content | trim }}" LLAMA_CALLS "{% endfor %}",
    "{{ tools }}{% for m in messages if m.role != 'system' %}{{ m.content }}" MISTRAL_CALLS "</s>{% endfor %}",
    EACH_ARGUMENT("<tool_call><function={{ c.function.name }}>", "<parameter={{ k }}>\n{{ v }}\n</parameter>",
                  "</function></tool_call>"),
    EACH_ARGUMENT("<|tool_call>call:{{ c.function.name }}{ ", "{{ k }}:{{ v | tojson }},", "}<tool_call|>"),
    ("{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('out of turn') }}"
     "{% endif %}{{ bos_token + m.content }}{% endfor %}"),
};

static const struct tombola_logits_processor processor = {.name = "p"};
static const struct plugins plugins = {.processor = {&processor}, .count = 1};

static struct {
    struct vocabulary vocabulary;
    struct chat_model *chat;
} models[COUNT_OF(templates)];

static void load_models(void)
{
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        const struct tokenizer *tokenizer = small_tokenizer(i % 2 ? STYLE_SENTENCEPIECE : STYLE_BYTE_LEVEL);
        const char *path = scratch_write("template", str_from(templates[i]));
        struct error error;
        if (!vocabulary_init(&models[i].vocabulary, tokenizer, N_VOCAB, &tokenizer_info(tokenizer)->eos, 1, &error) ||
            !(models[i].chat = chat_model_create(tokenizer, path, true, &error)))
            fuzz_fail("%s", error.message);
    }
}

static void check_tokens(struct token_list tokens, int32_t least)
{
    require(tokens.count >= least);
    for (int32_t i = 0; i < tokens.count; i++)
        require(tokens.ids[i] >= 0 && tokens.ids[i] < N_VOCAB);
}

static void check_params(const struct sampling_params *params)
{
    const struct sample_knobs *knobs = &params->knobs;
    require(isfinite(knobs->temperature) && knobs->temperature >= 0 && knobs->top_k >= 0 && knobs->top_k < N_VOCAB);
    require(knobs->top_p >= 0 && knobs->top_p <= 1 && knobs->min_p >= 0 && knobs->min_p <= 1);
    require(isnormal(knobs->repetition_penalty) && isfinite(knobs->cfg_scale) && knobs->cfg_scale >= 1);
    require(params->n >= 1 && params->min_tokens >= 0 && params->min_tokens <= params->max_tokens);
    require(params->logprobs >= -1 && params->logprobs <= MAX_LOGPROBS && params->prompt_logprobs <= MAX_LOGPROBS);
    require(!params->dense_bias || params->n_biases == 0);
    for (int32_t i = 0, last = -1; i < params->n_biases; last = params->biases[i++].token)
        require(params->biases[i].token > last && params->biases[i].token < N_VOCAB);
    const struct thinking_budget *budget = params->thinking_budget;
    if (budget) {
        require(budget->n_tokens >= 0 && budget->opener.length > 0 && budget->closer.length > 0);
        check_tokens(budget->closing, 1);
    }
    check_tokens(params->allowed_tokens, 0);
    check_tokens(params->negative_prompt, 0);
    check_tokens(params->stop_tokens, 0);
    check_tokens(params->named_tokens, 0);
    require(params->named_tokens.count == 0 || params->named_tokens.count == params->logprobs);
    require(params->named_row_width <= MAX_LOGPROBS && (!params->named_rows || params->prompt_logprobs >= 0));
    for (int32_t i = 0; i < params->n_named_rows; i++)
        for (int32_t k = 0; k < params->named_rows[i].count; k++)
            require(params->named_rows[i].ids[k] >= -1 && params->named_rows[i].ids[k] < N_VOCAB);
    for (int32_t i = 0; i < params->n_bad_words; i++)
        check_tokens(params->bad_words[i], 1);
    for (int32_t i = 0; i < params->n_stops; i++)
        require(params->stops[i].length > 0 && utf8_is_valid(params->stops[i]));
}

/* A reply's grammar is made of the tools and the constraint, which no other fuzzer combines. */
static void check_first_mask(struct grammar *grammar)
{
    struct error error = {0};
    uint32_t mask[(N_VOCAB + 31) / 32];
    struct grammar_matcher *matcher = grammar_matcher_create(grammar, &error);
    if (!matcher || !grammar_matcher_mask(matcher, mask, &error))
        require_refusal(&error);
    grammar_matcher_free(matcher);
}

static bool submit(struct request *request, const struct fields *fields, const struct vocabulary *vocabulary,
                   struct error *error)
{
    check_params(&fields->sampling);
    require(fields->n_prompts >= 1 && fields->n_prompts * fields->sampling.n <= MAX_CHOICES);
    request->params = fields->sampling;
    request->prompts = fields->prompts;
    request->n_prompts = fields->n_prompts;
    struct capacity capacity = {.max_context = MAX_CONTEXT, .n_blocks = 48};
    struct submission *submission = submission_create(request, vocabulary, capacity, 1, error);
    if (!submission)
        return false;
    for (int32_t i = 0; i < fields->n_prompts; i++) {
        check_tokens(fields->prompts[i].tokens, 1);
        require(fields->truncation.most == 0 || fields->prompts[i].tokens.count <= fields->truncation.most);
        require(fields->prompts[i].tokens.count + submission->max_new_tokens[i] <= MAX_CONTEXT);
    }
    if (fields->sampling.grammar)
        check_first_mask(fields->sampling.grammar);
    submission_free(submission);
    return true;
}

static void check_ignored_fields(enum field_scope scope, const json_t *body)
{
    struct buffer header = {0};
    fields_list_unknown(scope, body, &header);
    for (size_t i = 0; i < header.length; i++)
        require(isprint((unsigned char)header.data[i]));
    buffer_free(&header);
}

static void read_for(enum field_scope scope, const struct field_context *context, const struct vocabulary *vocabulary,
                     const json_t *body)
{
    check_ignored_fields(scope, body);
    struct request *request = request_create();
    require(request);
    struct fields fields;
    struct error error = {0};
    bool accepted = fields_read(context, scope, body, &request->arena, &fields, &error);
    if (accepted && (scope & GENERATING))
        accepted = submit(request, &fields, vocabulary, &error);
    if (accepted) {
        check_tokens(fields.tokens, 0);
    } else {
        if (error.kind != ERROR_NOT_FOUND && error.kind != ERROR_CONTEXT_LENGTH)
            require_refusal(&error);
        if (json_is_object(body) && !error.param[0])
            fuzz_fail("this refusal names no field: %s", error.message);
    }
    request_close(request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!models[0].chat)
        load_models();
    struct error error = {0};
    json_t *body = json_input_parse(fuzz_input(data, size), MAX_BODY_VALUES, &error);
    if (!body) {
        require_refusal(&error);
        return 0;
    }
    const struct vocabulary *vocabulary = &models[size % COUNT_OF(models)].vocabulary;
    struct engine_info engine = {
        .tokenizer = vocabulary->tokenizer,
        .grammars = grammar_compiler_create(vocabulary->tokenizer, N_VOCAB),
        .plugins = &plugins,
        .n_vocab = N_VOCAB,
        .max_model_len = MAX_CONTEXT,
        .max_logprobs = MAX_LOGPROBS,
        .experts.width = 4,
        .start_token = tokenizer_info(vocabulary->tokenizer)->bos,
    };
    struct field_context context = {.engine = &engine, .model_name = "m", .chat = models[size % COUNT_OF(models)].chat};
    for (enum field_scope scope = 1; scope <= LAST_SCOPE; scope <<= 1)
        read_for(scope, &context, vocabulary, body);
    grammar_compiler_free(engine.grammars);
    json_decref(body);
    return 0;
}
