/* The regular expressions of tokenizer.json. They are written for Oniguruma and run here on PCRE2, so syntax on which
 * the two disagree is refused. */
#pragma once

#include "base/error.h"

struct pattern;

/* Refuses a pattern that can match the empty string. */
struct pattern *pattern_compile(struct str source, bool is_literal, struct error *error);
void pattern_free(struct pattern *pattern);

/* The version of Unicode that \p{...} follows, such as "14.0.0". */
void pattern_unicode_version(char version[24]);

/* What one thread needs to search with any pattern. NULL when memory runs out. */
struct pattern_scratch *pattern_scratch_create(void);
void pattern_scratch_free(struct pattern_scratch *scratch);

struct pattern_match {
    size_t start, end; /* both are the length of the text if there is no match */
};

/* Finds the first match from `start` on, in valid UTF-8. Fails if the pattern backtracks without bound. */
bool pattern_search(const struct pattern *pattern, struct pattern_scratch *scratch, struct str text, size_t start,
                    struct pattern_match *match, struct error *error);
