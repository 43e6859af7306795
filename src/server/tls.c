#include "server/tls.h"

#include <gnutls/gnutls.h>

#include "base/file.h"

/* As libmicrohttpd will read it: up to the first NUL. */
static gnutls_datum_t datum_of(const struct buffer *pem)
{
    const char *text = buffer_str(pem).data;
    return (gnutls_datum_t){(unsigned char *)text, (unsigned)strlen(text)};
}

static bool has_text(const struct buffer *pem, const char *text)
{
    return strstr(buffer_str(pem).data, text) != NULL;
}

static int try_pair(const struct tls_identity *identity)
{
    gnutls_certificate_credentials_t credentials;
    int status = gnutls_certificate_allocate_credentials(&credentials);
    if (status < 0)
        return status;
    gnutls_datum_t certificates = datum_of(&identity->certificates), key = datum_of(&identity->key);
    status = gnutls_certificate_set_x509_key_mem(credentials, &certificates, &key, GNUTLS_X509_FMT_PEM);
    gnutls_certificate_free_credentials(credentials);
    return status;
}

bool tls_identity_load(struct tls_identity *identity, const char *certificate_path, const char *key_path,
                       struct error *error)
{
    if (!file_read(certificate_path, &identity->certificates, error))
        return fail_within(error, "--ssl-certfile");
    if (!file_read(key_path, &identity->key, error))
        return fail_within(error, "--ssl-keyfile");
    if (!has_text(&identity->certificates, "-----BEGIN CERTIFICATE-----"))
        return fail_as(error, ERROR_INVALID, "--ssl-certfile: %s holds no PEM certificate", certificate_path);
    if (!has_text(&identity->key, "PRIVATE KEY-----"))
        return fail_as(error, ERROR_INVALID, "--ssl-keyfile: %s holds no PEM private key", key_path);
    if (has_text(&identity->key, "BEGIN ENCRYPTED") || has_text(&identity->key, "Proc-Type: 4,ENCRYPTED"))
        return fail_as(error, ERROR_INVALID, "--ssl-keyfile: %s is encrypted; `openssl pkey` removes the passphrase",
                       key_path);
    int status = try_pair(identity);
    if (status == GNUTLS_E_CERTIFICATE_KEY_MISMATCH)
        return fail_as(error, ERROR_INVALID, "the key in %s does not belong to the first certificate in %s", key_path,
                       certificate_path);
    return status >= 0 || fail_as(error, ERROR_INVALID, "cannot use the certificate in %s with the key in %s: %s",
                                  certificate_path, key_path, gnutls_strerror(status));
}

void tls_identity_free(struct tls_identity *identity)
{
    if (identity->key.data)
        explicit_bzero(identity->key.data, identity->key.length);
    buffer_free(&identity->key);
    buffer_free(&identity->certificates);
}
