/* Runs rows through any back end's sampler, by way of the seam. Whatever goes wrong fails the current test. */
#pragma once

#include <pthread.h>

#include "base/arena.h"
#include "kernels/backend.h"
#include "support/unit.h"

enum { RIG_MAX_ROWS = 64, SCRIPT_MAX_WRITES = 4 };

struct target {
    backend_open_fn *open;
    const char *instruction_set;
    int32_t n_threads;
};

/* What a row's hook does, and what it saw. */
struct hook_script {
    struct {
        int32_t token;
        float logit;
    } write[SCRIPT_MAX_WRITES];
    int32_t n_writes;
    bool fails;

    float *received; /* [n_vocab] or NULL: where to copy the logits before writing */
    int32_t n_calls;
    pthread_t thread;
};

/* One row with its logits and, after a run, its outcome. The rig fills in the row's indices and hook. */
struct trial {
    int32_t n_vocab;
    const float *logits;
    const float *negative_logits; /* or NULL */
    struct sample_row row;
    bool hooked;
    struct hook_script script;

    struct sample_result result;
    struct token_logprob *top; /* [result.n_top], in the arena that the run was given */
};

struct rig;

/* Rows may ask for up to `max_top` alternatives, and a run takes up to `max_rows` of them. */
struct rig *rig_open(const struct target *target, int32_t n_vocab, int32_t max_rows, int32_t max_top);
void rig_close(struct rig *rig);
/* One step. Also checks that it leaves the logits alone. */
void rig_run(struct rig *rig, struct trial *trials, int32_t count, struct arena *arena);

/* Temperature 1, no logprobs, and everything else off. */
struct trial neutral_trial(const float *logits, int32_t n_vocab);
/* The same status and, where that is SAMPLE_OK, the same token and logprob bits. */
void assert_same_outcome(const struct trial *a, const struct trial *b);
void *must_alloc(struct arena *arena, size_t count, size_t size);
