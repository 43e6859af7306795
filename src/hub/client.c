#include "hub/client.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/json_input.h"
#include "base/log.h"
#include "hub/certificates.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_RETRIES = 5,
    MAX_BACK_OFF_SECONDS = 8,
    MAX_ASKED_WAIT_SECONDS = 900,
    CONNECT_SECONDS = 10,
    DEFAULT_SILENCE_SECONDS = 30,
    MAX_SILENCE_SECONDS = 3600,
    MAX_LISTING_BYTES = 16 << 20,
    MAX_LISTING_VALUES = 1 << 20,
    ORIGIN_SIZE = 320,
    VALUE_SIZE = 160,
};

struct hub_client {
    const char *repo;
    CURL *curl;
    struct buffer endpoint;           /* no slash at its end */
    char origin[ORIGIN_SIZE];         /* the endpoint's scheme, host and port */
    struct curl_slist *authorization; /* NULL without a token */
    bool is_token_refused;            /* and so no longer sent */
    bool retries;
    int64_t wait_seconds; /* before a retry, if the last exchange has settled that, or -1 */
    char failure[CURL_ERROR_SIZE];
};

/* Empty where the reply lacks the header. */
struct reply_headers {
    char commit[VALUE_SIZE], etag[VALUE_SIZE], linked_etag[VALUE_SIZE], linked_size[VALUE_SIZE];
    char length[VALUE_SIZE], range[VALUE_SIZE], error_code[VALUE_SIZE];
    char retry_after[VALUE_SIZE], rate_limit[VALUE_SIZE];
};

/* One request and the redirects that it leads to. */
struct exchange {
    CURL *curl;
    long status;
    char origin[ORIGIN_SIZE]; /* of the latest hop */
    struct reply_headers headers;

    hub_sink_fn *sink; /* NULL for HEAD */
    void *context;
    int64_t n_received;
    bool sink_failed;
    struct error *error;
};

const char *hub_setting(const char *name, const char *other_name)
{
    const char *value = getenv(name);
    if (other_name && !(value && *value))
        value = getenv(other_name);
    return value && *value ? value : NULL;
}

static bool read_origin(const char *url, char origin[ORIGIN_SIZE])
{
    CURLU *parsed = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool ok = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
              !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) && !curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
              (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0) &&
              snprintf(origin, ORIGIN_SIZE, "%s://%s:%s", scheme, host, port) < ORIGIN_SIZE;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return ok;
}

/* If the line is the named header, copies its value without quotes or a weak etag's mark. */
static void match_header(struct str line, const char *name, char value[VALUE_SIZE])
{
    size_t start = strlen(name), length = 0;
    if (line.length < start || strncasecmp(line.data, name, start) != 0)
        return;
    for (size_t i = start; i < line.length && length < VALUE_SIZE - 1; i++) {
        if (line.data[i] == '"' && length == 2 && memcmp(value, "W/", 2) == 0)
            length = 0;
        else if (line.data[i] != '"' && isgraph((unsigned char)line.data[i]))
            value[length++] = line.data[i];
    }
    value[length] = '\0';
}

/* What the hub says in a redirect outlives it: the store that it leads to has etags of its own. */
static size_t on_header(char *data, size_t size, size_t count, void *context)
{
    struct reply_headers *headers = context;
    struct str line = {data, size * count};
    if (line.length >= 5 && memcmp(data, "HTTP/", 5) == 0)
        headers->etag[0] = headers->length[0] = headers->range[0] = headers->error_code[0] = '\0';
    match_header(line, "x-repo-commit:", headers->commit);
    match_header(line, "x-linked-etag:", headers->linked_etag);
    match_header(line, "x-linked-size:", headers->linked_size);
    match_header(line, "x-error-code:", headers->error_code);
    match_header(line, "retry-after:", headers->retry_after);
    match_header(line, "ratelimit:", headers->rate_limit);
    match_header(line, "etag:", headers->etag);
    match_header(line, "content-length:", headers->length);
    match_header(line, "content-range:", headers->range);
    return line.length;
}

/* The number that the text starts with, or -1. */
static int64_t parse_count(const char *text)
{
    size_t n_digits = strspn(text, "0123456789");
    return n_digits > 0 && n_digits <= 18 ? strtoll(text, NULL, 10) : -1;
}

static size_t on_body(char *data, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    struct str bytes = {data, size * count};
    long status = 0;
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &status);
    if (!exchange->sink || (status != 200 && status != 206))
        return bytes.length;

    const char *range = exchange->headers.range;
    int64_t start = status == 200 ? 0 : parse_count(range + strspn(range, "bytes"));
    bool taken = start >= 0 ? exchange->sink(exchange->context, start + exchange->n_received, bytes, exchange->error)
                            : fail_as(exchange->error, ERROR_SYSTEM, "%s sent a bad Content-Range", exchange->origin);
    exchange->sink_failed = !taken;
    exchange->n_received += (int64_t)bytes.length;
    return taken ? bytes.length : 0;
}

static bool is_at_hub(const struct hub_client *client, const struct exchange *exchange)
{
    return strcasecmp(exchange->origin, client->origin) == 0;
}

static bool perform_hop(struct hub_client *client, const char *url, struct exchange *exchange)
{
    struct error *error = exchange->error;
    bool was_secure = strncmp(exchange->origin, "https:", 6) == 0;
    if (!read_origin(url, exchange->origin) || (was_secure && strncmp(exchange->origin, "https:", 6) != 0))
        return fail_as(error, ERROR_SYSTEM, "the hub redirects to an address that is not %s",
                       was_secure ? "HTTPS" : "HTTP or HTTPS");
    bool sends_token = is_at_hub(client, exchange) && !client->is_token_refused;
    if (curl_easy_setopt(client->curl, CURLOPT_URL, url) ||
        curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, sends_token ? client->authorization : NULL))
        return fail_no_memory(error);

    CURLcode code = curl_easy_perform(client->curl);
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    bool is_lasting = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    if (code != CURLE_OK && !exchange->sink_failed)
        fail_as(error, is_lasting ? ERROR_SYSTEM : ERROR_UNAVAILABLE, "the connection to %s failed: %s",
                exchange->origin, client->failure[0] ? client->failure : curl_easy_strerror(code));
    return code == CURLE_OK;
}

static bool append_escaped(struct buffer *url, CURL *curl, struct str segment)
{
    char *escaped = curl_easy_escape(curl, segment.data, (int)segment.length);
    if (escaped)
        buffer_printf(url, "/%s", escaped);
    curl_free(escaped);
    return escaped != NULL;
}

/* A file's name keeps its slashes, unlike a revision. */
static bool append_file_name(struct buffer *url, CURL *curl, const char *name)
{
    for (size_t length;; name += length + 1) {
        length = strcspn(name, "/");
        if (!append_escaped(url, curl, (struct str){name, length}))
            return false;
        if (!name[length])
            return true;
    }
}

/* Succeeds on any final status. With no name, it asks what the revision has. */
static bool follow_redirects(struct hub_client *client, const char *revision, const char *name, int64_t offset,
                             struct exchange *exchange)
{
    CURL *curl = exchange->curl = client->curl;
    const char *timeout = hub_setting(exchange->sink ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT", NULL);
    int64_t silence = timeout && parse_count(timeout) > 0 ? parse_count(timeout) : DEFAULT_SILENCE_SECONDS;
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", offset);
    struct buffer url = {0};
    buffer_printf(&url, name ? "%s/%s/resolve" : "%s/api/models/%s/revision", client->endpoint.data, client->repo);
    bool ok = (append_escaped(&url, curl, str_from(revision)) && (!name || append_file_name(&url, curl, name)) &&
               !url.failed && !curl_easy_setopt(curl, exchange->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L) &&
               !curl_easy_setopt(curl, CURLOPT_RANGE, offset > 0 ? range : NULL) &&
               !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)MIN(silence, MAX_SILENCE_SECONDS)) &&
               !curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange->headers) &&
               !curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange)) ||
              fail_no_memory(exchange->error);

    char *next = url.data;
    for (int n_hops = 0; ok && next; n_hops++) {
        if (n_hops > MAX_REDIRECTS)
            ok = fail_as(exchange->error, ERROR_SYSTEM, "the hub redirects more than %d times", MAX_REDIRECTS);
        ok = ok && perform_hop(client, next, exchange);
        if (!ok || curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next))
            next = NULL;
        if (next && !exchange->sink && exchange->headers.linked_etag[0] && exchange->headers.linked_size[0]) {
            exchange->status = 200; /* the redirect itself has told all */
            next = NULL;
        }
    }
    buffer_free(&url);
    return ok;
}

/* The hub's own header reads `"resolvers";r=0;t=55`: no request remains for 55 seconds, rounded down. */
static int64_t read_asked_wait(const struct exchange *exchange)
{
    const char *spent = exchange->status == 429 ? strstr(exchange->headers.rate_limit, ";r=0;t=") : NULL;
    int64_t seconds = spent ? parse_count(spent + strlen(";r=0;t=")) : -1;
    return seconds >= 0 ? seconds + 1 : parse_count(exchange->headers.retry_after);
}

/* The hub refuses an expired token even for a public model, so a refused request is made again without it. */
static bool perform(struct hub_client *client, const char *revision, const char *name, int64_t offset,
                    struct exchange *exchange)
{
    const struct exchange fresh = *exchange;
    bool ok = follow_redirects(client, revision, name, offset, exchange);
    if (ok && exchange->status == 401 && is_at_hub(client, exchange) && client->authorization &&
        !client->is_token_refused) {
        client->is_token_refused = true;
        *exchange = fresh;
        ok = follow_redirects(client, revision, name, offset, exchange);
        if (ok && exchange->status != 401)
            log_warning("the hub refuses the token, which may have expired; going on without it");
    }
    /* A transfer that broke is no sign of an overloaded hub, so its wait does not grow. */
    client->wait_seconds = !ok && exchange->sink ? exchange->n_received == 0 : read_asked_wait(exchange);
    return ok;
}

void hub_client_set_retrying(struct hub_client *client, bool retries)
{
    client->retries = retries;
}

bool hub_client_back_off(const struct hub_client *client, const char *name, int n_failures, struct error *error)
{
    if (!client->retries || error->kind != ERROR_UNAVAILABLE || n_failures > MAX_RETRIES)
        return false;
    int64_t seconds = client->wait_seconds;
    if (seconds < 0)
        seconds = MIN((1 << n_failures) / 2, MAX_BACK_OFF_SECONDS);
    if (seconds > MAX_ASKED_WAIT_SECONDS)
        return fail_as(error, ERROR_UNAVAILABLE, "%s, and asks us to wait %" PRId64 " s", error->message, seconds);
    log_warning("%s: %s; trying again in %" PRId64 " s", name, error->message, seconds);
    sleep((unsigned)seconds);
    return true;
}

static bool check_status(const struct hub_client *client, const char *revision, const struct exchange *exchange)
{
    struct error *error = exchange->error;
    const char *code = exchange->headers.error_code;
    const char *advice = client->authorization ? "check that HF_TOKEN is valid and has access" : "set HF_TOKEN";
    long status = exchange->status;
    if (status == 200 || status == 206)
        return true;
    if (strcmp(code, "GatedRepo") == 0)
        return fail_as(error, ERROR_INVALID, "the model is gated: accept its terms on its hub page, and %s", advice);
    if (strcmp(code, "RevisionNotFound") == 0)
        return fail_as(error, ERROR_NOT_FOUND, "the hub has no revision %s of it", revision);
    if (strcmp(code, "RepoNotFound") == 0 || (is_at_hub(client, exchange) && (status == 401 || status == 403)))
        return fail_as(error, ERROR_NOT_FOUND,
                       "there is no such folder, and the hub shows no such model (HTTP %ld); if it is private, %s",
                       status, advice);
    bool may_pass = status == 408 || status == 429 || status >= 500;
    return fail_as(error, may_pass ? ERROR_UNAVAILABLE : ERROR_SYSTEM, "%s answered HTTP %ld", exchange->origin,
                   status);
}

static bool read_description(const struct reply_headers *headers, struct hub_file *file, struct error *error)
{
    const char *etag = headers->linked_etag[0] ? headers->linked_etag : headers->etag;
    if (!hub_is_hash(headers->commit, HUB_COMMIT_LENGTH))
        return fail_as(error, ERROR_SYSTEM, "the reply for %s has no valid X-Repo-Commit: is HF_ENDPOINT a hub?",
                       file->name);
    if (!hub_is_hash(etag, HUB_SHA1_LENGTH) && !hub_is_hash(etag, HUB_SHA256_LENGTH))
        return fail_as(error, ERROR_SYSTEM, "the hub's ETag for %s is not a hash, so the file cannot be verified",
                       file->name);
    memcpy(file->commit, headers->commit, sizeof file->commit);
    memcpy(file->etag, etag, strlen(etag) + 1);
    file->size = parse_count(headers->linked_size[0] ? headers->linked_size : headers->length);
    file->exists = true;
    return true;
}

static bool describe_once(struct hub_client *client, const char *revision, struct hub_file *file, struct error *error)
{
    struct exchange exchange = {.error = error};
    if (!perform(client, revision, file->name, 0, &exchange))
        return false;
    /* Mirrors give no error code. */
    const char *code = exchange.headers.error_code;
    if (exchange.status == 404 && (!code[0] || strcmp(code, "EntryNotFound") == 0)) {
        file->is_never_there = code[0] && strcmp(exchange.headers.commit, revision) == 0;
        return true;
    }
    return check_status(client, revision, &exchange) && read_description(&exchange.headers, file, error);
}

bool hub_client_describe(struct hub_client *client, const char *revision, const char *name, struct hub_file *file,
                         struct error *error)
{
    *file = (struct hub_file){.name = name};
    for (int n_failures = 1; !describe_once(client, revision, file, error); n_failures++)
        if (!hub_client_back_off(client, name, n_failures, error))
            return false;
    return true;
}

static bool keep_listing(void *context, int64_t offset, struct str bytes, struct error *error)
{
    struct buffer *listing = context;
    (void)offset;
    if (listing->length + bytes.length > MAX_LISTING_BYTES)
        return fail_as(error, ERROR_SYSTEM, "the hub's list of files has more than %d MiB", MAX_LISTING_BYTES >> 20);
    buffer_append(listing, bytes.data, bytes.length);
    return !listing->failed || fail_no_memory(error);
}

static json_t *list_once(struct hub_client *client, const char *revision, struct error *error)
{
    struct buffer text = {0};
    struct exchange exchange = {.sink = keep_listing, .context = &text, .error = error};
    json_t *listing = NULL;
    if (perform(client, revision, NULL, 0, &exchange) && check_status(client, revision, &exchange) &&
        !(listing = json_input_parse(buffer_str(&text), MAX_LISTING_VALUES, error)))
        fail_within(error, "the hub's list of files");
    buffer_free(&text);
    return listing;
}

json_t *hub_client_list(struct hub_client *client, const char *revision, char commit[HUB_COMMIT_LENGTH + 1],
                        struct error *error)
{
    json_t *listing;
    for (int n_failures = 1; !(listing = list_once(client, revision, error)); n_failures++)
        if (!hub_client_back_off(client, "the list of files", n_failures, error))
            return NULL;
    const char *hash = json_to_str(json_member(listing, "sha")).data;
    const json_t *files = json_member(listing, "siblings");
    json_t *names = json_array();
    bool ok = (hub_is_hash(hash, HUB_COMMIT_LENGTH) && json_is_array(files)) ||
              fail_as(error, ERROR_SYSTEM, "the list of files has no valid sha or siblings: is HF_ENDPOINT a hub?");
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        json_t *name = json_member(json_array_get(files, i), "rfilename");
        ok = !name || json_array_append(names, name) == 0 || fail_no_memory(error);
    }
    if (ok && (names || fail_no_memory(error))) {
        memcpy(commit, hash, HUB_COMMIT_LENGTH + 1);
    } else {
        json_decref(names);
        names = NULL;
    }
    json_decref(listing);
    return names;
}

bool hub_client_get(struct hub_client *client, const struct hub_file *file, int64_t offset, hub_sink_fn *sink,
                    void *context, struct error *error)
{
    struct exchange exchange = {.sink = sink, .context = context, .error = error};
    return perform(client, file->commit, file->name, offset, &exchange) &&
           check_status(client, file->commit, &exchange);
}

static bool configure(struct hub_client *client)
{
    CURL *curl = client->curl;
    return curl && certificates_configure(curl) &&
           !curl_easy_setopt(curl, CURLOPT_USERAGENT, "tombola/" TOMBOLA_VERSION) &&
           !curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->failure) &&
           !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
           !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024) &&
           !curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
}

static bool set_token(struct hub_client *client, const char *token, struct error *error)
{
    for (const char *byte = token; *byte; byte++)
        if (!isgraph((unsigned char)*byte))
            return fail_as(error, ERROR_INVALID, "the hub token holds a space or a control character");
    struct buffer header = {0};
    buffer_printf(&header, "Authorization: Bearer %s", token);
    client->authorization = header.failed ? NULL : curl_slist_append(NULL, header.data);
    buffer_free(&header);
    return client->authorization || fail_no_memory(error);
}

static bool set_up(struct hub_client *client, const char *token, struct error *error)
{
    const char *setting = hub_setting("HF_ENDPOINT", NULL);
    struct str endpoint = str_from(setting ? setting : "https://huggingface.co");
    while (endpoint.length > 1 && endpoint.data[endpoint.length - 1] == '/')
        endpoint.length--;
    buffer_append(&client->endpoint, endpoint.data, endpoint.length);
    client->curl = curl_easy_init();
    if (client->endpoint.failed || !configure(client))
        return fail_as(error, ERROR_SYSTEM, "libcurl cannot be set up");
    if (!read_origin(client->endpoint.data, client->origin))
        return fail_as(error, ERROR_INVALID, "HF_ENDPOINT must be an http:// or https:// address");
    return !token[0] || set_token(client, token, error);
}

struct hub_client *hub_client_open(const char *repo, const char *token, struct error *error)
{
    struct hub_client *client = calloc(1, sizeof *client);
    if (!client || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        free(client);
        fail_no_memory(error);
        return NULL;
    }
    client->repo = repo;
    client->retries = true;
    if (set_up(client, token, error))
        return client;
    hub_client_close(client);
    return NULL;
}

void hub_client_close(struct hub_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    buffer_free(&client->endpoint);
    free(client);
    curl_global_cleanup();
}
