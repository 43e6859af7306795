/* The string formats that are enforced. */
#pragma once

#include "base/buffer.h"

struct format {
    const char *name;
    const char *regex;                   /* or NULL, for one that takes a loop to write */
    void (*write)(struct buffer *regex); /* that loop */
    int32_t max_length;                  /* or 0 */
};

/* NULL for a format that is only an annotation. */
const struct format *format_find(struct str name);
