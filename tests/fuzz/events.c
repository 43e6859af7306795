/* The input is a streamed reply, in which | stands for a line break. Cutting it into pieces changes nothing, and what
 * would be shown of it holds no control but line breaks and tabs. */
#include "cli/terminal/reply.h"
#include "cli/terminal/screen.h"
#include "fuzz/support.h"
#include "text/utf8.h"

static bool read_in_pieces(struct str bytes, size_t piece, int32_t status, struct reply *reply)
{
    struct error error = {0};
    bool ok = true;
    for (size_t at = 0; ok && at < bytes.length; at += piece)
        ok = reply_feed(reply, status, (struct str){bytes.data + at, MIN(piece, bytes.length - at)}, &error);
    ok = ok && reply_finish(reply, status, &error);
    if (!ok)
        require_refusal(&error);
    return ok;
}

static void check_shown(struct str text)
{
    struct buffer shown = {0};
    screen_append_safely(&shown, text);
    require(utf8_is_valid(buffer_str(&shown)));
    for (size_t i = 0; i < shown.length; i++) {
        uint8_t byte = (uint8_t)shown.data[i], next = (uint8_t)shown.data[i + 1];
        require((byte >= ' ' || byte == '\n' || byte == '\t') && byte != 0x7f && !(byte == 0xc2 && next < 0xa0));
    }
    buffer_free(&shown);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer text = {0};
    for (size_t i = 0; i < size; i++)
        buffer_append_byte(&text, (char)(data[i] == '|' ? '\n' : data[i]));
    struct str bytes = buffer_str(&text);
    struct reply whole = {0}, cut = {0}, refusal = {0};
    require(read_in_pieces(bytes, size, 200, &whole) == read_in_pieces(bytes, 1 + fuzz_seed(bytes) % 7, 200, &cut));
    require(str_equal(buffer_str(&whole.text), buffer_str(&cut.text)));
    require(str_equal(buffer_str(&whole.reasoning), buffer_str(&cut.reasoning)));
    require(!read_in_pieces(bytes, size, 400, &refusal));
    check_shown(buffer_str(&whole.text));
    check_shown(bytes);
    reply_free(&whole);
    reply_free(&cut);
    reply_free(&refusal);
    buffer_free(&text);
    return 0;
}
