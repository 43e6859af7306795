#include "weights/saves.h"

static bool is_partial(struct save_times before, struct save_times now)
{
    return now.oldest_shard <= before.newest_shard && before.newest_shard < now.newest_shard &&
           now.index < now.newest_shard;
}

bool save_history_add(struct save_history *history, struct save_times save, struct error *error)
{
    struct save_times *loaded = history->loaded;
    int32_t i = 0;
    while (i < history->count && !(loaded[i].device == save.device && loaded[i].inode == save.inode))
        i++;
    if (i < history->count && is_partial(loaded[i], save))
        return fail_as(error, ERROR_INVALID,
                       "only some shards have been rewritten since this folder was last loaded: finish the save, or "
                       "touch the index if it is complete");
    if (i == history->count && history->count < SAVES_REMEMBERED)
        history->count++;
    memmove(loaded + 1, loaded, MIN(i, SAVES_REMEMBERED - 1) * sizeof *loaded);
    loaded[0] = save;
    return true;
}
