/* Python's string operations. Each keeps track of which bytes are untrusted. Offsets are in bytes. */
#pragma once

#include "text/template/value.h"
#include "text/tokenizer.h"

#define TPL_NOT_FOUND SIZE_MAX

enum side { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };

bool tpl_is_untrusted_at(struct value string, size_t at);
/* Returns how many there are, and fills `ranges` unless it is NULL. */
size_t tpl_untrusted_ranges(struct value string, struct byte_range *ranges);

/* Other values that share memory with `string` do not change. */
void tpl_append(struct run *run, struct value *string, struct value piece);
void tpl_append_literal(struct run *run, struct value *string, const char *terminated);
/* Copies `bytes`, so they may be on the stack. */
void tpl_append_bytes(struct run *run, struct value *string, struct str bytes, bool untrusted);
void tpl_append_code_point(struct run *run, struct value *string, int32_t code_point, bool untrusted);
struct value tpl_repeat(struct run *run, struct value string, int64_t times);

size_t tpl_next_char(struct str text, size_t at);
size_t tpl_previous_char(struct str text, size_t at);
/* Where the code point of this index starts, counting from the end if it is negative, and clamped to the text. */
size_t tpl_offset(struct run *run, struct str text, int64_t index);
size_t tpl_find(struct run *run, struct str text, struct str needle, size_t from);
size_t tpl_find_last(struct run *run, struct str text, struct str needle);

bool tpl_is_space(int32_t code_point);
/* Where the white space at `at` ends. */
size_t tpl_skip_space(struct str text, size_t at);
/* `chars` and `separator` may be absent or None, for white space. A negative `limit` is none. */
struct value tpl_strip(struct run *run, struct value string, struct value chars, enum side side);
struct value tpl_split(struct run *run, struct value string, struct value separator, int64_t limit, enum side from);
struct value tpl_split_lines(struct run *run, struct value string, bool keep_ends);
struct value tpl_replace(struct run *run, struct value string, struct value old, struct value new, int64_t limit);
struct value tpl_escape_html(struct run *run, struct value string);

enum casing {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       /* Python's: a word is a run of cased letters */
    CASE_JINJA_TITLE, /* the filter's: a word starts after a space, a hyphen or an opening bracket */
};

struct value tpl_change_case(struct run *run, struct value string, enum casing casing);
