/* Dialects whose arguments are JSON. Each comment has a call to `f`, with {...} for its arguments. */
#include "server/chat/dialects/notation.h"

#define CALL_AS_JSON                                                                                                   \
    "{\"name\": {{ call.function.name | tojson }}, \"arguments\": {{ call.function.arguments | tojson }}}"
#define CALLS_AS_JSON                                                                                                  \
    "[{% for call in message.tool_calls %}" CALL_AS_JSON "{{ '' if loop.last else ', ' }}{% endfor %}]"

/* {"name": "f", "arguments": {...}} */
#define CALL_OBJECT .notation = &json_call_notation, .after_name = JSON_KEY("arguments")
/* A list of those, between two markers. */
#define CALL_LIST(before, after)                                                                                       \
    CALL_OBJECT, .list_opener = before GAP "[" GAP, .separator = GAP "," GAP, .list_closer = GAP "]" after

/* Qwen, SmolLM3 and Granite 4 too:  <tool_call>{"name": "f", "arguments": {...}}</tool_call> */
const struct dialect hermes_dialect = {
    .name = "Hermes",
    CALL_OBJECT,
    .opener = "<tool_call>" GAP,
    .closer = GAP "</tool_call>",
    .separator = GAP,
    .sign = "<tool_call>{\"name\":<function-name>,\"arguments\":<args-json-object>}</tool_call>",
    .supplement =
        "{% if tools %}"
        "You can call these functions:\n"
        "{% for tool in tools %}{{ tool.function | tojson }}\n{% endfor %}"
        "\n\nTo call one, write:\n"
        "<tool_call>\n{\"name\": \"the function's name\", \"arguments\": {\"a parameter\": \"its value\"}}\n"
        "</tool_call>\n"
        "Its result will come between <tool_response> and </tool_response>. If you need no function, just answer."
        "{% elif arguments is defined %}"
        "{{ arguments | tojson }}"
        "{% elif message.role == 'tool' %}"
        "<tool_response>\n{{ message.content }}\n</tool_response>"
        "{% else %}"
        "{{ message.content }}"
        "{% for call in message.tool_calls %}"
        "{{ '\\n' if message.content or not loop.first else '' }}"
        "<tool_call>\n" CALL_AS_JSON "\n</tool_call>"
        "{% endfor %}"
        "{% endif %}",
};

/* What a model writes when it forgets the token that announces its list. */
static const struct dialect bare_list = {
    .name = "bare list",
    CALL_OBJECT,
    .list_opener = MAYBE("[" GAP),
    .separator = ",",
    .list_closer = "]",
    .starts_reply = true,
};

/* Llama 3.2's small models:  [f(city="Oslo"), g()] */
static const struct dialect bare_python_list = {
    .name = "bare Python list",
    .notation = &python_notation,
    .list_opener = "[" GAP,
    .separator = ",",
    .list_closer = "]",
    .starts_reply = true,
};

/* {"name": "f", "parameters": {...}}; {"name": "g", "parameters": {...}} */
static const struct dialect llama3 = {
    .name = "Llama 3",
    .notation = &json_call_notation,
    .list_opener = MAYBE(LENIENT "<|python_tag|>" GAP),
    .after_name = JSON_KEY("parameters"),
    .separator = ANY_OF(";" GAP OR LENIENT ","),
    .starts_reply = true,
    .also = &bare_python_list,
    .idle_token = "<|python_tag|>",
};

/* [TOOL_CALLS] [{"name": "f", "arguments": {...}, "id": "abcdefghi"}] */
static const struct dialect mistral_list = {
    .name = "Mistral list",
    CALL_LIST("[TOOL_CALLS]", ""),
    .also = &bare_list,
    .has_short_ids = true,
};

/* [TOOL_CALLS]f[ARGS]{...} */
static const struct dialect mistral = {
    .name = "Mistral",
    .notation = &json_notation,
    .opener = "[TOOL_CALLS]",
    .after_name = MAYBE("[CALL_ID]" WORD) ANY_OF("[ARGS]" OR LENIENT) GAP,
    .also = &mistral_list,
    .has_short_ids = true,
};

/* Granite 3, which often spells the tag without its bars:  <|tool_call|>[{"name": "f", "arguments": {...}}] */
static const struct dialect granite = {
    .name = "Granite 3",
    CALL_LIST(ANY_OF("<|tool_call|>" OR "<tool_call>"), ""),
    .also = &bare_list,
    .sign = "<|tool_call|>followedbyaJSONlist",
    .supplement = "{{ message.content }}<|tool_call|>" CALLS_AS_JSON,
};

/* <|tool_call|>[{"name": "f", "arguments": {...}}]<|/tool_call|> */
static const struct dialect phi4 = {
    .name = "Phi-4",
    CALL_LIST(ANY_OF("<|tool_call|>" OR "functools"), MAYBE("<|/tool_call|>")),
    .also = &bare_list,
    .sign = "<|/tool|>",
    .offer_member = "tools",
    .supplement = "{% if tools %}{{ tools | map(attribute='function') | list | tojson }}"
                  "{% else %}{{ message.content }}<|tool_call|>" CALLS_AS_JSON "<|/tool_call|>{% endif %}",
};

#define DEEPSEEK(before_name, before_arguments, after_arguments)                                                       \
    .notation = &json_notation, .list_opener = "<｜tool▁calls▁begin｜>" GAP,                                           \
    .opener = "<｜tool▁call▁begin｜>" before_name, .after_name = before_arguments GAP,                                 \
    .closer = after_arguments GAP "<｜tool▁call▁end｜>", .separator = GAP, .list_closer = GAP "<｜tool▁calls▁end｜>",  \
    .offer_token = "<｜tool▁calls▁begin｜>",                                                                           \
    .supplement = "You can call these functions:\n{% for tool in tools %}{{ tool.function | tojson }}\n{% endfor %}"   \
                  "\n\nTo call one, write:\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>" before_name                   \
                  "function_name" before_arguments "{\"parameter\": \"value\"}" after_arguments                        \
                  "<｜tool▁call▁end｜><｜tool▁calls▁end｜>\nIf you need no function, just answer."

static const struct dialect deepseek_v3 = {
    .name = "DeepSeek V3",
    DEEPSEEK("function<｜tool▁sep｜>", "\n```json\n", "\n```"),
};

static const struct dialect deepseek_v3_1 = {.name = "DeepSeek V3.1", DEEPSEEK("", "<｜tool▁sep｜>", "")};

static const struct dialect kimi_k2 = {
    .name = "Kimi K2",
    .notation = &json_notation,
    .list_opener = "<|tool_calls_section_begin|>" GAP,
    .opener = "<|tool_call_begin|>" GAP "functions.",
    .after_name = ":" WORD GAP "<|tool_call_argument_begin|>" GAP,
    .closer = GAP "<|tool_call_end|>",
    .separator = GAP,
    .list_closer = GAP "<|tool_calls_section_end|>",
};

/* <tool_calls>[{"name": "f", "arguments": {...}}]</tool_calls> */
static const struct dialect apriel = {.name = "Apriel", CALL_LIST("<tool_calls>", GAP "</tool_calls>")};

static const struct dialect nemotron_2 = {.name = "Nemotron Nano 2", CALL_LIST("<TOOLCALL>", GAP "</TOOLCALL>")};

/* <tool_calls> {"name": "f", "arguments": {...}} {"name": "g", "arguments": {...}} </tool_calls> */
static const struct dialect minimax_m1 = {
    .name = "MiniMax-M1",
    CALL_OBJECT,
    .list_opener = "<tool_calls>" GAP,
    .separator = GAP,
    .list_closer = GAP "</tool_calls>",
};

static const struct dialect gigachat = {.name = "GigaChat 3.1", CALL_OBJECT, .opener = "<|function_call|>" GAP};

/* <|tools_prefix|>[{"f": {...}}]<|tools_suffix|>, where the last token ends the reply */
static const struct dialect apertus = {
    .name = "Apertus",
    .notation = &json_notation,
    .list_opener = "<|tools_prefix|>" GAP "[" GAP,
    .opener = "{" GAP "\"",
    .after_name = "\"" GAP ":" GAP,
    .closer = GAP "}",
    .separator = GAP "," GAP,
    .list_closer = GAP "]" MAYBE(LENIENT "<|tools_suffix|>"),
};

/* <function=f>{...}</function> */
static const struct dialect functionary = {
    .name = "Functionary",
    .notation = &json_notation,
    .opener = "<function=",
    .after_name = ">" GAP,
    .closer = GAP "</function>",
};

const struct dialect *const json_dialects[] = {
    &hermes_dialect, &mistral_list, &mistral,    &granite,  &phi4,    &deepseek_v3, &deepseek_v3_1, &kimi_k2,
    &apriel,         &nemotron_2,   &minimax_m1, &gigachat, &apertus, &functionary, &llama3,        NULL,
};
