/* A fallible call returns false or NULL and fills a `struct error`. Only the server maps one to HTTP. */
#pragma once

#include "base/util.h"

enum error_kind {
    ERROR_NONE,
    ERROR_INVALID,        /* the input is wrong, and a retry cannot help */
    ERROR_CONTEXT_LENGTH, /* a prompt leaves no room */
    ERROR_NOT_FOUND,
    ERROR_OVERLOADED,
    ERROR_UNAVAILABLE, /* shutting down */
    ERROR_SYSTEM,      /* disk, network or device */
    ERROR_NO_MEMORY,   /* an allocation failed, on the host or on the device */
};

struct error {
    enum error_kind kind;
    const char *code;  /* a constant that names the cause more closely than `kind` does, or NULL */
    char param[64];    /* the request field at fault, or empty */
    char message[512]; /* one line; it may quote input or be cut short, so it need not be valid UTF-8 */
};

void error_fill(struct error *error, enum error_kind kind, const char *param, const char *format, ...) PRINTF_LIKE(4);
void error_prepend(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* The kind for a value of errno, from a call on a file. */
enum error_kind error_kind_of_errno(int cause);

/* These are all false, so that `return fail_as(...)` reads well. They are macros so that analysers see that too. */
#define fail_as(error, kind, ...) (error_fill(error, kind, NULL, __VA_ARGS__), error_reported())
#define fail_param(error, param, ...) (error_fill(error, ERROR_INVALID, param, __VA_ARGS__), error_reported())
#define fail_no_memory(error) fail_as(error, ERROR_NO_MEMORY, "out of memory")
/* Turns "message" into "context: message". */
#define fail_within(error, ...) (error_prepend(error, __VA_ARGS__), error_reported())

static inline bool error_reported(void)
{
    return false;
}
