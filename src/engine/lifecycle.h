/* Starting and stopping the engine: for main, not for the front end. */
#pragma once

#include "engine/engine.h"
#include "engine/sizing.h"

/* All borrowed for the engine's life. */
struct engine_setup {
    const char *folder;
    const struct model_config *config;
    const struct tokenizer *tokenizer;
    const struct plugins *plugins;
    struct backend *backend;
    enum precision precision;
    struct engine_limits limits;
    void (*on_device_lost)(void); /* called on the engine thread, once the open requests have been failed */
};

/* Loads the weights, reserves the KV pool and starts the thread. */
struct engine *engine_start(const struct engine_setup *setup, struct error *error);
/* Fails the open requests, refuses new ones and ends the thread. */
void engine_halt(struct engine *engine);
/* Once it has halted. */
void engine_free(struct engine *engine);
