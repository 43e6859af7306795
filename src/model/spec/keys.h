/* Reads config.json for a family, and remembers which keys it read, so that the rest can be named in a warning.
 *
 * The first failure sticks. From then on a reader returns some harmless value, so a family reads straight through and
 * checks nothing itself. A key that is null counts as absent, unless the family asks `keys_is_null`. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* What transformers assumes for a family where config.json is silent. It overrides the fallback that the family's
 * ancestor gives. A NULL key ends a list. */
struct key_default {
    const char *key;
    double value;
};

/* Another spelling of a key, which wins where a file has both, as it does in transformers. */
struct key_alias {
    const char *key, *alias;
};

struct key_file {
    const struct key_default *defaults; /* or NULL */
    const struct key_alias *aliases;    /* or NULL */
    struct error *error;
    bool failed;
};

/* One object of the file. It is a view, and is passed by value. */
struct keys {
    struct key_file *file;
    const json_t *object; /* or NULL */
    json_t *read;         /* mirrors it: true for a key that was read, and an object for one that was entered */
};

enum { REQUIRED = 0 }; /* as a fallback */

/* NULL if it is absent. It counts as read. */
const json_t *keys_get(struct keys keys, const char *key);
bool keys_is_null(struct keys keys, const char *key);
bool keys_has_default(struct keys keys, const char *key);
/* The object under a key, whose own keys then count one by one. It is empty if the key holds anything else. */
struct keys keys_enter(struct keys keys, const char *key);

int32_t keys_size(struct keys keys, const char *key, int32_t fallback, int32_t limit);  /* from 1 to `limit` */
int32_t keys_count(struct keys keys, const char *key, int32_t fallback, int32_t limit); /* from 0 */
double keys_number(struct keys keys, const char *key, double fallback);
float keys_positive(struct keys keys, const char *key, float fallback);
/* A positive number, or 0 for none. Here null differs from absent: it overrides the family's default. */
float keys_optional(struct keys keys, const char *key);
bool keys_flag(struct keys keys, const char *key, bool fallback);
/* The key must be absent or hold one of the spellings, which NULL ends. A refusal names the first. */
void keys_expect(struct keys keys, const char *key, const char *const *spellings);

/* Fails with "label is value: reason". */
void keys_refuse(struct keys keys, const char *label, const json_t *value, const char *format, ...) PRINTF_LIKE(4);
void keys_fail_no_memory(struct keys keys);

/* The keys that nothing has read and that neither list calls harmless, as a JSON array that the caller owns. NULL ends
 * a list, and `also_harmless` may itself be NULL. */
json_t *keys_unread(struct keys keys, const char *const *harmless, const char *const *also_harmless);

/* Whether a list that NULL ends, or that is NULL, has the text. */
bool is_listed(const char *const *list, const char *text);

static inline bool json_is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}
