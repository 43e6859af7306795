/* Dialects that put each argument between tags. */
#include "server/chat/dialects/notation.h"

/* <tool_call> <function=f> <parameter=city>\nOslo\n</parameter> </function> </tool_call>
 * Qwen3-Coder, Qwen3.5 and later, Nemotron 3 and Step 3.5. After text, they tend to forget the outer tags. */
static const struct dialect qwen_xml = {
    .name = "Qwen XML",
    .reasoning = &loose_think_block,
    .notation = &tag_notation,
    .opener = ANY_OF("<tool_call>" GAP OR LENIENT) "<function=",
    .after_name = ">" GAP,
    .tags.opener = "<parameter=",
    .tags.before_value = ">" ANY_OF("\n" OR LENIENT),
    .tags.closer = ANY_OF("\n" OR LENIENT) "</parameter>",
    .closer = "</function>" ANY_OF(GAP "</tool_call>" OR LENIENT),
    .separator = GAP,
};

static const struct dialect seed = {
    .name = "Seed-OSS",
    .notation = &tag_notation,
    .opener = "<seed:tool_call>" GAP "<function=",
    .after_name = ">" GAP,
    .tags = {.opener = "<parameter=", .before_value = ">", .closer = "</parameter>"},
    .closer = "</function>" GAP "</seed:tool_call>",
    .separator = GAP,
};

/* <tool_call>f <arg_key>city</arg_key> <arg_value>Oslo</arg_value> </tool_call>
 * Laguna, Ling 3 and Spark too. */
static const struct dialect glm = {
    .name = "GLM",
    .reasoning = &loose_think_block,
    .notation = &tag_notation,
    .opener = "<tool_call>" GAP,
    .after_name = GAP,
    .tags = {.opener = "<arg_key>", .before_value = "</arg_key>" GAP "<arg_value>", .closer = "</arg_value>"},
    .closer = "</tool_call>",
    .separator = GAP,
};

#define HY(tag) "<" tag ":opensource>"

static const struct dialect hy3 = {
    .name = "Hy3",
    .reasoning = &(const struct reasoning_syntax){.opener = HY("think"), .closer = HY("/think")},
    .notation = &tag_notation,
    .list_opener = HY("tool_calls") GAP,
    .opener = HY("tool_call"),
    .after_name = HY("tool_sep") GAP,
    .tags = {.opener = HY("arg_key"), .before_value = HY("/arg_key") GAP HY("arg_value"), .closer = HY("/arg_value")},
    .closer = HY("/tool_call"),
    .separator = GAP,
    .list_closer = GAP HY("/tool_calls"),
};

/* <minimax:tool_call> <invoke name="f"> <parameter name="city">Oslo</parameter> </invoke> </minimax:tool_call> */
static const struct dialect minimax_m2 = {
    .name = "MiniMax-M2",
    .reasoning = &loose_think_block,
    .notation = &tag_notation,
    .list_opener = "<minimax:tool_call>" GAP,
    .opener = "<invoke name=\"",
    .after_name = "\">" GAP,
    .tags = {.opener = "<parameter name=\"", .before_value = "\">", .closer = "</parameter>"},
    .closer = "</invoke>",
    .separator = GAP,
    .list_closer = GAP "</minimax:tool_call>",
};

/* As MiniMax-M2's, with a prefix in each tag, and string="true" or string="false" after each key. */
#define DSML(prefix, list)                                                                                             \
    .reasoning = &loose_think_block, .notation = &tag_notation, .list_opener = "<" prefix list ">" GAP,                \
    .opener = "<" prefix "invoke name=\"", .after_name = "\">" GAP, .tags.opener = "<" prefix "parameter name=\"",     \
    .tags.before_value = "\" string=\"true\">", .tags.before_json = "\" string=\"false\">",                            \
    .tags.closer = "</" prefix "parameter>", .closer = "</" prefix "invoke>", .separator = GAP,                        \
    .list_closer = GAP "</" prefix list ">"

static const struct dialect deepseek_v3_2 = {.name = "DeepSeek V3.2", DSML("｜DSML｜", "function_calls")};
static const struct dialect deepseek_v4 = {.name = "DeepSeek V4", DSML("｜DSML｜", "tool_calls")};
static const struct dialect deepseek_v4_1 = {.name = "DeepSeek V4.1", DSML("｜DSML｜ ", "calls")};

const struct dialect *const tag_dialects[] = {
    &qwen_xml, &seed, &glm, &hy3, &minimax_m2, &deepseek_v3_2, &deepseek_v4, &deepseek_v4_1, NULL,
};
