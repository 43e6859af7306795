/* A string is a slice. One that has been built by appending lies in a block, which keeps a mark for each byte:
 *
 *     bytes       <|user|>Hello<|end|>........
 *     untrusted   00000000111110000000........
 *                 start               used    capacity
 *
 * Appending writes in place if the string ends at `used` and there is room, and otherwise copies it to a new block.
 * Bytes before `used` never change, so other slices of the block are safe. */
#include "text/template/strings.h"

#include <utf8proc.h>

#include "text/utf8.h"

/* Of a string that has a block. */
static bool *marks_of(struct value string)
{
    return string.block->untrusted + (string.text.data - (const char *)string.block->start);
}

bool tpl_is_untrusted_at(struct value string, size_t at)
{
    return string.block ? marks_of(string)[at] : string.untrusted;
}

/* The first offset from `at` on whose mark is `untrusted`, or the length. */
static size_t find_mark(struct value string, size_t at, bool untrusted)
{
    if (!string.block)
        return string.untrusted == untrusted ? at : string.text.length;
    const bool *marks = marks_of(string), *found = memchr(marks + at, untrusted, string.text.length - at);
    return found ? (size_t)(found - marks) : string.text.length;
}

size_t tpl_untrusted_ranges(struct value string, struct byte_range *ranges)
{
    size_t count = 0;
    for (size_t start, end = 0; (start = find_mark(string, end, true)) < string.text.length; count++) {
        end = find_mark(string, start, false);
        if (ranges)
            ranges[count] = (struct byte_range){start, end};
    }
    return count;
}

static void fill(struct run *run, struct block *block, struct value piece)
{
    size_t length = piece.text.length;
    tpl_spend_bytes(run, length / 4);
    memcpy((char *)block->start + block->used, piece.text.data, length);
    if (piece.block)
        memcpy(block->untrusted + block->used, marks_of(piece), length);
    else
        memset(block->untrusted + block->used, piece.untrusted, length);
    block->used += length;
}

static void append_copy(struct run *run, struct value *string, struct value piece)
{
    size_t length = string->text.length + piece.text.length;
    if (length > TPL_MAX_TEXT)
        tpl_fail(run, "the template makes a text of more than %d MiB", TPL_MAX_TEXT >> 20);
    struct block *block = string->block;
    if (!block || string->text.data + string->text.length != (char *)block->start + block->used ||
        piece.text.length > block->capacity - block->used) {
        /* Only a string that has grown before is likely to go on growing. */
        size_t capacity = MIN(length + (block ? string->text.length : 0) + 32, TPL_MAX_TEXT);
        block = tpl_alloc(run, 1, sizeof *block + 2 * capacity);
        *block = (struct block){.start = block + 1, .capacity = capacity, .untrusted = (bool *)(block + 1) + capacity};
        fill(run, block, *string);
        string->text.data = block->start;
        string->block = block;
    }
    fill(run, block, piece);
    string->text.length = length;
}

void tpl_append(struct run *run, struct value *string, struct value piece)
{
    piece.markup = string->markup;
    if (string->text.length == 0)
        *string = piece;
    else if (piece.text.length > 0)
        append_copy(run, string, piece);
}

void tpl_append_literal(struct run *run, struct value *string, const char *terminated)
{
    tpl_append(run, string, tpl_literal(terminated));
}

void tpl_append_bytes(struct run *run, struct value *string, struct str bytes, bool untrusted)
{
    append_copy(run, string, tpl_string(bytes, untrusted));
}

void tpl_append_code_point(struct run *run, struct value *string, int32_t code_point, bool untrusted)
{
    utf8proc_uint8_t bytes[4];
    size_t length = (size_t)utf8proc_encode_char(code_point, bytes);
    tpl_append_bytes(run, string, (struct str){(const char *)bytes, length}, untrusted);
}

struct value tpl_repeat(struct run *run, struct value string, int64_t times)
{
    struct value result = tpl_substring(string, 0, 0);
    for (; times > 0 && string.text.length > 0; times /= 2) {
        if (times % 2)
            tpl_append(run, &result, string);
        if (times > 1)
            tpl_append(run, &string, string);
    }
    return result;
}

size_t tpl_next_char(struct str text, size_t at)
{
    do
        at++;
    while (at < text.length && utf8_is_continuation(text.data[at]));
    return at;
}

size_t tpl_previous_char(struct str text, size_t at)
{
    do
        at--;
    while (at > 0 && utf8_is_continuation(text.data[at]));
    return at;
}

size_t tpl_offset(struct run *run, struct str text, int64_t index)
{
    size_t origin = index < 0 ? text.length : 0, at = origin;
    for (; index > 0 && at < text.length; index--)
        at = tpl_next_char(text, at);
    for (; index < 0 && at > 0; index++)
        at = tpl_previous_char(text, at);
    tpl_spend_bytes(run, MAX(at, origin) - MIN(at, origin));
    return at;
}

size_t tpl_find(struct run *run, struct str text, struct str needle, size_t from)
{
    if (needle.length > text.length - from)
        return TPL_NOT_FOUND;
    const char *found = memmem(text.data + from, text.length - from, needle.data, needle.length);
    size_t at = found ? (size_t)(found - text.data) : text.length;
    tpl_spend_bytes(run, at - from + needle.length);
    return found ? at : TPL_NOT_FOUND;
}

size_t tpl_find_last(struct run *run, struct str text, struct str needle)
{
    if (needle.length == 0)
        return text.length;
    for (size_t end = text.length; end >= needle.length; end--) {
        bool possible = text.data[end - 1] == needle.data[needle.length - 1];
        if (possible || end % TPL_BYTES_PER_STEP == 0)
            tpl_spend_bytes(run, possible ? needle.length : 0);
        if (possible && memcmp(text.data + end - needle.length, needle.data, needle.length) == 0)
            return end - needle.length;
    }
    return TPL_NOT_FOUND;
}

bool tpl_is_space(int32_t code_point)
{
    if (code_point < 0x80)
        return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x1c && code_point <= ' ');
    utf8proc_category_t category = utf8proc_category(code_point);
    return code_point == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

size_t tpl_skip_space(struct str text, size_t at)
{
    while (at < text.length && tpl_is_space(utf8_read(text, at).code_point))
        at = tpl_next_char(text, at);
    return at;
}

/* Drops characters from one side for as long as their being among `chars` equals `among`. */
static struct value drop_while(struct run *run, struct value string, struct value chars, bool among, enum side side)
{
    while (string.text.length > 0) {
        size_t length = string.text.length, at = side == SIDE_LEFT ? 0 : tpl_previous_char(string.text, length);
        struct utf8_char edge = utf8_read(string.text, at);
        struct str bytes = {string.text.data + at, (size_t)edge.length};
        tpl_spend(run, 1);
        if (among != (tpl_is_given(chars) ? tpl_find(run, chars.text, bytes, 0) != TPL_NOT_FOUND
                                          : tpl_is_space(edge.code_point)))
            break;
        string = side == SIDE_LEFT ? tpl_substring(string, bytes.length, length) : tpl_substring(string, 0, at);
    }
    return string;
}

struct value tpl_strip(struct run *run, struct value string, struct value chars, enum side side)
{
    if (tpl_is_given(chars))
        tpl_need_string(run, chars);
    if (side & SIDE_LEFT)
        string = drop_while(run, string, chars, true, SIDE_LEFT);
    return side & SIDE_RIGHT ? drop_while(run, string, chars, true, SIDE_RIGHT) : string;
}

/* Moves the part nearest to one side from `rest` to `parts`. False where no separator is left. */
static bool split_once(struct run *run, struct value *rest, struct value separator, enum side from, struct value *parts)
{
    size_t length = rest->text.length, start, end;
    if (tpl_is_given(separator)) {
        start = from == SIDE_LEFT ? tpl_find(run, rest->text, separator.text, 0)
                                  : tpl_find_last(run, rest->text, separator.text);
        if (start == TPL_NOT_FOUND)
            return false;
        end = start + separator.text.length;
    } else {
        size_t beyond = drop_while(run, *rest, separator, false, from).text.length;
        if (beyond == 0)
            return false;
        start = end = from == SIDE_LEFT ? length - beyond : beyond;
    }
    struct value left = tpl_substring(*rest, 0, start), right = tpl_substring(*rest, end, length);
    tpl_push(run, parts, from == SIDE_LEFT ? left : right);
    *rest = from == SIDE_LEFT ? right : left;
    return true;
}

struct value tpl_split(struct run *run, struct value string, struct value separator, int64_t limit, enum side from)
{
    bool by_space = !tpl_is_given(separator);
    if (!by_space && tpl_need_string(run, separator).text.length == 0)
        tpl_fail(run, "cannot split at an empty separator");
    struct value parts = tpl_empty(VALUE_LIST);
    do {
        if (by_space)
            string = tpl_strip(run, string, separator, from);
    } while ((int64_t)parts.count != limit && split_once(run, &string, separator, from, &parts));
    if (!by_space || string.text.length > 0)
        tpl_push(run, &parts, string);
    for (size_t i = 0; from == SIDE_RIGHT && i < parts.count / 2; i++) {
        struct value first = parts.items[i];
        parts.items[i] = parts.items[parts.count - 1 - i];
        parts.items[parts.count - 1 - i] = first;
    }
    return parts;
}

struct value tpl_split_lines(struct run *run, struct value string, bool keep_ends)
{
    struct value lines = tpl_empty(VALUE_LIST);
    struct str text = string.text;
    size_t start = 0;
    tpl_spend_bytes(run, 4 * text.length);
    for (size_t at = 0, next; at < text.length; at = next) {
        int32_t c = utf8_read(text, at).code_point;
        next = tpl_next_char(text, at);
        if ((c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 || c == 0x2029) {
            next += c == '\r' && next < text.length && text.data[next] == '\n';
            tpl_push(run, &lines, tpl_substring(string, start, keep_ends ? next : at));
            start = next;
        }
    }
    if (start < text.length)
        tpl_push(run, &lines, tpl_substring(string, start, text.length));
    return lines;
}

struct value tpl_replace(struct run *run, struct value string, struct value old, struct value new, int64_t limit)
{
    struct value result = tpl_empty(VALUE_STRING);
    size_t done = 0;
    for (int64_t count = 0, from = 0; count != limit && (size_t)from <= string.text.length; count++) {
        size_t at = tpl_find(run, string.text, old.text, (size_t)from);
        if (at == TPL_NOT_FOUND)
            break;
        tpl_append(run, &result, tpl_substring(string, done, at));
        tpl_append(run, &result, new);
        done = at + old.text.length;
        from = (int64_t)(old.text.length > 0 ? done : tpl_next_char(string.text, at));
    }
    tpl_append(run, &result, tpl_substring(string, done, string.text.length));
    return result;
}

struct value tpl_escape_html(struct run *run, struct value string)
{
    static const char *const entities[] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    if (string.markup)
        return string;
    struct value result = tpl_empty(VALUE_STRING);
    size_t done = 0;
    tpl_spend_bytes(run, string.text.length);
    for (size_t at = 0; at < string.text.length; at++) {
        unsigned char byte = (unsigned char)string.text.data[at];
        if (byte < COUNT_OF(entities) && entities[byte]) {
            tpl_append(run, &result, tpl_substring(string, done, at));
            tpl_append_bytes(run, &result, str_from(entities[byte]), tpl_is_untrusted_at(string, at));
            done = at + 1;
        }
    }
    tpl_append(run, &result, tpl_substring(string, done, string.text.length));
    result.markup = true;
    return result;
}
