/* A loaded model with the server's routes before it, for every command that runs one. */
#pragma once

#include "cli/locate.h"

enum { LARGEST_DEFAULT_BATCH = 256 };

struct session {
    const struct server_options *options;
    struct engine *engine;
    struct server *server; /* not yet listening */
};

struct session_user {
    /* The session ends when this returns. */
    bool (*run)(const struct session *session, void *context, struct error *error);
    void *context;
    bool is_service; /* signals are as shutdown.h says; `run` begins under the start-up watchdog */
};

bool session_run(struct options *options, struct session_user user, struct error *error);

/* Two of its steps. The second completes `options->backend`. */
struct tokenizer *session_load_tokenizer(const struct options *options, const struct located *located,
                                         struct error *error);
struct backend *session_open_backend(struct options *options, const struct located *located,
                                     const struct model_config *config, struct error *error);
