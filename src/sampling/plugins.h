/* The logits processors that the operator loaded. Read-only once loaded. */
#pragma once

#include "api/logits_processor.h"
#include "base/error.h"

enum { MAX_PLUGINS = 32 };

/* A zeroed set is empty. */
struct plugins {
    const struct tombola_logits_processor *processor[MAX_PLUGINS];
    void *library[MAX_PLUGINS];
    uint64_t file_hash[MAX_PLUGINS];
    int32_t count;
};

bool plugins_load(struct plugins *plugins, const char *path, struct error *error);
void plugins_unload(struct plugins *plugins);

/* Or NULL. */
const struct tombola_logits_processor *plugins_find(const struct plugins *plugins, struct str name);
