/* The lines of a JSON Lines file as people save it: with a BOM, CRLF, blank lines or no last line break. It holds one
 * line at a time. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { LINES_CHUNK_BYTES = 16 << 10 };

/* One that is not blank. */
struct line {
    int64_t place;         /* from 1, as an editor counts */
    int64_t number;        /* from 1, among those that are not blank. 0 at the end of the file */
    struct str text;       /* without a BOM and the space around it; good until the next read */
    bool is_too_long;      /* `text` is then empty */
    struct str unfinished; /* if no line break follows: `text` and the space after it */
};

/* Set the first three, and zero the rest. */
struct lines {
    int fd;
    const char *name; /* for errors */
    size_t max_bytes; /* of a line's text */

    int64_t n_places, n_lines;
    struct buffer line;
    char chunk[LINES_CHUNK_BYTES];
    struct str unread; /* in the chunk */
    bool has_ended;
};

bool lines_next(struct lines *lines, struct line *line, struct error *error);
/* False if a pipe's writer has sent nothing more, even after that long. */
bool lines_have_more(const struct lines *lines, int milliseconds);
/* Reads to the end, and goes back to the start. Only for a regular file. */
bool lines_count(struct lines *lines, int64_t *count, struct error *error);
/* Leaves the file open. */
void lines_free(struct lines *lines);

/* Without a BOM and the space before it. */
struct str line_skip_start(struct str text);
