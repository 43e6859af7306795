/* How far a batch has come: a bar on a terminal, and otherwise a line in the log now and then. */
#pragma once

#include "base/util.h"

struct progress {
    bool has_bar;
    int64_t n_earlier, n_in_all; /* the second is -1 if it is not known */
    double began, shown;
};

struct progress progress_begin(bool may_draw, int64_t n_earlier, int64_t n_in_all);
/* The counts are since the beginning. Does nothing if it has just been called. */
void progress_show(struct progress *progress, int64_t n_done, int64_t n_tokens);
/* Makes way for a line of the log. */
void progress_clear(const struct progress *progress);
