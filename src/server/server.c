/* Routing, and what every call goes through on the way to its route.
 *
 * A call lives in its exchange's state, from the first header until `release`. `dispatch` runs on the I/O thread and
 * makes every refusal that needs no body; a body with no route or no key is not even stored. A GET is answered there
 * and then. A POST goes to a worker, which reads its fields and starts the route, and the route then names each next
 * handler in `call->handler`.
 *
 * The server owns what calls share. None of it has a lock here: the service is read-only but for its atomic phase, the
 * log is the I/O thread's, and the budget has its own. */
#include "server/server.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/call/body.h"
#include "server/chat/chat_model.h"
#include "server/fields/bounds.h"
#include "server/fields/read.h"
#include "server/fields/reports.h"
#include "server/http/http.h"
#include "server/routes/routes.h"

/* Enough that a few huge bodies do not hold up the rest. They sleep when idle. */
enum { N_WORKERS = 4 };

struct server {
    struct service service;
    struct call_log log;
    struct memory_budget budget;
    _Atomic uint64_t n_numbered;
    struct http *http;
};

struct route {
    const char *path; /* one that ends in a slash is a prefix, except the root */
    call_handler *start;
    enum field_scope scope;                                   /* of the body of a POST; 0 for a GET */
    int32_t (*admit)(struct call *call, struct error *error); /* or NULL */
};

static const struct route routes[] = {
    {"/v1/completions", .start = route_completions, .scope = SCOPE_COMPLETIONS, .admit = admit_unless_draining},
    {"/v1/chat/completions", .start = route_chat, .scope = SCOPE_CHAT, .admit = admit_unless_draining},
    {"/v1/responses", .start = route_responses, .scope = SCOPE_RESPONSES, .admit = admit_unless_draining},
    {"/v1/messages", .start = route_messages, .scope = SCOPE_MESSAGES, .admit = admit_unless_draining},
    {"/v1/messages/count_tokens", .start = route_count_tokens, .scope = SCOPE_COUNT_TOKENS},
    {"/inference/v1/generate", .start = route_generate, .scope = SCOPE_GENERATE, .admit = admit_unless_draining},
    {"/v1/models", .start = route_models},
    {MODEL_PATH_PREFIX, .start = route_model},
    {"/tokenize", .start = route_tokenize, .scope = SCOPE_TOKENIZE},
    {"/detokenize", .start = route_detokenize, .scope = SCOPE_DETOKENIZE},
    {"/tokenizer_info", .start = route_tokenizer_info},
    {"/health", .start = route_health},
    {"/version", .start = route_version},
    {"/metrics", .start = route_metrics},
    {"/openapi.yaml", .start = route_openapi},
    {"/openapi.json", .start = route_openapi_json},
    {"/server_info", .start = route_server_info},
    {"/get_world_size", .start = route_world_size},
    {"/is_paused", .start = route_is_paused},
    {"/", .start = route_playground},
    {"/pause", .start = route_pause, .scope = SCOPE_PAUSE, .admit = admit_pause},
    {"/reset_prefix_cache", .start = route_reset_prefix_cache, .scope = SCOPE_RESUME, .admit = admit_cache_reset},
    {"/init_weight_transfer_engine", .start = route_weight_transfer, .scope = SCOPE_RESUME},
    {"/resume", .start = route_resume, .scope = SCOPE_RESUME, .admit = admit_reload},
    {"/update_weights", .start = route_update_weights, .scope = SCOPE_UPDATE_WEIGHTS, .admit = admit_reload},
    {"/v1/load_lora_adapter", .start = route_load_adapter, .scope = SCOPE_LOAD_ADAPTER, .admit = admit_adapter_change},
    {"/v1/unload_lora_adapter", .start = route_unload_adapter, .scope = SCOPE_UNLOAD_ADAPTER,
     .admit = admit_adapter_change},
};

/* A trailing slash on the request's path makes no difference. */
static const struct route *find_route(const char *path)
{
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        size_t length = strlen(route->path);
        bool is_prefix = length > 1 && route->path[length - 1] == '/';
        if (strncmp(path, route->path, length) == 0 &&
            (is_prefix || path[length] == '\0' || strcmp(path + length, "/") == 0))
            return route;
    }
    return NULL;
}

static bool allows_method(const struct route *route, const char *method)
{
    return route->scope ? strcmp(method, "POST") == 0 : strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
}

static bool is_probe(const struct route *route)
{
    return route && (route->start == route_health || route->start == route_metrics);
}

static bool has_key(const struct service *service, const struct http_exchange *exchange)
{
    return api_keys_accept(&service->options->keys, http_header(exchange, "Authorization"),
                           http_header(exchange, "x-api-key"));
}

static enum http_next ask_for_key(struct call *call)
{
    struct error error;
    fail_as(&error, ERROR_INVALID, "%s",
            http_header(call->http, "Authorization") || http_header(call->http, "x-api-key")
                ? "the API key is not valid"
                : "this server needs an API key, sent as 'Authorization: Bearer KEY'");
    error.code = "invalid_api_key";
    http_add_header(call->http, "WWW-Authenticate", "Bearer");
    return call_refuse(call, 401, &error);
}

/* A key keeps other sites' pages out by itself, and a server beyond loopback has names that it cannot know. */
static bool is_from_allowed_site(const struct service *service, const struct http_exchange *exchange,
                                 struct error *error)
{
    const struct server_options *options = service->options;
    if (site_list_is_empty(&options->hosts) && (options->keys.count > 0 || !exchange->is_on_loopback))
        return true;
    struct site_policy policy = {.origins = &options->origins, .hosts = &options->hosts, .own_name = options->host};
    return site_policy_admits(&policy, http_header(exchange, "Host"), http_header(exchange, "Origin"), error);
}

static bool is_usable_request_id(const char *id)
{
    size_t length = 0;
    while (id && isgraph((unsigned char)id[length]))
        length++;
    return length > 0 && length <= MAX_REQUEST_ID_BYTES && id[length] == '\0';
}

static bool identify(struct call *call, struct error *error)
{
    uint64_t bits[2];
    if (call->http->origin)
        memcpy(bits, call->http->origin->id, sizeof bits);
    else if (getrandom(bits, sizeof bits, 0) != sizeof bits)
        return fail_as(error, ERROR_SYSTEM, "cannot draw a request id");
    snprintf(call->id, sizeof call->id, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    const char *given = http_header(call->http, "x-request-id");
    snprintf(call->request_id, sizeof call->request_id, "%s", is_usable_request_id(given) ? given : call->id);
    http_add_header(call->http, "x-request-id", call->request_id);
    if (call_is_anthropic(call))
        http_add_header(call->http, "request-id", call->request_id);
    return true;
}

static enum http_next start_with_body(struct call *call)
{
    return body_read(call, call->route->scope, call->route->start);
}

static enum http_next dispatch(struct call *call)
{
    const struct http_exchange *http = call->http;
    struct error error;
    if (!identify(call, &error))
        return call_fail(call, &error);
    if (call->service->phase != SERVER_SERVING || http->is_surplus)
        http_add_header(call->http, "Connection", "close");
    if (http->flaw.status) {
        fail_as(&error, ERROR_INVALID, "%s", http->flaw.message);
        return call_refuse(call, http->flaw.status, &error);
    }
    if (!is_from_allowed_site(call->service, http, &error)) {
        error.code = "site_not_allowed";
        return call_refuse(call, 403, &error);
    }
    if (cors_answer(&call->service->options->origins, call->http))
        return HTTP_FINISH;
    call->route = find_route(http->path);
    if (!call->route) {
        fail_as(&error, ERROR_INVALID, "there is no route %s", http->path);
        return call_refuse(call, 404, &error);
    }
    if (!allows_method(call->route, http->method)) {
        const char *allowed = call->route->scope ? "POST" : "GET, HEAD";
        http_add_header(call->http, "Allow", allowed);
        fail_as(&error, ERROR_INVALID, "this route takes %s, not %s", allowed, http->method);
        return call_refuse(call, 405, &error);
    }
    /* Probes, scrapers and a browser's address bar cannot be expected to send a key. */
    bool needs_key = !is_probe(call->route) && call->route->start != route_playground;
    if (needs_key && !has_key(call->service, http))
        return ask_for_key(call);
    if (http->is_surplus && !is_probe(call->route)) {
        fail_as(&error, ERROR_OVERLOADED, "too many connections are open (--max-connections)");
        error.code = "too_many_connections";
        return call_fail(call, &error);
    }
    if (http->body_too_large) {
        fail_as(&error, ERROR_INVALID, "the request body is larger than the limit of %d MiB", MAX_BODY_BYTES >> 20);
        return call_refuse(call, 413, &error);
    }
    int32_t refusal = call->route->admit ? call->route->admit(call, &error) : 0;
    if (refusal)
        return call_refuse(call, refusal, &error);
    if (!call->route->scope)
        return call->route->start(call);
    if (http->body_declined)
        return body_refuse(call);
    call->handler = start_with_body;
    return HTTP_OFFLOAD;
}

static struct call *call_of(struct server *server, struct http_exchange *exchange)
{
    struct call *call = exchange->state;
    if (!call->service)
        *call = (struct call){.service = &server->service, .http = exchange, .charge.budget = &server->budget};
    return call;
}

static bool keeps_body(void *server, struct http_exchange *exchange, size_t length)
{
    struct call *call = call_of(server, exchange);
    if (length > 0)
        return body_charge(call, length);
    const struct route *route = find_route(exchange->path);
    struct error refusal;
    return route && route->scope && allows_method(route, exchange->method) && has_key(call->service, exchange) &&
           !exchange->is_surplus && is_from_allowed_site(call->service, exchange, &refusal);
}

static enum http_next run_handler(void *server, struct http_exchange *exchange)
{
    struct call *call = call_of(server, exchange);
    if (!call->handler) {
        call->handler = dispatch;
        call->arrived = clock_seconds();
    }
    return call->handler(call);
}

static void release(void *context, struct http_exchange *exchange)
{
    struct server *server = context;
    struct call *call = exchange->state;
    if (call->handler)
        call_log_add(&server->log, call, is_probe(call->route));
    exchange->failure = call->failure.kind;
    call_drop_all_but_reply(call);
    charge_drop(&call->charge);
}

static bool check_reports(const struct server_options *options, const struct engine_info *engine, struct error *error)
{
    return !options->returns_routed_experts || reports_check_experts(engine, "--enable-return-routed-experts", error);
}

struct server *server_create(const struct server_options *options, struct engine *engine, struct error *error)
{
    if (!check_reports(options, engine_info(engine), error))
        return NULL;
    struct server *server = calloc(1, sizeof *server);
    if (!server) {
        fail_no_memory(error);
        return NULL;
    }
    server->service = (struct service){
        .options = options,
        .engine = engine,
        .fields = {.engine = engine_info(engine),
                   .model_name = options->model_name,
                   .other_names = options->other_names,
                   .base_name = options->base_name,
                   .returns_sampling_mask = options->returns_sampling_mask,
                   .returns_routed_experts = options->returns_routed_experts,
                   .schema_options = options->schema_options,
                   .processed_logprobs = options->processed_logprobs},
        .log = &server->log,
        .budget = &server->budget,
        .n_numbered = &server->n_numbered,
        .started = time(NULL),
    };
    server->log.writes_lines = options->logs_requests;
    budget_init(&server->budget, (int64_t)options->max_memory_mib << 20, options->max_live_choices);
    json_object_seed(0); /* before the workers can race to do it */
    const char *folder = options->generation_config_folder;
    struct field_context *fields = &server->service.fields;
    fields->chat = chat_model_create(fields->engine->tokenizer, options->chat_template_path,
                                     !options->allows_special_tokens, error);
    if (fields->chat)
        fields->chat->fixed_time = options->fixed_time;
    if (fields->chat && (!folder || fields_load_defaults(fields, folder, error)) &&
        (!options->generation_config || fields_set_defaults(fields, options->generation_config, error)) &&
        fields_override_defaults(fields, options->generation_overrides, error) &&
        fields_set_template_variables(fields, options->template_variables, error))
        return server;
    server_stop(server);
    return NULL;
}

const struct field_context *server_fields(const struct server *server)
{
    return &server->service.fields;
}

static struct http_handler handler_of(struct server *server)
{
    return (struct http_handler){
        .run = run_handler,
        .keeps_body = keeps_body,
        .release = release,
        .context = server,
        .state_size = sizeof(struct call),
    };
}

struct local_loop *server_start_local(struct server *server, struct error *error)
{
    return local_loop_start(handler_of(server), N_WORKERS, error);
}

bool server_listen(struct server *server, struct error *error)
{
    const struct server_options *options = server->service.options;
    struct http_options http = {
        .host = options->host,
        .port = options->port,
        .max_body = MAX_BODY_BYTES,
        .max_connections = options->max_connections,
        .timeout_seconds = options->client_timeout,
        .n_workers = N_WORKERS,
        .handler = handler_of(server),
        .tls = options->tls,
    };
    server->http = http_start(&http, error);
    if (!server->http)
        return false;
    if (options->keys.count == 0 && !http_is_on_loopback(server->http))
        log_warning("anyone who can reach %s can use this server: set --api-key or TOMBOLA_API_KEY", options->host);
    return true;
}

int32_t server_port(const struct server *server)
{
    return http_port(server->http);
}

void server_set_phase(struct server *server, enum server_phase phase)
{
    server->service.phase = phase;
}

bool server_is_idle(const struct server *server)
{
    return http_is_idle(server->http);
}

bool server_holds_memory(struct server *server)
{
    return budget_in_use(&server->budget) > 0;
}

void server_stop(struct server *server)
{
    if (server->http)
        http_stop(server->http);
    json_decref(server->service.fields.defaults);
    chat_model_free(server->service.fields.chat);
    budget_destroy(&server->budget);
    free(server);
}
