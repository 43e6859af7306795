#include "text/pattern.h"

#include <ctype.h>
#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/component.h"

/* Unicode's White_Space. PCRE2's \s also has U+180E. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

/* The symbols that Unicode 15 and 16 added, new emoji among them. The tokenizers library knows them, Debian 12's PCRE2
 * does not, and DeepSeek's pattern asks for \p{S}. */
#define NEWER_SYMBOLS                                                                                                  \
    "\\x{2427}-\\x{2429}\\x{2ffc}-\\x{2fff}\\x{31e4}-\\x{31e5}\\x{31ef}\\x{10d8e}-\\x{10d8f}"                          \
    "\\x{1cc00}-\\x{1ccef}\\x{1cd00}-\\x{1ceb3}\\x{1f6dc}\\x{1f774}-\\x{1f776}\\x{1f77b}-\\x{1f77f}\\x{1f7d9}"         \
    "\\x{1f8b2}-\\x{1f8bb}\\x{1f8c0}-\\x{1f8c1}\\x{1fa75}-\\x{1fa77}\\x{1fa87}-\\x{1fa89}\\x{1fa8f}"                   \
    "\\x{1faad}-\\x{1faaf}\\x{1fabb}-\\x{1fabf}\\x{1fac6}\\x{1face}-\\x{1facf}\\x{1fada}-\\x{1fadc}\\x{1fadf}"         \
    "\\x{1fae8}-\\x{1fae9}\\x{1faf7}-\\x{1faf8}\\x{1fbcb}-\\x{1fbef}"

enum { BASE_MATCH_STEPS = 1000000, MATCH_STEPS_PER_BYTE = 64 };

struct pattern {
    pcre2_code *code;
};

struct pattern_scratch {
    pcre2_match_data *data;
    pcre2_match_context *limits;
};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* True for {L} and {Lu}, and false for a script, which PCRE2 would widen to the script's extensions. */
static bool is_general_category(const char *braces)
{
    return braces[0] == '{' && braces[1] && strchr("CLMNPSZ", braces[1]) &&
           (braces[2] == '}' || (islower((unsigned char)braces[2]) && braces[3] == '}'));
}

/* These two translate the construct that `source` starts with. They return its length, or 0 to refuse it. */
static size_t translate_escape(const char *source, bool in_class, struct buffer *translated)
{
    char name = source[1];
    size_t length = 2;
    if (name == 's') {
        buffer_append_text(translated, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
        return length;
    }
    if (name == 'S') {
        buffer_append_text(translated, in_class ? "\\P{White_Space}" : "[^" WHITE_SPACE "]");
        return length;
    }
    if (starts_with(source, "\\p{S}")) {
        buffer_append_text(translated, in_class ? "\\p{S}" NEWER_SYMBOLS : "[\\p{S}" NEWER_SYMBOLS "]");
        return strlen("\\p{S}");
    }
    if (name == 'p' || name == 'P')
        length = is_general_category(source + 2) ? strcspn(source, "}") + 1 : 0;
    else if (name == 'x')
        length = source[2] == '{' && strchr(source, '}') ? strcspn(source, "}") + 1 : 0;
    else if (name == '\0' || (isalnum((unsigned char)name) && !strchr("dDfnrt", name)))
        length = 0;
    buffer_append(translated, source, length);
    return length;
}

static size_t translate_plain(const char *source, bool *in_class, struct buffer *translated)
{
    static const char *const groups[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    static const char *const disputed[] = {"(?", "(*", "{,", "}+", "}?", "[]", "[^]", "[:"};
    bool is_refused = *in_class && (*source == '[' || starts_with(source, "&&"));
    for (size_t i = 0; i < COUNT_OF(disputed) && !*in_class; i++)
        is_refused |= starts_with(source, disputed[i]);
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        is_refused &= !starts_with(source, groups[i]);
    if (is_refused || *source == '\0')
        return 0;
    *in_class = *source == '[' || (*in_class && *source != ']');
    buffer_append_byte(translated, *source);
    return 1;
}

/* `source` is followed by a NUL. */
static bool translate(struct str source, struct buffer *translated, struct error *error)
{
    bool in_class = false;
    for (size_t at = 0, length; at < source.length; at += length) {
        const char *rest = source.data + at;
        length =
            *rest == '\\' ? translate_escape(rest, in_class, translated) : translate_plain(rest, &in_class, translated);
        if (length == 0)
            return fail_as(error, ERROR_INVALID, "the regex syntax at \"%.12s\" is not supported", rest);
    }
    return !translated->failed || fail_no_memory(error);
}

static bool compile(struct pattern *pattern, struct str source, uint32_t options, struct error *error)
{
    int cause;
    size_t offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)source.data, source.length, options, &cause, &offset, NULL);
    if (!pattern->code) {
        PCRE2_UCHAR message[200];
        pcre2_get_error_message(cause, message, sizeof message);
        return fail_as(error, ERROR_INVALID, "invalid regex: %s", (const char *)message);
    }
    uint32_t matches_empty = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty)
        return fail_as(error, ERROR_INVALID, "a pattern that can match the empty string is not supported");
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE); /* where this fails, matching is only slower */
    return true;
}

struct pattern *pattern_compile(struct str source, bool is_literal, struct error *error)
{
    struct pattern *pattern = calloc(1, sizeof *pattern);
    struct buffer terminated = {0}, translated = {0};
    buffer_append(&terminated, source.data, source.length);
    bool ok = (pattern && !terminated.failed) || fail_no_memory(error);
    if (is_literal)
        ok = ok && compile(pattern, source, PCRE2_UTF | PCRE2_LITERAL, error);
    else
        ok = ok && translate(buffer_str(&terminated), &translated, error) &&
             compile(pattern, buffer_str(&translated), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, error);
    buffer_free(&terminated);
    buffer_free(&translated);
    if (ok)
        return pattern;
    pattern_free(pattern);
    return NULL;
}

void pattern_free(struct pattern *pattern)
{
    if (pattern)
        pcre2_code_free(pattern->code);
    free(pattern);
}

void pattern_unicode_version(char version[24])
{
    pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, version);
}

struct pattern_scratch *pattern_scratch_create(void)
{
    struct pattern_scratch *scratch = malloc(sizeof *scratch);
    if (!scratch)
        return NULL;
    scratch->data = pcre2_match_data_create(1, NULL);
    scratch->limits = pcre2_match_context_create(NULL);
    if (scratch->data && scratch->limits)
        return scratch;
    pattern_scratch_free(scratch);
    return NULL;
}

void pattern_scratch_free(struct pattern_scratch *scratch)
{
    if (!scratch)
        return;
    pcre2_match_data_free(scratch->data);
    pcre2_match_context_free(scratch->limits);
    free(scratch);
}

bool pattern_search(const struct pattern *pattern, struct pattern_scratch *scratch, struct str text, size_t start,
                    struct pattern_match *match, struct error *error)
{
    /* Real patterns backtrack once through a run of spaces, so the limit grows with the text. */
    pcre2_set_match_limit(scratch->limits, MIN(BASE_MATCH_STEPS + MATCH_STEPS_PER_BYTE * text.length, UINT32_MAX));
    PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    uint32_t options = PCRE2_NO_UTF_CHECK; /* checking on each call would be quadratic */
    int status = pcre2_match(pattern->code, subject, text.length, start, options, scratch->data, scratch->limits);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT)
        status = pcre2_match(pattern->code, subject, text.length, start, options | PCRE2_NO_JIT, scratch->data,
                             scratch->limits);
    if (status == PCRE2_ERROR_NOMEMORY)
        return fail_no_memory(error);
    if (status < 0 && status != PCRE2_ERROR_NOMATCH)
        return fail_as(error, ERROR_INVALID, "the tokenizer's regex takes too much work on this text");
    const size_t *found = pcre2_get_ovector_pointer(scratch->data);
    *match = status < 0 ? (struct pattern_match){text.length, text.length} : (struct pattern_match){found[0], found[1]};
    return true;
}
