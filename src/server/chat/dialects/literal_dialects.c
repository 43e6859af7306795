/* Dialects whose arguments are literals of a language other than JSON. */
#include "server/chat/dialects/notation.h"

/* <|tool_call_start|>[f(city="Oslo"), g()]<|tool_call_end|> */
static const struct dialect lfm2 = {
    .name = "LFM2",
    .reasoning = &loose_think_block,
    .notation = &python_notation,
    .list_opener = "<|tool_call_start|>" GAP "[" GAP,
    .separator = "," GAP,
    .list_closer = "]" GAP "<|tool_call_end|>",
    .sign = "Listoftools:",
    .supplement = "{{ message.content }}<|tool_call_start|>["
                  "{% for call in message.tool_calls %}{{ call.function.name }}("
                  "{% if call.function.arguments is string %}{{ call.function.arguments }}{% else %}"
                  "{% for key, value in call.function.arguments.items() %}"
                  "{{ key }}={{ value if value is boolean or value is none else value | tojson }}"
                  "{{ '' if loop.last else ', ' }}"
                  "{% endfor %}{% endif %}){{ '' if loop.last else ', ' }}"
                  "{% endfor %}]<|tool_call_end|>",
};

/* <function_calls>f(city="Oslo")\ng()</function_calls> */
static const struct dialect olmo3 = {
    .name = "OLMo 3",
    .reasoning = &loose_think_block,
    .notation = &python_notation,
    .list_opener = "<function_calls>" GAP,
    .separator = "\n",
    .list_closer = GAP "</function_calls>",
};

/* <|channel>thought\n...<channel|><|tool_call>call:f{city:<|"|>Oslo<|"|>}<tool_call|> */
static const struct dialect gemma4 = {
    .name = "Gemma 4",
    .reasoning = &(const struct reasoning_syntax){.opener = "<|channel>thought", .closer = "<channel|>"},
    .notation = &gemma_notation,
    .opener = "<|tool_call>call:",
    .quote = "<|\"|>",
    .closer = "<tool_call|>",
};

const struct dialect *const literal_dialects[] = {&lfm2, &olmo3, &gemma4, NULL};
