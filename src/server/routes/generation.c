/* The handlers of a call that generates, from its submission to its last byte.
 *
 * The engine appends to the request's log and never waits for the client; `cursor` is how far this call has read. A
 * stream writes one event at a time on the I/O thread, and sleeps when it has caught up. A plain reply sleeps until the
 * request has ended, sorts the events by choice, and writes them on a worker. Either way the output is a batch at a
 * time, so the buffer holds no more than a batch and one part.
 *
 * That buffer is charged before it is written, since a refusal must come while it can still be a status or an error
 * event. Submitting sets aside its likely size, and a part that proves larger claims the difference. */
#include "server/routes/generation.h"

#include <stdio.h>
#include <time.h>

#include "server/call/json_writer.h"

enum {
    /* A run of the handler stops writing here, which bounds both its time and the memory that a slow reader can hold.
     */
    STREAM_BATCH_BYTES = 32 << 10,
    PLAIN_BATCH_BYTES = 1 << 20,
    /* A chunk that lists more tokens and scores than this is written on a worker. */
    MAX_INLINE_ENTRIES = 1024,
    PART_FRAME_BYTES = 2048,
    PARSER_BYTES = 512, /* a choice's reply parser, before it has any text */
};

struct choice_log {
    int32_t n_events;
    const struct output_event **events; /* [n_events], gathered for a plain reply only */
};

struct generation {
    const struct output_event *cursor; /* the last event counted in the call's usage */
    int32_t n_choices;
    int32_t n_written;  /* choices of a plain reply */
    int64_t reply_room; /* what has been charged for the output buffer */
    struct choice_log choices[];
};

static void count_event(struct call *call, const struct output_event *event)
{
    struct generation *generation = call->generation;
    int32_t n = call->request->params.n;
    if (generation->choices[event->choice].n_events++ == 0 && event->choice % n == 0 && !call->http->origin)
        call->usage.n_cached_tokens += call->request->prompts[event->choice / n].n_cached;
    call->usage.n_output_tokens += event->token >= 0;
    generation->cursor = event;
}

static struct choice_part part_of(const struct call *call, const struct output_event *const *events, int32_t n_events,
                                  int32_t n_earlier, bool opens_reply)
{
    int32_t choice = events[0]->choice;
    return (struct choice_part){
        .choice = choice,
        .prompt = choice / call->request->params.n,
        .events = events,
        .n_events = n_events,
        .n_earlier = n_earlier,
        .is_first = n_earlier == 0,
        .opens_reply = opens_reply,
    };
}

int64_t generation_text_bytes(struct choice_part part)
{
    int64_t n_bytes = PART_FRAME_BYTES + (int64_t)part.n_events * JSON_TOKEN_BYTES;
    if (!part.events)
        return n_bytes + (int64_t)part.n_events * LIKELY_TOKEN_BYTES;
    for (int32_t i = 0; i < part.n_events; i++)
        n_bytes += json_string_bytes(part.events[i]->text);
    return n_bytes;
}

/* The most that the buffer holds: nearly a batch, and then a part. */
static int64_t buffer_bytes(const struct call *call, int64_t largest_part)
{
    int64_t others = (call->generation->n_choices - 1) * largest_part;
    return largest_part + (call->fields.stream ? STREAM_BATCH_BYTES : MIN(others, PLAIN_BATCH_BYTES));
}

/* Claims what the buffer needs beyond what it has been charged. */
static bool charge_buffer(struct call *call, int64_t largest_part, struct error *error)
{
    struct generation *generation = call->generation;
    int64_t n_bytes = buffer_bytes(call, largest_part);
    if (!charge_add(&call->charge, CLAIM_GROWTH, n_bytes - generation->reply_room, error))
        return charge_advise(error, LOWER_THE_OUTPUT);
    generation->reply_room = MAX(generation->reply_room, n_bytes);
    return true;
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
        call->format->write_part(call, part_of(call, log->events, log->n_events, 0, log == generation->choices));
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
    int64_t largest = 0;
    for (const struct choice_log *log = logs; log < logs + call->generation->n_choices; log++) {
        struct choice_part part = part_of(call, log->events, log->n_events, 0, false);
        int64_t n_bytes = call->format->part_bytes(call, part);
        largest = MAX(largest, n_bytes);
    }
    return charge_buffer(call, largest, error);
}

static enum http_next await_plain_reply(struct call *call)
{
    if (request_wait(call->request, NULL, true, call_waiter(call)))
        return HTTP_SLEEP;
    if (!call->http->on_worker)
        return HTTP_OFFLOAD;
    struct error error;
    if (!gather_events(call, &error))
        return call_fail(call, &error);
    call_begin_json(call);
    call->handler = write_choices;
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

static enum http_next end_stream(struct call *call, const struct error *failure)
{
    if (failure && !call->generation->cursor)
        return call_fail(call, failure);
    if (failure)
        call_note_failure(call, failure);
    call->format->end_stream(call, failure);
    if (!call->format->omits_done)
        buffer_append_text(&call->http->output, "data: [DONE]\n\n");
    return HTTP_FINISH;
}

static bool is_slow_to_write(const struct call *call, const struct output_event *event)
{
    const struct sampling_params *params = &call->request->params;
    bool repeats_prompt = call->fields.echo || call->fields.return_token_ids || params->prompt_logprobs >= 0;
    int64_t n_tokens = call->request->prompts[event->choice / params->n].tokens.count;
    int64_t n_entries = event->kept.count;
    if ((repeats_prompt || params->reports_experts) && call->generation->choices[event->choice].n_events == 0)
        n_entries += n_tokens * (params->prompt_logprobs + 2 + params->named_row_width);
    return n_entries > MAX_INLINE_ENTRIES;
}

static enum http_next continue_stream(struct call *call)
{
    const struct buffer *output = &call->http->output;
    while (output->length < STREAM_BATCH_BYTES && !output->failed) {
        const struct output_event *event = call->generation->cursor;
        enum request_state state = request_next(call->request, &event);
        if (state == REQUEST_DONE || state == REQUEST_FAILED)
            return end_stream(call, state == REQUEST_FAILED ? request_error(call->request) : NULL);
        if (state == REQUEST_PENDING) {
            if (output->length > 0)
                break;
            if (request_wait(call->request, call->generation->cursor, false, call_waiter(call)))
                return HTTP_SLEEP;
            continue;
        }
        if (!call->http->on_worker && is_slow_to_write(call, event))
            return HTTP_OFFLOAD;
        bool opens_reply = !call->generation->cursor;
        struct choice_part part =
            part_of(call, &event, 1, call->generation->choices[event->choice].n_events, opens_reply);
        struct error error;
        if (!charge_buffer(call, call->format->part_bytes(call, part), &error))
            return end_stream(call, &error);
        if (opens_reply) {
            http_add_header(call->http, "Content-Type", "text/event-stream");
            http_add_header(call->http, "Cache-Control", "no-cache");
            http_add_header(call->http, "X-Accel-Buffering", "no");
        }
        count_event(call, event);
        call->format->write_part(call, part);
    }
    return HTTP_FLUSH;
}

/* Submitting. */

/* The request may outlive the call, so it carries the charge, with what reading it is likely to take. */
static void hand_over_charge(struct call *call)
{
    struct generation *generation = call->generation;
    struct request *request = call->request;
    int32_t n_events = call->fields.stream ? 1 : MIN(request->params.max_tokens, RESERVED_EVENTS);
    n_events = MIN(n_events, call->service->fields.engine->max_model_len);
    int64_t largest = 0;
    for (int32_t i = 0; i < request->n_prompts; i++) {
        struct choice_part foreseen = {.prompt = i, .n_events = n_events, .is_first = true};
        int64_t n_bytes = call->format->part_bytes(call, foreseen);
        largest = MAX(largest, n_bytes);
    }
    generation->reply_room = buffer_bytes(call, largest);
    request->n_reader_bytes = generation->reply_room + (int64_t)generation->n_choices * PARSER_BYTES;
    request->charge = call->charge;
    call->charge = (struct charge){.budget = request->charge.budget};
}

static bool submit(struct call *call, const struct reply_format *format, struct error *error)
{
    struct request *request = call->request = request_create();
    if (!request)
        return fail_no_memory(error);
    request->arena = call->input;
    call->input = (struct arena){0};
    request->params = call->fields.sampling;
    request->prompts = call->fields.prompts;
    request->n_prompts = call->fields.n_prompts;
    request->arrived = call->arrived;
    if (!str_equal(call->fields.model, str_from(base_model_name(&call->service->fields))))
        request->adapter = call->fields.model;

    int32_t n_choices = request->n_prompts * request->params.n;
    struct generation *generation =
        arena_alloc(&call->arena, 1, sizeof *generation + (size_t)n_choices * sizeof generation->choices[0]);
    if (!generation)
        return fail_no_memory(error);
    call->format = format;
    generation->n_choices = n_choices;
    call->generation = generation;
    call->created = call->service->options->fixed_time ? call->service->options->fixed_time : time(NULL);
    for (int32_t i = 0; i < request->n_prompts; i++)
        call->usage.n_prompt_tokens += request->prompts[i].tokens.count;
    hand_over_charge(call);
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
    call->handler = call->fields.stream ? continue_stream : await_plain_reply;
    return call->handler(call);
}
