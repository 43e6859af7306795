/* The keys that open the API. Only their digests are kept, so that no key can be printed or dumped. */
#pragma once

#include "base/error.h"

enum { MAX_API_KEYS = 64, KEY_DIGEST_BYTES = 32 };

/* A zeroed set has no key, and lets everyone in. */
struct api_keys {
    uint8_t digests[MAX_API_KEYS][KEY_DIGEST_BYTES];
    int32_t count;
};

/* Overwrites `key`, which `ps` would otherwise show. No error quotes it. */
bool api_keys_add(struct api_keys *keys, char *key, struct error *error);

/* `authorization` and `bare_key` are the values of Authorization and x-api-key, or NULL; either may open. The time
 * taken does not depend on how close a guess is. */
bool api_keys_accept(const struct api_keys *keys, const char *authorization, const char *bare_key);
