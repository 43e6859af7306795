/* The HTTP front end. It runs on threads of its own. */
#pragma once

#include "engine/engine.h"
#include "server/http/api_keys.h"
#include "server/http/cors.h"

/* Borrowed, with all that it points to, for the server's life. */
struct server_options {
    const char *host;
    int32_t port; /* 0 takes a free one */
    const char *model_name;
    const char *metrics_prefix, *metrics_separator;
    int32_t stall_timeout; /* in seconds */
    bool logs_requests;
    bool reloads_weights;
    bool processed_logprobs; /* the default of `logprobs_mode` */
    /* The folder whose generation_config.json supplies sampling defaults, or NULL for neutral ones. */
    const char *generation_config_folder;
    const char *chat_template_path; /* or NULL for the model's own template */
    bool allows_special_tokens;     /* in the text of messages */
    int32_t max_connections;
    int32_t client_timeout;   /* in seconds */
    int32_t max_memory_mib;   /* for all requests together */
    int32_t max_live_choices; /* no fewer than a batch can hold */
    struct api_keys keys;
    struct origins origins;
    const struct tls_identity *tls; /* or NULL */
};

struct server;

struct server *server_start(const struct server_options *options, struct engine *engine, struct error *error);
int32_t server_port(const struct server *server);

enum server_phase {
    SERVER_SERVING,
    SERVER_LEAVING,  /* /health fails, and each reply closes its connection */
    SERVER_DRAINING, /* new requests to generate are refused too */
};

void server_set_phase(struct server *server, enum server_phase phase);
/* No request is being received or answered. */
bool server_is_idle(const struct server *server);

/* Call it once the engine has halted, and so has failed its open requests. Gives those errors a moment to reach their
 * clients, closes every connection and frees the server. */
void server_stop(struct server *server);
