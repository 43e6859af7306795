/* Templates refuse some conversations and silently drop parts of others. So a probe is rendered first: the same turns,
 * with a numbered marker for each text. The conversation is adapted no further than it takes for all to appear. */
#include "server/chat/prompt.h"

#include <stdlib.h>

#include "server/chat/adapt.h"
#include "server/chat/message.h"

#define MARKER_EDGE "@@"
/* The one that transformers uses. It shows where the template has put the end of the final message. */
#define CONTINUATION_TAG "CONTINUE_FINAL_MESSAGE_TAG"

struct probe {
    struct conversation conversation; /* owns its messages and tools */
    json_t *subjects;                 /* for each marker, the message that it stands in, or null for the tools */
    bool has_instructions, has_tool_use;
};

static json_t *new_marker(struct probe *probe, json_t *subject)
{
    size_t number = json_array_size(probe->subjects);
    return json_array_append(probe->subjects, subject) ? NULL : json_sprintf(MARKER_EDGE "%zu" MARKER_EDGE, number);
}

static json_t *mark_calls(struct probe *probe, json_t *message)
{
    json_t *calls = json_whole_copy(json_member(message, "tool_calls"));
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = json_pack("{so s{}}", "name", new_marker(probe, message), "arguments");
        if (json_array_set_new(calls, i, json_with(json_array_get(calls, i), "function", function))) {
            json_decref(calls);
            return NULL;
        }
    }
    return calls;
}

static bool add_marked(struct probe *probe, json_t *message)
{
    bool has_calls = json_member(message, "tool_calls") != NULL;
    probe->has_instructions |= message_is_from(message, "system") || message_is_from(message, "developer");
    probe->has_tool_use |= has_calls || message_is_from(message, "tool") || !json_member(message, "content");
    json_t *marked = json_without_nulls(message);
    return json_array_append_new(probe->conversation.messages, marked) == 0 &&
           (message_text(message).length == 0 || !json_object_set_new(marked, "content", new_marker(probe, message))) &&
           (!has_calls || !json_object_set_new(marked, "tool_calls", mark_calls(probe, message)));
}

static bool probe_init(struct probe *probe, const struct conversation *conversation)
{
    *probe = (struct probe){.conversation = *conversation, .subjects = json_array()};
    probe->conversation.messages = json_array();
    probe->conversation.continue_final_message = false;
    if (conversation->tools) {
        probe->has_tool_use = true;
        probe->conversation.tools = json_pack("[{ss s{so ss s{ss s{}}}}]", "type", "function", "function", "name",
                                              new_marker(probe, json_null()), "description", "A tool.", "parameters",
                                              "type", "object", "properties");
        if (!probe->conversation.tools)
            return false;
    }
    for (size_t i = 0; i < json_array_size(conversation->messages); i++)
        if (!add_marked(probe, json_array_get(conversation->messages, i)))
            return false;
    return true;
}

static void probe_free(struct probe *probe)
{
    json_decref(probe->conversation.messages);
    json_decref(probe->conversation.tools);
    json_decref(probe->subjects);
}

static bool check_markers(const struct probe *probe, struct str text, struct error *error)
{
    size_t count = json_array_size(probe->subjects), edge = strlen(MARKER_EDGE), n_found = 0;
    bool *seen = calloc(count + 1, sizeof *seen);
    if (!seen)
        return fail_no_memory(error);
    for (const char *at = text.data, *end = at + text.length;
         (at = memmem(at, (size_t)(end - at), MARKER_EDGE, edge));) {
        char *rest;
        size_t number = strtoull(at + edge, &rest, 10);
        bool is_marker = rest > at + edge && strncmp(rest, MARKER_EDGE, edge) == 0 && number < count;
        seen[is_marker ? number : count] = true;
        at = is_marker ? rest + edge : at + 1;
    }
    while (n_found < count && seen[n_found])
        n_found++;
    free(seen);
    const json_t *role = json_member(json_array_get(probe->subjects, n_found), "role");
    return n_found == count ||
           fail_as(error, ERROR_INVALID, "the chat template would leave out %s'%.40s'",
                   role ? "a message with the role " : "", role ? json_string_value(role) : "tools");
}

static bool tag_final_message(json_t *messages, struct error *error)
{
    size_t last = json_array_size(messages) - 1;
    const json_t *message = json_array_get(messages, last);
    if (!json_member(message, "content"))
        return fail_as(error, ERROR_INVALID, "the final message has no content to continue");
    struct buffer text = {0};
    buffer_append(&text, message_text(message).data, message_text(message).length);
    buffer_append_text(&text, CONTINUATION_TAG " ");
    return json_array_set_new(messages, last, json_with(message, "content", json_take_text(&text))) == 0 ||
           fail_no_memory(error);
}

static struct str trim_end(struct str text)
{
    while (text.length > 0 && text.data[text.length - 1] && strchr(WHITESPACE, text.data[text.length - 1]))
        text.length--;
    return text;
}

static bool ends_with(struct str text, const char *ending)
{
    size_t length = strlen(ending);
    return text.length >= length && memcmp(text.data + text.length - length, ending, length) == 0;
}

/* A template that has trimmed the space after the tag would have trimmed the message too. */
static bool cut_at_tag(struct template_output *output, struct error *error)
{
    struct str text = buffer_str(&output->text);
    while (text.length > 0 && !ends_with(text, CONTINUATION_TAG))
        text.length--;
    if (text.length == 0)
        return fail_as(error, ERROR_INVALID,
                       "the chat template leaves out the final message, so it cannot be continued");
    bool was_trimmed = text.data[text.length] != ' ';
    text.length -= strlen(CONTINUATION_TAG);
    size_t length = was_trimmed ? trim_end(text).length : text.length;
    buffer_truncate(&output->text, length);
    while (output->n_shielded > 0 && output->shielded[output->n_shielded - 1].start >= length)
        output->n_shielded--;
    if (output->n_shielded > 0)
        output->shielded[output->n_shielded - 1].end = MIN(output->shielded[output->n_shielded - 1].end, length);
    return true;
}

static bool render(const struct chat_model *model, const struct conversation *conversation, struct adaptation how,
                   struct template_output *output, struct error *error)
{
    json_t *messages = adapt_messages(model, conversation->messages, conversation->tools, how, error);
    bool ready = messages && (!conversation->continue_final_message || tag_final_message(messages, error));
    *output = (struct template_output){0};
    bool rendered =
        ready && chat_model_render(model, messages, how.calls == CALLS_AS_TEXT ? NULL : conversation->tools,
                                   conversation->variables, conversation->add_generation_prompt, output, error);
    json_decref(messages);
    if (ready && !rendered && error->kind == ERROR_INVALID)
        return fail_within(error, output->raised ? "the chat template refuses them" : "the chat template failed");
    return rendered;
}

static bool keeps_everything(const struct chat_model *model, const struct probe *probe, struct adaptation how,
                             struct error *error)
{
    struct template_output output;
    if (!render(model, &probe->conversation, how, &output, error))
        return false;
    bool kept = check_markers(probe, buffer_str(&output.text), error);
    template_output_free(&output);
    return kept;
}

/* If nothing helps, the error is that of the last attempt, which has only the fault that no adaptation removes. */
static bool find_adaptation(const struct chat_model *model, const struct probe *probe, bool falls_back,
                            struct adaptation *how, struct error *error)
{
    enum calls_style last_calls = probe->has_tool_use ? CALLS_AS_TEXT : CALLS_AS_SENT;
    for (how->calls = falls_back ? CALLS_AS_TEXT : CALLS_AS_SENT; how->calls <= last_calls; how->calls++) {
        enum system_style last =
            probe->has_instructions || how->calls == CALLS_AS_TEXT ? SYSTEM_AS_USER : SYSTEM_AS_SENT;
        for (how->system = SYSTEM_AS_SENT; how->system <= last; how->system++) {
            if (keeps_everything(model, probe, *how, error))
                return true;
            if (error->kind != ERROR_INVALID)
                return false;
        }
    }
    return false;
}

static bool render_adapted(const struct chat_model *model, const struct conversation *conversation, bool falls_back,
                           struct adaptation *how, struct template_output *output, struct error *error)
{
    struct probe probe;
    *how = (struct adaptation){0};
    bool found = probe_init(&probe, conversation) ? find_adaptation(model, &probe, falls_back, how, error)
                                                  : fail_no_memory(error);
    probe_free(&probe);
    if (!found)
        return false;
    if (render(model, conversation, *how, output, error))
        return true;
    if (error->kind != ERROR_INVALID || !conversation->tools || how->calls == CALLS_AS_TEXT)
        return false;

    /* The probe has a plain tool and plain arguments. The template may lack something in the real ones. */
    struct conversation completed = *conversation;
    how->wraps_arguments = true;
    bool rendered = (completed.tools = adapt_tools(conversation->tools))
                        ? render(model, &completed, *how, output, error)
                        : fail_no_memory(error);
    json_decref(completed.tools);
    return rendered || (error->kind == ERROR_INVALID && render_adapted(model, conversation, true, how, output, error));
}

static enum thinking find_thinking(const struct reasoning_syntax *reasoning, const struct conversation *conversation,
                                   struct str prompt)
{
    if (marker_ends(prompt, reasoning->opener))
        return THINKING_BEGUN;
    if (is_framed(reasoning))
        return conversation->continue_final_message || marker_ends(prompt, reasoning->answer_opener)
                   ? THINKING_OVER
                   : THINKING_POSSIBLE;
    if (marker_ends(prompt, reasoning->closer))
        return THINKING_OFF;
    struct str begun =
        message_text(json_array_get(conversation->messages, json_array_size(conversation->messages) - 1));
    if (!conversation->continue_final_message || begun.length == 0)
        return THINKING_POSSIBLE;
    bool is_open =
        marker_peek((struct lookahead){.rest = begun, .is_final = true}, 0, reasoning->opener) == MATCH_YES &&
        !memmem(begun.data, begun.length, reasoning->closer, strlen(reasoning->closer));
    return is_open ? THINKING_BEGUN : THINKING_OFF;
}

/* A template may have made the text longer than the body that was charged for. */
static bool charge_for_encoding(struct scratch *scratch, size_t n_text_bytes, struct error *error)
{
    if (!scratch || n_text_bytes <= scratch->n_text_bytes)
        return true;
    int64_t n_more = (int64_t)(n_text_bytes - scratch->n_text_bytes);
    scratch->n_text_bytes = n_text_bytes;
    return charge_add(scratch->charge, CLAIM_SCRATCH, TOKENIZER_BYTES_PER_BYTE * n_more, error) ||
           charge_advise(error, "send a shorter conversation");
}

/* The template writes any BOS itself. */
static bool encode(const struct chat_model *model, const struct template_output *output, int32_t max_tokens,
                   struct token_list *tokens, struct error *error)
{
    struct encode_options options = {
        .shielded = output->shielded,
        .n_shielded = model->shields_messages ? output->n_shielded : 0,
        .max_tokens = max_tokens,
    };
    if (!tokenizer_encode_with(model->tokenizer, buffer_str(&output->text), options, tokens, error))
        return false;
    if (tokens->count > 0)
        return true;
    free(tokens->ids);
    return fail_as(error, ERROR_INVALID, "the chat template makes an empty prompt of them");
}

bool chat_prompt_make(const struct chat_model *model, const struct conversation *conversation,
                      struct chat_prompt *prompt, struct error *error)
{
    struct adaptation how;
    struct template_output output;
    if (!render_adapted(model, conversation, conversation->tools && !model->dialect, &how, &output, error))
        return false;
    bool made = (!conversation->continue_final_message || cut_at_tag(&output, error)) &&
                charge_for_encoding(conversation->scratch, output.text.length, error) &&
                encode(model, &output, conversation->max_tokens, &prompt->tokens, error);
    prompt->falls_back = how.calls == CALLS_AS_TEXT;
    if (made)
        prompt->thinking = find_thinking(model->reasoning, conversation, buffer_str(&output.text));
    template_output_free(&output);
    return made;
}
