/* Turns a choice's bytes into text that is safe to send: whole UTF-8 characters, with U+FFFD for invalid bytes, and no
 * part of a stop string. */
#pragma once

#include "base/buffer.h"

/* Stop strings prepared for matching. Read-only, so the choices of a request share one. */
struct stop_set;

/* Copies the strings, which are valid UTF-8 and not empty. NULL when memory runs out. */
struct stop_set *stop_set_create(const struct str *stops, int32_t count);
void stop_set_free(struct stop_set *set);

struct text_stream;

/* `stops` may be NULL, and must outlive the stream. NULL when memory runs out. */
struct text_stream *text_stream_create(const struct stop_set *stops, bool include_stop);
void text_stream_free(struct text_stream *stream);

/* Takes one token's bytes and appends the text that they release. Returns the index of the stop string whose match
 * ends first (the longest, among those that end together), or -1. After a match the stream is over. While `match_stops`
 * is false no match may end, though one may begin. Running out of memory marks `released` as failed. */
int32_t text_stream_push(struct text_stream *stream, struct str bytes, bool match_stops, struct buffer *released);

/* Ends a stream that met no stop string: releases what was held back, and U+FFFD for an unfinished character. */
void text_stream_finish(struct text_stream *stream, struct buffer *released);

/* The characters decoded so far, held back or not: the `text_offset` of the next token. */
int64_t text_stream_code_points(const struct text_stream *stream);
