#include "text/utf8.h"

struct utf8_char utf8_read(struct str text, size_t at)
{
    const uint8_t *bytes = (const uint8_t *)text.data + at;
    uint8_t lead = bytes[0];
    if (lead < 0x80)
        return (struct utf8_char){UTF8_WHOLE, 1, lead};
    if (lead < 0xc2 || lead > 0xf4)
        return (struct utf8_char){UTF8_INVALID, 1, 0xfffd};

    /* The range of the second byte rules out overlong forms, surrogates and whatever lies past U+10FFFF. */
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    int32_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    int32_t code_point = lead & (0x7f >> length);
    for (int32_t i = 1; i < length; i++) {
        if (at + i == text.length)
            return (struct utf8_char){UTF8_UNFINISHED, i, 0xfffd};
        if (bytes[i] < low || bytes[i] > high)
            return (struct utf8_char){UTF8_INVALID, i, 0xfffd};
        code_point = code_point << 6 | (bytes[i] & 0x3f);
        low = 0x80;
        high = 0xbf;
    }
    return (struct utf8_char){UTF8_WHOLE, length, code_point};
}

size_t utf8_valid_length(struct str text)
{
    size_t at = 0;
    while (at < text.length) {
        if ((uint8_t)text.data[at] < 0x80) {
            at++;
            continue;
        }
        struct utf8_char next = utf8_read(text, at);
        if (next.kind != UTF8_WHOLE)
            break;
        at += next.length;
    }
    return at;
}

size_t utf8_count(struct str text)
{
    size_t count = 0;
    for (size_t at = 0; at < text.length; at += utf8_read(text, at).length)
        count++;
    return count;
}

void utf8_append_repaired(struct buffer *buffer, struct str text)
{
    while (text.length > 0) {
        size_t n_taken = utf8_valid_length(text);
        buffer_append(buffer, text.data, n_taken);
        if (n_taken < text.length) {
            buffer_append_text(buffer, UTF8_REPLACEMENT);
            n_taken += utf8_read(text, n_taken).length;
        }
        text = (struct str){text.data + n_taken, text.length - n_taken};
    }
}

void utf8_append_code_point(struct buffer *buffer, int32_t code_point)
{
    static const uint8_t lead_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
    int32_t n_more = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    uint8_t bytes[4] = {lead_bits[n_more] | code_point >> (6 * n_more)};
    for (int32_t i = 1; i <= n_more; i++)
        bytes[i] = 0x80 | (code_point >> (6 * (n_more - i)) & 0x3f);
    buffer_append(buffer, bytes, n_more + 1);
}
