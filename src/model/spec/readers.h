/* Readers for what many families spell alike. Each refuses a size that no kernel takes, by its key. */
#pragma once

#include "model/spec/spec.h"

int32_t read_width(struct keys keys, const char *key, int32_t fallback);
int32_t read_head_dim(struct keys keys, const char *key, int32_t fallback);
int32_t read_scan_dim(struct keys keys, const char *key, int32_t fallback); /* "auto" means the fallback */
int32_t read_taps(struct keys keys, const char *key, int32_t fallback);
/* A number of groups, which must divide `whole`. */
int32_t read_divisor(struct keys keys, const char *key, int32_t fallback, int32_t whole);
int32_t read_kv_heads(struct keys keys, int32_t n_heads);
/* `sliding_window`, or 0 for none. Here null differs from absent: it overrides the fallback. */
int32_t read_window(struct keys keys, int32_t fallback);
void read_step_limits(struct keys keys, struct recurrent_spec *mamba);

void expect_silu(struct keys keys, const char *key);
void expect_gelu(struct keys keys, const char *key); /* its tanh form */

/* A layer's entry in a list, or NULL where there is no such list. */
const json_t *read_layer_entry(struct keys keys, const char *key, int32_t layer);
/* What `layer_types` says of a layer; `fallback` where there is no such list. */
bool read_layer_slides(struct keys keys, int32_t layer, bool fallback);
bool read_layer_is_recurrent(struct keys keys, int32_t layer, bool fallback);
/* Whether a list of layers' numbers has this one. */
bool read_layer_is_listed(struct keys keys, const char *key, int32_t layer, bool fallback);

/* One RoPE for all layers. Its scaling may change the spec's context. */
struct rope read_model_rope(struct keys keys, struct model_spec *spec, int32_t head_dim);
/* For a family whose layers with a window have a RoPE of their own. Older configs keep its base under `theta_key`, or
 * if that is NULL, give one base for all layers. */
void read_window_and_rope(struct keys keys, struct model_spec *spec, int32_t layer, bool slides, const char *theta_key);

/* SwiGLU experts under the commonest names, with a softmax router. */
struct experts_spec read_experts(struct keys keys, const char *count_key, const char *width_key);
