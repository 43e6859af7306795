/* A marker is text that a model writes to give its reply a structure, such as "<tool_call>". It is a string with a few
 * operators, and NULL stands for "". The parser matches it and the grammar composes it, from that one string.
 *
 * Where the vocabulary has a special token for a piece of a marker, only that token counts: ordinary tokens that spell
 * it are text. The parser's input tells them apart by TOKEN_MARK, which stands before such a token's spelling. */
#pragma once

#include "grammar/compose.h"

#define GAP "\001"     /* whitespace, or none */
#define WORD "\002"    /* an id, which means nothing to us */
#define NAME "\003"    /* of the tool that is called */
#define LENIENT "\004" /* starts a branch that the parser reads, but that no grammar allows */
#define OR "\005"
#define ANY_OF(branches) "\006" branches "\007" /* the parser takes the first that fits */
#define MAYBE(marker) ANY_OF(marker OR)

#define WHITESPACE " \t\r\n"
#define ANYTHING_PATTERN "[\\s\\S]*"
#define SPACES_PATTERN "[ \\t\\r\\n]*"

#define TOKEN_MARK '\xff' /* in no UTF-8 */

enum { MAX_MARKER_TOKENS = 32 };

/* The special tokens that a model's markers hold. The spellings are the tokenizer's. */
struct marker_tokens {
    struct marker_token {
        int32_t id;
        struct str spelling;
    } at[MAX_MARKER_TOKENS];
    int32_t count;
};

/* The part of a reply that has come, but has not been read. */
struct lookahead {
    struct str rest;
    const struct marker_tokens *tokens; /* NULL if the text has no marks */
    const char *name;                   /* for NAME */
    bool is_final;                      /* no more will come */
    bool is_strict;                     /* LENIENT branches do not count */
};

static inline bool is_among(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte);
}

static inline void lookahead_skip(struct lookahead *text, size_t length)
{
    text->rest = (struct str){text->rest.data + length, text->rest.length - length};
}

/* More text can change only MATCH_UNDECIDED. That is why a reply reads the same however it is split. */
enum match { MATCH_NO, MATCH_YES, MATCH_UNDECIDED };

/* Moves past the marker, if the text starts with it. */
enum match marker_take(struct lookahead *text, const char *marker);

/* Whether the marker stands `offset` bytes in. */
static inline enum match marker_peek(struct lookahead text, size_t offset, const char *marker)
{
    lookahead_skip(&text, offset);
    return marker_take(&text, marker);
}

/* Whether a text without marks ends with the marker, whitespace apart. "" does not count. */
bool marker_ends(struct str text, const char *marker);

/* Appends the shortest text that a grammar allows for a marker that has no WORD or NAME, with marks if `tokens` is not
 * NULL. */
void marker_spell(struct buffer *out, const char *marker, const struct marker_tokens *tokens);

/* Appends `text` without its marks. */
void append_unmarked(struct buffer *out, struct str text);

/* Makes parts of a grammar. Zero all but the first two members. */
struct marker_writer {
    struct composition *composition;
    const struct marker_tokens *tokens; /* or NULL */
    const char *name;                   /* for NAME */
    int32_t gap;                        /* made on first use */
    struct buffer pattern;              /* the regular expression in hand; the caller frees it */
};

int32_t marker_compose(struct marker_writer *writer, const char *marker);
/* Adds to `pattern` all the ordinary text that marker_take would take for the marker. */
void marker_append_pattern(struct marker_writer *writer, const char *marker);
/* Any text in which marker_take finds the marker nowhere. */
int32_t marker_compose_absence(struct marker_writer *writer, const char *marker);
