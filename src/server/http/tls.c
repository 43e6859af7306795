#include "server/http/tls.h"

#include <gnutls/x509.h>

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

/* Apart from the pair, since GnuTLS leaks the key when it then fails to read the certificates. */
static int try_certificates(const struct buffer *pem)
{
    gnutls_x509_crt_t *chain;
    unsigned count;
    gnutls_datum_t text = datum_of(pem);
    int status = gnutls_x509_crt_list_import2(&chain, &count, &text, GNUTLS_X509_FMT_PEM, 0);
    if (status < 0)
        return status;
    for (unsigned i = 0; i < count; i++)
        gnutls_x509_crt_deinit(chain[i]);
    gnutls_free(chain);
    return 0;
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
    int status = try_certificates(&identity->certificates);
    if (status < 0)
        return fail_as(error, ERROR_INVALID, "--ssl-certfile: %s holds no PEM certificate that can be read: %s",
                       certificate_path, gnutls_strerror(status));
    if (!has_text(&identity->key, "PRIVATE KEY-----"))
        return fail_as(error, ERROR_INVALID, "--ssl-keyfile: %s holds no PEM private key", key_path);
    if (has_text(&identity->key, "BEGIN ENCRYPTED") || has_text(&identity->key, "Proc-Type: 4,ENCRYPTED"))
        return fail_as(error, ERROR_INVALID, "--ssl-keyfile: %s is encrypted; `openssl pkey` removes the passphrase",
                       key_path);
    status = try_pair(identity);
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
