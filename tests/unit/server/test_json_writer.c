/* jansson and strtof are the references: what we write must read back as what was meant. */
#include <math.h>
#include <stdlib.h>

#include "base/json_input.h"
#include "server/call/json_writer.h"
#include "support/unit.h"
#include "text/utf8.h"

static void commas_stand_between_values_only(void **state)
{
    (void)state;
    struct buffer json = {0};
    int32_t ids[] = {7, 0};
    buffer_append_text(&json, "data: ");
    json_open_object(&json, NULL);
    json_write_text(&json, "a", "ends in [ ");
    json_open_array(&json, "b");
    json_open_object(&json, NULL);
    json_close_object(&json);
    json_write_text(&json, NULL, NULL);
    json_write_tokens(&json, NULL, (struct token_list){ids, 2});
    json_write_separator(&json);
    json_write_integer(&json, NULL, INT64_MIN);
    json_close_array(&json);
    json_write_key(&json, str_from("\""));
    json_write_logprob(&json, NULL, -INFINITY);
    json_write_logprob(&json, "zero", 0);
    json_close_object(&json);
    assert_string_equal(json.data, "data: {\"a\":\"ends in [ \",\"b\":[{},null,[7,0],-9223372036854775808],"
                                   "\"\\\"\":-9999.0,\"zero\":0.0}");
    buffer_free(&json);
}

static void floats_read_back_with_the_same_bits(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        uint32_t bits = (uint32_t)random_next(&seed), bits_read;
        float value;
        memcpy(&value, &bits, sizeof value);
        if (!isfinite(value))
            continue;
        struct buffer json = {0};
        json_write_logprob(&json, NULL, value);
        json_t *parsed = json_loads(json.data, JSON_DECODE_ANY, NULL);
        assert_true(json_is_real(parsed));
        value = (float)json_real_value(parsed);
        memcpy(&bits_read, &value, sizeof value);
        assert_int_equal(bits_read, bits);
        json_decref(parsed);
        buffer_free(&json);
    }
}

static void any_bytes_make_a_valid_string_on_one_line(void **state)
{
    (void)state;
    static const char *const line_breaks[] = {"\n", "\r", "\xc2\x85", "\xe2\x80\xa8", "\xe2\x80\xa9"};
    static const char alphabet[] = "a\"\\/\n\r\t\x01\x7f\xc2\x85\xe2\x80\xa8\xa9\xf0\x9f\xff"; /* and its NUL */
    uint64_t seed = 2;
    for (int i = 0; i < 20000; i++) {
        char bytes[12];
        struct str text = {bytes, (size_t)random_below(&seed, sizeof bytes)};
        for (size_t at = 0; at < text.length; at++)
            bytes[at] = alphabet[random_below(&seed, sizeof alphabet)];
        struct buffer json = {0}, expected = {0};
        json_write_string(&json, NULL, text);
        assert_true((int64_t)json.length <= json_string_bytes(text) + 2);
        utf8_append_repaired(&expected, text);
        json_t *parsed = json_loadb(json.data, json.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        assert_true(json_is_string(parsed) && str_equal(json_to_str(parsed), buffer_str(&expected)));
        for (size_t j = 0; j < COUNT_OF(line_breaks); j++)
            assert_null(strstr(json.data, line_breaks[j]));
        json_decref(parsed);
        buffer_free(&json);
        buffer_free(&expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commas_stand_between_values_only),
        cmocka_unit_test(floats_read_back_with_the_same_bits),
        cmocka_unit_test(any_bytes_make_a_valid_string_on_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
