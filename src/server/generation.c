#include "server/generation.h"

#include <stdio.h>
#include <time.h>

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
    const struct output_event *cursor; /* the last event counted in the call's usage */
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
        call->usage.n_cached_tokens += call->request->prompts[event->choice / n].n_cached;
    call->usage.n_output_tokens += event->token >= 0;
    generation->cursor = event;
}

static void write_part(struct call *call, const struct output_event *const *events, int32_t n_events, bool opens_reply)
{
    int32_t choice = events[0]->choice;
    struct choice_part part = {
        .choice = choice,
        .prompt = choice / call->request->params.n,
        .events = events,
        .n_events = n_events,
        .is_first = n_events == call->generation->choices[choice].n_events,
        .opens_reply = opens_reply,
    };
    call->generation->format->write_part(call, part);
}

/* A plain reply. */

static enum http_next write_choices(struct call *call)
{
    if (!call->http->on_worker)
        return HTTP_OFFLOAD;
    struct generation *generation = call->generation;
    while (generation->n_written < generation->n_choices) {
        if (call->http->output.length >= PLAIN_BATCH_BYTES)
            return HTTP_FLUSH;
        const struct choice_log *log = &generation->choices[generation->n_written++];
        write_part(call, log->events, log->n_events, log == generation->choices);
    }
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
    call_begin_json(call);
    call->turn = write_choices;
    return write_choices(call);
}

/* A streamed reply. */

void generation_open_event(struct buffer *output, const char *name)
{
    if (name)
        buffer_printf(output, "event: %s\n", name);
    buffer_append_text(output, "data: ");
}

void generation_close_event(struct buffer *output)
{
    buffer_append_text(output, "\n\n");
}

static enum http_next end_stream(struct call *call, enum request_state state)
{
    const struct error *failure = state == REQUEST_FAILED ? request_error(call->request) : NULL;
    if (failure && !call->generation->cursor)
        return call_fail(call, failure);
    if (failure)
        call_note_failure(call, failure);
    call->generation->format->end_stream(call, failure);
    buffer_append_text(&call->http->output, "data: [DONE]\n\n");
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
        bool opens_reply = !call->generation->cursor;
        if (opens_reply) {
            http_add_header(call->http, "Content-Type", "text/event-stream");
            http_add_header(call->http, "Cache-Control", "no-cache");
            http_add_header(call->http, "X-Accel-Buffering", "no");
        }
        count_event(call, event);
        write_part(call, &event, 1, opens_reply);
    }
    return HTTP_FLUSH;
}

static bool submit(struct call *call, const struct reply_format *format, struct error *error)
{
    struct request *request = call->request;
    request->params = call->fields.sampling;
    request->prompts = call->fields.prompts;
    request->n_prompts = call->fields.n_prompts;
    request->arrived = call->arrived;

    int32_t n_choices = request->n_prompts * request->params.n;
    struct generation *generation =
        arena_alloc(&call->arena, 1, sizeof *generation + (size_t)n_choices * sizeof generation->choices[0]);
    if (!generation)
        return fail_no_memory(error);
    generation->format = format;
    generation->n_choices = n_choices;
    call->generation = generation;
    call->created = time(NULL);
    for (int32_t i = 0; i < request->n_prompts; i++)
        call->usage.n_prompt_tokens += request->prompts[i].tokens.count;
    if (engine_submit(call->service->engine, request, error))
        return true;
    if (strcmp(error->param, "prompt") == 0)
        snprintf(error->param, sizeof error->param, "%s", format->prompt_field);
    return false;
}

enum http_next generation_start(struct call *call, const struct reply_format *format)
{
    struct error error;
    if (!submit(call, format, &error))
        return call_fail(call, &error);
    call->turn = call->fields.stream ? continue_stream : await_plain_reply;
    return call->turn(call);
}
