#include "support/unit.h"

#include "text/stream.h"
#include "text/utf8.h"

#define BAD UTF8_REPLACEMENT
#define LIST(...) ((const char *[]){__VA_ARGS__, NULL})
#define NO_STOPS ((const char *[]){NULL})

enum { MAX_STOPS = 64 };

static struct stop_set *make_stops(const char *const *spellings)
{
    struct str stops[MAX_STOPS];
    int32_t count = 0;
    for (; spellings[count]; count++)
        stops[count] = str_from(spellings[count]);
    struct stop_set *set = stop_set_create(stops, count);
    assert_non_null(set);
    return set;
}

/* `expected` has what each token releases, each followed by '|', and then the stop's index or what finishing adds. */
static void check(const char *const *stops, bool include_stop, const char *const *tokens, const char *expected)
{
    struct stop_set *set = make_stops(stops);
    struct text_stream *stream = text_stream_create(set, include_stop);
    struct buffer log = {0};
    int32_t found = -1;
    for (; *tokens && found < 0; tokens++) {
        found = text_stream_push(stream, str_from(*tokens), true, &log);
        buffer_append_byte(&log, '|');
    }
    if (found >= 0)
        buffer_printf(&log, "#%d", found);
    else
        text_stream_finish(stream, &log);
    assert_string_equal(log.data, expected);
    buffer_free(&log);
    text_stream_free(stream);
    stop_set_free(set);
}

static void no_part_of_a_stop_is_released(void **state)
{
    (void)state;
    check(LIST("STOP"), false, LIST("abS", "TO", "Pcd"), "ab|||#0");
    check(LIST("STOP"), true, LIST("abS", "TO", "Pcd"), "abS|TO|P|#0");
    check(LIST("aab"), false, LIST("a", "a", "a", "b"), "||a||#0");
    check(LIST("é!"), false, LIST("x\xc3", "\xa9", "!"), "x|||#0");
}

static void held_text_is_released(void **state)
{
    (void)state;
    check(LIST("STOP"), false, LIST("abS", "TO"), "ab||STO");
    check(LIST("STOP"), false, LIST("ST", "ST", "ay"), "|ST|STay|");
    check(LIST("STOP"), false, LIST("ST\xe2\x82"), "|ST" BAD);
}

static void the_stop_that_ends_first_wins(void **state)
{
    (void)state;
    check(LIST("abcd", "bc"), false, LIST("ab", "cd"), "|a|#1");
    check(LIST("c", "abc", "bc"), false, LIST("xabc"), "x|#1");
}

static void characters_stay_whole(void **state)
{
    (void)state;
    check(NO_STOPS, false, LIST("a\xf0", "\x9f\x98", "\x80z"), "a||😀z|");
    check(NO_STOPS, false, LIST("a", "\x80", "z"), "a|" BAD "|z|");
    check(NO_STOPS, false, LIST("\xe2\x82", "\xc3", "\xa9"), "|" BAD "|é|");
    check(NO_STOPS, false, LIST("a\xf0\x9f"), "a|" BAD);
}

/* The expected texts are what Python's bytes.decode(errors="replace") gives. */
static void repair_follows_python(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\xc0\x80", BAD BAD},
        {"\xe0\x9f\xbf", BAD BAD BAD},
        {"\xed\xa0\x80", BAD BAD BAD},
        {"\xf0\x8f\xbf\xbf", BAD BAD BAD BAD},
        {"\xf4\x90\x80\x80", BAD BAD BAD BAD},
        {"\xf5\x80", BAD BAD},
        {"\xf1\x80\x80\xe1\x80\xc2z\x80", BAD BAD BAD "z" BAD},
        {"\xed\x9f\xbf\xf4\x8f\xbf\xbf", "\xed\x9f\xbf\xf4\x8f\xbf\xbf"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer repaired = {0};
        utf8_append_repaired(&repaired, str_from(cases[i][0]));
        assert_string_equal(repaired.data, cases[i][1]);
        assert_int_equal(utf8_is_valid(str_from(cases[i][0])), strcmp(cases[i][0], cases[i][1]) == 0);
        buffer_free(&repaired);
    }
    assert_int_equal(utf8_count(str_from("aé€😀\xf0\x9f")), 5);
}

/* Pushes each of `text`'s bytes as a token, and expects `found` from the last. */
static void push_bytes(struct text_stream *stream, struct str text, int32_t found, struct buffer *released)
{
    for (size_t at = 0; at < text.length; at++)
        assert_int_equal(text_stream_push(stream, (struct str){text.data + at, 1}, true, released),
                         at + 1 == text.length ? found : -1);
}

static void nul_is_text(void **state)
{
    (void)state;
    struct stop_set *set = stop_set_create(&(struct str){"\0e", 2}, 1);
    struct text_stream *stream = text_stream_create(set, false);
    struct buffer released = {0};
    push_bytes(stream, (struct str){"ab\0cd\0e", 7}, 0, &released);
    assert_true(str_equal(buffer_str(&released), (struct str){"ab\0cd", 5}));
    buffer_free(&released);
    text_stream_free(stream);
    stop_set_free(set);
}

/* Rescanning the held text for each token would take some 10^11 steps here. */
static void many_long_stops_that_nearly_match(void **state)
{
    (void)state;
    enum { STOP_LENGTH = 20000, TEXT_LENGTH = 100000 };
    static char text[TEXT_LENGTH];
    memset(text, 'a', TEXT_LENGTH);
    text[TEXT_LENGTH - 1] = 'b';
    struct str stops[MAX_STOPS];
    for (int32_t i = 0; i < MAX_STOPS; i++)
        stops[i] = (struct str){text + TEXT_LENGTH - STOP_LENGTH + i, STOP_LENGTH - i};
    struct stop_set *set = stop_set_create(stops, MAX_STOPS);
    struct text_stream *stream = text_stream_create(set, false);
    struct buffer released = {0};
    push_bytes(stream, (struct str){text, TEXT_LENGTH}, 0, &released);
    assert_int_equal(released.length, TEXT_LENGTH - STOP_LENGTH);
    buffer_free(&released);
    text_stream_free(stream);
    stop_set_free(set);
}

struct script {
    char spellings[4][32];
    const char *stops[5];
    bool include_stop;
    struct buffer bytes; /* pushed so far */
    size_t n_unmatched;  /* no match may end within this much of the text */
};

/* The text of the bytes so far, leaving out an unfinished character. */
static struct buffer whole_characters(struct str bytes)
{
    size_t end = 0;
    while (end < bytes.length && utf8_read(bytes, end).kind != UTF8_UNFINISHED)
        end += utf8_read(bytes, end).length;
    struct buffer text = {0};
    utf8_append_repaired(&text, (struct str){bytes.data, end});
    return text;
}

static bool ends_with(struct str text, size_t end, const char *stop, size_t length)
{
    return length <= end && memcmp(text.data + end - length, stop, length) == 0;
}

/* The reference: searches the whole text afresh, and cuts it to what may have been released. */
static int32_t search_naively(const struct script *script, struct str *text)
{
    for (size_t end = script->n_unmatched + 1; end <= text->length; end++) {
        int32_t found = -1;
        for (int32_t i = 0; script->stops[i]; i++)
            if (ends_with(*text, end, script->stops[i], strlen(script->stops[i])) &&
                (found < 0 || strlen(script->stops[i]) > strlen(script->stops[found])))
                found = i;
        if (found >= 0) {
            text->length = script->include_stop ? end : end - strlen(script->stops[found]);
            return found;
        }
    }
    size_t n_held = 0;
    for (int32_t i = 0; script->stops[i] && !script->include_stop; i++)
        for (size_t length = n_held + 1; length < strlen(script->stops[i]); length++)
            if (ends_with(*text, text->length, script->stops[i], length))
                n_held = length;
    text->length -= n_held;
    return -1;
}

static int32_t push_random_token(struct script *script, struct text_stream *stream, bool match_stops, uint64_t *seed,
                                 struct buffer *released)
{
    static const char *const pieces[] = {"a", "a", "a", "b", "b", "é", "\xc3", "\xa9", "\xe2\x82", "\xf0", ""};
    size_t start = script->bytes.length;
    for (int32_t n = random_below(seed, 3); n >= 0; n--)
        buffer_append_text(&script->bytes, pieces[random_below(seed, COUNT_OF(pieces))]);
    struct str bytes = buffer_str(&script->bytes);
    int32_t found =
        text_stream_push(stream, (struct str){bytes.data + start, bytes.length - start}, match_stops, released);

    struct buffer text = whole_characters(bytes);
    struct str expected = buffer_str(&text);
    if (!match_stops)
        script->n_unmatched = text.length;
    assert_int_equal(found, search_naively(script, &expected));
    assert_true(str_equal(buffer_str(released), expected));
    if (found < 0)
        assert_int_equal(text_stream_code_points(stream), utf8_count(buffer_str(&text)));
    buffer_free(&text);
    return found;
}

static void random_streams_equal_a_naive_search(void **state)
{
    (void)state;
    enum { N_ROUNDS = 20000 };
    static const char *const letters[] = {"a", "a", "b", "é", BAD};
    uint64_t seed = 1;
    int32_t n_stopped = 0;
    for (int32_t round = 0; round < N_ROUNDS; round++) {
        struct script script = {.include_stop = random_below(&seed, 4) == 0};
        for (int32_t i = random_below(&seed, 4); i >= 0; i--) {
            char *end = script.spellings[i];
            for (int32_t n = random_below(&seed, 7); n >= 0; n--)
                end = stpcpy(end, letters[random_below(&seed, COUNT_OF(letters))]);
            script.stops[i] = script.spellings[i];
        }
        struct stop_set *set = make_stops(script.stops);
        struct text_stream *stream = text_stream_create(set, script.include_stop);
        struct buffer released = {0}, whole = {0};
        int32_t found = -1, min_tokens = random_below(&seed, 6);
        for (int32_t token = 0; token < 12 && found < 0; token++)
            found = push_random_token(&script, stream, token >= min_tokens, &seed, &released);
        n_stopped += found >= 0;
        if (found < 0) {
            text_stream_finish(stream, &released);
            utf8_append_repaired(&whole, buffer_str(&script.bytes));
            assert_true(str_equal(buffer_str(&released), buffer_str(&whole)));
        }
        buffer_free(&released);
        buffer_free(&whole);
        buffer_free(&script.bytes);
        text_stream_free(stream);
        stop_set_free(set);
    }
    assert_in_range(n_stopped, N_ROUNDS / 5, N_ROUNDS * 4 / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_part_of_a_stop_is_released),
        cmocka_unit_test(held_text_is_released),
        cmocka_unit_test(the_stop_that_ends_first_wins),
        cmocka_unit_test(characters_stay_whole),
        cmocka_unit_test(repair_follows_python),
        cmocka_unit_test(nul_is_text),
        cmocka_unit_test(many_long_stops_that_nearly_match),
        cmocka_unit_test(random_streams_equal_a_naive_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
