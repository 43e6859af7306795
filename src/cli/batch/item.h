/* A line of a batch file, read as a request. All of it follows from the line, its number and the batch's seed. */
#pragma once

#include "cli/batch/lines.h"
#include "server/http/handler.h"

struct item {
    int64_t place, number; /* as in `struct line` */
    uint64_t digest;       /* of its text */
    struct http_origin origin;
    struct buffer custom_id; /* as JSON, or empty */

    /* For a line that is a request. */
    const char *path; /* a constant */
    struct buffer body;
    struct buffer model; /* as JSON, or empty */

    struct error flaw; /* of kind ERROR_NONE, or else why it is none, with a code */
};

/* Fails only when memory runs out. Free the item either way. */
bool item_read(struct line line, int64_t seed, struct item *item, struct error *error);
void item_free(struct item *item);
