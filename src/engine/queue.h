/* The accepted requests, and which of their choices get the batch's seats. It has no thread, clock or lock of its own:
 * engine.c calls it under the engine's lock, and the simulator calls it bare. */
#pragma once

#include "engine/batch.h"

struct queue {
    struct submission_list waiting; /* oldest first; some choice of each has yet to start */
    struct submission_list started; /* every choice is in the batch, or over */
    int32_t n_waiting;
    int64_t n_waiting_choices;
};

void queue_init(struct queue *queue);

/* Takes the submission, and frees it once its last choice has left the batch. */
void queue_add(struct queue *queue, struct submission *submission);

/* Between steps: starts choices while the batch has seats, and frees the submissions that are over. A request takes
 * `fingerprint` as it begins. `holds_new` keeps back those that have not begun; one that has is never held, so no reply
 * mixes two sets of weights. */
void queue_feed_batch(struct queue *queue, struct batch *batch, bool holds_new,
                      const char fingerprint[FINGERPRINT_SIZE]);

void queue_fail_all(struct queue *queue, const struct error *error);
