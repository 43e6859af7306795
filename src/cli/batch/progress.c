#include "cli/batch/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/log.h"

enum { BAR_CELLS = 20, USUAL_COLUMNS = 80 };

static const double seconds_between_bars = 0.2, seconds_between_lines = 30;

struct progress progress_begin(bool may_draw, int64_t n_earlier, int64_t n_in_all)
{
    struct progress progress = {
        .has_bar = may_draw && isatty(STDERR_FILENO),
        .n_earlier = n_earlier,
        .n_in_all = n_in_all,
        .began = clock_seconds(),
    };
    progress.shown = progress.has_bar ? 0 : progress.began;
    return progress;
}

static void describe(const struct progress *progress, int64_t n_done, int64_t n_tokens, struct buffer *text)
{
    double seconds = MAX(clock_seconds() - progress->began, 1e-3), rate = (double)n_done / seconds;
    buffer_printf(text, "%" PRId64, progress->n_earlier + n_done);
    if (progress->n_in_all >= 0)
        buffer_printf(text, "/%" PRId64, progress->n_in_all);
    buffer_printf(text, " lines, %.1f/s, %.0f tokens/s", rate, (double)n_tokens / seconds);
    if (progress->n_in_all < 0 || n_done == 0)
        return;
    int64_t left = (int64_t)((double)(progress->n_in_all - progress->n_earlier - n_done) / rate);
    buffer_printf(text, ", %" PRId64 ":%02d:%02d left", left / 3600, (int)(left / 60 % 60), (int)(left % 60));
}

void progress_show(struct progress *progress, int64_t n_done, int64_t n_tokens)
{
    if (clock_seconds() - progress->shown < (progress->has_bar ? seconds_between_bars : seconds_between_lines))
        return;
    progress->shown = clock_seconds();
    struct buffer text = {0};
    if (progress->has_bar && progress->n_in_all > 0) {
        int n_full = (int)(BAR_CELLS * (progress->n_earlier + n_done) / progress->n_in_all);
        buffer_printf(&text, "[%-*.*s] ", BAR_CELLS, n_full, "####################");
    }
    describe(progress, n_done, n_tokens, &text);
    if (progress->has_bar) {
        struct winsize size;
        int n_columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : USUAL_COLUMNS;
        fprintf(stderr, "\r%.*s\033[K", n_columns - 1, buffer_str(&text).data);
    } else {
        log_info("%s", buffer_str(&text).data);
    }
    buffer_free(&text);
}

void progress_clear(const struct progress *progress)
{
    if (progress->has_bar)
        fputs("\r\033[K", stderr);
}
