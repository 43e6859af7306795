/* The input is what a model wrote. However it is split, the chat reply parser must make the same segments of it, and
 * where it finds no call or thought, the content is the text. */
#include "fuzz/support.h"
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
    if (whole.n_calls == 0 && syntax->thinking != THINKING_BEGUN && !str_contains(text, syntax->reasoning->opener))
        require(str_equal(buffer_str(&whole.text), text));
    reply_parser_free(&whole);
    reply_parser_free(&split);
}

/* `dialect` may be NULL. */
static void check_dialect(const struct dialect *dialect, struct str text, uint64_t *random)
{
    static const char *tool_names[] = {"f", "go"};
    struct reply_syntax syntax = {
        .reasoning = dialect ? dialect->reasoning : &think_block,
        .dialect = dialect,
        .tool_names = tool_names,
        .n_tools = COUNT_OF(tool_names),
    };
    syntax.thinking = (enum thinking)random_below(random, THINKING_BEGUN + 1);
    syntax.is_enforced = random_below(random, 3) == 0;
    syntax.calls_follow_text = dialect && *dialect->opener && random_below(random, 4) > 0;
    check(&syntax, text, *random);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer text = {0};
    utf8_append_repaired(&text, fuzz_input(data, size));
    uint64_t random = fuzz_seed(buffer_str(&text));
    check_dialect(NULL, buffer_str(&text), &random);
    for (const struct dialect *const *dialect = dialects; *dialect; dialect++)
        check_dialect(*dialect, buffer_str(&text), &random);
    buffer_free(&text);
    return 0;
}
