/* What all calls share: the operator's options, the engine and the server's state. */
#pragma once

#include "engine/engine.h"
#include "server/fields/fields.h"
#include "server/http/api_keys.h"
#include "server/http/cors.h"
#include "server/http/tls.h"

/* Borrowed, with all that it points to, for the server's life. */
struct server_options {
    const char *host;
    int32_t port; /* 0 takes a free one */
    const char *model_name;
    struct name_list other_names;
    const char *base_name; /* NULL unless the model is an adapter */
    const char *metrics_prefix, *metrics_separator;
    int32_t stall_timeout; /* in seconds */
    bool logs_requests;
    bool reloads_weights, changes_adapters;
    bool processed_logprobs;                                  /* the default of `logprobs_mode` */
    struct schema_options schema_options;                     /* the defaults of `structured_outputs` */
    bool returns_sampling_mask, returns_routed_experts;       /* the defaults of those fields */
    struct json_t *generation_overrides, *template_variables; /* objects, or NULL */
    /* The folder whose generation_config.json supplies sampling defaults, or NULL for neutral ones. */
    const char *generation_config_folder;
    struct json_t *generation_config; /* instead: what its file would hold */
    const char *chat_template_path;   /* or NULL for the model's own template */
    bool allows_special_tokens;       /* in the text of messages */
    int64_t fixed_time;               /* Unix time for replies and templates, or 0 for the clock's */
    const int64_t *seed;              /* for the requests that give none, or NULL to draw theirs */
    int32_t max_connections;
    int32_t client_timeout;   /* in seconds */
    int32_t max_memory_mib;   /* for all requests together */
    int32_t max_live_choices; /* no fewer than a batch can hold */
    struct api_keys keys;
    struct site_list origins, hosts;
    const struct tls_identity *tls; /* or NULL */
};

enum server_phase {
    SERVER_SERVING,
    SERVER_LEAVING,  /* /health fails, and each reply closes its connection */
    SERVER_DRAINING, /* new requests to generate are refused too */
};

enum { STATUS_LIMIT = 600 };

/* The record of finished calls: a log line for each, and counts for /metrics. I/O thread only. */
struct call_log {
    bool writes_lines;
    int64_t n_by_status[STATUS_LIMIT];
};

/* Read-only while the server runs, but for the phase. */
struct service {
    const struct server_options *options;
    struct engine *engine;
    struct field_context fields;
    const struct call_log *log;
    struct memory_budget *budget;
    _Atomic uint64_t *n_numbered; /* requests to generate so far; counted only under a seed */
    _Atomic enum server_phase phase;
    int64_t started; /* Unix time */
};
