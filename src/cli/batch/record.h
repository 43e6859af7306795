/* A line of a batch's output: OpenAI's record, and then a stamp that says what made it. There is no header, so outputs
 * can be joined.
 *
 * This is a stored format, and tests/cli/samples keeps one of each version. docs/batch.md describes it. */
#pragma once

#include "cli/batch/item.h"
#include "engine/request/request.h"

enum { RECORD_VERSION = 1 };

#define RECORD_START "{\"id\":\"batch_req_"

/* All but the line that decides a record. */
struct provenance {
    char fingerprint[FINGERPRINT_SIZE]; /* of the line's model */
    int64_t seed;
    uint64_t settings; /* a hash of the flags that show in a record, and that the fingerprint leaves out */
};

struct outcome {
    int32_t status;             /* 0 for a line that is no request, which has only the last two */
    struct str body;            /* JSON */
    struct str headers;         /* members of a JSON object */
    const char *code, *message; /* NULL after success */
};

/* Appends it, without a line break. */
void record_write(struct buffer *json, const struct item *item, const struct provenance *provenance,
                  struct outcome outcome);

struct stamp {
    int64_t number;
    uint64_t request; /* a hash of the line */
    struct provenance provenance;
};

/* Fails with ERROR_INVALID for text that is not a record as it was written. That message, and the next one's, can
 * follow "the record". */
bool record_read(struct str text, struct stamp *stamp, struct error *error);
bool stamp_check_line(const struct stamp *stamp, const struct item *item, struct error *error);
bool stamp_check_provenance(const struct stamp *stamp, const struct provenance *provenance, struct error *error);
