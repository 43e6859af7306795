/* NFC, NFD, NFKC and NFKD in linear time. utf8proc supplies the character data; its own normalizer is quadratic in a
 * run of combining marks. */
#pragma once

#include "base/buffer.h"

struct unicode_form {
    bool compose, compatible;
};

/* Appends the normal form of valid UTF-8 to `normal`, which is marked as failed if memory runs out. Unless `marks` is
 * NULL, it has a 0 or 1 for each byte, and `normal_marks` gets the same for the result. */
void unicode_form_apply(struct unicode_form form, struct str text, const char *marks, struct buffer *normal,
                        struct buffer *normal_marks);
