/* Cuts a template into tokens, with transformers' trim_blocks and lstrip_blocks applied. */
#pragma once

#include "text/template/value.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_PRINT_OPEN,
    LEXEME_PRINT_CLOSE,
    LEXEME_TAG_OPEN,
    LEXEME_TAG_CLOSE,
    LEXEME_NAME,
    LEXEME_SYMBOL,
    LEXEME_LITERAL,
};

struct lexeme {
    enum lexeme_kind kind;
    int32_t line;
    struct str spelling;
    const struct value *literal;
};

/* The array ends in LEXEME_END, and refers to the run's own copy of the source. */
const struct lexeme *tpl_lex(struct run *run, struct str source);
