/* The sites that an operator names, and the rule that keeps every other site's pages from driving the server. */
#pragma once

#include "base/error.h"

enum { MAX_SITE_LIST_BYTES = 4096 };

/* Origins, or host names. A zeroed list has none. */
struct site_list {
    char names[MAX_SITE_LIST_BYTES]; /* each followed by a NUL, and the last by two */
    bool has_all;
};

/* `text` is a JSON list of strings, or names between commas. `*` stands for all. An origin is scheme://host[:port]. */
bool origins_parse(struct site_list *origins, const char *text, struct error *error);
bool hosts_parse(struct site_list *hosts, const char *text, struct error *error);

static inline bool site_list_is_empty(const struct site_list *list)
{
    return !list->has_all && !list->names[0];
}

/* In any letter case. */
bool site_list_has(const struct site_list *list, struct str name);

struct site_policy {
    const struct site_list *origins, *hosts;
    const char *own_name; /* what the server listens on */
};

/* `host` and `origin` are those headers' values, or NULL. The error names the flag that would let the request in. */
bool site_policy_admits(const struct site_policy *policy, const char *host, const char *origin, struct error *error);
