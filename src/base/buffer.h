/* Growable bytes. A zeroed buffer is empty. After a failed allocation it ignores appends, so a writer checks `failed`
 * once, at the end. */
#pragma once

#include "base/util.h"

struct buffer {
    char *data; /* once allocated, followed by a NUL that `length` does not count */
    size_t length;
    size_t capacity;
    bool failed;
};

/* Makes room for `extra` more bytes. */
bool buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_append(struct buffer *buffer, const void *bytes, size_t length);
void buffer_append_byte(struct buffer *buffer, char byte);
void buffer_append_text(struct buffer *buffer, const char *terminated);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
/* Keeps the first `length` bytes, and the allocation. */
void buffer_truncate(struct buffer *buffer, size_t length);
void buffer_free(struct buffer *buffer);

static inline struct str buffer_str(const struct buffer *buffer)
{
    struct str text = {buffer->data ? buffer->data : "", buffer->length};
    return text;
}
