#include "grammar/schema/types.h"
#include "server/chat/reply_parser.h"
#include "support/unit.h"
#include "text/utf8.h"

#define CALL(body) "<tool_call>\n" body "\n</tool_call>"

#define XML(name, parameters) "<tool_call>\n<function=" name ">\n" parameters "</function>\n</tool_call>"
#define PARAMETER(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define PYTHON(calls) "<|tool_call_start|>[" calls "]<|tool_call_end|>"
#define NEXT "<|end|><|start|>assistant"

static struct reply_parameter parameters[] = {
    {.name = "n", .types = TYPE_INTEGER | TYPE_FRACTION},
    {.name = "o", .types = TYPE_STRING | TYPE_NULL},
    {.name = "s", .types = TYPE_STRING},
};
static struct reply_tool tools[] = {{.name = "f", .parameters = parameters, .n_parameters = 3}, {.name = "go"}};
static const struct reply_syntax begun = {.thinking = THINKING_BEGUN, .reasoning = &think_block};
static struct reply_syntax hermes, bare, llama, xml, python, gemma, harmony;

static struct reply_syntax syntax_of(const char *name)
{
    const struct dialect *dialect;
    for (size_t i = 0; strcmp((dialect = dialect_at(i))->name, name) != 0;)
        i++;
    return (struct reply_syntax){
        .thinking = THINKING_POSSIBLE,
        .reasoning = dialect->reasoning ? dialect->reasoning : &think_block,
        .dialect = dialect,
        .tools = tools,
        .n_tools = COUNT_OF(tools),
        .calls_follow_text = dialect_follows_text(dialect),
    };
}

static int set_up(void **state)
{
    (void)state;
    hermes = syntax_of("Hermes");
    bare = syntax_of("Mistral list");
    llama = syntax_of("Llama 3");
    xml = syntax_of("Qwen XML");
    python = syntax_of("LFM2");
    gemma = syntax_of("Gemma 4");
    harmony = syntax_of("Harmony");
    return 0;
}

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
        {&llama, "{\"name\":\"f\",\"parameters\":{}}; {\"name\":\"go\",\"parameters\":{}};", "f({})go({})"},
        {&llama, "[f(s='a'), go()]", "f({\"s\": \"a\"})go({})"},
        {&llama, "[g(1)]", "([g(1)])"},
        {&xml, XML("f", PARAMETER("s", "5") PARAMETER("n", "5")), "f({\"s\": \"5\", \"n\": 5})"},
        {&xml, XML("f", PARAMETER("s", "\n a\"\n") PARAMETER("n", "five")),
         "f({\"s\": \"\\n a\\\"\\n\", \"n\": \"five\"})"},
        {&xml, XML("f", PARAMETER("o", "None")) XML("f", PARAMETER("o", "5")), "f({\"o\": null})f({\"o\": \"5\"})"},
        {&xml, XML("f", PARAMETER("o", "none of those, nor any other")),
         "f({\"o\": \"none of those, nor any other\"})"},
        {&xml, XML("go", PARAMETER("x", "{'a': (True,)}") PARAMETER("y", "[1] x")),
         "go({\"x\": {\"a\": [true]}, \"y\": \"[1] x\"})"},
        {&xml, "a\n<function=f><parameter=s>b</parameter></function>", "(a)f({\"s\": \"b\"})"},
        {&xml, XML("gone", ""), "(" XML("gone", "") ")"},
        {&xml, "<tool_call><function=f><parameter=s>\nb\n</para", "f({\"s\": \"b\n</para)"},
        {&python, PYTHON("f(a='it\\'s \"\\x41\\d\n', b = [1.5e3, None,],)"),
         "f({\"a\": \"it's \\\"\\u0041\\\\d\\n\", \"b\": [1.5e3, null]})"},
        {&python, PYTHON("f(a='\\U0001f600')") "b", "f({\"a\": \"😀\"})(b)"},
        {&python, PYTHON("f(a=1+x)") "b", "f({\"a\": 1+x))(b)"},
        {&python, PYTHON("f(a=007)"), "f({\"a\": 007))"},
        {&python, PYTHON("f('a')"), "f({\"a\"))"},
        {&gemma, "<|channel>thought\na\n<channel|><|tool_call>call:f{a b:{c:<|\"|>\\n<|\"|>}}<tool_call|>",
         "~(a)f({\"a b\": {\"c\": \"\\\\n\"}})"},
        {&harmony, "<|channel|>analysis<|message|>a" NEXT "<|channel|>final<|message|> b to=functions.f{}",
         "~(a)( b to=functions.f{})"},
        {&harmony,
         "<|channel|>commentary<|message|>a" NEXT "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}",
         "(a)f({})"},
        {&harmony, "<|channel|>final <|constrain|>json<|message|>{}", "({})"},
        {&harmony, "<|channel|>analysis<|message|>a" NEXT "<|channel|>fin", "~(a)()"},
        {&harmony, "<|channel|>analysis to=python<|message|>1", "(<|channel|>analysis to=python<|message|>1)"},
        {&begun, "\na </th", "~(a </th)()"},
        {&begun, "a</think>b</think>", "~(a)(b</think>)"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer result = parse(cases[i].syntax, str_from(cases[i].text), NULL);
        struct buffer split = parse(cases[i].syntax, str_from(cases[i].text), &(uint64_t){i + 1});
        assert_string_equal(result.data, cases[i].expected);
        assert_string_equal(split.data, cases[i].expected);
        buffer_free(&result);
        buffer_free(&split);
    }
}

/* The newline is held back for a stop string until after the second quote has been announced. */
static void test_a_special_token_counts_where_it_stands_and_its_spelling_does_not(void **state)
{
    (void)state;
    struct str quote = str_from("<|\"|>");
    struct reply_syntax syntax = gemma;
    syntax.tokens = &(struct marker_tokens){.at = {{.id = 1, .spelling = quote}}, .count = 1};
    for (int32_t is_in_text = 0; is_in_text < 2; is_in_text++) {
        struct str shown = is_in_text ? quote : str_from("");
        struct str before = str_from("<|tool_call>call:f{s:"), inside = str_from("é<|\"|>");
        int64_t first = (int64_t)before.length, second = first + (int64_t)(shown.length + utf8_count(inside)) + 1;
        struct reply_parser parser = reply_parser_start(&syntax);
        reply_parser_feed(&parser, before);
        reply_parser_expect(&parser, (struct placed_token){quote, first, is_in_text});
        reply_parser_feed(&parser, shown);
        reply_parser_feed(&parser, inside);
        reply_parser_expect(&parser, (struct placed_token){quote, second, is_in_text});
        reply_parser_feed(&parser, str_from("\n"));
        reply_parser_feed(&parser, shown);
        reply_parser_feed(&parser, str_from("}"));
        assert_string_equal(parser.text.data, "{\"s\": \"é<|\\\"|>\\n\"}");
        reply_parser_free(&parser);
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
        cmocka_unit_test(test_a_special_token_counts_where_it_stands_and_its_spelling_does_not),
        cmocka_unit_test(test_splits_change_nothing_and_no_word_is_lost),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
