#include "cli/terminal/dialogue.h"

#include <stdlib.h>

#include "base/log.h"
#include "cli/terminal/keyboard.h"
#include "cli/terminal/reply.h"
#include "cli/terminal/screen.h"
#include "text/utf8.h"

struct dialogue {
    const struct dialogue_plan *plan;
    json_t *messages;
    struct screen answers, thoughts;

    struct reply reply; /* the one that is arriving */
    size_t n_shown_reasoning, n_shown_text;
};

static volatile sig_atomic_t is_interrupted;

static void note_interruption(int signal)
{
    (void)signal;
    is_interrupted = true;
}

static struct str rest_of(const struct buffer *buffer, size_t *n_shown)
{
    struct str rest = {buffer_str(buffer).data + *n_shown, buffer->length - *n_shown};
    *n_shown = buffer->length;
    return rest;
}

static bool show_news(struct dialogue *dialogue, struct error *error)
{
    struct str reasoning = rest_of(&dialogue->reply.reasoning, &dialogue->n_shown_reasoning);
    struct str text = rest_of(&dialogue->reply.text, &dialogue->n_shown_text);
    return screen_write(&dialogue->thoughts, reasoning, true, error) &&
           (text.length == 0 ||
            (screen_end_line(&dialogue->thoughts, error) && screen_write(&dialogue->answers, text, false, error)));
}

/* What came before a failure is shown too. */
static bool take_bytes(void *context, int32_t status, struct str bytes, struct error *error)
{
    struct dialogue *dialogue = context;
    bool is_read = reply_feed(&dialogue->reply, status, bytes, error);
    return show_news(dialogue, error) && is_read;
}

static bool add_message(struct dialogue *dialogue, const char *role, struct str text, struct error *error)
{
    json_t *message = json_pack("{ss ss%}", "role", role, "content", text.data, text.length);
    return json_array_append_new(dialogue->messages, message) == 0 || fail_no_memory(error);
}

/* NULL when memory runs out. */
static char *write_body(const struct dialogue *dialogue, struct str prompt)
{
    const struct dialogue_plan *plan = dialogue->plan;
    json_t *body = json_deep_copy(plan->fields);
    json_t *input = plan->is_chat ? json_incref(dialogue->messages) : json_stringn(prompt.data, prompt.length);
    bool is_made = json_object_set_new(body, plan->is_chat ? "messages" : "prompt", input) == 0 &&
                   json_object_set_new(body, "stream", json_true()) == 0;
    char *text = is_made ? json_dumps(body, JSON_COMPACT) : NULL;
    json_decref(body);
    return text;
}

static bool stream_reply(struct dialogue *dialogue, struct str prompt, struct error *error)
{
    char *body = write_body(dialogue, prompt);
    if (!body)
        return fail_no_memory(error);
    const char *path = dialogue->plan->is_chat ? "/v1/chat/completions" : "/v1/completions";
    struct receiver receiver = {.take = take_bytes, .context = dialogue, .is_interrupted = &is_interrupted};
    bool ok =
        endpoint_post(&dialogue->plan->endpoint, path, str_from(body), &receiver, error) &&
        (is_interrupted || (reply_finish(&dialogue->reply, receiver.status, error) && show_news(dialogue, error)));
    free(body);
    ok = screen_end_line(&dialogue->thoughts, error) && screen_end_line(&dialogue->answers, error) && ok;
    const char *reason = dialogue->reply.finish_reason;
    if (ok && reason[0] && strcmp(reason, "stop") != 0)
        log_warning("the reply ended early, with the finish reason %s", reason);
    return ok;
}

/* A reply that the user stopped stays in the conversation as far as it came. Without any, the prompt goes too. */
static bool take_turn(struct dialogue *dialogue, struct str prompt, struct error *error)
{
    if (!utf8_is_valid(prompt))
        return fail_as(error, ERROR_INVALID, "the prompt must be UTF-8, and its byte %zu is not",
                       utf8_valid_length(prompt) + 1);
    bool is_chat = dialogue->plan->is_chat;
    if (is_chat && !add_message(dialogue, "user", prompt, error))
        return false;
    bool ok = stream_reply(dialogue, prompt, error);
    if (is_chat && ok && dialogue->reply.text.length > 0)
        ok = add_message(dialogue, "assistant", buffer_str(&dialogue->reply.text), error);
    else if (is_chat)
        json_array_remove(dialogue->messages, json_array_size(dialogue->messages) - 1);
    reply_free(&dialogue->reply);
    dialogue->reply = (struct reply){0};
    dialogue->n_shown_reasoning = dialogue->n_shown_text = 0;
    return ok;
}

static bool start_over(struct dialogue *dialogue, struct error *error)
{
    const char *system_prompt = dialogue->plan->system_prompt;
    json_array_clear(dialogue->messages);
    return !system_prompt || add_message(dialogue, "system", str_from(system_prompt), error);
}

/* The user can get past a refusal or a server that is down, but not past a failure of this program's. */
static bool converse(struct dialogue *dialogue, struct error *error)
{
    struct keyboard *keyboard = keyboard_open(error);
    if (!keyboard)
        return false;
    fprintf(stderr, "Ctrl-C stops a reply, and Ctrl-D ends. A line that ends in \\ goes on.%s\n",
            dialogue->plan->is_chat ? " /clear starts over." : "");
    struct buffer entry = {0};
    bool ok = true;
    while (ok && (ok = keyboard_read(keyboard, &entry, error)) && entry.length > 0) {
        is_interrupted = false;
        if (dialogue->plan->is_chat && strcmp(entry.data, "/clear") == 0)
            ok = start_over(dialogue, error);
        else if (!take_turn(dialogue, buffer_str(&entry), error) &&
                 (ok = error->kind == ERROR_INVALID || error->kind == ERROR_UNAVAILABLE))
            log_error("%s", error->message);
    }
    buffer_free(&entry);
    keyboard_close(keyboard);
    return ok;
}

bool dialogue_run(const struct dialogue_plan *plan, struct error *error)
{
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interruption}, NULL);
    struct dialogue dialogue = {
        .plan = plan, .messages = json_array(), .answers.file = stdout, .thoughts.file = stderr};
    bool ok = dialogue.messages ? start_over(&dialogue, error) : fail_no_memory(error);
    if (ok && plan->only_prompt.length > 0)
        ok = take_turn(&dialogue, plan->only_prompt, error) &&
             (!is_interrupted || fail_as(error, ERROR_UNAVAILABLE, "interrupted"));
    else if (ok)
        ok = converse(&dialogue, error);
    json_decref(dialogue.messages);
    signal(SIGINT, SIG_DFL);
    return ok;
}
