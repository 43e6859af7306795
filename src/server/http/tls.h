/* The server's certificate and private key. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* PEM text. A zeroed one means plain HTTP. */
struct tls_identity {
    struct buffer certificates, key;
};

/* Says what is wrong with the files, which libmicrohttpd would not. Free `identity` either way. */
bool tls_identity_load(struct tls_identity *identity, const char *certificate_path, const char *key_path,
                       struct error *error);
void tls_identity_free(struct tls_identity *identity);
