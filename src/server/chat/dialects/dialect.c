#include "server/chat/dialects/dialect.h"

#include <stdio.h>

#include "server/chat/dialects/notation.h"

const struct reasoning_syntax think_block = {.opener = "<think>", .closer = "</think>", .gap = "\n\n"};

/* The first that fits a template wins, so a dialect whose call holds another's goes before it. */
const struct dialect *const dialects[] = {&hermes_dialect, &mistral_dialect, &llama3_dialect, NULL};

static void remove_whitespace(struct buffer *text)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < text->length; i++)
        if (!strchr(WHITESPACE, text->data[i]))
            text->data[n_kept++] = text->data[i];
    buffer_truncate(text, n_kept);
}

const struct dialect *dialect_recognize(struct buffer *text, const char *name)
{
    remove_whitespace(text);
    bool shows_call = strstr(buffer_str(text).data, name) != NULL;
    for (const struct dialect *const *each = dialects; *each; each++) {
        const struct dialect *dialect = *each;
        char body[MAX_SAMPLE_BYTES], call[2 * MAX_SAMPLE_BYTES];
        dialect->notation->write_sample(dialect, name, body);
        snprintf(call, sizeof call, "%s%s%s%s", dialect->needs_lead_token ? dialect->lead_token : "",
                 dialect->list_opener, dialect->opener, body);
        const char *sign = shows_call ? call : dialect->instruction;
        if (sign && strstr(buffer_str(text).data, sign))
            return dialect;
    }
    return NULL;
}

bool reply_syntax_has_marker(const struct reply_syntax *syntax, struct str token)
{
    const struct reasoning_syntax *reasoning = syntax->thinking == THINKING_OFF ? NULL : syntax->reasoning;
    const struct dialect *dialect = syntax->dialect;
    if (reasoning && (str_equal(token, str_from(reasoning->opener)) || str_equal(token, str_from(reasoning->closer))))
        return true;
    return dialect && (str_equal(token, str_from(dialect->opener)) || str_equal(token, str_from(dialect->closer)));
}

void spell_short_id(uint64_t number, char id[SHORT_ID_LENGTH + 1])
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyz";
    for (int32_t i = 0; i < SHORT_ID_LENGTH; i++, number /= strlen(digits))
        id[i] = digits[number % strlen(digits)];
    id[SHORT_ID_LENGTH] = '\0';
}
