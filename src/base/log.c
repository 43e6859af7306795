#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <utf8proc.h>

#include "base/log_queue.h"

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

/* Whether a character could end the line, drive a terminal, or reorder or hide the text around it. */
static bool is_unsafe(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

static void add_escape(struct line *line, int32_t character)
{
    unsigned beyond = (unsigned)character - 0x10000;
    if (character == '\n')
        add(line, "\\n");
    else if (character < 0x10000)
        add(line, "\\u%04x", (unsigned)character);
    else
        add(line, "\\u%04x\\u%04x", 0xd800 + (beyond >> 10), 0xdc00 + (beyond & 0x3ff));
}

/* With JSON's escapes in either format. A byte that is not UTF-8 becomes a question mark. */
static void add_text(struct line *line, const char *text, bool in_quotes)
{
    for (const char *end = text + strlen(text); text < end;) {
        int32_t character;
        int length = (int)utf8proc_iterate((const uint8_t *)text, end - text, &character);
        if (length < 0)
            add(line, "?");
        else if (is_unsafe(character))
            add_escape(line, character);
        else
            add(line, "%s%.*s", in_quotes && strchr("\"\\", *text) ? "\\" : "", length, text);
        text += MAX(length, 1);
    }
}

static void add_value(struct line *line, const char *text)
{
    bool in_quotes = uses_json || text[0] == '"' || strchr(text, ' ');
    add(line, "%s", in_quotes ? "\"" : "");
    add_text(line, text, in_quotes);
    add(line, "%s", in_quotes ? "\"" : "");
}

static void add_field(struct line *line, struct log_field field)
{
    add(line, uses_json ? ",\"%s\":" : " %s=", field.name);
    if (field.text)
        add_value(line, field.text);
    else
        add(line, "%.15g", field.number);
}

static void open_json(struct line *line, const char *level, const char *message)
{
    struct timespec now;
    struct tm utc;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    add(line, "{\"time\":\"%s.%03ldZ\"", date, now.tv_nsec / 1000000);
    add_field(line, (struct log_field){"level", .text = level ? level : "info"});
    add_field(line, (struct log_field){"message", .text = message});
}

static void open_text(struct line *line, const char *level, const char *message)
{
    add(line, "tombola: %s%s", level ? level : "", level ? ": " : "");
    add_text(line, message, false);
}

/* `level` is NULL for plain information. */
static void write_line(const char *level, const char *message, const struct log_field *fields, size_t n_fields)
{
    struct line line;
    line.length = 0;
    if (uses_json)
        open_json(&line, level, message);
    else
        open_text(&line, level, message);
    for (size_t i = 0; i < n_fields; i++)
        add_field(&line, fields[i]);
    add(&line, "%s\n", uses_json ? "}" : "");
    log_queue_add((struct str){line.text, line.length});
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
