#include "base/log.h"

#include <ctype.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum { MESSAGE_BYTES = 2048 };

static bool uses_json;

void log_use_json(void)
{
    uses_json = true;
}

/* Lines are built on the stack, so that "out of memory" can be logged. There is room for every byte to be escaped. */
struct line {
    char text[8 * MESSAGE_BYTES];
    size_t length;
};

PRINTF_LIKE(2) static void add(struct line *line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line->text + line->length, sizeof line->text - line->length, format, arguments);
    va_end(arguments);
    line->length = MIN(line->length + (size_t)MAX(length, 0), sizeof line->text - 1);
}

static void add_json_member(struct line *line, const char *name, const char *text)
{
    json_t *if_valid_utf8 = json_string(text);
    add(line, ",\"%s\":\"", name);
    for (; *text; text++) {
        if (iscntrl((unsigned char)*text) || *text == '"' || *text == '\\')
            add(line, "\\u%04x", (unsigned)*text);
        else
            add(line, "%c", if_valid_utf8 || isascii(*text) ? *text : '?');
    }
    add(line, "\"");
    json_decref(if_valid_utf8);
}

static void open_json(struct line *line, const char *level, const char *message)
{
    struct timespec now;
    struct tm utc;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    add(line, "{\"time\":\"%s.%03ldZ\"", date, now.tv_nsec / 1000000);
    add_json_member(line, "level", level ? level : "info");
    add_json_member(line, "message", message);
}

/* `level` is NULL for plain information. */
static void write_line(const char *level, const char *message, const struct log_field *fields, size_t n_fields)
{
    struct line line;
    line.length = 0;
    if (uses_json)
        open_json(&line, level, message);
    else
        add(&line, "tombola: %s%s%s", level ? level : "", level ? ": " : "", message);
    for (size_t i = 0; i < n_fields; i++) {
        if (!fields[i].text)
            add(&line, uses_json ? ",\"%s\":%.15g" : " %s=%.15g", fields[i].name, fields[i].number);
        else if (uses_json)
            add_json_member(&line, fields[i].name, fields[i].text);
        else
            add(&line, " %s=%s", fields[i].name, fields[i].text);
    }
    add(&line, "%s\n", uses_json ? "}" : "");
    fwrite(line.text, 1, line.length, stderr);
}

__attribute__((format(printf, 2, 0))) static void write_message(const char *level, const char *format,
                                                                va_list arguments)
{
    char message[MESSAGE_BYTES];
    vsnprintf(message, sizeof message, format, arguments);
    write_line(level, message, NULL, 0);
}

void log_info(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_message(NULL, format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_message("warning", format, arguments);
    va_end(arguments);
}

void log_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_message("error", format, arguments);
    va_end(arguments);
}

void log_record(const char *message, const struct log_field *fields, size_t n_fields)
{
    write_line(NULL, message, fields, n_fields);
}
