/* llama.cpp's architectures, and what their descriptions share. */
#pragma once

#include "model/spec/keys.h"
#include "weights/gguf/open.h"

struct translation {
    struct keys keys; /* the architecture's own, without its name before them. They hold the first failure */
    const struct checkpoint *checkpoint;
    int32_t n_layers; /* without those that predict further tokens */
    json_t *config;
};

struct architecture {
    const char *name;
    const char *model_type; /* unless `translate` finds a relative */
    void (*translate)(struct translation *translation);
    bool pairs_neighbours; /* the converter interleaves the halves of each query and key head, for ggml's RoPE */
    bool tiles_values;     /* it orders the delta rule's value heads by their place within a key head's group */
};

/* NULL, and a refusal that lists the known ones, for any other. */
const struct architecture *architecture_find(const struct gguf_header *header, struct error *error);

/* Takes `value`, for which NULL means that memory ran out. */
void translation_put(struct translation *translation, json_t *object, const char *key, json_t *value);
