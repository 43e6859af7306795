/* A notation is how a call spells its arguments. Dialects share notations, and differ in the markers around them. One
 * file holds a notation's grammar beside its reader, since the two must agree. */
#pragma once

#include "server/chat/dialects/dialect.h"
#include "server/chat/dialects/literal.h"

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
    size_t inner_start, inner_end;         /* of the object within the call's, in `held` */
    const struct reply_tool *awaited_tool; /* set if its arguments come next */
};

struct tag_state {
    enum { TAG_BETWEEN, TAG_KEY, TAG_HELD_VALUE, TAG_STRING } place;
    bool has_members;
    size_t n_scanned; /* of the key or the held value, which stay in the lookahead until they end */
    unsigned types;   /* that the value may have */
};

/* Reads one call. The parser sets the first five members, and zeroes the rest. */
struct call_reader {
    const struct reply_syntax *syntax;
    const struct dialect *dialect;
    const struct reply_tool *tool; /* NULL while the call is only possible */
    struct buffer *held;           /* while it is, the reader adds what it takes, which becomes text if it is refuted */
    size_t start;                  /* the length of `held` at first */
    const char *ending;            /* with CALL_WHOLE: a marker that is still to come before the closer */
    bool failed;                   /* memory ran out */
    union {
        struct json_call_state json;
        struct tag_state tag;
        struct literal_reader literal;
    };
};

struct notation {
    /* Only for a notation that wraps the name in with the arguments, and whose reader finds it. */
    const char *before_name, *ending;

    /* Whether arguments start here. */
    enum match (*begins)(const struct dialect *dialect, struct lookahead text);

    /* The arguments that `schema` allows. `label` is as for compose_schema. */
    int32_t (*compose)(struct marker_writer *writer, const struct dialect *dialect, const json_t *schema,
                       const char *label);

    /* Takes all that it can be sure of, and appends to `arguments` what it learns of them, as JSON. Text that breaks
     * the notation is passed on as it is, so that such arguments are visibly invalid. */
    enum call_progress (*read)(struct call_reader *reader, struct lookahead *text, struct buffer *arguments);
};

/* A JSON object. */
extern const struct notation json_notation;
/* {"name": NAME, "arguments": OBJECT}. The dialect's `after_name` is JSON_KEY of its key for the arguments. */
extern const struct notation json_call_notation;
#define JSON_KEY(key) "\"" GAP "," GAP "\"" key "\"" GAP ":" GAP
/* Each value between tags, and a string without quotes. */
extern const struct notation tag_notation;
/* (key=VALUE, ...), and Gemma's {key:VALUE,...}, whose strings are between the dialect's quotes. */
extern const struct notation python_notation, gemma_notation;

/* Moves past a call's opener, and then as far as its notation starts to read. `*tool` is NULL if that is to find the
 * name. A strict `text` is always read up to the arguments. */
enum match call_take_start(const struct reply_syntax *syntax, const struct dialect *dialect, struct lookahead *text,
                           const struct reply_tool **tool);

/* For arguments that have broken their notation: passes the text on up to the end of the call. */
enum call_progress call_read_wreck(const struct dialect *dialect, struct lookahead *text, struct buffer *arguments);
