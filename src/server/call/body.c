/* A body is charged as it arrives. A worker then borrows, in one claim, all that reading it could take: a worker that
 * holds no scratch may wait for others to repay theirs, and one that holds some never does, so none waits for good.
 * When the route has started, the loan gives way to what is really kept: the request, or a finished reply.
 *
 * A call whose client has left goes to sleep, which ends it, before the next piece of work. */
#include "server/call/body.h"

#include <malloc.h>
#include <sys/resource.h>
#include <xxhash.h>

#include "server/chat/prompt.h"
#include "server/fields/bounds.h"
#include "server/fields/read.h"
#include "server/fields/table.h"

enum {
    /* A body or a reply this small counts as part of its connection, so that a full server can still be resumed. */
    FREE_BYTES = 1024,
    TRIMMED_SCRATCH_BYTES = 32 << 20,
    TRIMMED_PAGES = 2048,
};

bool body_charge(struct call *call, size_t length)
{
    struct error error;
    call->n_body_bytes = length;
    if (length <= FREE_BYTES || charge_settle(&call->charge, (int64_t)length, &error))
        return true;
    charge_drop(&call->charge);
    return false;
}

static enum http_next refuse_for_memory(struct call *call, struct error *error)
{
    charge_advise(error, "send a smaller body");
    return error->kind == ERROR_INVALID ? call_refuse(call, 413, error) : call_fail(call, error);
}

enum http_next body_refuse(struct call *call)
{
    struct error error = budget_full;
    charge_could_reach(&call->charge, CLAIM_INTAKE, (int64_t)call->n_body_bytes, &error);
    return refuse_for_memory(call, &error);
}

static void report_ignored_fields(struct call *call, enum field_scope scope, const json_t *body)
{
    struct buffer names = {0};
    fields_list_unknown(scope, body, &names);
    if (names.length > 0)
        http_add_header(call->http, "x-ignored-fields", names.data);
    call->http->headers.failed |= names.failed;
    buffer_free(&names);
}

/* A command runs even if its client leaves. */
static bool may_be_dropped(enum field_scope scope)
{
    return !(scope & (SCOPE_PAUSE | SCOPE_RESUME | SCOPE_UPDATE_WEIGHTS | SCOPE_LOAD_ADAPTER | SCOPE_UNLOAD_ADAPTER));
}

static bool is_unwanted(const struct call *call, enum field_scope scope)
{
    return may_be_dropped(scope) && *call->http->client_left;
}

/* False where seeds are left to chance. */
static bool find_seed_source(const struct call *call, enum field_scope scope, uint64_t *source)
{
    const int64_t *seed = call->service->options->seed;
    if (call->http->origin) {
        *source = call->http->origin->seed_source;
        return true;
    }
    if (!seed || !(scope & GENERATING))
        return false;
    uint64_t words[] = {(uint64_t)*seed, atomic_fetch_add(call->service->n_numbered, 1)};
    *source = XXH3_64bits(words, sizeof words);
    return true;
}

static bool read_fields(struct call *call, enum field_scope scope, struct error *error)
{
    if (call->http->body.failed)
        return fail_no_memory(error);
    bool left_out = call->http->body.length == 0 && (scope & (SCOPE_PAUSE | SCOPE_RESUME));
    json_t *body = json_input_parse(left_out ? str_from("{}") : buffer_str(&call->http->body), MAX_BODY_VALUES, error);
    buffer_free(&call->http->body);
    if (!body)
        return false;
    report_ignored_fields(call, scope, body);
    struct field_context context = call->service->fields;
    context.scratch = &(struct scratch){.charge = &call->charge, .n_text_bytes = call->n_body_bytes};
    context.unwanted = may_be_dropped(scope) ? call->http->client_left : NULL;
    uint64_t seed_source;
    context.seed_source = find_seed_source(call, scope, &seed_source) ? &seed_source : NULL;
    bool valid = fields_read(&context, scope, body, &call->input, &call->fields, error);
    json_decref(body);
    if (valid && call->fields.loosened_tools.length > 0)
        http_add_header(call->http, "x-loosened-tools", call->fields.loosened_tools.data);
    if (valid && call->fields.has_fallback_prompt)
        http_add_header(call->http, "x-tool-prompt", "fallback");
    return valid;
}

static long pages_touched(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_minflt : 0;
}

static enum http_next read_and_start(struct call *call, enum field_scope scope, call_handler *start)
{
    if (is_unwanted(call, scope))
        return HTTP_SLEEP;
    struct error error;
    int64_t n_scratch = fields_read_bytes(scope, buffer_str(&call->http->body));
    if (!charge_add(&call->charge, CLAIM_SCRATCH, n_scratch, &error))
        return refuse_for_memory(call, &error);
    long n_pages_before = pages_touched();
    bool valid = !is_unwanted(call, scope) && read_fields(call, scope, &error); /* the claim may have waited */
    /* Each worker has a heap of its own, which would otherwise stay as large as it has ever been. A small body
     * can make it grow too, through a grammar or a template. */
    if (n_scratch > TRIMMED_SCRATCH_BYTES || pages_touched() - n_pages_before > TRIMMED_PAGES)
        malloc_trim(0);
    if (is_unwanted(call, scope))
        return HTTP_SLEEP;
    return valid ? start(call) : call_fail(call, &error);
}

enum http_next body_read(struct call *call, enum field_scope scope, call_handler *start)
{
    enum http_next next = read_and_start(call, scope, start);
    buffer_free(&call->http->body);
    if (call->generation && call->http->status == 200)
        return next; /* its memory was set aside when it was submitted */
    /* Nothing but the reply is kept for a client that may never read it. */
    if (next == HTTP_FINISH)
        call_drop_all_but_reply(call);

    struct error error;
    size_t length = call->http->output.length;
    if (length <= FREE_BYTES || call->http->status != 200) {
        charge_drop(&call->charge);
    } else if (!charge_settle(&call->charge, (int64_t)length, &error)) {
        call_take_back_reply(call);
        charge_drop(&call->charge);
        return refuse_for_memory(call, &error);
    }
    return next;
}
