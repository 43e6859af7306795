/* The shape travels as JSON, since that is how the cache knows a grammar. */
#include "grammar/tool_calls.h"

#include <ctype.h>

#include "grammar/regex.h"
#include "grammar/schema.h"
#include "grammar/source.h"

#define ANYTHING "[\\s\\S]*"
#define SPACES "[ \\t\\r\\n]*"
#define GAP "[ \\n]{0,8}"

struct reply_writer {
    struct rule_builder *builder;
    const json_t *shape;
    struct buffer pattern; /* the regular expression in hand */
};

static const char *syntax_text(const struct reply_writer *writer, const char *key)
{
    return json_to_str(json_member(json_member(writer->shape, "syntax"), key)).data;
}

static void add_literal(struct reply_writer *writer, const char *text)
{
    for (; *text; text++) {
        if (ispunct((unsigned char)*text))
            buffer_append_byte(&writer->pattern, '\\');
        buffer_append_byte(&writer->pattern, *text);
    }
}

/* Adds `before`, then `literal` escaped. */
static void add(struct reply_writer *writer, const char *before, const char *literal)
{
    buffer_append_text(&writer->pattern, before);
    add_literal(writer, literal);
}

/* Ends the pattern in hand. */
static const struct automaton *take_pattern(struct reply_writer *writer, const char *ending)
{
    buffer_append_text(&writer->pattern, ending);
    if (writer->pattern.failed)
        effort_fail_no_memory(writer->builder->effort);
    const struct automaton *texts = regex_compile(writer->builder->effort, buffer_str(&writer->pattern), REGEX_WHOLE);
    buffer_truncate(&writer->pattern, 0);
    return texts;
}

static int32_t take_rule(struct reply_writer *writer, const char *ending)
{
    return rule_text(writer->builder, take_pattern(writer, ending), ANY_LENGTH, SPELT_RAW);
}

/* Any text that tokens can spell, unless it starts with a match of the pattern in hand. */
static int32_t take_other_text(struct reply_writer *writer)
{
    struct effort *effort = writer->builder->effort;
    const struct automaton *any = automaton_of_set(effort, writer->builder->spellable);
    const struct automaton *others =
        automaton_combine(effort, any, AUTOMATON_FIRST_ONLY, take_pattern(writer, ANYTHING));
    return rule_text(writer->builder, others, ANY_LENGTH, SPELT_RAW);
}

/* From the brace to the name's opening quote. Llama 3.2 likes to give the type first. */
static void add_call_start(struct reply_writer *writer, const char *gap)
{
    buffer_printf(&writer->pattern, "\\{%s(?:\"type\"%s:%s\"function\"%s,%s)?\"name\"%s:%s\"", gap, gap, gap, gap, gap,
                  gap, gap);
}

static int32_t write_call(struct reply_writer *writer)
{
    struct rule_builder *builder = writer->builder;
    add(writer, "", syntax_text(writer, "opener"));
    add(writer, *syntax_text(writer, "opener") ? GAP : "", "");
    add_call_start(writer, GAP);
    int32_t start = take_rule(writer, "");
    add(writer, "\"" GAP "," GAP "\"", syntax_text(writer, "arguments_key"));
    int32_t middle = take_rule(writer, "\"" GAP ":" GAP);
    add(writer, *syntax_text(writer, "closer") ? GAP "\\}" GAP : GAP "\\}", syntax_text(writer, "closer"));
    int32_t end = take_rule(writer, "");

    int32_t any_tool = RULE_NOTHING;
    const char *name;
    json_t *schema;
    json_object_foreach(json_member(writer->shape, "tools"), name, schema)
    {
        int32_t arguments = rule_of_schema(builder, schema);
        if (builder->effort->failed) {
            error_prepend(builder->effort->error, "the parameters of '%s'", name);
            break;
        }
        any_tool =
            rule_either(builder, any_tool,
                        RULE_CHAIN(builder, rule_literal(builder, str_from(name), SPELT_RAW), middle, arguments));
    }
    return RULE_CHAIN(builder, start, any_tool, end);
}

static int32_t write_calls(struct reply_writer *writer)
{
    struct rule_builder *builder = writer->builder;
    add(writer, GAP, syntax_text(writer, "list_opener"));
    int32_t start = take_rule(writer, *syntax_text(writer, "list_opener") ? GAP : "");
    add(writer, "", syntax_text(writer, "separator"));
    int32_t separator = take_rule(writer, GAP);
    add(writer, "", syntax_text(writer, "list_closer"));
    int32_t end = take_rule(writer, ""), call = write_call(writer), more = RULE_EMPTY;
    if (json_is_true(json_member(writer->shape, "several")))
        more = rule_repeat(builder, rule_sequence(builder, separator, call), ANY_LENGTH);
    return RULE_CHAIN(builder, start, call, more, end);
}

/* Text that the server's parser would take neither for a call nor for the start of a think block. */
static int32_t write_free_text(struct reply_writer *writer, enum thinking thinking)
{
    add(writer, thinking == THINKING_POSSIBLE ? "(?:" SPACES THINK_OPENER "|" : "(?:", "");
    if (*syntax_text(writer, "opener")) {
        add(writer, ANYTHING, syntax_text(writer, "opener"));
    } else {
        add(writer, "[", syntax_text(writer, "filler"));
        add(writer, "]*", "");
        add_call_start(writer, SPACES);
        const char *name, *before = "(?:";
        json_t *schema;
        json_object_foreach(json_member(writer->shape, "tools"), name, schema)
        {
            add(writer, before, name);
            before = "|";
        }
        add(writer, ")\"", "");
    }
    add(writer, ")", "");
    return take_other_text(writer);
}

static int32_t write_thinking(struct reply_writer *writer, enum thinking thinking)
{
    struct rule_builder *builder = writer->builder;
    if (thinking == THINKING_OFF)
        return RULE_EMPTY;
    add(writer, ANYTHING, THINK_CLOSER);
    int32_t thoughts = take_other_text(writer);
    int32_t rest = rule_sequence(builder, thoughts, rule_literal(builder, str_from(THINK_CLOSER "\n\n"), SPELT_RAW));
    if (thinking == THINKING_BEGUN)
        return rest;
    return rule_either(builder, RULE_EMPTY,
                       rule_sequence(builder, rule_literal(builder, str_from(THINK_OPENER), SPELT_RAW), rest));
}

int32_t rule_of_reply(struct rule_builder *builder, const json_t *shape)
{
    struct reply_writer writer = {builder, shape, {0}};
    enum thinking thinking = (enum thinking)json_integer_value(json_member(shape, "thinking"));
    enum answer_kind kind = (enum answer_kind)json_integer_value(json_member(shape, "answer"));
    int32_t thoughts = write_thinking(&writer, thinking), answer = RULE_NOTHING;
    if (kind == ANSWER_FREE) {
        answer = write_free_text(&writer, thinking);
    } else if (kind == ANSWER_CONSTRAINED) {
        answer = rule_of_source(builder, (enum grammar_kind)json_integer_value(json_member(shape, "kind")),
                                json_member(shape, "constraint"));
    }
    int32_t calls = json_member(shape, "tools") && !builder->effort->failed ? write_calls(&writer) : RULE_NOTHING;
    if (kind == ANSWER_FREE && *syntax_text(&writer, "opener"))
        calls = rule_sequence(builder, answer, calls);
    buffer_free(&writer.pattern);
    return rule_sequence(builder, thoughts, rule_either(builder, answer, calls));
}

struct grammar *grammar_compile_reply(struct grammar_compiler *compiler, const struct reply_shape *shape,
                                      struct error *error)
{
    const struct call_syntax *syntax = shape->syntax ? shape->syntax : &(struct call_syntax){0};
    json_t *source =
        json_pack("{si si si sO? sO? sb s{ss? ss? ss? ss? ss? ss? ss?}}", "thinking", shape->thinking, "answer",
                  shape->answer, "kind", shape->constraint_kind, "constraint", shape->constraint, "tools", shape->tools,
                  "several", shape->allows_several_calls, "syntax", "opener", syntax->opener, "closer", syntax->closer,
                  "arguments_key", syntax->arguments_key, "list_opener", syntax->list_opener, "separator",
                  syntax->separator, "list_closer", syntax->list_closer, "filler", syntax->filler);
    if (!source) {
        fail_no_memory(error);
        return NULL;
    }
    struct grammar *grammar = grammar_compile(compiler, GRAMMAR_REPLY, source, error);
    json_decref(source);
    return grammar;
}
