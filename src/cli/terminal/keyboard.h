/* What the user types or pipes in, and all of libedit. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct keyboard;

/* For a standard input that is a terminal. It echoes on standard error, so that the output can go to a file. */
struct keyboard *keyboard_open(struct error *error);
/* Takes NULL. */
void keyboard_close(struct keyboard *keyboard);

/* Replaces `text` with the next entry that is not empty, or with nothing after Ctrl-D. A line that ends in a backslash
 * goes on in the next, and Ctrl-C starts the entry again. */
bool keyboard_read(struct keyboard *keyboard, struct buffer *text, struct error *error);

/* Appends all of standard input, without a BOM, the CR of CRLF, and line breaks at the end. */
bool keyboard_read_pipe(size_t max_bytes, struct buffer *text, struct error *error);
