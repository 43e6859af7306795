/* Whole lines on standard error, from any thread. Any text may be logged: what is unsafe in it is escaped here. */
#pragma once

#include "base/util.h"

/* Makes each line a JSON object. Call it before any thread starts. */
void log_use_json(void);

void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);

struct log_field {
    const char *name;
    const char *text; /* or NULL for a number */
    double number;
};

/* The fields follow the message as name=value, or become members of the JSON object. */
void log_record(const char *message, const struct log_field *fields, size_t n_fields);
