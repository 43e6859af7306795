#include "cli/terminal/endpoint.h"

#include <curl/curl.h>
#include <sys/random.h>

#include "hub/certificates.h"

enum { CONNECT_SECONDS = 10 };

static const double moment = 0.05;

static bool post_here(struct local_loop *loop, struct local_request request, struct receiver *receiver,
                      struct error *error)
{
    if (getrandom(&request.origin, sizeof request.origin, 0) != sizeof request.origin)
        return fail_as(error, ERROR_SYSTEM, "cannot draw a seed");
    struct local_call *call = local_call_start(loop, request, error);
    if (!call)
        return false;
    struct local_reply *reply = local_call_reply(call);
    bool ok = true;
    do {
        local_loop_run(loop, reply->is_done ? 0 : moment);
        receiver->status = reply->status;
        ok = reply->failure == ERROR_NO_MEMORY
                 ? fail_no_memory(error)
                 : receiver->take(receiver->context, reply->status, buffer_str(&reply->body), error);
        buffer_truncate(&reply->body, 0);
    } while (ok && !reply->is_done && !*receiver->is_interrupted);
    local_call_free(call);
    return ok;
}

struct transfer {
    CURL *curl;
    struct receiver *receiver;
    bool has_receiver_failed;
    struct error *error;
};

static void note_status(const struct transfer *transfer)
{
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    transfer->receiver->status = (int32_t)status;
}

static size_t on_body(char *data, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    struct receiver *receiver = transfer->receiver;
    note_status(transfer);
    struct str bytes = {data, size * count};
    transfer->has_receiver_failed = !receiver->take(receiver->context, receiver->status, bytes, transfer->error);
    return transfer->has_receiver_failed ? 0 : bytes.length;
}

/* libcurl calls it at least once a second. */
static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    const struct transfer *transfer = context;
    return *transfer->receiver->is_interrupted;
}

static void write_url(struct buffer *url, const char *base, const char *path)
{
    size_t length = strlen(base), n_version = strlen("/v1");
    while (length > 0 && base[length - 1] == '/')
        length--;
    if (length >= n_version && memcmp(base + length - n_version, "/v1", n_version) == 0)
        length -= n_version;
    buffer_printf(url, "%.*s%s", (int)length, base, path);
}

/* It follows no redirect, so the key goes to that address alone. */
static bool configure(struct transfer *transfer, const char *url, const char *key, struct str body)
{
    CURL *curl = transfer->curl;
    return certificates_configure(curl) && !curl_easy_setopt(curl, CURLOPT_URL, url) &&
           !(key && (curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) ||
                     curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key))) &&
           !curl_easy_setopt(curl, CURLOPT_USERAGENT, "tombola/" TOMBOLA_VERSION) &&
           !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
           !curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.length) &&
           !curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer) && !curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L) &&
           !curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress) &&
           !curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
}

static bool perform(struct transfer *transfer, struct curl_slist *headers)
{
    char failure[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(transfer->curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(transfer->curl, CURLOPT_ERRORBUFFER, failure);
    CURLcode code = curl_easy_perform(transfer->curl);
    curl_easy_setopt(transfer->curl, CURLOPT_ERRORBUFFER, NULL);
    note_status(transfer);
    if (transfer->has_receiver_failed)
        return false;
    return code == CURLE_OK || *transfer->receiver->is_interrupted ||
           fail_as(transfer->error, ERROR_UNAVAILABLE, "the connection to the server failed: %s",
                   failure[0] ? failure : curl_easy_strerror(code));
}

bool endpoint_post(const struct endpoint *endpoint, const char *path, struct str body, struct receiver *receiver,
                   struct error *error)
{
    if (endpoint->loop)
        return post_here(endpoint->loop, (struct local_request){.path = path, .body = body}, receiver, error);
    struct buffer url = {0};
    write_url(&url, endpoint->url, path);
    struct transfer transfer = {.curl = curl_easy_init(), .receiver = receiver, .error = error};
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    bool ok = transfer.curl && headers && !url.failed && configure(&transfer, url.data, endpoint->key, body)
                  ? perform(&transfer, headers)
                  : fail_as(error, ERROR_SYSTEM, "libcurl cannot be set up");
    curl_easy_cleanup(transfer.curl);
    curl_slist_free_all(headers);
    buffer_free(&url);
    return ok;
}
