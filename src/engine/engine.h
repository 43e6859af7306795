/* The engine: one thread that owns the scheduler, the KV blocks and the back end. */
#pragma once

#include "engine/request/command.h"
#include "engine/request/request.h"
#include "engine/setup.h"

struct engine;

/* Loads the weights, reserves the KV pool and starts the thread. */
struct engine *engine_start(const struct engine_setup *setup, struct error *error);
/* Once, before any request or command: a hash of all that can change a reply, but for the weights. */
void engine_set_settings_digest(struct engine *engine, uint64_t digest);
/* Fails the open requests, refuses new ones and ends the thread. */
void engine_halt(struct engine *engine);
/* Once it has halted. */
void engine_free(struct engine *engine);

/* Any thread may call the rest. */

const struct engine_info *engine_info(const struct engine *engine);
struct engine_stats engine_stats(struct engine *engine);
/* As the commands that have finished left it. */
bool engine_is_paused(const struct engine *engine);

/* The last refusal: a prompt that leaves no room in the context or could not fit the KV pool alone, an adapter that has
 * just been unloaded, or a full queue. The engine takes its own reference; the caller closes the request either way. */
bool engine_submit(struct engine *engine, struct request *request, struct error *error);

/* Commands run in the order given. The engine takes its own reference; the caller closes the command either way. */
bool engine_send(struct engine *engine, struct engine_command *command, struct error *error);
