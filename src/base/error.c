#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void error_fill(struct error *error, enum error_kind kind, const char *param, const char *format, ...)
{
    /* Built aside, because an argument may be the old message. */
    struct error filled = {.kind = kind};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(filled.message, sizeof filled.message, format, arguments);
    va_end(arguments);
    snprintf(filled.param, sizeof filled.param, "%s", param ? param : "");
    *error = filled;
}

void error_prepend(struct error *error, const char *format, ...)
{
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    const char *code = error->code;
    error_fill(error, error->kind, error->param, "%s: %s", context, error->message);
    error->code = code;
}

enum error_kind error_kind_of_errno(int cause)
{
    if (cause == ENOENT)
        return ERROR_NOT_FOUND;
    return cause == ENOMEM ? ERROR_NO_MEMORY : ERROR_SYSTEM;
}
