/* Lays a workspace out in memory, and readies it for each step. */
#pragma once

#include "kernels/cpu/ops.h"

/* The cache's layout, with no memory yet. */
struct kv_cache kv_cache_layout(const struct model_shape *shape, enum precision precision);

/* Points the buffers, all but the KV cache, into `memory` and returns the bytes that they take. NULL only measures.
 * The shape and the pool must be set. */
size_t workspace_place(struct workspace *workspace, const struct step_limits *limits, char *memory);

void workspace_begin_step(struct workspace *workspace, const struct step *step);

/* Drops the tokens whose logits nobody wants. Only between the last layer's store_kv and its attend: nothing else
 * depends on them from there on. */
void workspace_narrow(struct workspace *workspace);

void workspace_write(struct workspace *workspace, enum activation which, const float *rows, int32_t n_rows);
void workspace_read(const struct workspace *workspace, enum activation which, float *rows, int32_t n_rows);
