/* POST /v1/chat/completions: the shape of a choice. A message is the delta of all its tokens at once. */
#include "server/call/json_writer.h"
#include "server/routes/choice_list.h"
#include "server/routes/logprobs.h"
#include "server/routes/reply_tokens.h"
#include "server/routes/routes.h"

/* What a part's events have added to a parser. */
struct delta {
    const struct reply_parser *parser;
    int32_t first_new_segment;
    size_t first_new_byte;
};

static int32_t first_segment(struct delta delta)
{
    return MAX(delta.first_new_segment - 1, 0);
}

static bool adds_to(struct delta delta, int32_t index, enum segment_kind kind)
{
    const struct reply_segment *segment = reply_segment(delta.parser, index);
    return segment->kind == kind && (index >= delta.first_new_segment || segment->end > delta.first_new_byte);
}

static bool adds(struct delta delta, enum segment_kind kind)
{
    for (int32_t i = first_segment(delta); i < delta.parser->n_segments; i++)
        if (adds_to(delta, i, kind))
            return true;
    return false;
}

static void write_text(struct buffer *json, const char *key, struct delta delta, enum segment_kind kind)
{
    json_open_string(json, key);
    for (int32_t i = first_segment(delta); i < delta.parser->n_segments; i++)
        if (adds_to(delta, i, kind))
            json_continue_string(json, reply_segment_text(delta.parser, i, delta.first_new_byte));
    json_close_string(json);
}

static void write_call(struct buffer *json, const struct call *call, int32_t choice, struct delta delta, int32_t index)
{
    const struct reply_segment *segment = reply_segment(delta.parser, index);
    bool is_new = index >= delta.first_new_segment;
    json_open_object(json, NULL);
    if (call->fields.stream)
        json_write_integer(json, "index", segment->call_index);
    if (is_new) {
        char id[CALL_ID_SIZE];
        reply_name_call(call, choice, segment->call_index, id);
        json_write_text(json, "id", id);
        json_write_text(json, "type", "function");
    }
    json_open_object(json, "function");
    if (is_new)
        json_write_text(json, "name", segment->tool_name);
    json_write_string(json, "arguments", reply_segment_text(delta.parser, index, delta.first_new_byte));
    json_close_object(json);
    json_close_object(json);
}

static void write_message(struct buffer *json, const struct call *call, struct choice_part part, struct delta delta)
{
    json_open_object(json, call->fields.stream ? "delta" : "message");
    if (part.is_first)
        json_write_text(json, "role", "assistant");
    /* Where a call may still come, even an empty string would make the joined content differ from null. */
    if (adds(delta, SEGMENT_CONTENT) || (!call->fields.syntax.dialect && delta.parser->state != PARSER_REASONING))
        write_text(json, "content", delta, SEGMENT_CONTENT);
    else if (part.is_first)
        json_write_null(json, "content");
    if (part.is_first)
        json_write_null(json, "refusal");
    if (call->fields.include_reasoning && adds(delta, SEGMENT_REASONING)) {
        write_text(json, "reasoning", delta, SEGMENT_REASONING);
        write_text(json, "reasoning_content", delta, SEGMENT_REASONING);
    } else if (part.is_first) {
        json_write_null(json, "reasoning");
    }
    if (adds(delta, SEGMENT_CALL)) {
        json_open_array(json, "tool_calls");
        for (int32_t i = first_segment(delta); i < delta.parser->n_segments; i++)
            if (adds_to(delta, i, SEGMENT_CALL))
                write_call(json, call, part.choice, delta, i);
        json_close_array(json);
    }
    json_close_object(json);
}

static void write_logprobs(struct buffer *json, const struct call *call, struct choice_part part)
{
    struct logprob_writer writer = logprob_writer_open(json, call);
    json_open_object(json, "logprobs");
    json_open_array(json, "content");
    for (int32_t i = 0; i < part.n_events && part.events[i]->token >= 0; i++)
        logprob_write_entry(&writer, part.events[i]->token, &part.events[i]->score, call->request->params.logprobs);
    json_close_array(json);
    json_write_null(json, "refusal");
    json_close_object(json);
    logprob_writer_close(&writer);
}

static void write_choice(struct buffer *json, const struct call *call, struct choice_part part)
{
    struct reply_parser *parser = (struct reply_parser *)call->state + part.choice;
    struct delta delta = {
        .parser = parser,
        .first_new_segment = parser->n_segments,
        .first_new_byte = parser->text.length,
    };
    for (int32_t i = 0; i < part.n_events; i++)
        reply_read_event(call, parser, part.events[i]);

    json_open_object(json, NULL);
    json_write_integer(json, "index", part.choice);
    write_message(json, call, part, delta);
    if (call->request->params.logprobs >= 0)
        write_logprobs(json, call, part);
    else
        json_write_null(json, "logprobs");
    bool has_whole_calls = parser->n_calls > 0 && parser->state != PARSER_ARGUMENTS;
    choice_write_outcome(json, call, part, has_whole_calls ? "tool_calls" : "stop");
    json_close_object(json);
}

static int64_t part_bytes(const struct call *call, struct choice_part part)
{
    /* Any of the text may be reasoning, which is written under two names. */
    return choice_list_part_bytes(call, part, LOGPROBS_ENTRY) + generation_text_bytes(part);
}

static const struct choice_list list = {
    .format.prompt_field = "messages",
    .format.write_part = choice_list_write,
    .format.part_bytes = part_bytes,
    .format.end_stream = choice_list_end_stream,
    .id_prefix = "chatcmpl-",
    .object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .write_choice = write_choice,
    .write_opening = choice_list_write_prompt,
};

enum http_next route_chat(struct call *call)
{
    struct error error;
    struct reply_parser *parsers = arena_alloc(&call->arena, (size_t)call->fields.sampling.n, sizeof *parsers);
    bool opened = parsers || fail_no_memory(&error);
    for (int32_t i = 0; opened && i < call->fields.sampling.n; i++)
        opened = reply_open(call, &parsers[i], &error);
    call->state = parsers;
    return opened ? generation_start(call, &list.format) : call_fail(call, &error);
}
