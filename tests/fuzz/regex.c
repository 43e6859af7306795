/* The input is a regular expression. Whatever its masks let through, PCRE2 must match. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "fuzz/grammar_walk.h"
#include "fuzz/support.h"

/* NULL for syntax that PCRE2 refuses, or reads otherwise than Python. */
static pcre2_code *compile_reference(struct str pattern)
{
    static const char *const dialect[] = {"{,", "[:", "[.", "[=", "\\v"};
    for (size_t i = 0; i < COUNT_OF(dialect); i++)
        if (str_contains(pattern, dialect[i]))
            return NULL;
    /* Its optimizations have had bugs of their own. */
    uint32_t options =
        PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE;
    int cause;
    PCRE2_SIZE offset;
    return pcre2_compile((PCRE2_SPTR)pattern.data, pattern.length, options, &cause, &offset, NULL);
}

static void judge(struct str text, const void *reference)
{
    if (!reference)
        return;
    for (char separator = 0x1c; separator <= 0x1f; separator++)
        if (memchr(text.data, separator, text.length))
            return; /* whitespace to Python alone */
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    pcre2_set_match_limit(limits, 10000);
    if (pcre2_match(reference, (PCRE2_SPTR)text.data, text.length, 0, 0, match, limits) == PCRE2_ERROR_NOMATCH)
        fuzz_fail("PCRE2 does not match %s", json_dumps(json_stringn(text.data, text.length), JSON_ENCODE_ANY));
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str pattern = fuzz_input(data, size);
    json_t *source = json_stringn(pattern.data, pattern.length);
    if (!source)
        return 0; /* a request's strings are valid UTF-8 */
    pcre2_code *reference = compile_reference(pattern);
    grammar_walk(GRAMMAR_REGEX, source, fuzz_seed(pattern), judge, reference);
    pcre2_code_free(reference);
    json_decref(source);
    return 0;
}
