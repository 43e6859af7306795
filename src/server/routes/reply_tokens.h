/* What the routes that take a conversation share between the engine's events and their replies. */
#pragma once

#include "server/call/call.h"

enum { CALL_ID_SIZE = 48 };

/* Starts a parser that is freed with the call. */
bool reply_open(struct call *call, struct reply_parser *parser, struct error *error);

/* Finishes the parser at the choice's last event. */
void reply_read_event(const struct call *call, struct reply_parser *parser, const struct output_event *event);

/* Unique among all calls. */
void reply_name_call(const struct call *call, int32_t choice, int32_t call_index, char id[CALL_ID_SIZE]);
