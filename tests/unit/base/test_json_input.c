#include <float.h>

#include "base/json_input.h"
#include "support/unit.h"

static json_t *parse(const char *text)
{
    struct error error;
    json_t *value = json_input_parse(str_from(text), 1000, &error);
    assert_non_null(value);
    return value;
}

static void assert_refused(struct str text, size_t max_values, const char *words)
{
    struct error error;
    assert_null(json_input_parse(text, max_values, &error));
    assert_int_equal(error.kind, ERROR_INVALID);
    assert_non_null(strstr(error.message, words));
}

static void reads_what_python_and_windows_write(void **state)
{
    (void)state;
    json_t *value = parse("\xef\xbb\xbf[1000000000000000019884624838656,\r\n NaN, -Infinity, 1e999, -1E999,"
                          " 9007199254740993, \"NaN \\\" 1e999\\u0000\"]");
    assert_true(json_real_value(json_array_get(value, 0)) == 1e30);
    assert_true(json_real_value(json_array_get(value, 1)) == DBL_MAX);
    assert_true(json_real_value(json_array_get(value, 2)) == -DBL_MAX);
    assert_true(json_real_value(json_array_get(value, 3)) == DBL_MAX);
    assert_true(json_real_value(json_array_get(value, 4)) == -DBL_MAX);
    assert_int_equal(json_integer_value(json_array_get(value, 5)), 9007199254740993);
    assert_true(str_equal(json_to_str(json_array_get(value, 6)), (struct str){"NaN \" 1e999", 12}));
    json_decref(value);
}

static void whole_reals_are_integers(void **state)
{
    (void)state;
    json_t *value = parse("[5.0, -9223372036854775808, 5.5, 9223372036854775808, -9223372036854775809, \"5\", true]");
    int64_t integer;
    assert_true(json_to_integer(json_array_get(value, 0), &integer) && integer == 5);
    assert_true(json_to_integer(json_array_get(value, 1), &integer) && integer == INT64_MIN);
    for (size_t i = 2; i < json_array_size(value); i++)
        assert_false(json_to_integer(json_array_get(value, i), &integer));
    json_decref(value);
}

static void errors_name_the_cause(void **state)
{
    (void)state;
    assert_refused(str_from("{\n\"a\": tru}"), 10, "line 2, column 8");
    assert_refused((struct str){NULL, 0}, 10, "line 1");
    assert_refused(str_from("\"unfinished\\"), 10, "line 1");
    assert_refused(str_from("[\"\\ud83d\", x]"), 10, "line 1, column 12");
    assert_refused(str_from("\"\\ud83d\\ude4"), 10, "line 1");
    assert_refused((struct str){"\xff\xfe{\0}\0", 6}, 10, "UTF-16");
}

static void depth_and_size_are_bounded(void **state)
{
    (void)state;
    char nested[2 * JSON_MAX_DEPTH + 3] = {0};
    memset(nested, '[', JSON_MAX_DEPTH + 1);
    memset(nested + JSON_MAX_DEPTH + 1, ']', JSON_MAX_DEPTH + 1);
    assert_refused(str_from(nested), 1000, "levels deep");
    nested[2 * JSON_MAX_DEPTH + 1] = '\0';
    json_decref(parse(nested + 1));
    assert_refused(str_from("[1,2,3,4]"), 4, "more than 4 values");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_what_python_and_windows_write),
        cmocka_unit_test(whole_reals_are_integers),
        cmocka_unit_test(errors_name_the_cause),
        cmocka_unit_test(depth_and_size_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
