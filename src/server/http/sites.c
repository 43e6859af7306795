/* A browser lets any page send requests to a server on loopback, in two ways. The page can name the server, and the
 * request then carries the page's Origin. Or it can have its own site's name resolve to the server (DNS rebinding),
 * and the request then carries that name as its Host, with no Origin if it is a GET. So both headers are checked. A
 * page can forge neither, and other clients send no Origin. */
#include "server/http/sites.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

#include "base/json_input.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum { MAX_QUOTED = 100 };

typedef bool name_check(const char *name, struct error *error);

static bool check_origin(const char *name, struct error *error)
{
    const char *after_scheme = name + strspn(name, LETTERS_AND_DIGITS "+-.");
    bool has_scheme = after_scheme > name && strncmp(after_scheme, "://", strlen("://")) == 0;
    const char *host = has_scheme ? after_scheme + strlen("://") : "";
    return (*host && host[strspn(host, LETTERS_AND_DIGITS "-._:[]")] == '\0') ||
           fail_as(error, ERROR_INVALID, "\"%s\" is neither * nor an origin such as https://example.com:8443", name);
}

static bool check_host(const char *name, struct error *error)
{
    return (*name && name[strspn(name, LETTERS_AND_DIGITS "-._")] == '\0') ||
           fail_as(error, ERROR_INVALID, "\"%s\" is neither * nor a name such as llm.example.com, with no port", name);
}

static bool add_name(struct site_list *list, struct str name, name_check *check, struct error *error)
{
    while (name.length > 0 && name.data[0] == ' ')
        name = (struct str){name.data + 1, name.length - 1};
    /* An address that was copied from a browser ends in a slash. */
    while (name.length > 0 && strchr(" /", name.data[name.length - 1]))
        name.length--;
    if (str_equal(name, str_from("*"))) {
        list->has_all = true;
        return true;
    }
    size_t used = 0;
    while (list->names[used])
        used += strlen(list->names + used) + 1;
    if (used + name.length + 2 > sizeof list->names)
        return fail_as(error, ERROR_INVALID, "the list is longer than %d bytes", MAX_SITE_LIST_BYTES);
    return check(memcpy(list->names + used, name.data, name.length), error);
}

static bool add_json_list(struct site_list *list, const char *text, name_check *check, struct error *error)
{
    json_t *names = json_input_parse(str_from(text), MAX_SITE_LIST_BYTES, error);
    bool valid = names != NULL;
    for (size_t i = 0; valid && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        valid = name ? add_name(list, str_from(name), check, error)
                     : fail_as(error, ERROR_INVALID, "a JSON list must hold strings");
    }
    json_decref(names);
    return valid;
}

static bool parse_list(struct site_list *list, const char *text, name_check *check, struct error *error)
{
    if (text[strspn(text, " ")] == '[')
        return add_json_list(list, text, check, error);
    for (size_t length;; text += length + 1) {
        length = strcspn(text, ",");
        if (!add_name(list, (struct str){text, length}, check, error))
            return false;
        if (!text[length])
            return true;
    }
}

bool origins_parse(struct site_list *origins, const char *text, struct error *error)
{
    return parse_list(origins, text, check_origin, error);
}

bool hosts_parse(struct site_list *hosts, const char *text, struct error *error)
{
    return parse_list(hosts, text, check_host, error);
}

static bool is_named(struct str name, const char *other)
{
    return name.length == strlen(other) && strncasecmp(name.data, other, name.length) == 0;
}

static bool is_listed(const struct site_list *list, struct str name)
{
    for (const char *each = list->names; *each; each += strlen(each) + 1)
        if (is_named(name, each))
            return true;
    return false;
}

bool site_list_has(const struct site_list *list, struct str name)
{
    return list->has_all || is_listed(list, name);
}

/* The host of host[:port], without the dot that may end a name. An IPv6 address keeps its brackets. */
static struct str host_of(const char *authority)
{
    const char *bracket = authority[0] == '[' ? strchr(authority, ']') : NULL;
    struct str host = {authority, bracket ? (size_t)(bracket + 1 - authority) : strcspn(authority, ": \t")};
    if (host.length > 0 && host.data[host.length - 1] == '.')
        host.length--;
    return host;
}

static bool is_under(struct str host, const char *suffix)
{
    size_t length = strlen(suffix);
    return host.length > length && strncasecmp(host.data + host.length - length, suffix, length) == 0;
}

static bool is_address(struct str host)
{
    char text[INET6_ADDRSTRLEN];
    struct in6_addr address;
    size_t bracket = host.length >= 2 && host.data[0] == '[';
    int length = snprintf(text, sizeof text, "%.*s", (int)(host.length - 2 * bracket), host.data + bracket);
    return length < (int)sizeof text && inet_pton(bracket ? AF_INET6 : AF_INET, text, &address) == 1;
}

/* As browsers spell it. */
static bool is_loopback(struct str host)
{
    return is_named(host, "localhost") || is_under(host, ".localhost") || is_named(host, "[::1]") ||
           is_named(host, "0.0.0.0") || (is_address(host) && strncmp(host.data, "127.", strlen("127.")) == 0);
}

/* No site can have such a name: a proxy's word for its upstream, or host.docker.internal. */
static bool is_private_name(struct str host)
{
    return !memchr(host.data, '.', host.length) || is_under(host, ".internal") || is_under(host, ".local");
}

/* Whether a page that was loaded from this host can only have come from the operator. */
static bool is_trusted(const struct site_policy *policy, struct str host)
{
    return is_loopback(host) || is_named(host, policy->own_name) || is_listed(policy->hosts, host);
}

static bool admits_host(const struct site_policy *policy, struct str host)
{
    return policy->hosts->has_all || is_trusted(policy, host) || is_address(host) || is_private_name(host);
}

static bool admits_origin(const struct site_policy *policy, const char *origin, const char *host)
{
    if (site_list_has(policy->origins, str_from(origin)))
        return true;
    const char *separator = strstr(origin, "://");
    if (!separator) /* "null", which any page can bring about */
        return false;
    struct str scheme = {origin, (size_t)(separator - origin)};
    if (!is_named(scheme, "http") && !is_named(scheme, "https")) /* an extension or a desktop application */
        return true;
    const char *authority = separator + strlen("://");
    if (is_trusted(policy, host_of(authority)))
        return true;
    /* The playground behind a proxy. An address cannot be rebound. */
    return host && strcasecmp(authority, host) == 0 && (is_address(host_of(host)) || policy->hosts->has_all);
}

bool site_policy_admits(const struct site_policy *policy, const char *host, const char *origin, struct error *error)
{
    if (host && !admits_host(policy, host_of(host)))
        return fail_as(error, ERROR_INVALID, "this server does not answer to the Host %.*s: add it to --allowed-hosts",
                       (int)MIN(host_of(host).length, MAX_QUOTED), host);
    return !origin || admits_origin(policy, origin, host) ||
           fail_as(error, ERROR_INVALID, "pages from %.*s may not use this server: add that to --allowed-origins",
                   MAX_QUOTED, origin);
}
