/* The class that transformers' AutoTokenizer picks for a folder, as far as it bears on the ids. */
#pragma once

#include "base/json_input.h"

struct tokenizer_class {
    const char *name;                         /* NULL for the generic class, which takes tokenizer.json as it is */
    const char *bos, *eos, *unk, *pad, *mask; /* assumed where no file names them, or NULL */
    enum { STAGES_OF_FILE, STAGES_BYTE_LEVEL, STAGES_LLAMA } stages;
    bool resets_special_tokens; /* each token that the settings name or list becomes special, with no other flag */
};

/* The three are tokenizer_config.json, config.json and tokenizer.json. Each may be NULL. */
const struct tokenizer_class *tokenizer_class_choose(const json_t *settings, const json_t *model, const json_t *file);

/* Rewrites the stages of tokenizer.json by the settings that the class heeds: `legacy` and `add_prefix_space`. */
bool tokenizer_class_amend(const struct tokenizer_class *class, const json_t *settings, json_t *file,
                           struct error *error);
