#include "server/http/api_keys.h"

#include <ctype.h>
#include <gnutls/crypto.h>
#include <strings.h>

#define SCHEME "Bearer "

static bool hash_key(struct str key, uint8_t digest[KEY_DIGEST_BYTES])
{
    return gnutls_hash_fast(GNUTLS_DIG_SHA256, key.data, key.length, digest) == 0;
}

bool api_keys_add(struct api_keys *keys, char *key, struct error *error)
{
    size_t length = 0;
    while (isgraph((unsigned char)key[length]))
        length++;
    if (key[length])
        return fail_as(error, ERROR_INVALID, "a key takes visible ASCII characters, and no space or line break");
    if (keys->count == MAX_API_KEYS)
        return fail_as(error, ERROR_INVALID, "there may be at most %d keys", MAX_API_KEYS);
    bool hashed = hash_key((struct str){key, length}, keys->digests[keys->count++]);
    explicit_bzero(key, length);
    return hashed || fail_as(error, ERROR_SYSTEM, "the key could not be hashed");
}

static bool has_key(const struct api_keys *keys, const char *text)
{
    struct str key = str_from(text + strspn(text, " "));
    while (key.length > 0 && isblank((unsigned char)key.data[key.length - 1]))
        key.length--;
    uint8_t digest[KEY_DIGEST_BYTES];
    if (!hash_key(key, digest))
        return false;
    bool accepted = false;
    for (int32_t i = 0; i < keys->count; i++)
        accepted |= gnutls_memcmp(digest, keys->digests[i], sizeof digest) == 0;
    return accepted;
}

bool api_keys_accept(const struct api_keys *keys, const char *authorization, const char *bare_key)
{
    bool is_bearer = authorization && strncasecmp(authorization, SCHEME, strlen(SCHEME)) == 0;
    return keys->count == 0 || (is_bearer && has_key(keys, authorization + strlen(SCHEME))) ||
           (bare_key && has_key(keys, bare_key));
}
