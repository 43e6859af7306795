/* Four walks over a marker: to match it, to spell it, to compose it and to write it as a regular expression. They must
 * agree. The grammar allows less whitespace than the parser skips, and the regular expression covers more. */
#include "server/chat/dialects/marker.h"

#define GAP_PATTERN "[ \\n]{0,8}"
#define WORD_PATTERN "[0-9A-Za-z_\\-]{1,40}"
#define WORD_BYTES "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_-"

enum { OP_GAP = 1, OP_WORD, OP_NAME, OP_LENIENT, OP_OR, OP_OPEN, OP_CLOSE };

/* A match starts afresh whenever more text comes, so what it may span is bounded. */
enum { MAX_RUN_BYTES = 128, MAX_ENDING_BYTES = 128 };

static bool is_plain(char byte)
{
    return (unsigned char)byte > OP_CLOSE;
}

/* The longest special token that the marker has here, or NULL. */
static const struct marker_token *token_at(const struct marker_tokens *tokens, const char *marker)
{
    const struct marker_token *best = NULL;
    for (int32_t i = 0; tokens && i < tokens->count; i++) {
        struct str spelling = tokens->at[i].spelling;
        if (*marker == *spelling.data && strncmp(marker, spelling.data, spelling.length) == 0 &&
            (!best || spelling.length > best->spelling.length))
            best = &tokens->at[i];
    }
    return best;
}

/* The OP_OR or OP_CLOSE that ends the branch. */
static const char *end_of_branch(const char *marker)
{
    for (int32_t depth = 0; depth > 0 || (*marker != OP_OR && *marker != OP_CLOSE); marker++)
        depth += (*marker == OP_OPEN) - (*marker == OP_CLOSE);
    return marker;
}

static enum match take_bytes(struct lookahead *text, struct str bytes)
{
    if (memcmp(text->rest.data, bytes.data, MIN(text->rest.length, bytes.length)) != 0)
        return MATCH_NO;
    if (text->rest.length < bytes.length)
        return text->is_final ? MATCH_NO : MATCH_UNDECIDED;
    lookahead_skip(text, bytes.length);
    return MATCH_YES;
}

static enum match take_run(struct lookahead *text, const char *bytes, size_t least)
{
    size_t length = 0;
    while (length < MIN(text->rest.length, MAX_RUN_BYTES) && is_among(text->rest.data[length], bytes))
        length++;
    if (length == text->rest.length && !text->is_final)
        return MATCH_UNDECIDED;
    lookahead_skip(text, length);
    return length >= least ? MATCH_YES : MATCH_NO;
}

/* Tries each branch together with all that follows the group. */
static enum match take_branch(struct lookahead *text, const char *group)
{
    for (const char *before = group; *before != OP_CLOSE; before = end_of_branch(before + 1)) {
        enum match match = marker_take(text, before + 1);
        if (match != MATCH_NO)
            return match;
    }
    return MATCH_NO;
}

/* Moves `*marker` past one element, or past all if that is a group. */
static enum match take_element(struct lookahead *text, const char **marker)
{
    const char *at = (*marker)++;
    switch (*at) {
    case OP_GAP:
        return take_run(text, WHITESPACE, 0);
    case OP_WORD:
        return take_run(text, WORD_BYTES, 1);
    case OP_NAME:
        return text->name ? take_bytes(text, str_from(text->name)) : MATCH_NO;
    case OP_LENIENT:
        return text->is_strict ? MATCH_NO : MATCH_YES;
    case OP_OPEN:
        *marker = "";
        return take_branch(text, at);
    case OP_OR:
    case OP_CLOSE:
        while (*at == OP_OR)
            at = end_of_branch(at + 1);
        *marker = at + 1;
        return MATCH_YES;
    default:
        break;
    }
    const struct marker_token *token = token_at(text->tokens, at);
    if (!token)
        return take_bytes(text, (struct str){at, 1});
    *marker = at + token->spelling.length;
    enum match match = take_bytes(text, (struct str){&(char){TOKEN_MARK}, 1});
    return match == MATCH_YES ? take_bytes(text, token->spelling) : match;
}

enum match marker_take(struct lookahead *text, const char *marker)
{
    struct lookahead ahead = *text;
    enum match match = MATCH_YES;
    while (match == MATCH_YES && marker && *marker)
        match = take_element(&ahead, &marker);
    if (match == MATCH_YES)
        *text = ahead;
    return match;
}

bool marker_ends(struct str text, const char *marker)
{
    while (text.length > 0 && is_among(text.data[text.length - 1], WHITESPACE))
        text.length--;
    for (size_t length = 1; length <= MIN(text.length, MAX_ENDING_BYTES); length++) {
        struct lookahead ending = {.rest = {text.data + text.length - length, length}, .is_final = true};
        if (marker_take(&ending, marker) == MATCH_YES && ending.rest.length == 0)
            return true;
    }
    return false;
}

void append_unmarked(struct buffer *out, struct str text)
{
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] != TOKEN_MARK)
            buffer_append_byte(out, text.data[i]);
}

/* Moves `*group` past its end. */
static const char *shortest_branch(const char **group)
{
    const char *best = "", *at = *group;
    for (ptrdiff_t least = PTRDIFF_MAX; *at != OP_CLOSE; at = end_of_branch(at + 1)) {
        ptrdiff_t length = end_of_branch(at + 1) - at;
        if (at[1] != OP_LENIENT && length < least) {
            best = at + 1;
            least = length;
        }
    }
    *group = at + 1;
    return best;
}

void marker_spell(struct buffer *out, const char *marker, const struct marker_tokens *tokens)
{
    while (marker && *marker && *marker != OP_OR && *marker != OP_CLOSE) {
        if (*marker == OP_OPEN) {
            marker_spell(out, shortest_branch(&marker), tokens);
            continue;
        }
        const struct marker_token *token = token_at(tokens, marker);
        size_t length = token ? token->spelling.length : 1;
        if (token)
            buffer_append_byte(out, TOKEN_MARK);
        if (is_plain(*marker))
            buffer_append(out, marker, length);
        marker += length;
    }
}

static int32_t compose_branch(struct marker_writer *writer, const char *marker);

static int32_t compose_element(struct marker_writer *writer, const char **marker)
{
    struct composition *composition = writer->composition;
    const char *at = (*marker)++;
    switch (*at) {
    case OP_GAP:
        return writer->gap ? writer->gap : (writer->gap = compose_regex(composition, str_from(GAP_PATTERN)));
    case OP_WORD:
        return compose_regex(composition, str_from(WORD_PATTERN));
    case OP_NAME:
        return compose_literal(composition, str_from(writer->name));
    case OP_LENIENT:
        return PART_NOTHING;
    case OP_OPEN: {
        int32_t any = PART_NOTHING;
        for (; *at != OP_CLOSE; at = end_of_branch(at + 1))
            any = compose_choice(composition, any, compose_branch(writer, at + 1));
        *marker = at + 1;
        return any;
    }
    default:
        break;
    }
    const struct marker_token *token = token_at(writer->tokens, at);
    if (token) {
        *marker = at + token->spelling.length;
        return compose_token(composition, token->id);
    }
    while (is_plain(**marker) && !token_at(writer->tokens, *marker))
        (*marker)++;
    return compose_literal(composition, (struct str){at, (size_t)(*marker - at)});
}

static int32_t compose_branch(struct marker_writer *writer, const char *marker)
{
    if (*marker == '\0' || *marker == OP_OR || *marker == OP_CLOSE)
        return PART_EMPTY;
    int32_t first = compose_element(writer, &marker);
    return COMPOSE_SEQUENCE(writer->composition, first, compose_branch(writer, marker));
}

int32_t marker_compose(struct marker_writer *writer, const char *marker)
{
    return marker ? compose_branch(writer, marker) : PART_EMPTY;
}

void marker_append_pattern(struct marker_writer *writer, const char *marker)
{
    static const char *const patterns[] = {
        [OP_GAP] = SPACES_PATTERN, [OP_WORD] = "[0-9A-Za-z_\\-]+", [OP_LENIENT] = "", [OP_OR] = "|", [OP_OPEN] = "(?:",
        [OP_CLOSE] = ")",
    };
    while (marker && *marker) {
        const struct marker_token *token = token_at(writer->tokens, marker);
        if (token)
            buffer_append_text(&writer->pattern, "[^\\s\\S]");
        else if (*marker == OP_NAME)
            regex_append_literal(&writer->pattern, writer->name);
        else if (is_plain(*marker))
            regex_append_literal(&writer->pattern, (char[]){*marker, '\0'});
        else
            buffer_append_text(&writer->pattern, patterns[(int)*marker]);
        marker += token ? token->spelling.length : 1;
    }
}

int32_t marker_compose_absence(struct marker_writer *writer, const char *marker)
{
    buffer_truncate(&writer->pattern, 0);
    buffer_append_text(&writer->pattern, ANYTHING_PATTERN);
    marker_append_pattern(writer, marker);
    buffer_append_text(&writer->pattern, ANYTHING_PATTERN);
    return compose_all_but(writer->composition, buffer_str(&writer->pattern));
}
