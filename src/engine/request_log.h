/* The engine's side of a request. */
#pragma once

#include "engine/request.h"

void request_retain(struct request *request);
void request_release(struct request *request);

/* Memory that lives as long as the request, for what readers will see. Not for the front end after it has submitted. */
struct arena *request_output_arena(struct request *request);

/* Copies the event, with its text and alternatives, to the end of the log. False when memory runs out. */
bool request_append(struct request *request, const struct output_event *event);

/* Ends the request with an error, unless it has ended. */
void request_fail(struct request *request, const struct error *error);
/* Takes no lock. */
bool request_has_failed(const struct request *request);
