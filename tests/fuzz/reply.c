/* The input is what a model wrote. However it is split, the chat reply parser must make the same segments of it, and
 * where it finds no call or thought, the content is the text. Arguments that a notation writes out itself are
 * JSON, unless the text broke or ended in them. */
#include "fuzz/support.h"
#include "grammar/schema/types.h"
#include "server/chat/reply_parser.h"
#include "support/unit.h"
#include "text/utf8.h"

/* In pieces of whole characters, unless `random` is NULL. */
static struct reply_parser parse(const struct reply_syntax *syntax, struct str text, uint64_t *random)
{
    struct reply_parser parser = reply_parser_start(syntax);
    for (size_t at = 0, end; at < text.length; at = end) {
        end = random ? at + 1 + (size_t)random_below(random, (int32_t)MIN(text.length - at, 6)) : text.length;
        while (end < text.length && utf8_is_continuation(text.data[end]))
            end++;
        size_t n_sent = parser.text.length;
        reply_parser_feed(&parser, (struct str){text.data + at, end - at});
        require(parser.text.length >= n_sent);
        require(utf8_is_valid((struct str){buffer_str(&parser.text).data + n_sent, parser.text.length - n_sent}));
    }
    reply_parser_finish(&parser);
    require(!parser.failed && parser.n_segments > 0);
    return parser;
}

static void check_last_arguments(const struct reply_parser *parser)
{
    const struct notation *notation = parser->call.dialect->notation;
    bool is_literal = notation == &python_notation || notation == &gemma_notation;
    if (notation != &tag_notation && !(is_literal && parser->call.literal.wanted != LITERAL_BROKEN))
        return;
    int32_t last = parser->n_segments - 1;
    while (reply_segment(parser, last)->kind != SEGMENT_CALL)
        last--;
    struct str text = reply_segment_text(parser, last, 0);
    struct error error;
    json_t *arguments = json_input_parse(text, SIZE_MAX, &error);
    /* JSON's grammar allows these, and our reader of it does not. */
    require(json_is_object(arguments) || str_contains(text, "\\ud") || str_contains(text, "\\u0000") ||
            strstr(error.message, "deep"));
    json_decref(arguments);
}

static void check(const struct reply_syntax *syntax, struct str text, uint64_t random)
{
    struct reply_parser whole = parse(syntax, text, NULL), split = parse(syntax, text, &random);
    require(whole.n_segments == split.n_segments);
    for (int32_t i = 0; i < whole.n_segments; i++) {
        const struct reply_segment *a = reply_segment(&whole, i), *b = reply_segment(&split, i);
        require(a->kind == b->kind && a->tool_name == b->tool_name && (a->kind == SEGMENT_CALL) == !!a->tool_name);
        require(str_equal(reply_segment_text(&whole, i, 0), reply_segment_text(&split, i, 0)));
        require(utf8_is_valid(reply_segment_text(&whole, i, 0)));
    }
    bool may_think = syntax->thinking == THINKING_BEGUN || is_framed(syntax->reasoning);
    for (size_t at = 0; at < text.length; at++)
        may_think |=
            marker_peek((struct lookahead){.rest = text, .is_final = true}, at, syntax->reasoning->opener) == MATCH_YES;
    if (whole.n_calls > 0 && whole.state != PARSER_ARGUMENTS)
        check_last_arguments(&whole);
    if (whole.n_calls == 0 && !may_think)
        require(str_equal(buffer_str(&whole.text), text));
    reply_parser_free(&whole);
    reply_parser_free(&split);
}

/* `dialect` may be NULL. */
static void check_dialect(const struct dialect *dialect, struct str text, uint64_t *random)
{
    static struct reply_parameter parameters[] = {
        {"n", TYPE_INTEGER}, {"o", TYPE_STRING | TYPE_NULL}, {"s", TYPE_STRING}};
    static struct reply_tool tools[] = {{"f", parameters, COUNT_OF(parameters)}, {.name = "go"}};
    struct reply_syntax syntax = {
        .reasoning = dialect && dialect->reasoning ? dialect->reasoning : &think_block,
        .dialect = dialect,
        .tools = tools,
        .n_tools = COUNT_OF(tools),
    };
    syntax.thinking = (enum thinking)random_below(random, THINKING_BEGUN + 1);
    syntax.is_enforced = random_below(random, 3) == 0;
    syntax.calls_follow_text = dialect && dialect_follows_text(dialect) && random_below(random, 4) > 0;
    check(&syntax, text, *random);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer text = {0};
    utf8_append_repaired(&text, fuzz_input(data, size));
    uint64_t random = fuzz_seed(buffer_str(&text));
    check_dialect(NULL, buffer_str(&text), &random);
    for (size_t i = 0; dialect_at(i); i++)
        check_dialect(dialect_at(i), buffer_str(&text), &random);
    buffer_free(&text);
    return 0;
}
