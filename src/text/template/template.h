/* Chat templates: the part of Jinja that they use, rendered as transformers renders it (docs/templates.md).
 * A compiled template is read-only, so any number of threads may render it at once. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "text/tokenizer.h"

struct chat_template;

/* Copies what it needs of `source`. Bad syntax is ERROR_INVALID, as "line 3: ...". */
struct chat_template *template_compile(struct str source, struct error *error);
void template_free(struct chat_template *template);

/* Whether the template reads a variable of this name anywhere, such as `tools`. */
bool template_mentions_variable(const struct chat_template *template, const char *name);
/* Whether it has exactly this string literal or attribute: 'developer', or message.tool_calls. */
bool template_mentions_literal(const struct chat_template *template, const char *text);

/* All borrowed, and only read. The variables reach the template as they are: transformers also passes `tools` and
 * `documents` as null where there are none, and the special tokens by name. */
struct template_input {
    const json_t *trusted;   /* an object of the server's variables, such as bos_token, or NULL */
    const json_t *untrusted; /* an object of the request's variables, or NULL; `trusted` wins where both have a name */
    /* NULL, or a list that ends in NULL. An untrusted member "role" that equals one of these is trusted, for the
     * templates that spell a special token as '<|' + role + '|>'. */
    const char *const *trusted_roles;
    time_t now; /* for strftime_now, which shows it in local time */
    /* Whether what lies between two TEMPLATE_TRUST_MARKs in an untrusted string is trusted. The marks are left out. */
    bool has_trust_marks;
};

#define TEMPLATE_TRUST_MARK '\xff' /* in no UTF-8, so no request can hold it */

struct template_output {
    struct buffer text; /* valid UTF-8 */
    /* The bytes that came from untrusted strings and keys: ascending, and no two ranges touch. */
    struct byte_range *shielded;
    size_t n_shielded;
    bool raised; /* after a failure: the template called raise_exception, and the error's message is its own */
};

/* Overwrites `output`, which needs freeing only after success. Anything but a lack of memory is ERROR_INVALID, as
 * "line 3: ..." unless the template raised it. */
bool template_render(const struct chat_template *template, const struct template_input *input,
                     struct template_output *output, struct error *error);
void template_output_free(struct template_output *output);

/* The most memory that rendering such variables may take, beyond the fixed amount that any rendering is allowed. */
int64_t template_render_bytes(size_t n_text_bytes, int64_t n_values);
