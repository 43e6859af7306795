/* Where a conversation's requests go: the model in this process, or a server. */
#pragma once

#include <signal.h>

#include "server/http/local.h"

struct receiver {
    bool (*take)(void *context, int32_t status, struct str bytes, struct error *error);
    void *context;
    const volatile sig_atomic_t *is_interrupted; /* ends the call, which is no failure */
    int32_t status;                              /* once the call has ended */
};

/* One of the first two is set. */
struct endpoint {
    struct local_loop *loop;
    const char *url; /* with or without /v1 */
    const char *key; /* for that server, or NULL */
};

/* `path` starts with /v1/. */
bool endpoint_post(const struct endpoint *endpoint, const char *path, struct str body, struct receiver *receiver,
                   struct error *error);
