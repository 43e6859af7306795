/* The open exchanges, as the event loop sees them. A handler sees handler.h. */
#pragma once

#include <stdatomic.h>

#include "server/http/connection.h"
#include "server/http/handler.h"
#include "server/http/workers.h"

struct exchange_set {
    struct http_handler handler;
    size_t max_body;
    bool uses_tls, is_on_loopback;
    struct connection_set *connections;
    struct workers *workers;

    atomic_int count;
    bool closing;    /* every exchange is to be broken off */
    bool progressed; /* set whenever libmicrohttpd passes on a byte; the loop clears it */
};

/* libmicrohttpd's callbacks, whose context is the set. */
enum MHD_Result exchange_on_request(void *context, struct MHD_Connection *handle, const char *path, const char *method,
                                    const char *version, const char *data, size_t *length, void **slot);
void exchange_on_end(void *context, struct MHD_Connection *handle, void **slot, enum MHD_RequestTerminationCode cause);
