/* Composes the grammar that dialect.h sketches. It must agree with reply_parser.c: the parser reads each call that the
 * grammar allows as that call, and finds none in what the grammar allows as free text. */
#include "server/chat/reply_grammar.h"

#include "server/chat/dialects/notation.h"

#define ANYTHING_PATTERN "[\\s\\S]*"

struct reply_writer {
    const struct reply_shape *shape;
    struct composition composition;
    struct buffer pattern; /* the regular expression in hand */
};

/* Starts a pattern: `marker` as it is, between two regular expressions. */
static struct str surround(struct reply_writer *writer, const char *before, const char *marker, const char *after)
{
    buffer_truncate(&writer->pattern, 0);
    buffer_append_text(&writer->pattern, before);
    regex_append_literal(&writer->pattern, marker);
    buffer_append_text(&writer->pattern, after);
    return buffer_str(&writer->pattern);
}

static int32_t write_marker(struct reply_writer *writer, const char *before, const char *marker, const char *after)
{
    struct str pattern = surround(writer, before, marker, after);
    return pattern.length > 0 ? compose_regex(&writer->composition, pattern) : PART_EMPTY;
}

static int32_t write_calls(struct reply_writer *writer)
{
    struct composition *composition = &writer->composition;
    const struct dialect *dialect = writer->shape->syntax->dialect;
    int32_t start = write_marker(writer, GAP_PATTERN, dialect->list_opener, *dialect->list_opener ? GAP_PATTERN : "");
    int32_t separator = write_marker(writer, "", dialect->separator, GAP_PATTERN);
    int32_t end = write_marker(writer, "", dialect->list_closer, "");
    int32_t opener = write_marker(writer, "", dialect->opener, *dialect->opener ? GAP_PATTERN : "");
    int32_t closer = write_marker(writer, *dialect->closer ? GAP_PATTERN : "", dialect->closer, "");
    int32_t body = dialect->notation->compose(composition, dialect, writer->shape->tools);

    int32_t call = COMPOSE_SEQUENCE(composition, opener, body, closer);
    int32_t more = PART_EMPTY;
    if (writer->shape->allows_several_calls)
        more = compose_repetition(composition, COMPOSE_SEQUENCE(composition, separator, call));
    return COMPOSE_SEQUENCE(composition, start, call, more, end);
}

/* Text that the parser would take neither for a call nor for the start of a reasoning block. */
static int32_t write_free_text(struct reply_writer *writer)
{
    const struct reply_syntax *syntax = writer->shape->syntax;
    const struct dialect *dialect = syntax->dialect;
    struct buffer *pattern = &writer->pattern;
    if (syntax->thinking == THINKING_POSSIBLE)
        surround(writer, "(?:" SPACES_PATTERN, syntax->reasoning->opener, "|");
    else
        surround(writer, "(?:", "", "");
    if (*dialect->opener) {
        buffer_append_text(pattern, ANYTHING_PATTERN);
        regex_append_literal(pattern, dialect->opener);
    } else {
        buffer_append_text(pattern, "[");
        regex_append_literal(pattern, dialect->filler);
        buffer_append_text(pattern, "]*");
        dialect->notation->append_start_pattern(pattern, syntax);
    }
    buffer_append_text(pattern, ")" ANYTHING_PATTERN);
    return compose_all_but(&writer->composition, buffer_str(pattern));
}

static int32_t write_reasoning(struct reply_writer *writer)
{
    struct composition *composition = &writer->composition;
    const struct reply_syntax *syntax = writer->shape->syntax;
    const struct reasoning_syntax *reasoning = syntax->reasoning;
    if (syntax->thinking == THINKING_OFF)
        return PART_EMPTY;
    struct str has_closer = surround(writer, ANYTHING_PATTERN, reasoning->closer, ANYTHING_PATTERN);
    int32_t thoughts = compose_all_but(composition, has_closer);
    int32_t closer = compose_literal(composition, reasoning->closer);
    int32_t gap = compose_literal(composition, reasoning->gap);
    int32_t rest = COMPOSE_SEQUENCE(composition, thoughts, closer, gap);
    if (syntax->thinking == THINKING_BEGUN)
        return rest;
    int32_t opener = compose_literal(composition, reasoning->opener);
    return compose_choice(composition, PART_EMPTY, COMPOSE_SEQUENCE(composition, opener, rest));
}

struct grammar *reply_grammar_compile(struct grammar_compiler *compiler, const struct reply_shape *shape,
                                      struct error *error)
{
    struct reply_writer writer = {.shape = shape};
    struct composition *composition = &writer.composition;
    composition->schema_options = shape->tool_options;
    composition->constraint_options = shape->constraint_options;
    int32_t reasoning = write_reasoning(&writer);
    int32_t answer = PART_NOTHING;
    if (shape->answer == ANSWER_FREE)
        answer = write_free_text(&writer);
    else if (shape->answer == ANSWER_CONSTRAINED)
        answer = compose_constraint(composition, shape->constraint_kind, shape->constraint);
    int32_t calls = shape->tools ? write_calls(&writer) : PART_NOTHING;
    if (shape->answer == ANSWER_FREE && *shape->syntax->dialect->opener)
        calls = COMPOSE_SEQUENCE(composition, answer, calls);
    int32_t reply = COMPOSE_SEQUENCE(composition, reasoning, compose_choice(composition, answer, calls));

    composition->failed |= writer.pattern.failed;
    struct grammar *grammar = grammar_compile_composition(compiler, composition, reply, error);
    buffer_free(&writer.pattern);
    composition_free(composition);
    return grammar;
}
