/* The input is any bytes. As text, it must come back from its tokens. As a choice's output, whose first two words are
 * the stop strings, it must come out of the stream as a plain search would cut it. */
#include <stdlib.h>

#include "fuzz/small_tokenizer.h"
#include "fuzz/support.h"
#include "support/unit.h"
#include "text/stream.h"
#include "text/utf8.h"

enum { N_STOPS = 2 };

static void round_trip(enum tokenizer_style style, struct str text, bool shields)
{
    const struct tokenizer *tokenizer = small_tokenizer(style);
    struct token_list tokens;
    struct error error = {0};
    struct byte_range all = {0, text.length};
    struct encode_options options = {.shielded = &all, .n_shielded = shields};
    bool encoded = tokenizer_encode_with(tokenizer, text, options, &tokens, &error);
    require(encoded == utf8_is_valid(text));
    if (!encoded) {
        require_refusal(&error);
        return;
    }
    bool has_special = false;
    for (int32_t i = 0; i < tokens.count; i++)
        has_special |= tokenizer_is_special(tokenizer, tokens.ids[i]);
    require(!(shields && has_special));
    struct buffer decoded = {0};
    tokenizer_decode(tokenizer, tokens, false, &decoded);
    /* SentencePiece reads ▁ as a space, and puts one after a special token. */
    if (style == STYLE_BYTE_LEVEL || !(has_special || str_contains(text, "▁")))
        require(str_equal(buffer_str(&decoded), text));
    buffer_free(&decoded);
    free(tokens.ids);
}

/* Returns the stop that ends first, the longer of two that end together, or NULL. Cuts the text after it. */
static const struct str *find_stop(struct str *text, const struct str *stops, int32_t n_stops)
{
    const struct str *found = NULL;
    for (const struct str *stop = stops; stop < stops + n_stops; stop++) {
        const char *start = memmem(text->data, text->length, stop->data, stop->length);
        size_t end = start ? (size_t)(start - text->data) + stop->length : 0;
        if (start && (!found || end < text->length || stop->length > found->length)) {
            found = stop;
            text->length = end;
        }
    }
    return found;
}

static void stream(struct str bytes, struct str repaired, const struct str *stops, int32_t n_stops, uint64_t random)
{
    bool includes_stop = random_below(&random, 2);
    struct stop_set *set = n_stops > 0 ? stop_set_create(stops, n_stops) : NULL;
    struct text_stream *stream = text_stream_create(set, includes_stop);
    struct buffer released = {0};
    int32_t matched = -1;
    for (size_t at = 0, length; matched < 0 && at < bytes.length; at += length) {
        length = 1 + (size_t)random_below(&random, (int32_t)MIN(bytes.length - at, 6));
        size_t n_sent = released.length;
        matched = text_stream_push(stream, (struct str){bytes.data + at, length}, true, &released);
        require(utf8_is_valid((struct str){buffer_str(&released).data + n_sent, released.length - n_sent}));
    }
    if (matched < 0)
        text_stream_finish(stream, &released);

    const struct str *stop = find_stop(&repaired, stops, n_stops);
    require(stop ? matched >= 0 && str_equal(stops[matched], *stop) : matched < 0);
    repaired.length -= stop && !includes_stop ? stop->length : 0;
    require(str_equal(buffer_str(&released), repaired));
    buffer_free(&released);
    text_stream_free(stream);
    if (set)
        stop_set_free(set);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str bytes = fuzz_input(data, size);
    uint64_t random = fuzz_seed(bytes);
    round_trip(STYLE_BYTE_LEVEL, bytes, random_below(&random, 2));
    round_trip(STYLE_SENTENCEPIECE, bytes, random_below(&random, 2));

    struct str stops[N_STOPS];
    int32_t n_stops = 0;
    for (const char *space; n_stops < N_STOPS && (space = memchr(bytes.data, ' ', bytes.length));) {
        struct str word = {bytes.data, (size_t)(space - bytes.data)};
        if (word.length == 0 || !utf8_is_valid(word) || str_contains(word, UTF8_REPLACEMENT))
            break;
        stops[n_stops++] = word;
        bytes = (struct str){space + 1, bytes.length - word.length - 1};
    }
    struct buffer repaired = {0};
    utf8_append_repaired(&repaired, bytes);
    require(utf8_count(bytes) == utf8_count(buffer_str(&repaired)));
    stream(bytes, buffer_str(&repaired), stops, n_stops, random);
    buffer_free(&repaired);
    return 0;
}
