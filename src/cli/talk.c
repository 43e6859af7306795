/* tombola chat and tombola complete: a model in this process, or on a server, at the terminal or in a pipe. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/session.h"
#include "cli/terminal/dialogue.h"
#include "cli/terminal/keyboard.h"
#include "server/fields/bounds.h"
#include "text/utf8.h"

#define DEFAULT_URL "http://127.0.0.1:8000"

enum { DEFAULT_COMPLETION_TOKENS = 256 };

static bool check_text(const char *flag, const char *text, struct error *error)
{
    return !text || utf8_is_valid(str_from(text)) || fail_as(error, ERROR_INVALID, "%s must be UTF-8", flag);
}

static bool set_field(json_t *fields, const char *name, json_t *value, struct error *error)
{
    return json_object_set_new(fields, name, value) == 0 || fail_no_memory(error);
}

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

static bool check_flags(const struct options *options, struct error *error)
{
    const struct talk_options *own = &options->talk;
    char *rest = NULL;
    double temperature = own->temperature ? strtod(own->temperature, &rest) : 0;
    if (rest && (*rest || !isfinite(temperature) || temperature < 0))
        return fail_as(error, ERROR_INVALID, "--temperature must be a number from 0 up, not \"%s\"", own->temperature);
    if (own->url && !starts_with(own->url, "http://") && !starts_with(own->url, "https://"))
        return fail_as(error, ERROR_INVALID, "--url must start with http:// or https://");
    return check_text("--system-prompt", own->system_prompt, error) &&
           (!own->url || check_text("MODEL", options->model, error));
}

/* --fields wins. */
static bool gather_fields(const struct options *options, bool is_chat, json_t *fields, struct error *error)
{
    const struct talk_options *own = &options->talk;
    const char *model = own->url ? options->model : NULL;
    int32_t max_tokens = own->max_tokens > 0 || is_chat ? own->max_tokens : DEFAULT_COMPLETION_TOKENS;
    return (!model || set_field(fields, "model", json_string(model), error)) &&
           (max_tokens == 0 || set_field(fields, "max_tokens", json_integer(max_tokens), error)) &&
           (!own->temperature || set_field(fields, "temperature", json_real(strtod(own->temperature, NULL)), error)) &&
           (options->seed < 0 || set_field(fields, "seed", json_integer(options->seed), error)) &&
           (!own->fields || json_object_update(fields, own->fields) == 0 || fail_no_memory(error));
}

static bool talk_here(const struct session *session, void *context, struct error *error)
{
    struct dialogue_plan *plan = context;
    plan->endpoint.loop = server_start_local(session->server, error);
    bool ok = plan->endpoint.loop && dialogue_run(plan, error);
    local_loop_stop(plan->endpoint.loop);
    return ok;
}

static bool talk_to_server(const struct talk_options *own, struct dialogue_plan *plan, struct error *error)
{
    const char *url = own->url ? own->url : DEFAULT_URL;
    char *given = own->key ? own->key : getenv("TOMBOLA_API_KEY");
    for (const char *byte = given; byte && *byte; byte++)
        if (!isgraph((unsigned char)*byte))
            return fail_as(error, ERROR_INVALID, "a key takes visible ASCII characters, and no space or line break");
    struct buffer key = {0};
    if (given) {
        buffer_append_text(&key, given);
        explicit_bzero(given, strlen(given)); /* `ps` would show it */
    }
    plan->endpoint = (struct endpoint){.url = url, .key = key.length > 0 ? key.data : NULL};
    bool ok = key.failed ? fail_no_memory(error) : dialogue_run(plan, error);
    buffer_free(&key);
    return ok;
}

static bool read_only_prompt(const struct talk_options *own, struct buffer *prompt, struct error *error)
{
    if (own->quick) {
        buffer_append_text(prompt, own->quick);
        return !prompt->failed || fail_no_memory(error);
    }
    return isatty(STDIN_FILENO) || (keyboard_read_pipe(MAX_BODY_BYTES, prompt, error) &&
                                    (prompt->length > 0 || fail_as(error, ERROR_INVALID, "standard input is empty")));
}

static bool talk(struct options *options, bool is_chat, struct error *error)
{
    const struct talk_options *own = &options->talk;
    struct buffer prompt = {0};
    json_t *fields = json_object();
    bool ok = (fields || fail_no_memory(error)) && gather_fields(options, is_chat, fields, error) &&
              read_only_prompt(own, &prompt, error);
    struct dialogue_plan plan = {
        .is_chat = is_chat,
        .system_prompt = own->system_prompt,
        .fields = fields,
        .only_prompt = buffer_str(&prompt),
    };
    if (ok && options->model && !own->url)
        ok = session_run(options, (struct session_user){.run = talk_here, .context = &plan}, error);
    else if (ok)
        ok = talk_to_server(own, &plan, error);
    json_decref(fields);
    buffer_free(&prompt);
    return ok;
}

static bool chat(struct options *options, struct error *error)
{
    return talk(options, true, error);
}

static bool complete(struct options *options, struct error *error)
{
    return talk(options, false, error);
}

const struct command chat_command = {
    .name = "chat",
    .operands = "[MODEL] [--url URL]",
    .summary = "Talks to a model, in this process or on a server.",
    .check = check_flags,
    .run = chat,
};

const struct command complete_command = {
    .name = "complete",
    .operands = "[MODEL] [--url URL]",
    .summary = "Does the same with no chat template: the model continues each prompt.",
    .check = check_flags,
    .run = complete,
};
