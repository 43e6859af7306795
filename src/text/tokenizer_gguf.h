/* The tokenizer in a GGUF file, as the tokenizer.json and the tokenizer_config.json that would describe it. */
#pragma once

#include "text/tokenizer_file.h"

/* In place of `tokenizer_file_open`. An unknown kind of model or pre-tokenizer is refused by name. The caller owns
 * `settings`, even after a failure. With `only_settings`, the file is left empty, and its kind does not matter. */
bool tokenizer_gguf_open(struct tokenizer_file *file, const char *path, bool only_settings, json_t **settings,
                         struct error *error);
