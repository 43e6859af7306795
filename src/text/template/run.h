/* One compilation or one rendering: its memory, its bounds and its way out. All that a run allocates is in its arena,
 * so a failure at any depth jumps straight back to tpl_guard, and nothing else in this folder returns an error. */
#pragma once

#include <setjmp.h>
#include <time.h>

#include "base/arena.h"
#include "base/error.h"

enum {
    TPL_MAX_DEPTH = 400,
    TPL_BYTES_PER_STEP = 16,
    TPL_MAX_TEXT = 64 << 20,
};

struct run {
    struct arena arena;
    int64_t bytes_left, steps_left;
    int32_t depth, line;
    time_t now;
    bool raised;
    struct error *error;
    jmp_buf exit;
};

/* Calls `work`, and returns false if it fails. The caller frees the arena either way. */
bool tpl_guard(struct run *run, void (*work)(struct run *run, void *context), void *context);

_Noreturn void tpl_fail(struct run *run, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void tpl_raise(struct run *run, struct str message);

/* Zeroed, and never NULL. */
void *tpl_alloc(struct run *run, size_t count, size_t size);
/* Returns `items`, or a larger copy, with room for one more than `count`. For arrays that only grow this way. */
void *tpl_grow(struct run *run, void *items, size_t count, size_t size);

/* For a "%.*s" in a message. */
#define QUOTED(text) (int)MIN((text).length, 60), (text).data

static inline void tpl_spend(struct run *run, size_t steps)
{
    run->steps_left -= (int64_t)steps;
    if (run->steps_left < 0)
        tpl_fail(run, "the template takes too much work");
}

static inline void tpl_spend_bytes(struct run *run, size_t bytes)
{
    tpl_spend(run, 1 + bytes / TPL_BYTES_PER_STEP);
}

/* Every recursion passes through these. */
static inline void tpl_enter(struct run *run)
{
    tpl_spend(run, 1);
    if (++run->depth > TPL_MAX_DEPTH)
        tpl_fail(run, "the template or its data is nested too deeply");
}

static inline void tpl_leave(struct run *run)
{
    run->depth--;
}

static inline bool tpl_spells(struct str text, const char *word)
{
    return (text.length == 0 || text.data[0] == word[0]) && str_equal(text, str_from(word));
}

/* Whether `word` is one of `words`, which have a space between them. */
bool tpl_among(struct str word, const char *words);
