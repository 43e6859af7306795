/* A notation is how the body of one call spells its name and arguments. Dialects share notations, and differ in the
 * markers around them. One file holds a notation's grammar beside its reader, since the two must agree. */
#pragma once

#include "grammar/compose.h"

struct dialect;
struct reply_syntax;

/* As regular expressions: the whitespace that a grammar allows inside calls, and that which the parser skips. */
#define GAP_PATTERN "[ \\n]{0,8}"
#define SPACES_PATTERN "[ \\t\\r\\n]*"

enum { MAX_SAMPLE_BYTES = 128 };

enum call_progress {
    CALL_POSSIBLE,     /* the bytes so far may start a call */
    CALL_REFUTED,      /* they do not, and are text after all */
    CALL_IN_ARGUMENTS, /* it is a call to `tool`, and there is no way back */
    CALL_WHOLE,        /* the same, and its arguments have ended */
};

struct json_call_state {
    int64_t depth;
    bool in_string, escaped;
    int32_t n_keys;
    size_t inner_start, inner_end; /* of the object within the call's, in `held` */
    const char *awaited_tool;      /* set if its arguments come next */
};

/* Reads one body. The parser zeroes it, and sets the first two members. */
struct call_reader {
    const struct reply_syntax *syntax;
    size_t start;       /* of the body, in `held` */
    const char *tool;   /* one of the syntax's names, once it is certain */
    const char *ending; /* with CALL_WHOLE: what is left of the body, which a model may forget */
    bool failed;        /* memory ran out */
    union {
        struct json_call_state json;
    };
};

struct notation {
    const char *first_bytes; /* a body starts with one of these */

    /* How a template starts a call to `name` that has no arguments, without any whitespace. */
    void (*write_sample)(const struct dialect *dialect, const char *name, char sample[MAX_SAMPLE_BYTES]);

    /* The body of a call to any of `tools`, an object from name to the schema of the arguments. */
    int32_t (*compose)(struct composition *composition, const struct dialect *dialect, const json_t *tools);

    /* Appends a pattern for how `read` would see a call begin, so that free text can avoid it. Only for dialects that
     * have no opener. */
    void (*append_start_pattern)(struct buffer *pattern, const struct reply_syntax *syntax);

    /* Takes the next byte, and appends to `arguments` what it learns of them, as JSON. While the call is only possible,
     * `held` has the body so far, this byte included; the reader may use its end as scratch. */
    enum call_progress (*read)(struct call_reader *reader, char byte, struct buffer *held, struct buffer *arguments);
};

/* {"name": NAME, "arguments": OBJECT}, with the dialect's own key for the arguments. */
extern const struct notation json_notation;
