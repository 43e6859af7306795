/* What an engine is started with. Plain data. */
#pragma once

#include "engine/info.h"
#include "kernels/backend.h"

struct model_config;

/* A smaller model of the same vocabulary, on a back end of its own on the same device. */
struct draft_setup {
    const char *folder;
    const struct model_config *config;
    struct backend *backend; /* NULL for no draft model */
    int32_t most_guesses;
    bool is_adaptive; /* it guesses only as far as that pays */
};

/* All borrowed for the engine's life. */
struct engine_setup {
    const char *folder;
    const struct model_config *config;
    const struct tokenizer *tokenizer;
    const struct plugins *plugins;
    struct backend *backend;
    enum precision precision;
    struct draft_setup draft;
    struct engine_limits limits;
    struct adapter_limits adapter_limits; /* as the back end was opened with */
    struct adapter_options adapter_options;
    void (*on_device_lost)(void); /* called on the engine thread, once the open requests have been failed */
};
