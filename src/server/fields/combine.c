/* Every rule that involves two fields is here, in two stages. `check_combinations` refuses what cannot go together, and
 * is cheap. `make_inputs` then does the work that depends on several fields and costs time and memory in proportion to
 * the body: it tokenizes prompts, compiles the constraint and renders the conversation. */
#include "server/fields/combine.h"

#include <stdlib.h>

#include "server/chat/message.h"
#include "server/fields/bounds.h"
#include "server/fields/messages.h"
#include "server/fields/prompts.h"
#include "server/fields/reports.h"
#include "server/fields/sampler_chain.h"
#include "server/fields/seeds.h"
#include "server/fields/thinking.h"

static bool is_filled(const json_t *text_or_list)
{
    return json_string_length(text_or_list) > 0 || json_array_size(text_or_list) > 0;
}

static int32_t choose_max_tokens(const struct parsed_body *parsed)
{
    if (parsed->n_predict >= 0)
        return parsed->n_predict;
    return parsed->given.max_completion_tokens.value ? parsed->max_completion_tokens
                                                     : parsed->fields.sampling.max_tokens;
}

static bool check_counts(const struct parsed_body *parsed, struct error *error)
{
    const struct sampling_params *sampling = &parsed->fields.sampling;
    if (sampling->min_tokens > sampling->max_tokens)
        return fail_param(error, "min_tokens", "'min_tokens' must be from 0 to max_tokens (%d)", sampling->max_tokens);
    if (parsed->top_logprobs > 0 && !parsed->fields.wants_logprobs)
        return fail_param(error, "top_logprobs", "'top_logprobs' needs 'logprobs' to be true");

    /* Clients send their default of 1 whatever `n` is. */
    const struct field_reading *best_of = &parsed->given.best_of;
    int64_t n_best;
    if (best_of->value && (!json_to_integer(best_of->value, &n_best) || n_best < 1 || n_best > sampling->n))
        return fail_field(best_of, "is not supported, except as an integer from 1 to n (%d)", sampling->n);

    size_t n_prompts = prompts_count(parsed->given.prompt.value);
    if (n_prompts * (size_t)sampling->n > MAX_CHOICES)
        return fail_field(&parsed->given.prompt, "holds %zu prompts, and with n = %d that is more than %d choices",
                          n_prompts, sampling->n, MAX_CHOICES);
    return seeds_check(&parsed->given.seed, n_prompts);
}

static bool check_conversation(const struct parsed_body *parsed, struct error *error)
{
    if (!parsed->messages)
        return true;
    if (json_array_size(parsed->messages) == 0 && !is_filled(parsed->given.instructions.value))
        return fail_field(&parsed->given.messages, INPUT_MUST_BE);
    if (parsed->continue_final_message && json_is_true(parsed->given.add_generation_prompt.value))
        return fail_param(error, "continue_final_message",
                          "'continue_final_message' and 'add_generation_prompt' cannot both be true");
    if (parsed->negative_messages && is_filled(parsed->given.negative_prompt.value))
        return fail_field(&parsed->given.negative_messages, "cannot go with 'negative_prompt'");
    if (parsed->given.text_to_tokenize.value)
        return fail_field(&parsed->given.text_to_tokenize, "cannot go with 'messages'");
    return true;
}

/* Settles what -1 means. */
static bool check_truncation(const struct field_context *context, struct fields *fields, struct error *error)
{
    if (fields->truncation.most >= 0)
        return true;
    int32_t n_output = fields->sampling.max_tokens == INT32_MAX ? 1 : MAX(fields->sampling.max_tokens, 1);
    fields->truncation.most = context->engine->max_model_len - n_output;
    return fields->truncation.most > 0 ||
           fail_param(error, "truncate_prompt_tokens",
                      "'truncate_prompt_tokens' is -1, but max_tokens fills the context");
}

/* In Anthropic's API, words of the assistant's at the end are the start of its reply. */
static bool ends_in_prefill(const struct parsed_body *parsed)
{
    const json_t *last = json_array_get(parsed->messages, json_array_size(parsed->messages) - 1);
    return message_is_from(last, "assistant") && json_member(last, "content") && !json_member(last, "tool_calls") &&
           !parsed->given.add_generation_prompt.value;
}

static bool check_combinations(struct parsed_body *parsed, enum field_scope scope, struct error *error)
{
    const struct sample_knobs *knobs = &parsed->fields.sampling.knobs;
    if (!check_counts(parsed, error) || !sampler_chain_check_order(&parsed->given.samplers, knobs) ||
        !sampler_chain_check_window(&parsed->given.repeat_last_n, knobs))
        return false;
    if (parsed->constraints.count > 1)
        return fail_field(&parsed->constraints.asked[1].reading,
                          "is a second constraint, and a request may have only one");
    const struct field_reading *choice = &parsed->given.tool_choice;
    return (scope & ANTHROPIC_SCOPES ? tools_choose_anthropic : tools_choose)(choice, &parsed->tools) &&
           check_conversation(parsed, error);
}

/* Those that the request has already win. Takes the reference to `lower`. */
static bool add_variables_below(struct parsed_body *parsed, const struct field_reading *reading, json_t *lower)
{
    if (!field_keep(reading, lower))
        return false;
    /* json_object_update_missing would not report a member that it had no memory for. */
    if (json_object_update(lower, parsed->variables) != 0)
        return fail_no_memory(reading->error);
    parsed->variables = lower;
    return true;
}

/* Clients have five ways to say whether the model should think, ranked here as in SGLang. The template's own variables
 * win over them all. */
static bool add_thinking_variables(struct parsed_body *parsed)
{
    const struct field_reading *reading = &parsed->given.nested_effort;
    const json_t *effort = reading->value ? reading->value : parsed->given.reasoning_effort.value;
    if (parsed->given.output_effort.value)
        effort = parsed->given.output_effort.value;
    const json_t *type = parsed->given.thinking_type.value, *enabled = parsed->given.reasoning_enabled.value;
    if (!type && !effort && !enabled)
        return true;
    bool thinks = effort ? !json_is_text(effort, "none") : json_is_true(enabled);
    if (type)
        thinks = !json_is_text(type, "disabled");
    json_t *implied = json_pack("{sO* sb}", "reasoning_effort", effort, "enable_thinking", thinks);
    return add_variables_below(parsed, reading, implied);
}

static bool add_default_variables(struct parsed_body *parsed)
{
    const struct field_reading *reading = &parsed->given.messages;
    const json_t *defaults = parsed->messages ? reading->context->template_variables : NULL;
    return !defaults || add_variables_below(parsed, reading, json_deep_copy(defaults));
}

static bool add_instructions(struct parsed_body *parsed)
{
    const json_t *text = parsed->system ? parsed->system : parsed->given.instructions.value;
    if (!is_filled(text))
        return true;
    json_t *message = json_pack("{ss sO}", "role", "system", "content", text);
    return json_array_insert_new(parsed->messages, 0, message) == 0 || fail_no_memory(parsed->given.messages.error);
}

/* `reading` is that of the field which gave `messages`. `role` is "prompt" or "negative_prompt", or NULL if the
 * ids are not for the model. They are left in the arena. */
static bool render(const struct parsed_body *parsed, const struct field_reading *reading, json_t *messages,
                   bool may_continue, const char *role, struct chat_prompt *prompt)
{
    if (!field_check_wanted(reading))
        return false;
    const struct chat_model *model = reading->context->chat;
    if (!chat_model_serves(model, parsed->tools.listed != NULL))
        return fail_param(reading->error, reading->name, "%s", model->refusal.message);
    bool continues = parsed->continue_final_message;
    struct truncation truncation =
        role && messages == parsed->messages ? parsed->fields.truncation : (struct truncation){0};
    struct conversation conversation = {
        .messages = messages,
        .tools = parsed->tools.listed,
        .variables = parsed->variables,
        .add_generation_prompt = continues ? !may_continue : parsed->add_generation_prompt,
        .continue_final_message = continues && may_continue,
        .max_tokens = role && truncation.most == 0 ? prompts_most_counted(reading) : 0,
        .scratch = reading->context->scratch,
    };
    if (!chat_prompt_make(model, &conversation, prompt, reading->error))
        return role && reading->error->kind == ERROR_CONTEXT_LENGTH ? prompts_refuse_uncounted(reading, role)
                                                                    : field_blame(reading);
    if (prompts_truncate(truncation, (struct special_counts){0}, &prompt->tokens) && truncation.keeps_start)
        prompt->thinking = THINKING_POSSIBLE; /* what the template left open is gone */
    return field_keep_tokens(reading, prompt->tokens, &prompt->tokens) &&
           (!role || prompts_check_ids(reading, prompt->tokens));
}

static int32_t least_budget(const struct parsed_body *parsed)
{
    int32_t least = INT32_MAX;
    for (size_t i = 0; i < COUNT_OF(parsed->budgets); i++)
        if (parsed->budgets[i] >= 0)
            least = MIN(least, parsed->budgets[i]);
    return least;
}

/* Makes the request's prompt, and settles what its replies may hold. */
static bool make_conversation(struct parsed_body *parsed)
{
    const struct field_reading *reading = &parsed->given.messages;
    struct fields *fields = &parsed->fields;
    struct chat_prompt prompt;
    if (!add_instructions(parsed) || !render(parsed, reading, parsed->messages, true, "prompt", &prompt))
        return false;
    if (!(fields->prompts = arena_alloc(reading->arena, 1, sizeof *fields->prompts)))
        return fail_no_memory(reading->error);
    fields->prompts[0].tokens = prompt.tokens;
    fields->n_prompts = 1;
    const struct constraint *constraint = parsed->constraints.count > 0 ? &parsed->constraints.asked[0] : NULL;
    int32_t budget = least_budget(parsed);
    return field_check_wanted(reading) && tools_shape_reply(reading, &parsed->tools, constraint, &prompt, fields) &&
           (budget == INT32_MAX || thinking_set_budget(reading, budget, fields));
}

/* It is continued only if it has a message of the assistant's to continue. */
static bool make_negative_conversation(struct parsed_body *parsed)
{
    json_t *messages = parsed->negative_messages;
    if (!messages)
        return true;
    bool may_continue = message_is_from(json_array_get(messages, json_array_size(messages) - 1), "assistant");
    struct chat_prompt prompt;
    if (!render(parsed, &parsed->given.negative_messages, messages, may_continue, "negative_prompt", &prompt))
        return false;
    parsed->fields.sampling.negative_prompt = prompt.tokens;
    return true;
}

static bool make_tokens(struct parsed_body *parsed)
{
    struct fields *fields = &parsed->fields;
    if (parsed->messages) {
        struct chat_prompt prompt;
        if (!add_instructions(parsed) ||
            !render(parsed, &parsed->given.messages, parsed->messages, true, NULL, &prompt))
            return false;
        fields->tokens = prompt.tokens;
        return true;
    }
    const struct field_reading *text = &parsed->given.text_to_tokenize;
    if (!json_is_string(text->value))
        return fail_field(text, "must be a string");
    return field_tokenize(text, json_to_str(text->value), fields->add_special_tokens, &fields->tokens);
}

/* What a response repeats of its request. Written out now, on a worker, since a stream repeats it three times. */
static bool make_settings(const struct field_reading *reading, const json_t *body, struct fields *fields)
{
    json_t *settings =
        field_keep(reading, json_pack("{sn sn s{} sb si s{s{ss}} ss s[] si}", "instructions", "max_output_tokens",
                                      "metadata", "parallel_tool_calls", true, "temperature", 1, "text", "format",
                                      "type", "text", "tool_choice", "auto", "tools", "top_p", 1));
    json_t *given = field_keep(reading, json_without_nulls(body));
    const json_t *shared = reading->context->defaults;
    json_t *defaults = field_keep(reading, shared ? json_deep_copy(shared) : json_object());
    if (!settings || !given || !defaults)
        return false;
    bool updated = !json_object_update_existing(settings, defaults) && !json_object_update_existing(settings, given);
    char *text = updated ? json_dumps(settings, JSON_COMPACT | JSON_EMBED | JSON_ENSURE_ASCII) : NULL;
    if (!text || !arena_adopt_counted(reading->arena, text, free, strlen(text)))
        return fail_no_memory(reading->error);
    fields->settings = str_from(text);
    return true;
}

static bool make_inputs(struct parsed_body *parsed, enum field_scope scope, const json_t *body)
{
    struct fields *fields = &parsed->fields;
    if (scope == SCOPE_COMPLETIONS && !prompts_make(&parsed->given.prompt, fields))
        return false;
    if (scope == SCOPE_GENERATE && !prompts_make_from_ids(&parsed->given.prompt, fields))
        return false;
    if (!prompts_make_negative(&parsed->given.negative_prompt, fields) || !add_thinking_variables(parsed) ||
        !add_default_variables(parsed))
        return false;
    struct constraint *constraint = &parsed->constraints.asked[0];
    if (parsed->constraints.count > 0 &&
        !(field_check_wanted(&constraint->reading) && constraint_compile(constraint, fields)))
        return false;
    if (scope & (SCOPE_TOKENIZE | SCOPE_COUNT_TOKENS))
        return make_tokens(parsed);
    if (parsed->messages && !(make_conversation(parsed) && make_negative_conversation(parsed)))
        return false;
    if (fields->n_prompts > 0 && !seeds_assign(&parsed->given.seed, fields))
        return false;
    return scope != SCOPE_RESPONSES || make_settings(&parsed->given.messages, body, fields);
}

bool fields_combine(const struct field_context *context, struct parsed_body *parsed, enum field_scope scope,
                    const json_t *body, struct error *error)
{
    struct fields *fields = &parsed->fields;
    fields->sampling.max_tokens = choose_max_tokens(parsed);
    if (context->most_new_tokens > 0)
        fields->sampling.max_tokens = MIN(fields->sampling.max_tokens, context->most_new_tokens);
    fields->wants_logprobs |= scope == SCOPE_RESPONSES && parsed->top_logprobs > 0;
    parsed->continue_final_message |= (scope & ANTHROPIC_SCOPES) && ends_in_prefill(parsed);
    if (!check_combinations(parsed, scope, error) || !check_truncation(context, fields, error))
        return false;
    if (fields->wants_logprobs)
        fields->sampling.logprobs = parsed->top_logprobs;
    /* An echoed prompt is scored too. */
    fields->sampling.prompt_logprobs = MAX(fields->prompt_logprobs, fields->echo ? fields->sampling.logprobs : -1);
    return make_inputs(parsed, scope, body) &&
           reports_combine(fields, scope, &parsed->given.sampling_mask, &parsed->given.routed_experts);
}
