/* An entry is *waiting* until it has a call, *flying* while it has one, and then *answered*. All are in `order`, and
 * the first two kinds are in `open` too. While one slow request holds up the output, later ones go on until their
 * records fill MAX_HELD_BYTES.
 *
 * A refusal for want of room halves the number that may fly, and each answer adds one. It counts as the request's own
 * only if the request had the server to itself. */
#include "cli/batch/pipeline.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/call/json_writer.h"

enum { MAX_HELD_BYTES = 64 << 20, MAX_REPLY_VALUES = 1024 };

#define IGNORED_FIELDS "x-ignored-fields"

static const double moment = 0.1, instant = 0.002;

struct entry {
    struct answer answer;
    struct provenance provenance;
    struct local_call *call;
    int64_t lone_start; /* the count of calls with which it began on an empty server, or 0 */
    int64_t n_bytes;
    STAILQ_ENTRY(entry) in_order;
    TAILQ_ENTRY(entry) in_open;
};

struct pipeline {
    struct pipeline_setup setup;
    struct local_loop *loop;
    char fingerprint[FINGERPRINT_SIZE]; /* of the model that a request gets if it names none */
    json_t *fingerprints;               /* by the names of the models that were found */

    STAILQ_HEAD(, entry) order;
    TAILQ_HEAD(, entry) open;
    int32_t n_open, n_flying, max_flying;
    int64_t n_calls, n_answered, n_held_bytes;
};

static struct local_call *start_call(struct pipeline *pipeline, struct local_request request, struct error *error)
{
    pipeline->n_calls++;
    return local_call_start(pipeline->loop, request, error);
}

/* A failure that another run need not have had. */
static bool check_machine(const struct pipeline *pipeline, const struct local_reply *reply, struct error *error)
{
    if (reply->failure == ERROR_NO_MEMORY)
        return fail_no_memory(error);
    bool has_stopped = reply->failure != ERROR_NONE && engine_stats(pipeline->setup.engine).failed;
    return (reply->failure != ERROR_UNAVAILABLE && !has_stopped) ||
           fail_as(error, ERROR_SYSTEM, "the engine has stopped");
}

/* Fingerprints. An adapter has its own, and only a reply tells it. */

static struct local_call *await_probe(struct pipeline *pipeline, struct str body, struct error *error)
{
    for (;; local_loop_run(pipeline->loop, instant)) {
        bool is_alone = !server_holds_memory(pipeline->setup.server);
        struct local_call *call = start_call(pipeline, (struct local_request){"/v1/completions", .body = body}, error);
        while (call && !local_call_reply(call)->is_done)
            local_loop_run(pipeline->loop, moment);
        if (!call || is_alone || local_call_reply(call)->failure != ERROR_OVERLOADED)
            return call;
        local_call_free(call);
    }
}

/* `model` is JSON. Leaves the fingerprint empty if there is no such model. */
static bool probe(struct pipeline *pipeline, const char *model, char fingerprint[FINGERPRINT_SIZE], struct error *error)
{
    struct buffer body = {0};
    buffer_printf(&body, "{\"model\":%s,\"prompt\":[0],\"max_tokens\":0,\"priority\":-1000000}", model);
    struct local_call *call =
        !body.failed || fail_no_memory(error) ? await_probe(pipeline, buffer_str(&body), error) : NULL;
    json_t *reply = call && check_machine(pipeline, local_call_reply(call), error)
                        ? json_input_parse(buffer_str(&local_call_reply(call)->body), MAX_REPLY_VALUES, error)
                        : NULL;
    snprintf(fingerprint, FINGERPRINT_SIZE, "%s", json_to_str(json_member(reply, "system_fingerprint")).data);
    bool ok = reply != NULL;
    json_decref(reply);
    local_call_free(call);
    buffer_free(&body);
    return ok;
}

bool pipeline_provenance(struct pipeline *pipeline, const struct item *item, struct provenance *provenance,
                         struct error *error)
{
    *provenance = (struct provenance){.seed = pipeline->setup.seed, .settings = pipeline->setup.settings};
    const char *model = item->model.data;
    if (model && engine_info(pipeline->setup.engine)->adapters) {
        const char *known = json_string_value(json_object_get(pipeline->fingerprints, model));
        if (known)
            snprintf(provenance->fingerprint, FINGERPRINT_SIZE, "%s", known);
        else if (!probe(pipeline, model, provenance->fingerprint, error))
            return false;
        else if (provenance->fingerprint[0] &&
                 json_object_set_new(pipeline->fingerprints, model, json_string(provenance->fingerprint)) != 0)
            return fail_no_memory(error);
    }
    if (!provenance->fingerprint[0])
        memcpy(provenance->fingerprint, pipeline->fingerprint, FINGERPRINT_SIZE);
    return true;
}

/* Answers. */

static void count_bytes(struct pipeline *pipeline, struct entry *entry)
{
    const struct answer *answer = &entry->answer;
    size_t n_bytes = sizeof *entry + answer->record.capacity + answer->item.body.capacity +
                     answer->item.custom_id.capacity + answer->item.model.capacity;
    pipeline->n_held_bytes += (int64_t)n_bytes - entry->n_bytes;
    entry->n_bytes = (int64_t)n_bytes;
}

static bool settle(struct pipeline *pipeline, struct entry *entry, struct outcome outcome, struct error *error)
{
    struct answer *answer = &entry->answer;
    buffer_reserve(&answer->record, outcome.body.length + answer->item.custom_id.length + 512);
    record_write(&answer->record, &answer->item, &entry->provenance, outcome);
    buffer_append_byte(&answer->record, '\n');
    if (outcome.message)
        fail_as(&answer->failure, ERROR_INVALID, "%s", outcome.message);
    buffer_free(&answer->item.body);
    count_bytes(pipeline, entry);
    TAILQ_REMOVE(&pipeline->open, entry, in_open);
    pipeline->n_open--;
    pipeline->n_answered++;
    return !answer->record.failed || fail_no_memory(error);
}

static bool settle_reply(struct pipeline *pipeline, struct entry *entry, struct error *error)
{
    const struct local_reply *reply = local_call_reply(entry->call);
    struct outcome outcome = {.status = reply->status, .body = buffer_str(&reply->body)};
    json_t *refusal = NULL;
    if (reply->status != 200) {
        if (!(refusal = json_input_parse(outcome.body, MAX_REPLY_VALUES, error)))
            return false;
        const json_t *cause = json_member(refusal, "error"), *code = json_member(cause, "code");
        outcome.code = json_to_str(code ? code : json_member(cause, "type")).data;
        outcome.message = json_to_str(json_member(cause, "message")).data;
    }
    /* They say that the request was not taken quite as it stands. */
    const char *const notices[] = {IGNORED_FIELDS, "x-loosened-tools", "x-tool-prompt"};
    struct buffer headers = {0};
    for (size_t i = 0; i < COUNT_OF(notices); i++)
        if (local_call_header(entry->call, notices[i]))
            json_write_text(&headers, notices[i], local_call_header(entry->call, notices[i]));
    outcome.headers = buffer_str(&headers);
    entry->answer.has_ignored_fields = local_call_header(entry->call, IGNORED_FIELDS) != NULL;
    bool ok = headers.failed ? fail_no_memory(error) : settle(pipeline, entry, outcome, error);
    buffer_free(&headers);
    json_decref(refusal);
    return ok;
}

static bool land(struct pipeline *pipeline, struct entry *entry, struct error *error)
{
    const struct local_reply *reply = local_call_reply(entry->call);
    bool was_kept_out = reply->failure == ERROR_OVERLOADED && entry->lone_start != pipeline->n_calls;
    bool ok = was_kept_out || (check_machine(pipeline, reply, error) && settle_reply(pipeline, entry, error));
    pipeline->n_flying--;
    pipeline->max_flying =
        was_kept_out ? MAX(pipeline->n_flying / 2, 1) : MIN(pipeline->max_flying + 1, pipeline->setup.width);
    local_call_free(entry->call);
    entry->call = NULL;
    return ok;
}

/* The oldest first. */
static bool launch(struct pipeline *pipeline, struct error *error)
{
    bool is_at_rest = pipeline->n_flying == 0 && !server_holds_memory(pipeline->setup.server);
    if (pipeline->max_flying == 1 && !is_at_rest)
        return true;
    for (struct entry *entry = TAILQ_FIRST(&pipeline->open); entry && pipeline->n_flying < pipeline->max_flying;
         entry = TAILQ_NEXT(entry, in_open)) {
        if (entry->call)
            continue;
        const struct item *item = &entry->answer.item;
        struct local_request request = {.path = item->path, .body = buffer_str(&item->body), .origin = item->origin};
        if (!(entry->call = start_call(pipeline, request, error)))
            return false;
        entry->lone_start = is_at_rest && pipeline->n_flying == 0 ? pipeline->n_calls : 0;
        pipeline->n_flying++;
    }
    return true;
}

static bool has_landed(const struct entry *entry)
{
    return entry->call && local_call_reply(entry->call)->is_done;
}

bool pipeline_advance(struct pipeline *pipeline, struct error *error)
{
    if (!launch(pipeline, error))
        return false;
    bool has_news = pipeline->n_open == 0 || pipeline_answer(pipeline);
    for (struct entry *entry = TAILQ_FIRST(&pipeline->open); entry && !has_news; entry = TAILQ_NEXT(entry, in_open))
        has_news = has_landed(entry);
    local_loop_run(pipeline->loop, has_news ? 0 : pipeline->n_flying > 0 ? moment : instant);
    for (struct entry *entry = TAILQ_FIRST(&pipeline->open), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, in_open);
        if (has_landed(entry) && !land(pipeline, entry, error))
            return false;
    }
    return true;
}

bool pipeline_has_room(const struct pipeline *pipeline)
{
    return pipeline->n_open < pipeline->max_flying && pipeline->n_held_bytes < MAX_HELD_BYTES;
}

bool pipeline_add(struct pipeline *pipeline, struct item *item, struct expectation expected, struct error *error)
{
    struct provenance provenance;
    if (!pipeline_provenance(pipeline, item, &provenance, error))
        return false;
    struct entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return fail_no_memory(error);
    entry->answer = (struct answer){.item = *item, .expected = expected};
    entry->provenance = provenance;
    *item = (struct item){0};
    STAILQ_INSERT_TAIL(&pipeline->order, entry, in_order);
    TAILQ_INSERT_TAIL(&pipeline->open, entry, in_open);
    pipeline->n_open++;
    count_bytes(pipeline, entry);
    const struct error *flaw = &entry->answer.item.flaw;
    return flaw->kind == ERROR_NONE ||
           settle(pipeline, entry, (struct outcome){.code = flaw->code, .message = flaw->message}, error);
}

const struct answer *pipeline_answer(const struct pipeline *pipeline)
{
    const struct entry *oldest = STAILQ_FIRST(&pipeline->order);
    return oldest && oldest->answer.record.length > 0 ? &oldest->answer : NULL;
}

void pipeline_drop_answer(struct pipeline *pipeline)
{
    struct entry *oldest = STAILQ_FIRST(&pipeline->order);
    STAILQ_REMOVE_HEAD(&pipeline->order, in_order);
    pipeline->n_held_bytes -= oldest->n_bytes;
    local_call_free(oldest->call);
    item_free(&oldest->answer.item);
    buffer_free(&oldest->answer.record);
    free(oldest);
}

bool pipeline_is_empty(const struct pipeline *pipeline)
{
    return STAILQ_EMPTY(&pipeline->order);
}

int64_t pipeline_count_answered(const struct pipeline *pipeline)
{
    return pipeline->n_answered;
}

struct pipeline *pipeline_start(struct pipeline_setup setup, struct error *error)
{
    struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline) {
        fail_no_memory(error);
        return NULL;
    }
    pipeline->setup = setup;
    pipeline->max_flying = setup.width;
    STAILQ_INIT(&pipeline->order);
    TAILQ_INIT(&pipeline->open);
    if (((pipeline->fingerprints = json_object()) || fail_no_memory(error)) &&
        (pipeline->loop = server_start_local(setup.server, error)) &&
        probe(pipeline, "null", pipeline->fingerprint, error) &&
        (pipeline->fingerprint[0] || fail_as(error, ERROR_SYSTEM, "the model fails on a prompt of one token")))
        return pipeline;
    pipeline_free(pipeline);
    return NULL;
}

void pipeline_free(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    while (!pipeline_is_empty(pipeline))
        pipeline_drop_answer(pipeline);
    local_loop_stop(pipeline->loop);
    json_decref(pipeline->fingerprints);
    free(pipeline);
}
