/* The HTTP front end. It runs on threads of its own. */
#pragma once

#include "server/call/service.h"
#include "server/http/local.h"

struct server;

struct server *server_create(const struct server_options *options, struct engine *engine, struct error *error);
/* The templates and defaults that it has loaded. */
const struct field_context *server_fields(const struct server *server);
/* Starts its threads. After a failure it must still be stopped. */
bool server_listen(struct server *server, struct error *error);
int32_t server_port(const struct server *server);
/* Instead of listening: takes calls from this process. Stop the loop before the server. */
struct local_loop *server_start_local(struct server *server, struct error *error);

void server_set_phase(struct server *server, enum server_phase phase);
/* No request is being received or answered. */
bool server_is_idle(const struct server *server);
/* Whether any request still holds memory, which it may for a moment after its reply. */
bool server_holds_memory(struct server *server);

/* Call it once the engine has halted, and so has failed its open requests. Gives those errors a moment to reach their
 * clients, closes every connection and frees the server. */
void server_stop(struct server *server);
