/* JSON as people and Python write it, read through jansson. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum { JSON_MAX_DEPTH = 128 };

/* Parses any JSON value; the caller owns it. Beyond jansson's rules, it accepts a BOM and NUL in strings, reads a
 * lone surrogate as U+FFFD and an integer beyond int64 as a real, and reads NaN, Infinity and numbers beyond double as
 * ±DBL_MAX, so that a range check can name the field. `max_values` bounds the memory of the result. Errors give the
 * line and column. */
json_t *json_input_parse(struct str text, size_t max_values, struct error *error);

/* No fewer than the values in a text, with those in any of its strings that is parsed later. It allocates nothing. */
int64_t json_input_most_values(struct str text);
/* The most memory that it takes to parse such a text, and to keep the result. */
int64_t json_input_parse_bytes(size_t length, int64_t n_values);

/* Reads a file that holds one object. A missing file is ERROR_NOT_FOUND. */
json_t *json_input_load(const char *folder, const char *name, struct error *error);

/* A member, or NULL where it is absent or null, or where `object` is not an object. */
json_t *json_member(const json_t *object, const char *key);

/* True for 5 and for 5.0. */
bool json_to_integer(const json_t *value, int64_t *integer);

/* Empty for anything but a string. */
static inline struct str json_to_str(const json_t *value)
{
    struct str text = {json_is_string(value) ? json_string_value(value) : "", json_string_length(value)};
    return text;
}
