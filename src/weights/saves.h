/* Tells a save that has stopped between two shards. Each file is then whole and at rest, so only its age gives it away:
 * some shards are newer than those that were last loaded from the folder, others are not, and the index, which a save
 * writes last, has not followed. Age alone proves nothing, since copies and downloads write files in any order. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum { SAVES_REMEMBERED = 16 };

/* When a folder's shards were written, in nanoseconds. All is 0 for a single file. */
struct save_times {
    dev_t device; /* with `inode`, the folder */
    ino_t inode;
    int64_t oldest_shard, newest_shard, index;
};

/* The last load from each of the latest folders, newest first. A zeroed history is empty. */
struct save_history {
    struct save_times loaded[SAVES_REMEMBERED];
    int32_t count;
};

/* Remembers the save, unless it is refused as partly written. */
bool save_history_add(struct save_history *history, struct save_times save, struct error *error);
