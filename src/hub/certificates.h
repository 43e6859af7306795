/* Whom an HTTPS client trusts. */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>

/* libcurl reads the proxy variables itself, but not those that name certificates. */
bool certificates_configure(CURL *curl);
