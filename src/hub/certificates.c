#include "hub/certificates.h"

#include <stdlib.h>

static bool set_from(CURL *curl, CURLoption option, const char *variable)
{
    const char *value = getenv(variable);
    return !value || !*value || curl_easy_setopt(curl, option, value) == CURLE_OK;
}

/* A later one wins. */
bool certificates_configure(CURL *curl)
{
    return set_from(curl, CURLOPT_CAINFO, "CURL_CA_BUNDLE") && set_from(curl, CURLOPT_CAINFO, "REQUESTS_CA_BUNDLE") &&
           set_from(curl, CURLOPT_CAINFO, "SSL_CERT_FILE") && set_from(curl, CURLOPT_CAPATH, "SSL_CERT_DIR");
}
