#include "server/routes/choice_list.h"

#include <stdio.h>

#include "server/call/json_writer.h"
#include "server/routes/reports.h"

enum { SEED_BYTES = sizeof "-9223372036854775808" };

/* A list may have thousands of seeds, so a stream gives it once. */
static void write_seed(struct buffer *json, const struct call *call, bool is_opening)
{
    if (!call->fields.lists_seeds) {
        json_write_integer(json, "seed", call->fields.seed);
    } else if (!is_opening) {
        json_write_null(json, "seed");
    } else {
        json_open_array(json, "seed");
        for (int32_t i = 0; i < call->request->n_prompts; i++)
            json_write_integer(json, NULL, call->request->prompts[i].seed);
        json_close_array(json);
    }
}

/* Leaves `choices` open. */
static void open_reply(const struct call *call, bool is_opening)
{
    const struct choice_list *list = (const struct choice_list *)call->format;
    struct buffer *json = &call->http->output;
    char id[64];
    snprintf(id, sizeof id, "%s%s", list->id_prefix, call->id);
    if (call->fields.stream)
        generation_open_event(json, NULL);
    json_open_object(json, NULL);
    json_write_text(json, "id", id);
    json_write_text(json, "object", call->fields.stream ? list->chunk_object : list->object);
    json_write_integer(json, "created", call->created);
    json_write_text(json, "model", call->fields.model.data);
    json_write_text(json, "system_fingerprint", call->request->fingerprint);
    write_seed(json, call, is_opening);
    if (is_opening && list->write_opening)
        list->write_opening(json, call);
    json_open_array(json, "choices");
}

static void write_usage(struct buffer *json, struct usage usage)
{
    json_open_object(json, "usage");
    json_write_integer(json, "prompt_tokens", usage.n_prompt_tokens);
    json_write_integer(json, "completion_tokens", usage.n_output_tokens);
    json_write_integer(json, "total_tokens", usage.n_prompt_tokens + usage.n_output_tokens);
    json_open_object(json, "prompt_tokens_details");
    json_write_integer(json, "cached_tokens", usage.n_cached_tokens);
    json_close_object(json);
    json_close_object(json);
}

static void close_reply(const struct call *call, bool with_usage)
{
    struct buffer *json = &call->http->output;
    json_close_array(json);
    if (with_usage)
        write_usage(json, call->usage);
    else if (call->fields.include_usage)
        json_write_null(json, "usage");
    json_close_object(json);
    if (call->fields.stream)
        generation_close_event(json);
}

void choice_list_write(struct call *call, struct choice_part part)
{
    const struct choice_list *list = (const struct choice_list *)call->format;
    if (call->fields.stream || part.opens_reply)
        open_reply(call, part.opens_reply);
    else
        json_write_separator(&call->http->output);
    list->write_choice(&call->http->output, call, part);
    if (call->fields.stream)
        close_reply(call, call->fields.continuous_usage_stats);
    else if (part.choice + 1 == call->request->n_prompts * call->request->params.n)
        close_reply(call, true);
}

void choice_list_end_stream(struct call *call, const struct error *failure)
{
    struct buffer *json = &call->http->output;
    if (failure) {
        generation_open_event(json, NULL);
        json_open_object(json, NULL);
        call_write_error(json, failure);
        json_close_object(json);
        generation_close_event(json);
    } else if (call->fields.include_usage) {
        open_reply(call, false);
        close_reply(call, true);
    }
}

int64_t choice_list_part_bytes(const struct call *call, struct choice_part part, enum logprob_shape shape)
{
    struct logprob_list drawn = logprob_list_of(call, shape);
    int64_t n_bytes = generation_text_bytes(part) + reports_choice_bytes(call, part);
    if (!part.events)
        n_bytes += part.n_events * logprob_token_bytes(drawn, -1, NULL);
    for (int32_t i = 0; part.events && i < part.n_events; i++)
        n_bytes += logprob_token_bytes(drawn, part.events[i]->token, &part.events[i]->score);
    if (!part.is_first)
        return n_bytes;

    const struct prompt *prompt = &call->request->prompts[part.prompt];
    if (call->fields.lists_seeds)
        n_bytes += (int64_t)call->request->n_prompts * SEED_BYTES;
    if (call->fields.return_token_ids)
        n_bytes += (int64_t)prompt->tokens.count * JSON_TOKEN_BYTES;
    return n_bytes + logprob_prompt_bytes(logprob_list_of(call, LOGPROBS_PROMPT), prompt, part.events != NULL);
}

void choice_list_write_prompt(struct buffer *json, const struct call *call)
{
    const struct prompt *prompt = &call->request->prompts[0];
    if (call->fields.return_token_ids)
        json_write_tokens(json, "prompt_token_ids", prompt->tokens);
    if (call->fields.prompt_logprobs < 0)
        return;
    struct logprob_writer writer = logprob_writer_open(json, call);
    logprob_write_prompt(&writer, prompt, call->fields.prompt_logprobs);
    logprob_writer_close(&writer);
}

void choice_write_token_ids(struct buffer *json, struct choice_part part)
{
    json_open_array(json, "token_ids");
    for (int32_t i = 0; i < part_tokens(part); i++)
        json_write_integer(json, NULL, part.events[i]->token);
    json_close_array(json);
}

void choice_write_outcome(struct buffer *json, const struct call *call, struct choice_part part, const char *stopped)
{
    const char *const reasons[] = {
        [FINISH_NONE] = NULL, [FINISH_STOP] = stopped, [FINISH_LENGTH] = "length", [FINISH_ABORT] = "abort"};
    const struct output_event *last = part.events[part.n_events - 1];
    json_write_text(json, "finish_reason", reasons[last->finish]);
    if (last->finish == FINISH_STOP && last->stop_string >= 0)
        json_write_string(json, "stop_reason", call->request->params.stops[last->stop_string]);
    else if (last->finish == FINISH_STOP && last->stop_token)
        json_write_integer(json, "stop_reason", last->token);
    else
        json_write_null(json, "stop_reason");
    json_write_integer(json, "seed", call->request->prompts[part.prompt].seed);
    reports_write_choice(json, call, part);

    if (!call->fields.return_token_ids)
        return;
    choice_write_token_ids(json, part);
    if (part.is_first)
        json_write_tokens(json, "prompt_token_ids", call->request->prompts[part.prompt].tokens);
}
