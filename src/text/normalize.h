/* The "normalizer" of tokenizer.json. */
#pragma once

#include "text/component.h"
#include "text/unicode_form.h"

struct normalizer {
    struct normalizer_step {
        enum { NORMALIZE_FORM, NORMALIZE_PREPEND, NORMALIZE_REPLACE } kind;
        struct unicode_form form;
        struct str prefix;
        struct replacement replacement;
    } steps[COMPONENT_MAX_STEPS];
    int32_t count;
};

/* `normalizer` starts zeroed, and borrows from `arena`. */
bool normalizer_load(struct normalizer *normalizer, const json_t *stage, struct arena *arena, struct error *error);

/* The most bytes of a text that one byte of the result can stand for. It may be infinite. */
double normalizer_shrinkage(const struct normalizer *normalizer);

/* Rewrites valid UTF-8 in place. `marks` is empty, or has a 0 or 1 for each byte of the text, and is rewritten with it:
 * a byte of the result is marked if it comes from a marked byte. False when memory runs out. */
bool normalizer_apply(const struct normalizer *normalizer, struct buffer *text, struct buffer *marks);
