/* A batch's output file. It is locked while it is open, and only ever appended to: even a record that was cut short
 * stays, and gets the rest of its bytes. So nothing that it holds is lost unless `results_empty` is called. */
#pragma once

#include "cli/batch/lines.h"

enum results_use { RESULTS_CONTINUE, RESULTS_REPLACE, RESULTS_READ };

struct results {
    struct lines earlier; /* what it held. A pipe or a device held nothing */
    bool is_file;
    struct buffer torn; /* the start of the next record, which is there already */
};

/* "-" is standard output. Refuses the file of `input`. Close it even after a failure. */
bool results_open(struct results *results, const char *path, enum results_use use, int input, struct error *error);
bool results_empty(struct results *results, struct error *error);
/* `record` ends in its line break. */
bool results_append(struct results *results, struct str record, struct error *error);
/* Waits for the disk, which may only then turn out to be full. */
bool results_sync(struct results *results, struct error *error);
void results_close(struct results *results);

/* False. Adds the ways out to an error that says why the file cannot be continued. */
bool results_refuse(const struct results *results, struct error *error);
