/* tombola serve: listens until a signal comes. The main thread only starts and stops the others. */
#include <stdio.h>

#include "base/log.h"
#include "base/log_queue.h"
#include "cli/command.h"
#include "cli/session.h"

static void announce(const struct server_options *options, int32_t port)
{
    const char *host = options->host;
    char url[320];
    bool is_ipv6 = strchr(host, ':') != NULL;
    snprintf(url, sizeof url, "%s://%s%s%s:%d", options->tls ? "https" : "http", is_ipv6 ? "[" : "", host,
             is_ipv6 ? "]" : "", port);
    log_info("listening on %s", url);
    log_info("try: curl %s/v1/completions%s -d '{\"prompt\": \"Once upon a time\", \"max_tokens\": 40}'", url,
             options->keys.count > 0 ? " -H \"Authorization: Bearer $TOMBOLA_API_KEY\"" : "");
}

static bool listen_until_stopped(const struct session *session, void *drain, struct error *error)
{
    if (!server_listen(session->server, error))
        return false;
    shutdown_unwatch();
    announce(session->options, server_port(session->server));
    shutdown_await(session->server, drain);
    return true;
}

static bool serve(struct options *options, struct error *error)
{
    if (!log_queue_start(error))
        return false;
    struct tls_identity identity = {0};
    options->server.tls = options->key_path ? &identity : NULL;
    struct session_user user = {.run = listen_until_stopped, .context = &options->drain, .is_service = true};
    bool served =
        (!options->key_path || tls_identity_load(&identity, options->certificate_path, options->key_path, error)) &&
        session_run(options, user, error);
    options->server.tls = NULL;
    tls_identity_free(&identity);
    return served;
}

const struct command serve_command = {
    .name = "serve",
    .operands = "MODEL",
    .summary = "Serves a Hugging Face model over an OpenAI-style API.",
    .run = serve,
};
