/* Llama 3:  {"name": "f", "parameters": {...}}; {"name": "g", "parameters": {...}} */
#include "server/chat/dialects/dialect.h"
#include "server/chat/dialects/notation.h"

const struct dialect llama3_dialect = {
    .name = "Llama 3",
    .reasoning = &think_block,
    .opener = "",
    .closer = "",
    .list_opener = "",
    .separator = ";",
    .list_closer = "",
    .filler = WHITESPACE ";,",
    .lead_token = "<|python_tag|>",
    .notation = &json_notation,
    .arguments_key = "parameters",
};
