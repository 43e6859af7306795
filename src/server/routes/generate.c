/* POST /inference/v1/generate: token ids in and out, in vLLM's shape. */
#include "server/call/json_writer.h"
#include "server/routes/choice_list.h"
#include "server/routes/reports.h"
#include "server/routes/routes.h"

/* Leaves the object open. A `rank` of 0 is not known. */
static void open_entry(struct buffer *json, struct token_logprob entry, int32_t rank)
{
    json_open_object(json, NULL);
    json_write_integer(json, "token_id", entry.token);
    json_write_logprob(json, "logprob", entry.logprob);
    if (rank > 0)
        json_write_integer(json, "rank", rank);
    else
        json_write_null(json, "rank");
}

/* The token itself comes first among the alternatives. */
static void write_token(struct buffer *json, const struct output_event *event, bool are_ranked)
{
    const struct token_score *score = &event->score;
    struct token_logprob own = {.token = event->token, .logprob = score->logprob};
    open_entry(json, own, score->rank);
    json_open_array(json, "top_logprobs");
    open_entry(json, own, score->rank);
    json_close_object(json);
    for (int32_t i = 0; i < score->n_top; i++) {
        if (score->top[i].token == event->token)
            continue;
        open_entry(json, score->top[i], are_ranked ? i + 1 : 0);
        json_close_object(json);
    }
    json_close_array(json);
    json_close_object(json);
}

static void write_choice(struct buffer *json, const struct call *call, struct choice_part part)
{
    const struct sampling_params *params = &call->request->params;
    json_open_object(json, NULL);
    json_write_integer(json, "index", part.choice);
    if (params->logprobs >= 0) {
        json_open_object(json, "logprobs");
        json_open_array(json, "content");
        for (int32_t i = 0; i < part_tokens(part); i++)
            write_token(json, part.events[i], params->named_tokens.count == 0);
        json_close_array(json);
        json_close_object(json);
    } else {
        json_write_null(json, "logprobs");
    }
    choice_write_outcome(json, call, part, "stop");
    if (!call->fields.return_token_ids)
        choice_write_token_ids(json, part);
    json_close_object(json);
}

static void write_opening(struct buffer *json, const struct call *call)
{
    struct str request_id = call->fields.request_id;
    json_write_string(json, "request_id", request_id.length > 0 ? request_id : str_from(call->request_id));
    choice_list_write_prompt(json, call);
    reports_write_named_scores(json, call);
}

static int64_t part_bytes(const struct call *call, struct choice_part part)
{
    /* An entry here is never longer than one of chat's. */
    int64_t n_bytes = choice_list_part_bytes(call, part, LOGPROBS_ENTRY);
    return n_bytes + (part.is_first ? reports_named_scores_bytes(call) : 0);
}

static const struct choice_list list = {
    .format.prompt_field = "token_ids",
    .format.write_part = choice_list_write,
    .format.part_bytes = part_bytes,
    .format.end_stream = choice_list_end_stream,
    .id_prefix = "gen-",
    .object = "generation",
    .chunk_object = "generation",
    .write_choice = write_choice,
    .write_opening = write_opening,
};

enum http_next route_generate(struct call *call)
{
    call->fields.return_weight_versions = true;
    return generation_start(call, &list.format);
}
