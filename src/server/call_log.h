/* The record of finished calls: a log line for each, and counts for /metrics. I/O thread only. */
#pragma once

#include "server/call.h"

enum { STATUS_LIMIT = 600 };

struct call_log {
    bool writes_lines;
    int64_t n_by_status[STATUS_LIMIT];
};

/* A `routine` call, such as a health check, leaves no line unless it failed. */
void call_log_add(struct call_log *log, const struct call *call, bool routine);
