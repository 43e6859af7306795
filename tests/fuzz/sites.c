/* The input is a request's Host, a space and its Origin, and is also tried as a list of sites. With no site named, a
 * web page gets in only from loopback or from an address. */
#include <stdlib.h>
#include <strings.h>

#include "fuzz/support.h"
#include "server/http/sites.h"

static void try_as_lists(const char *text)
{
    struct site_list origins = {0}, hosts = {0};
    struct error error = {0};
    if (!origins_parse(&origins, text, &error))
        require_refusal(&error);
    if (!hosts_parse(&hosts, text, &error))
        require_refusal(&error);
    else if (hosts.names[0])
        require(site_list_has(&hosts, str_from(hosts.names)));
}

static void try_as_headers(const char *host, const char *origin)
{
    static const struct site_list none;
    struct site_policy policy = {.origins = &none, .hosts = &none, .own_name = "127.0.0.1"};
    struct error error = {0};
    if (!site_policy_admits(&policy, host, origin, &error)) {
        require_refusal(&error);
    } else if (origin && strncasecmp(origin, "http://", strlen("http://")) == 0) {
        const char *name = origin + strlen("http://");
        bool is_address = name[0] == '[' || strspn(name, "0123456789.") == strcspn(name, ": \t");
        require(is_address || strcasestr(name, "localhost"));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size), *origin = text;
    require(text);
    try_as_lists(text);
    const char *host = strsep(&origin, " ");
    try_as_headers(host, origin);
    free(text);
    return 0;
}
