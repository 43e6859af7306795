/* Mistral:  [TOOL_CALLS] [{"name": "f", "arguments": {...}}, {"name": "g", "arguments": {...}}] */
#include "server/chat/dialects/dialect.h"
#include "server/chat/dialects/notation.h"

const struct dialect mistral_dialect = {
    .name = "Mistral",
    .reasoning = &think_block,
    .opener = "",
    .closer = "",
    .list_opener = "[",
    .separator = ",",
    .list_closer = "]",
    .filler = WHITESPACE "[,]",
    .lead_token = "[TOOL_CALLS]",
    .needs_lead_token = true,
    .notation = &json_notation,
    .arguments_key = "arguments",
    .has_short_ids = true,
};
