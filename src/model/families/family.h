/* Model families. Each is one file of this folder, named after its model_type and listed in meson.build. It defines
 * `const struct family NAME_family`, and a relative calls its ancestor's function and then states the difference. */
#pragma once

#include "model/spec/readers.h"

/* Reads config.json into a spec that holds only `asked_context`. After a failure, which `keys` holds, the spec is only
 * freed. */
typedef void describe_fn(struct keys keys, struct model_spec *spec);

/* NULL ends each list, or stands for an empty one. */
struct family {
    const char *model_type;
    const char
        *wrapper; /* the model_type of a multimodal model whose `text_config` is this, unless that says otherwise */
    describe_fn *describe;
    const struct key_default *defaults;
    const struct key_alias *aliases;
    const char *const *harmless;    /* keys that change nothing in this family */
    const char *const *layer_types; /* that it knows, besides full and sliding attention */
};

/* The ancestors. */
describe_fn describe_llama_frame; /* with no RoPE, and without looking at `hidden_act` */
describe_fn describe_llama;       /* with no window */
describe_fn describe_mistral;
describe_fn describe_qwen_windows; /* adds them to a Llama */
describe_fn describe_gemma;        /* with no RoPE or window */
describe_fn describe_qwen3_5;

extern const struct checkpoint_style llama_style;

/* What some families add to one that has been described. */
void add_head_norms(struct model_spec *spec, const char *query_norm, const char *key_norm);
void add_granite_multipliers(struct keys keys, struct model_spec *spec);
void add_qwen_experts(struct keys keys, struct model_spec *spec, bool has_shared_expert);
struct experts_spec describe_granite_experts(struct keys keys, struct model_spec *spec);
/* Sigmoid routing in groups, with a correction, and shared experts. */
struct experts_spec describe_deepseek_experts(struct keys keys);
void read_sigmoid_router(struct keys keys, struct experts_spec *experts);
/* Latent attention in every layer, and those experts where `is_sparse` says so. */
void describe_deepseek(struct keys keys, struct model_spec *spec, bool (*is_sparse)(struct keys keys, int32_t layer));

/* Refuses an unknown `model_type`, and lists the known ones. For a wrapper, `keys` becomes its `text_config`. */
const struct family *family_find(struct keys *keys);
