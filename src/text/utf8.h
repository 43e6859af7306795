/* UTF-8 checks and repair. Repair follows Python's errors="replace": one U+FFFD for each longest run of bytes that
 * could have begun a character, and one for each byte that could not. */
#pragma once

#include "base/buffer.h"

#define UTF8_REPLACEMENT "\xef\xbf\xbd"

enum utf8_kind {
    UTF8_WHOLE,
    UTF8_INVALID,
    UTF8_UNFINISHED, /* the text ends where more bytes could complete a character */
};

struct utf8_char {
    enum utf8_kind kind;
    int32_t length;     /* 1 to 4 bytes */
    int32_t code_point; /* U+FFFD unless whole */
};

/* The character that starts at `at`, which is less than the length. */
struct utf8_char utf8_read(struct str text, size_t at);

/* The offset of the first byte that is not part of a whole character, or the length if there is none. */
size_t utf8_valid_length(struct str text);

static inline bool utf8_is_valid(struct str text)
{
    return utf8_valid_length(text) == text.length;
}

/* The code points that the text has once repaired. */
size_t utf8_count(struct str text);

void utf8_append_repaired(struct buffer *buffer, struct str text);
/* `code_point` is at most U+10FFFF and not a surrogate. */
void utf8_append_code_point(struct buffer *buffer, int32_t code_point);

static inline bool utf8_is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}
