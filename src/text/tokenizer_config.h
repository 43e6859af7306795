/* The files beside tokenizer.json that name its special tokens and hold its chat templates. All are optional. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* Each is empty where the files name none. */
struct tokenizer_config {
    struct str bos, eos, pad, unk;
    struct str chat_template, tool_chat_template;
};

/* `config` borrows from `arena`. */
bool tokenizer_config_load(struct tokenizer_config *config, const char *folder, struct arena *arena,
                           struct error *error);
