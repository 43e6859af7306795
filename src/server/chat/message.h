/* Messages as templates expect them: no null members, `content` a string or absent, and a call's arguments parsed. */
#pragma once

#include "base/buffer.h"
#include "base/json_input.h"

/* Checks a message of the API, and returns its form for templates, which the caller owns. `n_values_left` bounds what
 * the arguments of a request's calls may grow to. */
json_t *message_read(const json_t *message, size_t *n_values_left, struct error *error);

static inline bool json_is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && str_equal(json_to_str(value), str_from(text));
}

static inline bool message_is_from(const json_t *message, const char *role)
{
    return json_is_text(json_member(message, "role"), role);
}

static inline struct str message_text(const json_t *message)
{
    return json_to_str(json_member(message, "content"));
}

/* The rest give new references, or NULL when memory runs out. */

/* Shallow. json_copy silently leaves out the members that it has no memory for. */
json_t *json_whole_copy(const json_t *container);
/* A shallow copy with one member set. Takes the reference to `value`. */
json_t *json_with(const json_t *object, const char *key, json_t *value);
json_t *json_without_nulls(const json_t *object);
/* A string. Frees `text`. */
json_t *json_take_text(struct buffer *text);
