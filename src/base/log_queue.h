/* The way from a finished log line to standard error. */
#pragma once

#include "base/error.h"

/* Until this is called, whoever logs a line waits for it to be written. From then on a thread of its own writes, and a
 * line is dropped if too many are waiting. Call it before any other thread starts. */
bool log_queue_start(struct error *error);

/* A whole line, with its line break. From any thread. */
void log_queue_add(struct str line);

/* Waits until all has been written, or standard error has taken nothing for a second. Call it before the process ends.
 */
void log_queue_flush(void);

/* Lines that found the queue full, or that could not be written. */
int64_t log_queue_count_dropped(void);
