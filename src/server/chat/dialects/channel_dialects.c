/* Dialects in which a reply is several messages, each with a header that says whether it is reasoning, text or a call.
 * The token that ends the last message ends the reply, so it is no marker. */
#include "server/chat/dialects/notation.h"

#define HARMONY_FORMAT GAP MAYBE("<|constrain|>" GAP) MAYBE("json") "<|message|>"

/* The commentary channel has words for the user that come before a call. */
static const struct reasoning_syntax harmony_channels = {
    .opener = "<|channel|>analysis<|message|>",
    .closer = "<|end|>",
    .gap = "<|start|>assistant",
    .answer_opener = "<|channel|>" ANY_OF("final" OR "commentary") HARMONY_FORMAT,
    .answer_closer = "<|end|>",
};

/* gpt-oss. Its template puts the recipient first, and the model mostly last:
 *      to=functions.f<|channel|>commentary json<|message|>{...}<|call|>
 *     <|channel|>commentary to=functions.f <|constrain|>json<|message|>{...}<|call|> */
static const struct dialect harmony = {
    .name = "Harmony",
    .reasoning = &harmony_channels,
    .notation = &json_notation,
    .opener = MAYBE("<|channel|>" ANY_OF("commentary" OR LENIENT "analysis")) " to=functions.",
    .after_name = MAYBE("<|channel|>" ANY_OF("commentary" OR LENIENT "analysis"))
        ANY_OF(LENIENT GAP "code<|message|>" OR HARMONY_FORMAT) GAP,
    .separator = "<|end|><|start|>assistant",
};

static const struct reasoning_syntax muse_channels = {
    .opener = " to=self<|message|>",
    .closer = "<|eom|>",
    .gap = "<|start|>assistant",
    .answer_opener = MAYBE(" to=" ANY_OF("user" OR "commentary")) "<|message|>",
    .answer_closer = "<|eom|>",
};

static const struct dialect muse = {
    .name = "Muse",
    .reasoning = &muse_channels,
    .notation = &tag_notation,
    .opener = " to=",
    .after_name = "<|message|><atem:function_calls>" GAP "<atem:invoke name=\"" NAME "\">" GAP,
    .tags = {.opener = "<atem:parameter name=\"", .before_value = "\">", .closer = "</atem:parameter>"},
    .closer = "</atem:invoke>" GAP "</atem:function_calls>",
    .separator = "<|eom|><|start|>assistant",
};

static const struct reasoning_syntax command_channels = {
    .opener = "<|START_THINKING|>",
    .closer = "<|END_THINKING|>",
    .answer_opener = ANY_OF("<|START_RESPONSE|>" OR "<|START_TEXT|>"),
    .answer_closer = ANY_OF("<|END_RESPONSE|>" OR "<|END_TEXT|>"),
};

/* <|START_ACTION|>[{"tool_call_id": "0", "tool_name": "f", "parameters": {...}}]<|END_ACTION|> */
static const struct dialect command = {
    .name = "Command",
    .reasoning = &command_channels,
    .notation = &json_notation,
    .list_opener = "<|START_ACTION|>" GAP "[" GAP,
    .opener = "{" GAP "\"tool_call_id\"" GAP ":" GAP "\"" WORD JSON_KEY("tool_name") "\"",
    .after_name = JSON_KEY("parameters"),
    .closer = GAP "}",
    .separator = "," GAP,
    .list_closer = GAP "]" GAP "<|END_ACTION|>",
};

static const struct reasoning_syntax solar_channels = {
    .opener = "<|think|>",
    .closer = "<|end|>",
    .gap = "<|begin|>assistant",
    .answer_opener = "<|content|>",
    .answer_closer = "<|end|>",
};

static const struct dialect solar = {
    .name = "Solar Open",
    .reasoning = &solar_channels,
    .notation = &json_notation,
    .list_opener = "<|tool_calls|>",
    .opener = "<|tool_call:begin|>" WORD "<|tool_call:name|>",
    .after_name = "<|tool_call:args|>" GAP,
    .closer = "<|tool_call:end|>",
};

/* Some of its templates write the first message's header, and some leave that to the model. */
#define INKLING_HEADER MAYBE("<|message_model|>")

static const struct reasoning_syntax inkling_channels = {
    .opener = INKLING_HEADER "<|content_thinking|>",
    .closer = "<|end_message|>",
    .answer_opener = INKLING_HEADER "<|content_text|>",
    .answer_closer = "<|end_message|>",
};

static const struct dialect inkling = {
    .name = "Inkling",
    .reasoning = &inkling_channels,
    .notation = &json_notation,
    .opener = INKLING_HEADER,
    .after_name = "<|content_invoke_tool_json|>{\"name\":" GAP "\"" NAME JSON_KEY("args"),
    .closer = "}<|end_message|>",
};

#define K3_OPEN(tag) "<|open|>" tag "<|sep|>"
#define K3_CLOSE(tag) "<|close|>" tag "<|sep|>"

static const struct reasoning_syntax kimi_k3_channels = {
    .opener = K3_OPEN("think"),
    .closer = K3_CLOSE("think"),
    .gap = MAYBE(LENIENT K3_CLOSE("message")),
    .answer_opener = K3_OPEN("response"),
    .answer_closer = K3_CLOSE("response"),
};

/* A reply has a response, if only an empty one, before its calls. */
static const struct dialect kimi_k3 = {
    .name = "Kimi K3",
    .reasoning = &kimi_k3_channels,
    .notation = &tag_notation,
    .list_opener = MAYBE(K3_OPEN("response") K3_CLOSE("response")) K3_OPEN("tools"),
    .opener = "<|open|>call tool=\"",
    .after_name = "\" index=\"" WORD "\"<|sep|>",
    .tags.opener = "<|open|>argument key=\"",
    .tags.before_value = "\" type=\"string\"<|sep|>",
    .tags.before_json =
        "\" type=\"" ANY_OF("number" OR "boolean" OR "null" OR "array" OR "object" OR LENIENT WORD) "\"<|sep|>",
    .tags.closer = K3_CLOSE("argument"),
    .closer = K3_CLOSE("call"),
    .list_closer = K3_CLOSE("tools") MAYBE(LENIENT K3_CLOSE("message")),
};

const struct dialect *const channel_dialects[] = {&harmony, &muse, &command, &solar, &inkling, &kimi_k3, NULL};
