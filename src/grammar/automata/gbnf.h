/* Context-free grammars in GBNF, the notation of llama.cpp and XGrammar. */
#pragma once

#include "grammar/automata/rules.h"

/* The rule named root. `source` is valid UTF-8, and a fault's message gives its line and column. */
int32_t rule_of_gbnf(struct rule_builder *builder, struct str source);
