#pragma once

#include <jansson.h>

#include "base/util.h"

/* What tokenizer_config.json and its neighbours say. An id is -1, and the template empty, where they name none. */
struct tokenizer_info {
    int32_t bos, eos, pad, unk;
    const json_t *named_tokens; /* an object from each name, such as bos_token or image_token, to its spelling */
    struct str chat_template;
    struct str tool_chat_template; /* the one named "tool_use", which transformers prefers when there are tools */
};
