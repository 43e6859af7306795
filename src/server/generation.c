#include "server/generation.h"

#include <stdio.h>
#include <time.h>

#include "server/json_writer.h"

enum {
    /* A turn stops writing here, which bounds both its time and the memory that a slow reader can hold. */
    STREAM_BATCH_BYTES = 32 << 10,
    PLAIN_BATCH_BYTES = 1 << 20,
    /* A chunk that repeats more of the prompt's tokens and scores than this is written on a worker. */
    MAX_INLINE_PROMPT_ENTRIES = 1024,
};

struct choice_log {
    int32_t n_events;
    const struct output_event **events; /* [n_events], gathered for a plain reply only */
};

struct generation {
    const struct reply_format *format;
    char id[64];
    int64_t created;

    const struct output_event *cursor;                         /* the last event counted */
    int64_t n_prompt_tokens, n_cached_tokens, n_output_tokens; /* as far as the cursor */
    int32_t n_choices;
    int32_t n_written; /* choices of a plain reply */
    struct choice_log choices[];
};

static bool must_wait(struct call *call)
{
    return call_must_wait(call, call->generation->cursor, !call->fields.stream);
}

static void count_event(struct call *call, const struct output_event *event)
{
    struct generation *generation = call->generation;
    int32_t n = call->request->params.n;
    if (generation->choices[event->choice].n_events++ == 0 && event->choice % n == 0)
        generation->n_cached_tokens += call->request->prompts[event->choice / n].n_cached;
    generation->n_output_tokens += event->token >= 0;
    generation->cursor = event;
}

/* Leaves `choices` open. */
static void open_reply(struct buffer *json, const struct call *call)
{
    const struct generation *generation = call->generation;
    json_open_object(json, NULL);
    json_write_text(json, "id", generation->id);
    json_write_text(json, "object",
                    call->fields.stream ? generation->format->chunk_object : generation->format->object);
    json_write_integer(json, "created", generation->created);
    json_write_text(json, "model", call->service->fields.model_name);
    json_write_text(json, "system_fingerprint", call->request->fingerprint);
    json_write_integer(json, "seed", call->request->params.seed);
    json_open_array(json, "choices");
}

static void write_usage(struct buffer *json, const struct generation *generation)
{
    json_open_object(json, "usage");
    json_write_integer(json, "prompt_tokens", generation->n_prompt_tokens);
    json_write_integer(json, "completion_tokens", generation->n_output_tokens);
    json_write_integer(json, "total_tokens", generation->n_prompt_tokens + generation->n_output_tokens);
    json_open_object(json, "prompt_tokens_details");
    json_write_integer(json, "cached_tokens", generation->n_cached_tokens);
    json_close_object(json);
    json_close_object(json);
}

static void close_reply(struct buffer *json, const struct call *call, bool with_usage)
{
    json_close_array(json);
    if (with_usage)
        write_usage(json, call->generation);
    else if (call->fields.include_usage)
        json_write_null(json, "usage");
    json_close_object(json);
}

static void write_part(struct call *call, const struct output_event *const *events, int32_t n_events)
{
    int32_t choice = events[0]->choice;
    struct choice_part part = {
        .choice = choice,
        .prompt = choice / call->request->params.n,
        .events = events,
        .n_events = n_events,
        .is_first = n_events == call->generation->choices[choice].n_events,
    };
    call->generation->format->write_choice(&call->http->output, call, part);
}

void generation_write_outcome(struct buffer *json, const struct call *call, struct choice_part part)
{
    static const char *const reasons[] = {[FINISH_NONE] = NULL, [FINISH_STOP] = "stop", [FINISH_LENGTH] = "length"};
    const struct output_event *last = part.events[part.n_events - 1];
    json_write_text(json, "finish_reason", reasons[last->finish]);
    if (last->finish == FINISH_STOP && last->stop_string >= 0)
        json_write_string(json, "stop_reason", call->request->params.stops[last->stop_string]);
    else if (last->finish == FINISH_STOP && last->stop_token)
        json_write_integer(json, "stop_reason", last->token);
    else
        json_write_null(json, "stop_reason");

    if (!call->fields.return_token_ids)
        return;
    json_open_array(json, "token_ids");
    for (int32_t i = 0; i < part.n_events && part.events[i]->token >= 0; i++)
        json_write_integer(json, NULL, part.events[i]->token);
    json_close_array(json);
}

/* A plain reply. */

static enum http_next write_choices(struct call *call)
{
    if (!call->http->on_worker)
        return HTTP_OFFLOAD;
    struct generation *generation = call->generation;
    struct buffer *json = &call->http->output;
    while (generation->n_written < generation->n_choices) {
        if (json->length >= PLAIN_BATCH_BYTES)
            return HTTP_FLUSH;
        if (generation->n_written > 0)
            json_write_separator(json);
        const struct choice_log *log = &generation->choices[generation->n_written++];
        write_part(call, log->events, log->n_events);
    }
    close_reply(json, call, true);
    return HTTP_FINISH;
}

/* The request has ended, with its choices' events interleaved. */
static bool gather_events(struct call *call, struct error *error)
{
    const struct output_event *event = NULL;
    enum request_state state;
    while ((state = request_next(call->request, &event)) == REQUEST_EVENT)
        count_event(call, event);
    if (state == REQUEST_FAILED) {
        *error = *request_error(call->request);
        return false;
    }
    struct choice_log *logs = call->generation->choices;
    for (struct choice_log *log = logs; log < logs + call->generation->n_choices; log++) {
        log->events = arena_alloc(&call->arena, (size_t)log->n_events, sizeof *log->events);
        if (!log->events)
            return fail_no_memory(error);
        log->n_events = 0;
    }
    for (event = NULL; request_next(call->request, &event) == REQUEST_EVENT;)
        logs[event->choice].events[logs[event->choice].n_events++] = event;
    return true;
}

static enum http_next await_plain_reply(struct call *call)
{
    if (must_wait(call))
        return HTTP_SLEEP;
    if (!call->http->on_worker)
        return HTTP_OFFLOAD;
    struct error error;
    if (!gather_events(call, &error))
        return call_fail(call, &error);
    open_reply(call_begin_json(call), call);
    call->turn = write_choices;
    return write_choices(call);
}

/* A streamed reply. */

static void open_event(struct buffer *output)
{
    buffer_append_text(output, "data: ");
}

static void close_event(struct buffer *output)
{
    buffer_append_text(output, "\n\n");
}

/* Without an event, the chunk that holds only the usage. */
static void write_chunk(struct call *call, const struct output_event *event)
{
    struct buffer *output = &call->http->output;
    open_event(output);
    open_reply(output, call);
    if (event)
        write_part(call, &event, 1);
    close_reply(output, call, !event || call->fields.continuous_usage_stats);
    close_event(output);
}

static enum http_next end_stream(struct call *call, enum request_state state)
{
    struct buffer *output = &call->http->output;
    if (state == REQUEST_FAILED && !call->generation->cursor)
        return call_fail(call, request_error(call->request));
    if (state == REQUEST_FAILED) {
        open_event(output);
        call_write_error(output, request_error(call->request));
        close_event(output);
    } else if (call->fields.include_usage) {
        write_chunk(call, NULL);
    }
    buffer_append_text(output, "data: [DONE]\n\n");
    return HTTP_FINISH;
}

static bool is_slow_to_write(const struct call *call, const struct output_event *event)
{
    const struct sampling_params *params = &call->request->params;
    bool repeats_prompt = call->fields.echo || call->fields.return_token_ids || params->prompt_logprobs >= 0;
    int64_t n_tokens = call->request->prompts[event->choice / params->n].tokens.count;
    return repeats_prompt && call->generation->choices[event->choice].n_events == 0 &&
           n_tokens * (params->prompt_logprobs + 2) > MAX_INLINE_PROMPT_ENTRIES;
}

static enum http_next continue_stream(struct call *call)
{
    const struct buffer *output = &call->http->output;
    while (output->length < STREAM_BATCH_BYTES && !output->failed) {
        const struct output_event *event = call->generation->cursor;
        enum request_state state = request_next(call->request, &event);
        if (state == REQUEST_DONE || state == REQUEST_FAILED)
            return end_stream(call, state);
        if (state == REQUEST_PENDING) {
            if (output->length > 0)
                break;
            if (must_wait(call))
                return HTTP_SLEEP;
            continue;
        }
        if (!call->http->on_worker && is_slow_to_write(call, event))
            return HTTP_OFFLOAD;
        if (!call->generation->cursor) {
            http_add_header(call->http, "Content-Type", "text/event-stream");
            http_add_header(call->http, "Cache-Control", "no-cache");
            http_add_header(call->http, "X-Accel-Buffering", "no");
        }
        count_event(call, event);
        write_chunk(call, event);
    }
    return HTTP_FLUSH;
}

static bool submit(struct call *call, const struct reply_format *format, struct error *error)
{
    struct request *request = call->request;
    request->params = call->fields.sampling;
    request->prompts = call->fields.prompts;
    request->n_prompts = call->fields.n_prompts;

    int32_t n_choices = request->n_prompts * request->params.n;
    struct generation *generation =
        arena_alloc(&call->arena, 1, sizeof *generation + (size_t)n_choices * sizeof generation->choices[0]);
    if (!generation)
        return fail_no_memory(error);
    generation->format = format;
    generation->created = time(NULL);
    generation->n_choices = n_choices;
    snprintf(generation->id, sizeof generation->id, "%s%s", format->id_prefix, call->id);
    for (int32_t i = 0; i < request->n_prompts; i++)
        generation->n_prompt_tokens += request->prompts[i].tokens.count;
    call->generation = generation;
    return engine_submit(call->service->engine, request, error);
}

enum http_next generation_start(struct call *call, const struct reply_format *format)
{
    struct error error;
    if (!submit(call, format, &error))
        return call_fail(call, &error);
    call->turn = call->fields.stream ? continue_stream : await_plain_reply;
    return call->turn(call);
}
