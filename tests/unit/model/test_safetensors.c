#include "support/unit.h"

#include <math.h>
#include <stdlib.h>

#include "safetensors_file.h"
#include "weights/safetensors.h"

#define ENTRY(name, dtype, shape, offsets)                                                                             \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static const char good_header[] = "{\"__metadata__\":{\"format\":\"pt\"},"
                                  "\"late\":{\"dtype\":\"BF16\",\"shape\":[3],\"data_offsets\":[25,31]},"
                                  "\"flag\":{\"dtype\":\"BOOL\",\"shape\":[],\"data_offsets\":[24,25]},"
                                  "\"empty\":{\"dtype\":\"F16\",\"shape\":[0,4],\"data_offsets\":[24,24]},"
                                  "\"first\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]}}  ";
enum { GOOD_DATA_BYTES = 31 };

static void lists_tensors_in_file_order(void **state)
{
    (void)state;
    struct buffer file = safetensors_file(good_header, GOOD_DATA_BYTES);
    struct arena arena = {0};
    struct tensor_list tensors;
    struct error error;
    assert_true(safetensors_parse(buffer_str(&file), file.length, &arena, &tensors, &error));

    const char *names[] = {"first", "empty", "flag", "late"};
    assert_int_equal(tensors.count, COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_string_equal(tensors.items[i].name, names[i]);
    assert_int_equal(tensors.items[0].rank, 2);
    assert_int_equal(tensors.items[0].dims[1], 3);
    assert_false(tensors.items[2].loadable);
    assert_true(tensors.items[3].loadable && tensors.items[3].dtype == DTYPE_BFLOAT16);
    assert_int_equal(tensors.items[3].bytes.length, 6);
    assert_int_equal(file.data[tensors.items[3].bytes.offset], 25);
    arena_free(&arena);
    buffer_free(&file);
}

static void names_each_fault(void **state)
{
    (void)state;
    static const struct {
        const char *header, *words;
    } cases[] = {
        {"", "invalid JSON"},
        {"[]", "not a JSON object"},
        {"{\"a\":7}", "tensor a: its dtype"},
        {"{" ENTRY("a", "F4", "[16]", "[0,8]") "}", "dtype \"F4\""},
        {"{" ENTRY("a\\nb", "F32", "[2]", "[0,8]") "}", "control character"},
        {"{" ENTRY("a", "F32", "2", "[0,8]") "}", "not a list"},
        {"{" ENTRY("a", "F32", "[1,1,1,1,1,1,1,1,2]", "[0,8]") "}", "at most 8"},
        {"{" ENTRY("a", "F32", "[-1,-2]", "[0,8]") "}", "impossible"},
        {"{" ENTRY("a", "F32", "[2.5]", "[0,8]") "}", "impossible"},
        {"{" ENTRY("a", "F32", "[4611686018427387906]", "[0,8]") "}", "impossible"}, /* wraps to 8 bytes */
        {"{" ENTRY("a", "F32", "[2]", "[0]") "}", "two offsets"},
        {"{" ENTRY("a", "F32", "[2]", "[-8,0]") "}", "two offsets"},
        {"{" ENTRY("a", "F32", "[2]", "[8,0]") "}", "needs 8 bytes"},
        {"{" ENTRY("a", "F32", "[3]", "[0,8]") "}", "needs 12 bytes"},
        {"{" ENTRY("a", "F32", "[3]", "[0,12]") "}", "4 bytes past the end"},
        {"{" ENTRY("a", "F32", "[0]", "[9223372036854775807,9223372036854775807]") "}", "past the end"},
        {"{" ENTRY("a", "F32", "[1]", "[4,8]") "}", "gap"},
        {"{" ENTRY("a", "F32", "[1]", "[0,4]") "}", "last 4 bytes"},
        {"{" ENTRY("a", "F32", "[2]", "[0,8]") "," ENTRY("b", "F32", "[1]", "[4,8]") "}", "tensor b overlaps"},
        {"{" ENTRY("a", "F32", "[1]", "[0,4]") "," ENTRY("a", "F32", "[1]", "[4,8]") "}", "gap"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer file = safetensors_file(cases[i].header, 8);
        struct arena arena = {0};
        struct tensor_list tensors;
        struct error error = {0};
        if (safetensors_parse(buffer_str(&file), file.length, &arena, &tensors, &error) ||
            !strstr(error.message, cases[i].words))
            fail_msg("%s gave \"%s\"", cases[i].header, error.message);
        arena_free(&arena);
        buffer_free(&file);
    }
}

/* Parses an exact-sized copy, so that a sanitizer sees any overrun, and checks that what is listed lies inside it. */
static bool parse_copy(const char *bytes, size_t length)
{
    char *copy = malloc(MAX(length, 1));
    assert_non_null(copy);
    memcpy(copy, bytes, length);
    struct arena arena = {0};
    struct tensor_list tensors;
    struct error error;
    bool ok = safetensors_parse((struct str){copy, length}, length, &arena, &tensors, &error);
    for (size_t i = 0; ok && i < tensors.count; i++) {
        struct extent place = tensors.items[i].bytes;
        assert_true(place.offset >= 8 && place.offset + place.length <= length);
    }
    arena_free(&arena);
    free(copy);
    return ok;
}

static void refuses_every_truncation(void **state)
{
    (void)state;
    struct buffer file = safetensors_file(good_header, GOOD_DATA_BYTES);
    for (size_t length = 0; length <= file.length; length++)
        assert_int_equal(parse_copy(file.data, length), length == file.length);
    buffer_free(&file);
}

static void stays_inside_mutated_files(void **state)
{
    (void)state;
    static const char likely[] = "0123456789-,[]{}\"e.";
    enum { N_TRIALS = 20000 };
    uint64_t seed = 1;
    int n_accepted = 0;
    for (int trial = 0; trial < N_TRIALS; trial++) {
        struct buffer file = safetensors_file(good_header, GOOD_DATA_BYTES);
        for (int n_left = random_below(&seed, 3); n_left >= 0; n_left--)
            file.data[random_below(&seed, (int32_t)file.length)] = likely[random_below(&seed, sizeof likely)];
        n_accepted += parse_copy(file.data, file.length);
        buffer_free(&file);
    }
    assert_in_range(n_accepted, 100, N_TRIALS / 2);
}

static void widens_halves_exactly(void **state)
{
    (void)state;
    static const struct {
        enum dtype dtype;
        uint16_t bits;
        float value;
    } cases[] = {
        {DTYPE_FLOAT16, 0x3c00, 1},        {DTYPE_FLOAT16, 0xc001, -0x1.004p1f}, {DTYPE_FLOAT16, 0x7bff, 65504},
        {DTYPE_FLOAT16, 0x0001, 0x1p-24f}, {DTYPE_FLOAT16, 0x03ff, 0x3ffp-24f},  {DTYPE_FLOAT16, 0x0400, 0x1p-14f},
        {DTYPE_FLOAT16, 0x8000, -0.0f},    {DTYPE_FLOAT16, 0xfc00, -INFINITY},   {DTYPE_FLOAT16, 0x7e00, NAN},
        {DTYPE_BFLOAT16, 0x3f80, 1},       {DTYPE_BFLOAT16, 0xc049, -3.140625f},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char unaligned[3] = {0, (char)cases[i].bits, (char)(cases[i].bits >> 8)};
        float value;
        widen_to_floats(cases[i].dtype, (struct str){unaligned + 1, 2}, &value);
        assert_memory_equal(&value, &cases[i].value, sizeof value);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_tensors_in_file_order), cmocka_unit_test(names_each_fault),
        cmocka_unit_test(refuses_every_truncation),    cmocka_unit_test(stays_inside_mutated_files),
        cmocka_unit_test(widens_halves_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
