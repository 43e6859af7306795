/* Bytes are first gathered into characters, and each character then advances every stop's matcher. What is held back
 * is the longest beginning of a stop that the text ends in, so all before it can be sent. A stream belongs to one
 * thread; the stop set is only read. */
#include "text/stream.h"

#include <stdlib.h>

#include "base/arena.h"
#include "text/utf8.h"

/* Each stop has its own Knuth-Morris-Pratt matcher: a few bytes of state for each byte of a stop, and for each byte of
 * text an amortised constant time for each stop, however long the stops are. */
struct stop {
    struct str text;
    int32_t *border; /* [length + 1]; the longest proper suffix of text[0, i) that is also its prefix */
};

struct stop_set {
    struct arena arena;
    int32_t count;
    struct stop stops[];
};

struct text_stream {
    const struct stop_set *set;
    int32_t n_stops;
    bool include_stop;
    int64_t n_code_points;
    char unfinished[4]; /* the start of a character */
    size_t n_unfinished;
    /* The held text is always a stop's beginning, so it is borrowed from the set and a stream never allocates. */
    struct str held;
    int32_t n_matched[]; /* [n_stops] */
};

static int32_t stop_advance(const struct stop *stop, int32_t n_matched, char byte)
{
    while (n_matched > 0 && stop->text.data[n_matched] != byte)
        n_matched = stop->border[n_matched];
    return n_matched + (stop->text.data[n_matched] == byte);
}

static bool stop_init(struct stop *stop, struct str text, struct arena *arena)
{
    if (text.length >= INT32_MAX)
        return false;
    stop->text = (struct str){arena_copy(arena, text.data, text.length), text.length};
    stop->border = arena_alloc(arena, text.length + 1, sizeof *stop->border);
    if (!stop->text.data || !stop->border)
        return false;
    for (size_t i = 1; i < text.length; i++)
        stop->border[i + 1] = stop_advance(stop, stop->border[i], text.data[i]);
    return true;
}

struct stop_set *stop_set_create(const struct str *stops, int32_t count)
{
    struct stop_set *set = calloc(1, sizeof *set + count * sizeof *set->stops);
    if (!set)
        return NULL;
    set->count = count;
    for (int32_t i = 0; i < count; i++) {
        if (!stop_init(&set->stops[i], stops[i], &set->arena)) {
            stop_set_free(set);
            return NULL;
        }
    }
    return set;
}

void stop_set_free(struct stop_set *set)
{
    if (set)
        arena_free(&set->arena);
    free(set);
}

struct text_stream *text_stream_create(const struct stop_set *stops, bool include_stop)
{
    int32_t n_stops = stops ? stops->count : 0;
    struct text_stream *stream = calloc(1, sizeof *stream + n_stops * sizeof *stream->n_matched);
    if (stream)
        *stream = (struct text_stream){.set = stops, .n_stops = n_stops, .include_stop = include_stop, .held = {"", 0}};
    return stream;
}

void text_stream_free(struct text_stream *stream)
{
    free(stream);
}

/* Stops and text are both valid UTF-8, so a match begins and ends between characters. */
static int32_t take_character(struct text_stream *stream, struct str character, bool match_stops,
                              struct buffer *released)
{
    struct str to_hold = {"", 0};
    int32_t found = -1;
    size_t found_length = 0;
    for (int32_t i = 0; i < stream->n_stops; i++) {
        const struct stop *stop = &stream->set->stops[i];
        int32_t n_matched = stream->n_matched[i];
        for (size_t at = 0; at < character.length; at++)
            n_matched = stop_advance(stop, n_matched, character.data[at]);
        if ((size_t)n_matched == stop->text.length) {
            if (match_stops && stop->text.length > found_length) {
                found = i;
                found_length = stop->text.length;
            }
            n_matched = stop->border[n_matched];
        }
        stream->n_matched[i] = n_matched;
        if ((size_t)n_matched > to_hold.length)
            to_hold = (struct str){stop->text.data, n_matched};
    }

    /* A stop that will be part of the text need not be held back. */
    size_t n_withheld = stream->include_stop ? 0 : found >= 0 ? found_length : to_hold.length;
    size_t n_released = stream->held.length + character.length - n_withheld;
    size_t n_from_held = MIN(n_released, stream->held.length);
    buffer_append(released, stream->held.data, n_from_held);
    buffer_append(released, character.data, n_released - n_from_held);
    stream->held = (struct str){to_hold.data, found >= 0 ? 0 : n_withheld};
    stream->n_code_points++;
    return found;
}

int32_t text_stream_push(struct text_stream *stream, struct str bytes, bool match_stops, struct buffer *released)
{
    for (size_t at = 0; at < bytes.length;) {
        stream->unfinished[stream->n_unfinished++] = bytes.data[at++];
        struct str character = {stream->unfinished, stream->n_unfinished};
        struct utf8_char next = utf8_read(character, 0);
        if (next.kind == UTF8_UNFINISHED)
            continue;
        if (next.kind == UTF8_INVALID) {
            at -= character.length - next.length; /* the byte that broke a character may begin the next */
            character = str_from(UTF8_REPLACEMENT);
        }
        stream->n_unfinished = 0;
        int32_t found = take_character(stream, character, match_stops, released);
        if (found >= 0)
            return found;
    }
    return -1;
}

void text_stream_finish(struct text_stream *stream, struct buffer *released)
{
    buffer_append(released, stream->held.data, stream->held.length);
    stream->held.length = 0;
    if (stream->n_unfinished > 0) {
        buffer_append_text(released, UTF8_REPLACEMENT);
        stream->n_code_points++;
        stream->n_unfinished = 0;
    }
}

int64_t text_stream_code_points(const struct text_stream *stream)
{
    return stream->n_code_points;
}
