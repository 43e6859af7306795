#include "base/json_input.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/file.h"

#define LARGEST_DOUBLE "1.7976931348623157e308"

/* One pass over the text before jansson sees it, to bound the parse and to respell what jansson would refuse. */
struct survey {
    struct str text;
    struct buffer mended; /* text[0, n_copied), respelt; stays empty while nothing needs that */
    size_t n_copied;
};

static void respell(struct survey *survey, size_t start, size_t end, const char *spelling)
{
    buffer_append(&survey->mended, survey->text.data + survey->n_copied, start - survey->n_copied);
    buffer_append_text(&survey->mended, spelling);
    survey->n_copied = end;
}

static bool is_word_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '-' || byte == '+' || byte == '.';
}

/* A word is a number or a literal. One too long to check here is left for jansson to judge. */
static void mend_word(struct survey *survey, size_t start, size_t end)
{
    char word[400];
    size_t length = end - start;
    if (length >= sizeof word)
        return;
    memcpy(word, survey->text.data + start, length);
    word[length] = '\0';

    const char *magnitude = word + (word[0] == '-');
    bool overflows = strcmp(magnitude, "NaN") == 0 || strcmp(magnitude, "Infinity") == 0;
    if (isdigit((unsigned char)magnitude[0]) && (length > 18 || strpbrk(word, "eE"))) {
        char *rest;
        overflows = isinf(strtod(word, &rest)) && *rest == '\0';
        errno = 0;
        if (!overflows && strtoll(word, &rest, 10) != 0 && errno == ERANGE && *rest == '\0')
            respell(survey, end, end, ".0");
    }
    if (overflows)
        respell(survey, start + (size_t)(magnitude - word), end, LARGEST_DOUBLE);
}

enum { UNIT_ESCAPE_BYTES = 6 }; /* a backslash, a u and four digits */
enum surrogate { SURROGATE_NONE, SURROGATE_HIGH, SURROGATE_LOW };

/* Which half of a UTF-16 pair the escape at `at` spells, if any. */
static enum surrogate surrogate_at(struct str text, size_t at)
{
    if (text.length - at < UNIT_ESCAPE_BYTES)
        return SURROGATE_NONE;
    const unsigned char *escape = (const unsigned char *)text.data + at;
    if (escape[0] != '\\' || escape[1] != 'u' || tolower(escape[2]) != 'd' || !isxdigit(escape[3]) || escape[3] < '8' ||
        !isxdigit(escape[4]) || !isxdigit(escape[5]))
        return SURROGATE_NONE;
    return tolower(escape[3]) < 'c' ? SURROGATE_HIGH : SURROGATE_LOW;
}

/* Half a pair, which JavaScript leaves when it cuts a string, becomes U+FFFD. Returns where to read on. */
static size_t mend_escape(struct survey *survey, size_t start)
{
    enum surrogate half = surrogate_at(survey->text, start);
    if (half == SURROGATE_NONE)
        return start + 2;
    size_t end = start + UNIT_ESCAPE_BYTES;
    if (half == SURROGATE_HIGH && surrogate_at(survey->text, end) == SURROGATE_LOW)
        return end + UNIT_ESCAPE_BYTES;
    respell(survey, start, end, "\\ufffd");
    return end;
}

static bool survey_text(struct survey *survey, size_t max_values, struct error *error)
{
    struct str text = survey->text;
    size_t n_values = 1;
    int64_t depth = 0;
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        char byte = text.data[at++];
        if (byte == '"') {
            while (at < text.length && text.data[at] != '"')
                at = text.data[at] == '\\' ? mend_escape(survey, at) : at + 1;
            at++;
        } else if (is_word_byte(byte)) {
            while (at < text.length && is_word_byte(text.data[at]))
                at++;
            mend_word(survey, start, at);
        } else if (byte == '[' || byte == '{' || byte == ',') {
            depth += byte != ',';
            if (depth > JSON_MAX_DEPTH)
                return fail_as(error, ERROR_INVALID, "JSON is nested more than %d levels deep", JSON_MAX_DEPTH);
            if (++n_values > max_values)
                return fail_as(error, ERROR_INVALID, "JSON holds more than %zu values", max_values);
        } else if (byte == ']' || byte == '}') {
            depth--;
        }
    }
    if (survey->n_copied > 0)
        respell(survey, text.length, text.length, "");
    return !survey->mended.failed || fail_no_memory(error);
}

static bool starts_with(struct str text, const char *prefix)
{
    return text.length >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

json_t *json_input_parse(struct str text, size_t max_values, struct error *error)
{
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff")) {
        fail_as(error, ERROR_INVALID, "invalid JSON: the text is UTF-16, and must be UTF-8");
        return NULL;
    }
    if (starts_with(text, "\xef\xbb\xbf"))
        text = (struct str){text.data + 3, text.length - 3};

    struct survey survey = {.text = text};
    json_t *value = NULL;
    if (survey_text(&survey, max_values, error)) {
        if (survey.n_copied > 0 || text.length == 0)
            text = buffer_str(&survey.mended);
        json_error_t cause;
        errno = 0;
        value = json_loadb(text.data, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &cause);
        if (!value && errno == ENOMEM) /* jansson gives no cause for that, or blames the text */
            fail_no_memory(error);
        else if (!value)
            fail_as(error, ERROR_INVALID, "invalid JSON at line %d, column %d: %s", cause.line, cause.column,
                    cause.text);
    }
    buffer_free(&survey.mended);
    return value;
}

int64_t json_input_most_values(struct str text)
{
    int64_t n_values = 1;
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.data[i];
        bool may_spell_a_comma = byte == 'u' && i > 0 && text.data[i - 1] == '\\';
        n_values += byte == ',' || byte == '[' || byte == '{' || may_spell_a_comma;
    }
    return n_values;
}

int64_t json_input_parse_bytes(size_t length, int64_t n_values)
{
    enum {
        PER_BYTE = 4,    /* the respelt text, the token that jansson gathers, and the string that it keeps */
        PER_VALUE = 384, /* a member that is an empty object, and a copy of its slot */
    };
    return PER_BYTE * (int64_t)length + PER_VALUE * n_values;
}

json_t *json_input_load(const char *folder, const char *name, struct error *error)
{
    char path[PATH_MAX];
    struct buffer contents = {0};
    json_t *value = NULL;
    if (path_join(path, folder, name, error) && file_read(path, &contents, error) &&
        file_check_not_lfs_pointer(path, buffer_str(&contents), error)) {
        value = json_input_parse(buffer_str(&contents), SIZE_MAX, error);
        if (!value) {
            fail_within(error, "%s", path);
        } else if (!json_is_object(value)) {
            fail_as(error, ERROR_INVALID, "%s does not hold a JSON object", path);
            json_decref(value);
            value = NULL;
        }
    }
    buffer_free(&contents);
    return value;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

bool json_to_integer(const json_t *value, int64_t *integer)
{
    if (json_is_integer(value)) {
        *integer = json_integer_value(value);
        return true;
    }
    /* -2^63 is left out: every integer just below int64 rounds to it. */
    double real = json_real_value(value);
    if (!json_is_real(value) || real != floor(real) || fabs(real) >= 0x1p63)
        return false;
    *integer = (int64_t)real;
    return true;
}
