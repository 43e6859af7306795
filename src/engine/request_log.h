/* The engine's side of a request. */
#pragma once

#include "engine/request.h"

void request_retain(struct request *request);
void request_release(struct request *request);

/* Memory that lives as long as the request, for what readers will see. Not for the front end after it has submitted. */
struct arena *request_output_arena(struct request *request);

/* What an event costs: itself, and what the choice and the reader keep for it. */
int64_t request_event_bytes(int32_t n_top, size_t text_length);
/* Says how much of the request's charge is for events. */
void request_reserve_log(struct request *request, int64_t n_bytes);

/* Copies the event, with its text and alternatives, to the end of the log. False when memory runs out; if it is the
 * budget that has, the request has failed with that error. */
bool request_append(struct request *request, const struct output_event *event);

/* Ends the request with an error, unless it has ended. */
void request_fail(struct request *request, const struct error *error);
/* Takes no lock. */
bool request_has_failed(const struct request *request);
