/* An order to the engine itself: pause, resume, load other weights or drop the cache. The sender and the engine share
 * it until both have let go, so it runs even if its client has left. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "engine/request/request.h"

enum engine_command_kind {
    ENGINE_PAUSE,  /* holds requests that have not started, and is done when the others have finished */
    ENGINE_FREEZE, /* holds them all where they are */
    ENGINE_ABORT,  /* ends every choice where it is, and holds later requests */
    ENGINE_RESUME,
    ENGINE_UPDATE_WEIGHTS,   /* pauses for as long as it takes, unless the engine is frozen */
    ENGINE_RESET_IDLE_CACHE, /* declines while any choice runs */
    ENGINE_RESET_CACHE,      /* running choices are computed again */
};

struct command_result {
    struct error error;                 /* of kind ERROR_NONE after success */
    char fingerprint[FINGERPRINT_SIZE]; /* of the weights that then served */
    bool was_declined;
};

struct engine_command {
    enum engine_command_kind kind;
    STAILQ_ENTRY(engine_command) link; /* the engine's */

    pthread_mutex_t lock; /* for the next four */
    int32_t references;
    bool is_done;
    struct waiter waiter;
    struct command_result result;

    char folder[]; /* of the new weights, or empty */
};

/* With one reference. NULL when memory runs out. */
struct engine_command *engine_command_create(enum engine_command_kind kind, struct str folder);
/* Drops the sender's reference. No wake-up follows its return. */
void engine_command_close(struct engine_command *command);

/* The result, which no longer changes. Until there is one it returns NULL, and a wake-up follows exactly once. */
const struct command_result *engine_command_poll(struct engine_command *command, struct waiter waiter);

/* The engine's side. Finishing drops the reference that it retained. */
void engine_command_retain(struct engine_command *command);
void engine_command_finish(struct engine_command *command, const struct command_result *result);
