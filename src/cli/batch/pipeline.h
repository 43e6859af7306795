/* Items go in, many run at once, and their records come out in the same order. No record shows the load: a request that
 * others kept out is sent again, and a failure of the machine fails the pipeline. */
#pragma once

#include <xxhash.h>

#include "cli/batch/record.h"
#include "server/server.h"

struct pipeline_setup {
    struct server *server;
    struct engine *engine;
    int32_t width; /* requests in flight */
    int64_t seed;
    uint64_t settings; /* as in `struct provenance` */
};

/* The record of an earlier run that an item is to be compared with. */
struct expectation {
    int64_t place; /* in the output */
    XXH128_hash_t hash;
};

struct answer {
    struct item item; /* without its body */
    struct expectation expected;
    struct buffer record; /* with its line break */
    struct error failure; /* of kind ERROR_NONE unless it is an error record */
    bool has_ignored_fields;
};

struct pipeline;

struct pipeline *pipeline_start(struct pipeline_setup setup, struct error *error);
/* Cancels what is open. Takes NULL. */
void pipeline_free(struct pipeline *pipeline);

/* What the item's record would be stamped with. */
bool pipeline_provenance(struct pipeline *pipeline, const struct item *item, struct provenance *provenance,
                         struct error *error);

bool pipeline_has_room(const struct pipeline *pipeline);
/* Takes the item over and zeroes it, unless memory runs out. */
bool pipeline_add(struct pipeline *pipeline, struct item *item, struct expectation expected, struct error *error);
/* Waits for a moment at most. */
bool pipeline_advance(struct pipeline *pipeline, struct error *error);

/* The oldest item's, or NULL if that is not there yet. It stays until `pipeline_drop_answer`. */
const struct answer *pipeline_answer(const struct pipeline *pipeline);
void pipeline_drop_answer(struct pipeline *pipeline);

bool pipeline_is_empty(const struct pipeline *pipeline);
/* All that have had their answer, even those that wait for an earlier one. */
int64_t pipeline_count_answered(const struct pipeline *pipeline);
