/* Model families. Each is one file of this folder, named after its model_type and listed in meson.build. It defines
 * `const struct family NAME_family`, and a relative calls its ancestor's function and then states the difference. */
#pragma once

#include "model/spec/spec.h"

/* Reads config.json into a zeroed spec. After a failure, which `keys` holds, the spec is only freed. */
typedef void describe_fn(struct keys keys, struct model_spec *spec);

struct family {
    const char *model_type;
    describe_fn *describe;
    const struct key_default *defaults; /* or NULL */
    const char *const *harmless; /* keys that change nothing in this family; NULL ends them, or stands for none */
};

/* The ancestors. */
describe_fn describe_llama;        /* with no window */
describe_fn describe_qwen_windows; /* adds them to a Llama */

/* Refuses an unknown `model_type`, and lists the known ones. */
const struct family *family_find(struct keys keys);
