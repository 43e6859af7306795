/* Turns a value into JSON as it comes, from the ways in which models write one: as JSON, as a Python literal or a
 * call's keyword arguments, or with bare keys and a marker for quotes. */
#pragma once

#include "server/chat/dialects/marker.h"

/* Zeroed, it stands before a value. */
struct literal_reader {
    enum { LITERAL_VALUE, LITERAL_KEY, LITERAL_COLON, LITERAL_COMMA, LITERAL_BROKEN } wanted;
    char quote;       /* that will end the string in hand, or TOKEN_MARK for the marker; 0 outside strings */
    bool owes_comma;  /* it is written only once an item follows */
    size_t n_scanned; /* of a word or a bare key, which stays in the lookahead until it ends */
    int32_t depth;
    struct {
        char closer;
        bool is_object;
    } open[JSON_MAX_DEPTH];
};

/* Takes all that it can be sure of. MATCH_YES once the value is whole, and MATCH_NO at text that cannot belong to it.
 * `quote` is a marker, or NULL. An outermost parenthesis holds keyword arguments, and any other a tuple. */
enum match literal_read(struct literal_reader *reader, const char *quote, struct lookahead *text, struct buffer *json);

/* Appends the inside of a JSON string, leaving marks out. */
void append_escaped(struct buffer *json, struct str text);
