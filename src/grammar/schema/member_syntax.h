/* How a tool call spells an object other than as JSON:
 *
 *     object = open  member  (separator  member)*  close
 *     member = before_name  name  after_name  value  after_value
 *
 * A name is raw text. So is a string where the values are not JSON, and it is then `before_string text after_string`.
 */
#pragma once

#include <stdint.h>

enum value_spelling {
    VALUES_AS_JSON,
    VALUES_QUOTED,    /* all strings are raw, and all objects have this syntax */
    VALUES_ANNOUNCED, /* a member's string is raw; any other value is `before_other` and JSON */
    VALUES_BARE,      /* the same, but only types (types.h) tell the reader which of the two it has */
};

/* Parts of a composition, or rules. Wherever JSON may stand, so may Python's True, False and None. */
struct member_syntax {
    enum value_spelling values;
    int32_t open, separator, close;
    int32_t before_name, after_name, after_value;
    int32_t before_string, after_string, before_other;
    /* Each a single text, with no limits on its length: what a name may be, and what any string may be, or 0. */
    int32_t names, strings;
};
