/* A wave is the rows that go to the device in one upload and one round of kernels. A step is one wave, unless its
 * edits, masks and dense biases overflow the staging buffer or it has hooks. */
#pragma once

#include "kernels/cuda/sampler/workspace.h"

enum { REMEMBERED_MASKS = 8 };

enum row_stage {
    STAGE_WHOLE,
    STAGE_BEFORE_HOOK, /* leaves a status in the row's result, and the edited logits in its copy */
    STAGE_AFTER_HOOK,  /* takes the logits from its copy */
};

struct task_list {
    struct view_task *task; /* in staging */
    int32_t count;
};

struct wave {
    struct cuda_sampler *sampler;
    const struct step *step;
    bool staging_busy; /* the device may still be using the last wave */

    /* Staging is filled from both ends. The front is uploaded as one piece; new dense biases wait at the back. */
    size_t front, back;
    struct device_row *row;
    int32_t n_rows;
    struct task_list guidance, scan, weigh;
    bool reports, marks_kept;

    /* Many rows share a mask, such as the one for ids that the tokenizer lacks. */
    struct {
        const uint32_t *host, *device;
    } mask[REMEMBERED_MASKS];
    int32_t n_masks;
};

/* Start from a wave that is zeroed but for `sampler` and `step`. If the row does not fit, this launches the rows so far
 * and waits for them. */
bool wave_add(struct wave *wave, int32_t index, enum row_stage stage, struct error *error);
/* Launches the rows so far, if any, and leaves the wave empty. */
bool wave_launch(struct wave *wave, struct error *error);
bool wave_wait(struct wave *wave, struct error *error);
