#include "cli/batch/lines.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define BOM "\xef\xbb\xbf"

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static bool starts_with(struct str text, const char *start)
{
    return text.length >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

static struct str skip(struct str text, size_t n_bytes)
{
    return (struct str){text.data + n_bytes, text.length - n_bytes};
}

/* Any line may have a BOM, since files get joined. */
struct str line_skip_start(struct str text)
{
    if (starts_with(text, BOM))
        text = skip(text, strlen(BOM));
    while (text.length > 0 && is_space(text.data[0]))
        text = skip(text, 1);
    return text;
}

static struct str trim_end(struct str text)
{
    while (text.length > 0 && is_space(text.data[text.length - 1]))
        text.length--;
    return text;
}

static bool fail_reading(const struct lines *lines, struct error *error)
{
    int cause = errno;
    return fail_as(error, error_kind_of_errno(cause), "cannot read %s: %s", lines->name, strerror(cause));
}

static bool refill(struct lines *lines, struct error *error)
{
    ssize_t length = read(lines->fd, lines->chunk, sizeof lines->chunk);
    if (length < 0)
        return fail_reading(lines, error);
    lines->unread = (struct str){lines->chunk, (size_t)length};
    lines->has_ended = length == 0;
    return true;
}

/* Gathers up to the next line break, or the end. What is past the limit is dropped. */
static bool gather(struct lines *lines, bool *has_dropped_text, struct error *error)
{
    struct buffer *line = &lines->line;
    buffer_truncate(line, 0);
    *has_dropped_text = false;
    for (;;) {
        if (lines->unread.length == 0 && !refill(lines, error))
            return false;
        const char *end = memchr(lines->unread.data, '\n', lines->unread.length);
        struct str piece = {lines->unread.data, end ? (size_t)(end - lines->unread.data) : lines->unread.length};
        size_t n_kept = MIN(piece.length, lines->max_bytes + strlen(BOM) - line->length);
        buffer_append(line, piece.data, n_kept);
        *has_dropped_text |= trim_end(skip(piece, n_kept)).length > 0;
        lines->unread = skip(lines->unread, piece.length + (end != NULL));
        if (end || lines->has_ended)
            return !line->failed || fail_no_memory(error);
    }
}

/* Each of its lines would otherwise be a bad one. */
static bool check_encoding(const struct lines *lines, struct error *error)
{
    struct str start = buffer_str(&lines->line);
    if (starts_with(start, "\xff\xfe") || starts_with(start, "\xfe\xff"))
        return fail_as(error, ERROR_INVALID, "%s is UTF-16, and must be UTF-8", lines->name);
    return !starts_with(start, "\x1f\x8b") ||
           fail_as(error, ERROR_INVALID, "%s is compressed with gzip: unpack it first", lines->name);
}

bool lines_next(struct lines *lines, struct line *line, struct error *error)
{
    *line = (struct line){0};
    while (!lines->has_ended) {
        bool has_dropped_text;
        if (!gather(lines, &has_dropped_text, error) || (++lines->n_places == 1 && !check_encoding(lines, error)))
            return false;
        struct str rest = line_skip_start(buffer_str(&lines->line)), text = trim_end(rest);
        if (text.length == 0 && !has_dropped_text)
            continue;
        line->place = lines->n_places;
        line->number = ++lines->n_lines;
        line->is_too_long = has_dropped_text || text.length > lines->max_bytes;
        line->text = line->is_too_long ? str_from("") : text;
        line->unfinished = lines->has_ended ? rest : str_from("");
        break;
    }
    return true;
}

bool lines_have_more(const struct lines *lines, int milliseconds)
{
    struct str unread = line_skip_start(lines->unread);
    return lines->has_ended || (unread.length > 0 && memchr(unread.data, '\n', unread.length)) ||
           poll(&(struct pollfd){.fd = lines->fd, .events = POLLIN}, 1, milliseconds) > 0;
}

bool lines_count(struct lines *lines, int64_t *count, struct error *error)
{
    off_t start = lseek(lines->fd, 0, SEEK_CUR);
    for (struct line line = {.number = 1}; line.number > 0;)
        if (!lines_next(lines, &line, error))
            return false;
    *count = lines->n_lines;
    lines->n_places = lines->n_lines = 0;
    lines->has_ended = false;
    return lseek(lines->fd, start, SEEK_SET) >= 0 || fail_reading(lines, error);
}

void lines_free(struct lines *lines)
{
    buffer_free(&lines->line);
}
