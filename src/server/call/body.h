/* A request's body, from its first byte until its fields are read, and what that is charged. */
#pragma once

#include "server/call/call.h"

/* On the I/O thread, as the body comes to `length` bytes. After false it holds nothing, and body_refuse is the reply.
 */
bool body_charge(struct call *call, size_t length);
enum http_next body_refuse(struct call *call);

/* On a worker: fills `call->fields` and runs the route's first handler. */
enum http_next body_read(struct call *call, enum field_scope scope, call_handler *start);
