/* Hermes, Qwen and SmolLM3:  Some text. <tool_call>{"name": "f", "arguments": {...}}</tool_call> */
#include "server/chat/dialects/dialect.h"
#include "server/chat/dialects/notation.h"

const struct dialect hermes_dialect = {
    .name = "Hermes",
    .reasoning = &think_block,
    .opener = "<tool_call>",
    .closer = "</tool_call>",
    .list_opener = "",
    .separator = "",
    .list_closer = "",
    .filler = WHITESPACE,
    .lead_token = "",
    .notation = &json_notation,
    .arguments_key = "arguments",
    .instruction = "<tool_call>{\"name\":<function-name>,\"arguments\":<args-json-object>}</tool_call>",
};
