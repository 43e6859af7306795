/* POST /v1/responses: a response and the events of its stream. Each segment of the reply is one output item. */
#include <stdio.h>

#include "server/call/json_writer.h"
#include "server/routes/content_scores.h"
#include "server/routes/generation.h"
#include "server/routes/logprobs.h"
#include "server/routes/reply_tokens.h"
#include "server/routes/reports.h"
#include "server/routes/routes.h"

struct response {
    struct call *call;
    struct buffer *json;
    struct reply_parser parser;
    struct content_scores scores; /* empty unless logprobs are asked for */
    size_t n_scores_sent;
    enum finish_reason finish;
    const struct output_event *last; /* so far */
    int64_t n_reasoning_tokens, n_events_sent;
    int64_t n_text_bytes; /* of all the text so far and its logprobs, as JSON */
};

static const struct item_style {
    const char *type, *id_prefix;
    const char *part_type; /* NULL for an item without content parts */
    const char *delta_event, *done_event, *text_key;
} styles[] = {
    [SEGMENT_REASONING] = {.type = "reasoning",
                           .id_prefix = "rs",
                           .part_type = "reasoning_text",
                           .delta_event = "response.reasoning_text.delta",
                           .done_event = "response.reasoning_text.done",
                           .text_key = "text"},
    [SEGMENT_CONTENT] = {.type = "message",
                         .id_prefix = "msg",
                         .part_type = "output_text",
                         .delta_event = "response.output_text.delta",
                         .done_event = "response.output_text.done",
                         .text_key = "text"},
    [SEGMENT_CALL] = {.type = "function_call",
                      .id_prefix = "fc",
                      .delta_event = "response.function_call_arguments.delta",
                      .done_event = "response.function_call_arguments.done",
                      .text_key = "arguments"},
};

static const struct item_style *style_of(const struct response *response, int32_t item)
{
    return &styles[reply_segment(&response->parser, item)->kind];
}

static struct str text_of(const struct response *response, int32_t item, bool is_done)
{
    return is_done ? reply_segment_text(&response->parser, item, 0) : str_from("");
}

static void write_empty_list(struct buffer *json, const char *key)
{
    json_write_raw(json, key, str_from("[]"));
}

static void write_item_id(const struct response *response, const char *key, int32_t item)
{
    char id[64];
    snprintf(id, sizeof id, "%s_%s%02x", style_of(response, item)->id_prefix, response->call->id, (unsigned)item);
    json_write_text(response->json, key, id);
}

static void write_content_part(const struct response *response, const char *key, int32_t item, bool is_done)
{
    struct buffer *json = response->json;
    json_open_object(json, key);
    json_write_text(json, "type", style_of(response, item)->part_type);
    json_write_string(json, "text", text_of(response, item, is_done));
    if (reply_segment(&response->parser, item)->kind == SEGMENT_CONTENT) {
        write_empty_list(json, "annotations");
        content_scores_write(&response->scores, response->call, item, is_done ? 0 : SIZE_MAX);
    }
    json_close_object(json);
}

static const char *item_status(const struct response *response, int32_t item, bool is_done)
{
    const struct reply_parser *parser = &response->parser;
    bool is_call = reply_segment(parser, item)->kind == SEGMENT_CALL;
    bool was_cut = is_call ? parser->state == PARSER_ARGUMENTS
                           : response->finish == FINISH_LENGTH || response->finish == FINISH_ABORT;
    if (!is_done)
        return "in_progress";
    return was_cut && item == parser->n_segments - 1 ? "incomplete" : "completed";
}

static void write_tool_name(const struct response *response, const struct reply_segment *segment, bool with_namespace)
{
    const struct reply_tool *tool = response->parser.syntax->tools;
    while (tool->name != segment->tool_name)
        tool++;
    size_t length = tool->namespace_length;
    json_write_text(response->json, "name", tool->name + (length > 0 ? length + strlen(NAMESPACE_SEPARATOR) : 0));
    if (length > 0 && with_namespace)
        json_write_string(response->json, "namespace", (struct str){tool->name, length});
}

static void write_item(const struct response *response, const char *key, int32_t item, bool is_done)
{
    struct buffer *json = response->json;
    const struct reply_segment *segment = reply_segment(&response->parser, item);
    json_open_object(json, key);
    write_item_id(response, "id", item);
    json_write_text(json, "type", styles[segment->kind].type);
    json_write_text(json, "status", item_status(response, item, is_done));
    if (segment->kind == SEGMENT_CALL) {
        char id[CALL_ID_SIZE];
        reply_name_call(response->call, 0, segment->call_index, id);
        json_write_text(json, "call_id", id);
        write_tool_name(response, segment, true);
        json_write_string(json, "arguments", text_of(response, item, is_done));
    } else {
        if (segment->kind == SEGMENT_CONTENT)
            json_write_text(json, "role", "assistant");
        else
            write_empty_list(json, "summary");
        json_open_array(json, "content");
        if (is_done)
            write_content_part(response, NULL, item, true);
        json_close_array(json);
    }
    json_close_object(json);
}

static void write_usage(const struct response *response)
{
    struct buffer *json = response->json;
    struct usage usage = response->call->usage;
    json_open_object(json, "usage");
    json_write_integer(json, "input_tokens", usage.n_prompt_tokens);
    json_open_object(json, "input_tokens_details");
    json_write_integer(json, "cached_tokens", usage.n_cached_tokens);
    json_write_integer(json, "cache_write_tokens", 0);
    json_close_object(json);
    json_write_integer(json, "output_tokens", usage.n_output_tokens);
    json_open_object(json, "output_tokens_details");
    json_write_integer(json, "reasoning_tokens", response->n_reasoning_tokens);
    json_close_object(json);
    json_write_integer(json, "total_tokens", usage.n_prompt_tokens + usage.n_output_tokens);
    json_close_object(json);
}

static void write_response(const struct response *response, const char *key)
{
    static const char *const statuses[] = {[FINISH_NONE] = "in_progress",
                                           [FINISH_STOP] = "completed",
                                           [FINISH_LENGTH] = "incomplete",
                                           [FINISH_ABORT] = "incomplete"};
    struct buffer *json = response->json;
    const struct call *call = response->call;
    char id[64];
    snprintf(id, sizeof id, "resp_%s", call->id);
    json_open_object(json, key);
    json_write_text(json, "id", id);
    json_write_text(json, "object", "response");
    json_write_integer(json, "created_at", call->created);
    json_write_text(json, "model", call->fields.model.data);
    json_write_text(json, "system_fingerprint", call->request->fingerprint);
    json_write_integer(json, "seed", call->fields.seed);
    json_write_text(json, "status", statuses[response->finish]);
    json_write_null(json, "error");
    json_write_raw(json, "incomplete_details",
                   str_from(response->finish == FINISH_LENGTH ? "{\"reason\":\"max_output_tokens\"}" : "null"));
    json_write_raw(json, NULL, call->fields.settings);
    json_open_array(json, "output");
    for (int32_t item = 0; item < response->parser.n_segments; item++)
        write_item(response, NULL, item, true);
    json_close_array(json);
    if (response->finish == FINISH_NONE)
        json_write_null(json, "usage");
    else
        write_usage(response);
    if (response->finish != FINISH_NONE)
        reports_write_versions(json, call, response->last, (int32_t)call->usage.n_output_tokens);
    json_close_object(json);
}

/* Events. */

static void open_event(struct response *response, const char *type)
{
    generation_open_event(response->json, type);
    json_open_object(response->json, NULL);
    json_write_text(response->json, "type", type);
    json_write_integer(response->json, "sequence_number", response->n_events_sent++);
}

static void close_event(const struct response *response)
{
    json_close_object(response->json);
    generation_close_event(response->json);
}

static void send_response(struct response *response, const char *type)
{
    open_event(response, type);
    write_response(response, "response");
    close_event(response);
}

static void send_item(struct response *response, int32_t item, bool is_done)
{
    open_event(response, is_done ? "response.output_item.done" : "response.output_item.added");
    json_write_integer(response->json, "output_index", item);
    write_item(response, "item", item, is_done);
    close_event(response);
}

static void open_event_within(struct response *response, const char *type, int32_t item)
{
    open_event(response, type);
    write_item_id(response, "item_id", item);
    json_write_integer(response->json, "output_index", item);
    if (style_of(response, item)->part_type)
        json_write_integer(response->json, "content_index", 0);
}

static void send_content_part(struct response *response, int32_t item, bool is_done)
{
    if (!style_of(response, item)->part_type)
        return;
    open_event_within(response, is_done ? "response.content_part.done" : "response.content_part.added", item);
    write_content_part(response, "part", item, is_done);
    close_event(response);
}

static void send_text(struct response *response, int32_t item, struct str text, bool is_done)
{
    const struct reply_segment *segment = reply_segment(&response->parser, item);
    const struct item_style *style = &styles[segment->kind];
    open_event_within(response, is_done ? style->done_event : style->delta_event, item);
    json_write_string(response->json, is_done ? style->text_key : "delta", text);
    if (segment->kind == SEGMENT_CONTENT)
        content_scores_write(&response->scores, response->call, item, is_done ? 0 : response->n_scores_sent);
    if (segment->kind == SEGMENT_CALL && is_done)
        write_tool_name(response, segment, false);
    close_event(response);
}

/* Of the `n_begun` items that the client knows, only the last is still open. */
static void send_news(struct response *response, int32_t n_begun, size_t first_new_byte)
{
    const struct reply_parser *parser = &response->parser;
    for (int32_t item = MAX(n_begun - 1, 0); item < parser->n_segments; item++) {
        if (item >= n_begun) {
            send_item(response, item, false);
            send_content_part(response, item, false);
        }
        struct str added = reply_segment_text(parser, item, first_new_byte);
        if (added.length > 0)
            send_text(response, item, added, false);
        if (item < parser->n_segments - 1 || response->finish != FINISH_NONE) {
            send_text(response, item, text_of(response, item, true), true);
            send_content_part(response, item, true);
            send_item(response, item, true);
        }
    }
}

/* Without `event`, the likely size. */
static int64_t score_bytes(const struct call *call, const struct output_event *event)
{
    struct logprob_list list = logprob_list_of(call, LOGPROBS_ENTRY);
    return logprob_token_bytes(list, event ? event->token : -1, event ? &event->score : NULL);
}

static void write_part(struct call *call, struct choice_part part)
{
    struct response *response = call->state;
    struct reply_parser *parser = &response->parser;
    if (call->fields.stream && part.opens_reply) {
        send_response(response, "response.created");
        send_response(response, "response.in_progress");
    }
    int32_t n_begun = parser->n_segments;
    size_t first_new_byte = parser->text.length;
    response->n_scores_sent = response->scores.n_judged;
    for (int32_t i = 0; i < part.n_events; i++) {
        bool was_reasoning = parser->state == PARSER_REASONING;
        if (call->fields.wants_logprobs)
            content_scores_read_event(&response->scores, call, parser, part.events[i]);
        else
            reply_read_event(call, parser, part.events[i]);
        response->n_reasoning_tokens +=
            part.events[i]->token >= 0 && (was_reasoning || parser->state == PARSER_REASONING);
        response->n_text_bytes += json_string_bytes(part.events[i]->text) + score_bytes(call, part.events[i]);
        response->finish = part.events[i]->finish;
        response->last = part.events[i];
    }
    if (call->fields.stream)
        send_news(response, n_begun, first_new_byte);
    else
        write_response(response, NULL);
}

static int64_t part_bytes(const struct call *call, struct choice_part part)
{
    enum {
        N_OPENING_RESPONSES = 2, /* created, and in progress */
        N_TEXT_REPEATS = 4,      /* a stream gives its text again as that ends, and its part, item and response */
    };
    const struct response *response = call->state;
    int64_t n_bytes = generation_text_bytes(part) + reports_versions_bytes(part);
    for (int32_t i = 0; call->fields.wants_logprobs && i < part.n_events; i++)
        n_bytes += score_bytes(call, part.events ? part.events[i] : NULL);
    if (part.is_first)
        n_bytes += N_OPENING_RESPONSES * (int64_t)call->fields.settings.length;
    if (call->fields.stream && part.events)
        n_bytes += N_TEXT_REPEATS * (response->n_text_bytes + json_string_bytes(part.events[0]->text) +
                                     score_bytes(call, part.events[0]));
    return n_bytes;
}

static void end_stream(struct call *call, const struct error *failure)
{
    struct response *response = call->state;
    if (!failure) {
        send_response(response, response->finish == FINISH_STOP ? "response.completed" : "response.incomplete");
        return;
    }
    open_event(response, "error");
    json_write_text(response->json, "message", failure->message);
    json_write_null(response->json, "code");
    json_write_null(response->json, "param");
    call_write_error(response->json, failure); /* what makes SDKs raise */
    close_event(response);
}

static void release_buffer(void *buffer)
{
    buffer_free(buffer);
}

enum http_next route_responses(struct call *call)
{
    static const struct reply_format format = {
        .prompt_field = "input",
        .write_part = write_part,
        .part_bytes = part_bytes,
        .end_stream = end_stream,
    };
    struct error error;
    struct response *response = arena_alloc(&call->arena, 1, sizeof *response);
    bool is_made = response && arena_adopt(&call->arena, &response->scores.tokens, release_buffer);
    if (!(is_made ? reply_open(call, &response->parser, &error) : fail_no_memory(&error)))
        return call_fail(call, &error);
    response->call = call;
    response->json = &call->http->output;
    call->state = response;
    return generation_start(call, &format);
}
