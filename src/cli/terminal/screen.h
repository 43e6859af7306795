/* Writes text that a model or a file chose. It is made harmless even on its way to a pipe, which often ends at a
 * terminal too. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "base/error.h"

/* Line breaks and tabs stay, and a carriage return is dropped. Other controls become their pictures, such as ␛, or
 * U+FFFD, as do bytes that are not UTF-8 and the characters that reorder a line. */
void screen_append_safely(struct buffer *shown, struct str text);

/* Set `file`, and zero the rest. */
struct screen {
    FILE *file;
    bool is_mid_line;
};

/* At once. Only a terminal dims. */
bool screen_write(struct screen *screen, struct str text, bool is_dim, struct error *error);
/* If one has been begun. */
bool screen_end_line(struct screen *screen, struct error *error);
