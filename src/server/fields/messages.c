/* Readers of the fields that go into the chat template. */
#include "server/chat/message.h"
#include "server/fields/bounds.h"
#include "server/fields/chat_readers.h"

bool read_template_variables(const struct field_reading *reading)
{
    static const char *const reserved[] = {
        "messages",  "tools",    "add_generation_prompt", "continue_final_message", "bos_token", "eos_token",
        "pad_token", "unk_token"};
    if (!read_map(reading))
        return false;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (json_member(reading->value, reserved[i]))
            return fail_field(reading, "cannot set '%s'", reserved[i]);
    reading->draft->variables = field_keep(reading, json_without_nulls(reading->value));
    return reading->draft->variables != NULL;
}

bool read_reasoning_effort(const struct field_reading *reading)
{
    if (!reading->value || !read_text(reading))
        return !reading->value;
    json_t *implied = json_pack("{sO sb}", "reasoning_effort", reading->value, "enable_thinking",
                                !json_is_text(reading->value, "none"));
    if (!field_keep(reading, implied))
        return false;
    /* json_object_update_missing would not report a member that it had no memory for. */
    if (json_object_update(implied, reading->draft->variables) != 0)
        return fail_no_memory(reading->error);
    reading->draft->variables = implied;
    return true;
}

/* The draft owns the result. */
static json_t *read_message_list(const struct field_reading *reading)
{
    if (json_array_size(reading->value) == 0 || json_array_size(reading->value) > MAX_MESSAGES) {
        fail_field(reading, "must be a list of at least one message, and at most %d", MAX_MESSAGES);
        return NULL;
    }
    json_t *messages = field_keep(reading, json_array());
    size_t n_values_left = MAX_BODY_VALUES;
    for (size_t i = 0; messages && i < json_array_size(reading->value); i++) {
        json_t *message = message_read(json_array_get(reading->value, i), &n_values_left, reading->error);
        if (!message || (json_array_append_new(messages, message) && !fail_no_memory(reading->error))) {
            error_prepend(reading->error, "message %zu", i);
            field_blame(reading);
            return NULL;
        }
    }
    return messages;
}

/* The prompt's ids are in the arena. */
static bool make_prompt(const struct field_reading *reading, json_t *messages, bool may_continue,
                        struct chat_prompt *prompt)
{
    const struct chat_model *model = reading->context->chat;
    if (!model->template)
        return fail_param(reading->error, reading->name, "%s", model->refusal.message);
    bool continues = json_is_true(json_member(reading->body, "continue_final_message"));
    const json_t *adds = json_member(reading->body, "add_generation_prompt");
    if (continues && json_is_true(adds))
        return fail_param(reading->error, "continue_final_message",
                          "'continue_final_message' and 'add_generation_prompt' cannot both be true");
    struct conversation conversation = {
        .messages = messages,
        .tools = reading->draft->tools,
        .variables = reading->draft->variables,
        .add_generation_prompt = continues ? !may_continue : !json_is_false(adds),
        .continue_final_message = continues && may_continue,
        .constrains_free_text = field_tools_constrain_free_text(reading),
        .scratch = reading->context->scratch,
    };
    if (!chat_prompt_make(model, &conversation, prompt, reading->error))
        return field_blame(reading);
    return field_keep_tokens(reading, prompt->tokens, &prompt->tokens);
}

bool field_set_conversation(const struct field_reading *reading, json_t *messages)
{
    struct fields *fields = reading->fields;
    struct chat_prompt prompt;
    if (!make_prompt(reading, messages, true, &prompt))
        return false;
    if (!(fields->prompts = arena_alloc(reading->arena, 1, sizeof *fields->prompts)))
        return fail_no_memory(reading->error);
    fields->prompts[0].tokens = prompt.tokens;
    fields->n_prompts = 1;
    return field_shape_reply(reading, &prompt);
}

bool read_messages(const struct field_reading *reading)
{
    json_t *messages = read_message_list(reading);
    return messages && field_set_conversation(reading, messages);
}

static bool read_into_tokens(const struct field_reading *reading, bool continues_only_assistant)
{
    json_t *messages = read_message_list(reading);
    if (!messages)
        return false;
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    struct chat_prompt prompt;
    if (!make_prompt(reading, messages, !continues_only_assistant || message_is_from(last, "assistant"), &prompt))
        return false;
    *(struct token_list *)reading->target = prompt.tokens;
    return true;
}

bool read_negative_messages(const struct field_reading *reading)
{
    if (reading->value && reading->fields->sampling.negative_prompt.count > 0)
        return fail_field(reading, "cannot go with 'negative_prompt'");
    return !reading->value || read_into_tokens(reading, true);
}

bool read_messages_to_tokenize(const struct field_reading *reading)
{
    return !reading->value || read_into_tokens(reading, false);
}
