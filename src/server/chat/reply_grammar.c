/* Composes the grammar that dialect.h sketches. It must agree with reply_parser.c: the parser reads each call that the
 * grammar allows as that call, and finds none in what the grammar allows as free text. */
#include "server/chat/reply_grammar.h"

#include "server/chat/dialects/notation.h"

static int32_t write_optional(struct marker_writer *writer, int32_t part)
{
    return compose_choice(writer->composition, PART_EMPTY, part);
}

/* The name of any tool, and arguments to go with it. */
static int32_t write_any_tool(struct marker_writer *writer, const struct dialect *dialect, const json_t *tools)
{
    struct composition *composition = writer->composition;
    bool repeats_name = dialect->after_name && strstr(dialect->after_name, NAME);
    int32_t any_tool = PART_NOTHING, after_name = PART_NOTHING;
    struct buffer label = {0};
    json_t *schema;
    json_object_foreach((json_t *)tools, writer->name, schema)
    {
        if (after_name == PART_NOTHING || repeats_name)
            after_name = marker_compose(writer, dialect->after_name);
        buffer_truncate(&label, 0);
        buffer_printf(&label, "the parameters of '%s'", writer->name);
        int32_t arguments = dialect->notation->compose(writer, dialect, schema, buffer_str(&label).data);
        int32_t tool = COMPOSE_SEQUENCE(composition, marker_compose(writer, NAME), after_name, arguments);
        any_tool = compose_choice(composition, any_tool, tool);
    }
    composition->failed |= label.failed;
    buffer_free(&label);
    return any_tool;
}

static int32_t write_calls(struct marker_writer *writer, const struct reply_shape *shape)
{
    struct composition *composition = writer->composition;
    const struct dialect *dialect = shape->syntax->dialect;
    int32_t list_opener = marker_compose(writer, dialect->list_opener);
    int32_t opener = marker_compose(writer, dialect->opener);
    int32_t before_name = marker_compose(writer, dialect->notation->before_name);
    int32_t any_tool = write_any_tool(writer, dialect, shape->tools);
    int32_t ending = marker_compose(writer, dialect->notation->ending);
    int32_t closer = marker_compose(writer, dialect->closer);
    int32_t separator = marker_compose(writer, dialect->separator);
    int32_t list_closer = marker_compose(writer, dialect->list_closer);

    int32_t call = COMPOSE_SEQUENCE(composition, opener, before_name, any_tool, ending, closer);
    int32_t more = PART_EMPTY;
    if (shape->allows_several_calls)
        more = compose_repetition(composition, COMPOSE_SEQUENCE(composition, separator, call));
    return COMPOSE_SEQUENCE(composition, list_opener, call, more, list_closer);
}

/* How the parser would see calls begin in free text. */
static void append_calls_pattern(struct marker_writer *writer, const struct reply_syntax *syntax)
{
    const struct dialect *dialect = syntax->dialect;
    buffer_append_text(&writer->pattern, dialect->starts_reply ? SPACES_PATTERN : ANYTHING_PATTERN);
    marker_append_pattern(writer, dialect->list_opener);
    marker_append_pattern(writer, dialect->opener);
    if (!dialect->starts_reply)
        return;
    marker_append_pattern(writer, dialect->notation->before_name);
    for (int32_t i = 0; i < syntax->n_tools; i++) {
        buffer_append_text(&writer->pattern, i > 0 ? "|" : "(?:");
        regex_append_literal(&writer->pattern, syntax->tools[i].name);
    }
    buffer_append_text(&writer->pattern, ")\"");
}

/* Text in which the parser would see no marker. */
static int32_t write_free_text(struct marker_writer *writer, const struct reply_syntax *syntax)
{
    const struct reasoning_syntax *reasoning = syntax->reasoning;
    struct buffer *pattern = &writer->pattern;
    if (is_framed(syntax->dialect->reasoning))
        return marker_compose_absence(writer, reasoning->answer_closer);
    buffer_truncate(pattern, 0);
    buffer_append_text(pattern, "(?:");
    append_calls_pattern(writer, syntax);
    if (is_framed(reasoning)) {
        buffer_append_text(pattern, "|" ANYTHING_PATTERN);
        marker_append_pattern(writer, reasoning->answer_closer);
    } else if (syntax->thinking == THINKING_POSSIBLE) {
        buffer_append_text(pattern, "|" SPACES_PATTERN);
        marker_append_pattern(writer, reasoning->opener);
    }
    buffer_append_text(pattern, ")" ANYTHING_PATTERN);
    return compose_all_but(writer->composition, buffer_str(pattern));
}

static int32_t write_reasoning(struct marker_writer *writer, const struct reply_syntax *syntax)
{
    const struct reasoning_syntax *reasoning = syntax->reasoning;
    if (syntax->thinking == THINKING_OFF || syntax->thinking == THINKING_OVER)
        return PART_EMPTY;
    int32_t thoughts = marker_compose_absence(writer, reasoning->closer);
    int32_t closer = marker_compose(writer, reasoning->closer);
    int32_t rest = COMPOSE_SEQUENCE(writer->composition, thoughts, closer, marker_compose(writer, reasoning->gap));
    if (syntax->thinking == THINKING_BEGUN)
        return rest;
    int32_t opener = marker_compose(writer, reasoning->opener);
    return write_optional(writer, COMPOSE_SEQUENCE(writer->composition, opener, rest));
}

/* All that follows the reasoning. Calls have a channel of their own, or else stand where the text does. */
static int32_t write_answer(struct marker_writer *writer, const struct reply_shape *shape)
{
    struct composition *composition = writer->composition;
    const struct reply_syntax *syntax = shape->syntax;
    const struct reasoning_syntax *reasoning = syntax->reasoning;
    bool is_free = shape->answer == ANSWER_FREE, is_open = syntax->thinking == THINKING_OVER;
    int32_t opener = is_open ? PART_EMPTY : marker_compose(writer, reasoning->answer_opener);
    int32_t text = PART_NOTHING;
    if (is_free)
        text = write_free_text(writer, syntax);
    else if (shape->answer == ANSWER_CONSTRAINED)
        text = compose_constraint(composition, shape->constraint_kind, shape->constraint);
    if (!shape->tools)
        return COMPOSE_SEQUENCE(composition, opener, text);

    int32_t calls = write_calls(writer, shape);
    if (!is_framed(syntax->dialect->reasoning)) {
        bool follows_text = is_free && dialect_follows_text(syntax->dialect);
        int32_t either =
            follows_text
                ? COMPOSE_SEQUENCE(composition, text, write_optional(writer, calls))
                : compose_choice(composition, text, COMPOSE_SEQUENCE(composition, marker_compose(writer, GAP), calls));
        return COMPOSE_SEQUENCE(composition, opener, either);
    }
    int32_t closer = marker_compose(writer, reasoning->answer_closer);
    int32_t next_calls = COMPOSE_SEQUENCE(composition, marker_compose(writer, reasoning->gap), calls);
    int32_t after_text = PART_EMPTY;
    if (is_free)
        after_text = write_optional(writer, COMPOSE_SEQUENCE(composition, closer, write_optional(writer, next_calls)));
    return compose_choice(composition, COMPOSE_SEQUENCE(composition, opener, text, after_text),
                          is_open ? COMPOSE_SEQUENCE(composition, closer, next_calls) : calls);
}

struct grammar *reply_grammar_compile(struct grammar_compiler *compiler, const struct reply_shape *shape,
                                      struct error *error)
{
    struct composition composition = {
        .schema_options = shape->tool_options,
        .constraint_options = shape->constraint_options,
    };
    struct marker_writer writer = {.composition = &composition, .tokens = shape->syntax->tokens};
    int32_t reasoning = write_reasoning(&writer, shape->syntax);
    int32_t reply = COMPOSE_SEQUENCE(&composition, reasoning, write_answer(&writer, shape));

    composition.failed |= writer.pattern.failed;
    struct grammar *grammar = grammar_compile_composition(compiler, &composition, reply, error);
    buffer_free(&writer.pattern);
    composition_free(&composition);
    return grammar;
}
