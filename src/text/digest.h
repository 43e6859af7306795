/* A running hash of what was loaded. Each piece is hashed alone, so none can run into the next. Starts at 0. */
#pragma once

#include <xxhash.h>

#include "base/util.h"

static inline void digest_text(uint64_t *digest, struct str text)
{
    *digest = XXH3_64bits_withSeed(text.data, text.length, *digest);
}

static inline void digest_number(uint64_t *digest, int64_t number)
{
    digest_text(digest, (struct str){(const char *)&number, sizeof number});
}
