/* Values as text, the way Python writes them. Punctuation is trusted, and an escape is as trusted as what it spells. */
#pragma once

#include "text/template/value.h"

/* Python's str(). A string comes back as it is. */
struct value tpl_str(struct run *run, struct value value);
struct value tpl_repr(struct run *run, struct value value);

struct json_style {
    bool ascii, sort_keys;
    struct value indent; /* a string, or absent for a single line */
    struct value comma, colon;
};

struct value tpl_json(struct run *run, struct value value, const struct json_style *style);

/* `format % values`, and `format.format(*values, **keywords)`. */
struct value tpl_format_percent(struct run *run, struct value format, struct value values);
struct value tpl_format_braces(struct run *run, struct value format, struct value values, struct value keywords);
