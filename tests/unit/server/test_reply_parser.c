#include "server/chat/reply_parser.h"
#include "support/unit.h"
#include "text/utf8.h"

#define CALL(body) "<tool_call>\n" body "\n</tool_call>"

static const char *tool_names[] = {"f", "go"};
static const struct reply_syntax hermes = {
    .thinking = THINKING_POSSIBLE,
    .reasoning = &think_block,
    .dialect = &hermes_dialect,
    .tool_names = tool_names,
    .n_tools = 2,
    .calls_follow_text = true,
};
static const struct reply_syntax bare = {.dialect = &mistral_dialect, .tool_names = tool_names, .n_tools = 2};
static const struct reply_syntax begun = {.thinking = THINKING_BEGUN, .reasoning = &think_block};

/* As "~(reasoning)", "(content)" and "name(arguments)". */
static void describe(const struct reply_parser *parser, struct buffer *out)
{
    for (int32_t i = 0; i < parser->n_segments; i++) {
        const struct reply_segment *segment = reply_segment(parser, i);
        struct str text = reply_segment_text(parser, i, 0);
        assert_true(utf8_is_valid(text));
        const char *label = segment->kind == SEGMENT_REASONING ? "~" : "";
        buffer_printf(out, "%s(%.*s)", segment->tool_name ? segment->tool_name : label, (int)text.length, text.data);
    }
}

/* Feeds it whole or, with `random`, in pieces, checking that nothing once given is taken back. */
static struct buffer parse(const struct reply_syntax *syntax, struct str text, uint64_t *random)
{
    struct reply_parser parser = reply_parser_start(syntax);
    struct buffer before = {0}, after = {0};
    for (size_t at = 0, end; at <= text.length; at = end) {
        end = random ? at + 1 + (size_t)random_below(random, 6) : text.length;
        end = at == text.length ? at + 1 : MIN(end, text.length);
        while (end < text.length && utf8_is_continuation(text.data[end]))
            end++;
        if (at < text.length)
            reply_parser_feed(&parser, (struct str){text.data + at, end - at});
        else
            reply_parser_finish(&parser);
        buffer_free(&before);
        before = after;
        after = (struct buffer){0};
        describe(&parser, &after);
        if (before.length > 0)
            assert_int_equal(strncmp(before.data, buffer_str(&after).data, before.length - 1), 0);
    }
    assert_false(parser.failed);
    reply_parser_free(&parser);
    buffer_free(&before);
    return after;
}

static void test_known_replies(void **state)
{
    (void)state;
    static const struct {
        const struct reply_syntax *syntax;
        const char *text, *expected;
    } cases[] = {
        {&hermes, "", "()"},
        {&hermes, " a <b> \n", "( a <b> \n)"},
        {&hermes, "\n<think>\n\n</think>\n\n\na", "(\na)"},
        {&hermes, "<think> a <</think>" CALL("{\"name\": \"f\", \"arguments\": {}}"), "~(a <)f({})"},
        {&hermes, "a <" CALL("{\"name\":\"go\",\"arguments\":{\"x\":[{}]}}") " b", "(a <)go({\"x\":[{}]})( b)"},
        {&hermes, CALL("{\"name\":\"f\",\"arguments\":{\"x\":\"\\\\\"}}"), "f({\"x\":\"\\\\\"})"},
        {&hermes, CALL("{\"arguments\": {\"x\": {\"y\": 0.10}}, \"name\": \"f\"}"), "f({\"x\": {\"y\": 0.10}})"},
        {&hermes, CALL("{\"name\":\"f\",\"arguments\":\"{\\\"x\\\":1}\"}"), "f({\"x\":1})"},
        {&hermes, CALL("{\"name\":\"f\",\"arguments\":null}"), "f({})"},
        {&hermes, CALL("{\"name\":\"f\",\"arguments\":{x}"), "f({x})"},
        {&hermes, "<tool_call>{\"name\":\"f\"}<tool_call>{\"name\":\"go\"}</tool", "f({})go({})"},
        {&hermes, CALL("{\"name\":\"f\",\"arguments\":{},\"x\":1}"), "f({})(,\"x\":1}\n</tool_call>)"},
        {&hermes, CALL("{\"name\":\"f\",\"arguments\":[1]}"), "(" CALL("{\"name\":\"f\",\"arguments\":[1]}") ")"},
        {&hermes, CALL("{\"name\":\"f\",\"name\":\"f\"}"), "(" CALL("{\"name\":\"f\",\"name\":\"f\"}") ")"},
        {&hermes, "<tool_call>" CALL("{\"name\":\"f\"}"), "(<tool_call>)f({})"},
        {&bare, " [{\"name\":\"f\",\"parameters\":{}}, {\"name\":\"go\",\"arguments\":{}}]\n", "f({})go({})"},
        {&bare, "{\"name\":\"f\"}", "({\"name\":\"f\"})"},
        {&bare, "[[1], 2]", "([[1], 2])"},
        {&bare, "[]", "([])"},
        {&bare, "a {\"name\":\"f\",\"parameters\":{}}", "(a {\"name\":\"f\",\"parameters\":{}})"},
        {&begun, "\na </th", "~(a </th)()"},
        {&begun, "a</think>b</think>", "~(a)(b</think>)"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer result = parse(cases[i].syntax, str_from(cases[i].text), NULL);
        assert_string_equal(result.data, cases[i].expected);
        buffer_free(&result);
    }
}

static size_t count_of(const struct buffer *text, char byte)
{
    size_t count = 0;
    for (size_t i = 0; i < text->length; i++)
        count += text->data[i] == byte;
    return count;
}

static void test_splits_change_nothing_and_no_word_is_lost(void **state)
{
    (void)state;
    static const char *const pieces[] = {
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
        "<t",
        "</t",
        "{",
        "}",
        "}}",
        "[",
        "]",
        ",",
        ":",
        "\"",
        "\\",
        " ",
        "\n",
        "é",
        "Q",
        "Q",
        "{\"name\":\"f\"",
        "<tool_call>{\"name\":\"go\",\"arguments\":",
        "{\"arguments\":",
        "{\"name\":\"f\",\"parameters\":{",
        "{\"Q\":1}",
        ",\"name\":\"f\"}",
    };
    const struct reply_syntax *const syntaxes[] = {&hermes, &bare, &begun};
    uint64_t random = 1;
    int32_t n_with_calls = 0, n_with_reasoning = 0;
    for (int32_t round = 0; round < 20000; round++) {
        const struct reply_syntax *syntax = syntaxes[round % COUNT_OF(syntaxes)];
        struct buffer text = {0};
        for (int32_t n = random_below(&random, 12); n > 0; n--)
            buffer_append_text(&text, pieces[random_below(&random, COUNT_OF(pieces))]);
        struct buffer whole = parse(syntax, buffer_str(&text), NULL), split = parse(syntax, buffer_str(&text), &random);
        assert_string_equal(split.data, whole.data);
        assert_int_equal(count_of(&whole, 'Q'), count_of(&text, 'Q'));
        bool has_call = strstr(whole.data, "f(") || strstr(whole.data, "go("), reasons = count_of(&whole, '~') > 0;
        if (!has_call && syntax != &begun && !strstr(buffer_str(&text).data, "<think>")) {
            assert_int_equal(whole.length, text.length + 2);
            assert_int_equal(strncmp(whole.data + 1, buffer_str(&text).data, text.length), 0);
        }
        n_with_calls += has_call;
        n_with_reasoning += reasons;
        buffer_free(&text);
        buffer_free(&whole);
        buffer_free(&split);
    }
    assert_true(n_with_calls > 300 && n_with_reasoning > 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_known_replies),
        cmocka_unit_test(test_splits_change_nothing_and_no_word_is_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
