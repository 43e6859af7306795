/* POST /v1/messages, of Anthropic's API: a message and the events of its stream. Each segment of the reply is one block
 * of content. */
#include <errno.h>
#include <stdio.h>

#include "server/call/json_writer.h"
#include "server/fields/bounds.h"
#include "server/routes/generation.h"
#include "server/routes/reply_tokens.h"
#include "server/routes/reports.h"
#include "server/routes/routes.h"

struct message {
    struct call *call;
    struct buffer *json;
    struct reply_parser parser;
    const struct output_event *last; /* so far */
};

static const struct {
    const char *type, *delta_type, *key;
} styles[] = {
    [SEGMENT_REASONING] = {.type = "thinking", .delta_type = "thinking_delta", .key = "thinking"},
    [SEGMENT_CONTENT] = {.type = "text", .delta_type = "text_delta", .key = "text"},
    [SEGMENT_CALL] = {.type = "tool_use", .delta_type = "input_json_delta", .key = "partial_json"},
};

/* The parser ends with content, even if that is empty. Such a block is kept only if there is no other. */
static int32_t count_blocks(const struct reply_parser *parser)
{
    const struct reply_segment *last = parser->n_segments > 1 ? reply_segment(parser, parser->n_segments - 1) : NULL;
    return parser->n_segments - (last && last->kind == SEGMENT_CONTENT && last->start == last->end);
}

static struct str text_of(const struct message *message, int32_t block, size_t from)
{
    bool is_hidden =
        reply_segment(&message->parser, block)->kind == SEGMENT_REASONING && !message->call->fields.include_reasoning;
    return is_hidden ? str_from("") : reply_segment_text(&message->parser, block, from);
}

/* The first parse bounds the depth, but lets through what is not JSON, such as NaN. */
static bool is_json_object(struct str text, struct buffer *json)
{
    struct error error = {0};
    json_t *value = json_input_parse(text, MAX_BODY_VALUES, &error);
    bool is_object = json_is_object(value);
    json_decref(value);
    errno = 0;
    value = is_object ? json_loadb(text.data, text.length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL) : NULL;
    is_object = value != NULL;
    json->failed |= error.kind == ERROR_NO_MEMORY || (!value && errno == ENOMEM);
    json_decref(value);
    return is_object;
}

/* It must be an object, so arguments that were cut short or written wrongly are wrapped in one. */
static void write_input(struct buffer *json, struct str arguments)
{
    if (is_json_object(arguments, json)) {
        json_write_raw(json, "input", arguments);
        return;
    }
    json_open_object(json, "input");
    json_write_string(json, "invalid_json", arguments);
    json_close_object(json);
}

static void write_block(const struct message *message, const char *key, int32_t block, bool is_done)
{
    struct buffer *json = message->json;
    const struct reply_segment *segment = reply_segment(&message->parser, block);
    json_open_object(json, key);
    json_write_text(json, "type", styles[segment->kind].type);
    if (segment->kind == SEGMENT_CALL) {
        char id[CALL_ID_SIZE];
        reply_name_call(message->call, 0, segment->call_index, id);
        json_write_text(json, "id", id);
        json_write_text(json, "name", segment->tool_name);
        if (is_done)
            write_input(json, text_of(message, block, 0));
        else
            json_write_raw(json, "input", str_from("{}"));
    } else {
        json_write_string(json, styles[segment->kind].key, is_done ? text_of(message, block, 0) : str_from(""));
    }
    /* Nothing checks a signature, but clients send back only the blocks that have one. */
    if (segment->kind == SEGMENT_REASONING)
        json_write_text(json, "signature", is_done ? message->call->id : "");
    json_close_object(json);
}

static const char *stop_reason(const struct message *message)
{
    const struct call *call = message->call;
    if (message->last->finish == FINISH_ABORT)
        return "pause_turn";
    if (message->last->finish == FINISH_LENGTH)
        return call->usage.n_output_tokens < call->request->params.max_tokens ? "model_context_window_exceeded"
                                                                              : "max_tokens";
    if (message->parser.n_calls > 0 && message->parser.state != PARSER_ARGUMENTS)
        return "tool_use";
    return message->last->stop_string >= 0 ? "stop_sequence" : "end_turn";
}

static void write_outcome(const struct message *message, bool is_done)
{
    struct buffer *json = message->json;
    const struct call *call = message->call;
    json_write_text(json, "stop_reason", is_done ? stop_reason(message) : NULL);
    if (is_done && message->last->stop_string >= 0)
        json_write_string(json, "stop_sequence", call->request->params.stops[message->last->stop_string]);
    else
        json_write_null(json, "stop_sequence");
    if (is_done)
        reports_write_versions(json, call, message->last, (int32_t)call->usage.n_output_tokens);
}

/* Here the cached tokens are not among the input's. */
static void write_usage(const struct message *message)
{
    struct buffer *json = message->json;
    struct usage usage = message->call->usage;
    json_open_object(json, "usage");
    json_write_integer(json, "input_tokens", usage.n_prompt_tokens - usage.n_cached_tokens);
    json_write_integer(json, "cache_creation_input_tokens", 0);
    json_write_integer(json, "cache_read_input_tokens", usage.n_cached_tokens);
    json_write_integer(json, "output_tokens", usage.n_output_tokens);
    json_close_object(json);
}

static void write_message(const struct message *message, const char *key, bool is_done)
{
    struct buffer *json = message->json;
    const struct call *call = message->call;
    char id[64];
    snprintf(id, sizeof id, "msg_%s", call->id);
    json_open_object(json, key);
    json_write_text(json, "id", id);
    json_write_text(json, "type", "message");
    json_write_text(json, "role", "assistant");
    json_write_text(json, "model", call->fields.model.data);
    json_write_text(json, "system_fingerprint", call->request->fingerprint);
    json_write_integer(json, "seed", call->fields.seed);
    json_open_array(json, "content");
    for (int32_t block = 0; block < count_blocks(&message->parser); block++)
        write_block(message, NULL, block, true);
    json_close_array(json);
    write_outcome(message, is_done);
    write_usage(message);
    json_close_object(json);
}

/* Events. */

static void open_event(struct buffer *json, const char *type)
{
    generation_open_event(json, type);
    json_open_object(json, NULL);
    json_write_text(json, "type", type);
}

static void open_block_event(struct buffer *json, const char *type, int32_t block)
{
    open_event(json, type);
    json_write_integer(json, "index", block);
}

static void close_event(struct buffer *json)
{
    json_close_object(json);
    generation_close_event(json);
}

static void send_delta(struct buffer *json, int32_t block, const char *type, const char *key, struct str text)
{
    open_block_event(json, "content_block_delta", block);
    json_open_object(json, "delta");
    json_write_text(json, "type", type);
    json_write_string(json, key, text);
    json_close_object(json);
    close_event(json);
}

/* Of the `n_begun` blocks that the client knows, only the last is still open. */
static void send_news(const struct message *message, int32_t n_begun, size_t first_new_byte)
{
    struct buffer *json = message->json;
    int32_t n_blocks = count_blocks(&message->parser);
    for (int32_t block = MAX(n_begun - 1, 0); block < n_blocks; block++) {
        enum segment_kind kind = reply_segment(&message->parser, block)->kind;
        if (block >= n_begun) {
            open_block_event(json, "content_block_start", block);
            write_block(message, "content_block", block, false);
            close_event(json);
        }
        struct str added = text_of(message, block, first_new_byte);
        if (added.length > 0)
            send_delta(json, block, styles[kind].delta_type, styles[kind].key, added);
        if (block == n_blocks - 1 && message->last->finish == FINISH_NONE)
            return;
        if (kind == SEGMENT_REASONING)
            send_delta(json, block, "signature_delta", "signature", str_from(message->call->id));
        open_block_event(json, "content_block_stop", block);
        close_event(json);
    }
}

static void write_part(struct call *call, struct choice_part part)
{
    struct message *message = call->state;
    struct reply_parser *parser = &message->parser;
    if (call->fields.stream && part.opens_reply) {
        open_event(message->json, "message_start");
        write_message(message, "message", false);
        close_event(message->json);
    }
    int32_t n_begun = parser->n_segments;
    size_t first_new_byte = parser->text.length;
    for (int32_t i = 0; i < part.n_events; i++)
        reply_read_event(call, parser, part.events[i]);
    message->last = part.events[part.n_events - 1];
    if (call->fields.stream)
        send_news(message, n_begun, first_new_byte);
    else
        write_message(message, NULL, true);
}

static int64_t part_bytes(const struct call *call, struct choice_part part)
{
    const struct message *message = call->state;
    int64_t n_held = json_string_bytes(buffer_str(&message->parser.input));
    return generation_text_bytes(part) + reports_versions_bytes(part) + n_held;
}

static void end_stream(struct call *call, const struct error *failure)
{
    const struct message *message = call->state;
    struct buffer *json = message->json;
    if (failure) {
        open_event(json, "error");
        call_write_anthropic_error(json, call, call->late_status, failure);
        close_event(json);
        return;
    }
    open_event(json, "message_delta");
    json_open_object(json, "delta");
    write_outcome(message, true);
    json_close_object(json);
    write_usage(message);
    close_event(json);
    open_event(json, "message_stop");
    close_event(json);
}

enum http_next route_messages(struct call *call)
{
    static const struct reply_format format = {
        .prompt_field = "messages",
        .write_part = write_part,
        .part_bytes = part_bytes,
        .end_stream = end_stream,
        .omits_done = true,
    };
    struct error error;
    struct message *message = arena_alloc(&call->arena, 1, sizeof *message);
    if (!(message ? reply_open(call, &message->parser, &error) : fail_no_memory(&error)))
        return call_fail(call, &error);
    message->call = call;
    message->json = &call->http->output;
    call->state = message;
    return generation_start(call, &format);
}

enum http_next route_count_tokens(struct call *call)
{
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_integer(json, "input_tokens", call->fields.tokens.count);
    json_close_object(json);
    return HTTP_FINISH;
}
