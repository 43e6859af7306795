/* Tokenizers of about 350 tokens: every byte, some pieces of JSON and prose, and a chat's special tokens. */
#pragma once

#include "text/tokenizer.h"

enum tokenizer_style { STYLE_BYTE_LEVEL, STYLE_SENTENCEPIECE };

/* Made on first use, and never freed. Token b, for b below 256, is the byte b. */
const struct tokenizer *small_tokenizer(enum tokenizer_style style);
