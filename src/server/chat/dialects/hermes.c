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

const char fallback_template[] =
    "{% if tools %}"
    "You can call these functions:\n"
    "{% for tool in tools %}{{ tool.function | tojson }}\n{% endfor %}"
    "\n\nTo call one, write:\n"
    "<tool_call>\n{\"name\": \"the function's name\", \"arguments\": {\"a parameter\": \"its value\"}}\n</tool_call>\n"
    "Its result will come between <tool_response> and </tool_response>. If you need no function, just answer."
    "{% elif message.role == 'tool' %}"
    "<tool_response>\n{{ message.content }}\n</tool_response>"
    "{% else %}"
    "{{ message.content }}"
    "{% for call in message.tool_calls %}"
    "{{ '\\n' if message.content or not loop.first else '' }}"
    "<tool_call>\n{\"name\": {{ call.function.name | tojson }}, \"arguments\": {{ call.function.arguments | tojson }}}"
    "\n</tool_call>"
    "{% endfor %}"
    "{% endif %}";
