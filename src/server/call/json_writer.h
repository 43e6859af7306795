/* Compact JSON, appended straight to a buffer. Commas follow from what the buffer ends with, so there is no state, and
 * a long reply can be written in pieces (see json_write_separator). Each call takes the key of an object's member, or
 * NULL for an element or the top value. Keys are our own ASCII; json_write_key writes any other. */
#pragma once

#include "base/buffer.h"

void json_open_object(struct buffer *json, const char *key);
void json_close_object(struct buffer *json);
void json_open_array(struct buffer *json, const char *key);
void json_close_array(struct buffer *json);

/* The next value, written with no key, belongs to this one. */
void json_write_key(struct buffer *json, struct str key);
/* An empty buffer gets no comma, so a piece that continues an array starts with this. */
void json_write_separator(struct buffer *json);

/* A value, or members of an object, that are JSON already. */
void json_write_raw(struct buffer *json, const char *key, struct str text);
void json_write_null(struct buffer *json, const char *key);
void json_write_boolean(struct buffer *json, const char *key, bool value);
void json_write_integer(struct buffer *json, const char *key, int64_t value);
/* Reads back as the same float. Minus infinity, which JSON lacks, is -9999. */
void json_write_logprob(struct buffer *json, const char *key, float value);
/* Invalid UTF-8 becomes U+FFFD. */
void json_write_string(struct buffer *json, const char *key, struct str text);
/* The most that it writes for `text`, without the quotes. */
int64_t json_string_bytes(struct str text);
/* One string from several texts, each of whole characters. */
void json_open_string(struct buffer *json, const char *key);
void json_continue_string(struct buffer *json, struct str text);
void json_close_string(struct buffer *json);
/* NULL is null. */
void json_write_text(struct buffer *json, const char *key, const char *terminated);
enum { JSON_TOKEN_BYTES = 8 }; /* an id and its comma */
void json_write_tokens(struct buffer *json, const char *key, struct token_list tokens);
