#include "fuzz/small_tokenizer.h"

#include <stdlib.h>

#include "fuzz/support.h"
#include "text/utf8.h"

static const char *const stages[] = {
    [STYLE_BYTE_LEVEL] = "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
                         "  {'type': 'Split', 'behavior': 'Isolated',"
                         "   'pattern': {'Regex': ' ?\\\\p{L}+|\\\\p{N}{1,3}| ?[^\\\\s\\\\p{L}\\\\p{N}]+|\\\\s+'}},"
                         "  {'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}]},"
                         " 'decoder': {'type': 'ByteLevel'}}",
    [STYLE_SENTENCEPIECE] = "{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'},"
                            "  {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"
                            " 'decoder': {'type': 'Sequence', 'decoders': ["
                            "  {'type': 'Replace', 'pattern': {'String': '▁'}, 'content': ' '},"
                            "  {'type': 'ByteFallback'}, {'type': 'Fuse'},"
                            "  {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]}}",
};

/* Every prefix of one is a token too. */
static const char *const words[] = {"{\"", "\":\"", "\",\"", "\"}",  "\"]",  "}}", "],[", "\\u00e9", "\\ud83d", "\\\"",
                                    "\\n", "true",  "false", "null", "1.0",  "-1", "00",  "e+",      " the",    "abab",
                                    "aaa", "   ",   "\n\n",  "é",    "日本", "😀",  "a\"", "name"};
static const char *const specials[] = {"<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|python_tag|>", "[TOOL_CALLS]"};

/* GPT-2 moves the bytes that do not print to U+0100 and up, in order. */
static int32_t stand_in(uint8_t byte)
{
    return byte <= ' ' ? 256 + byte : byte >= 127 && byte <= 160 ? 162 + byte : byte == 173 ? 323 : byte;
}

static void add_token(json_t *vocabulary, const char *spelling)
{
    if (!json_object_get(vocabulary, spelling))
        json_object_set_new(vocabulary, spelling, json_integer((json_int_t)json_object_size(vocabulary)));
}

static void add_word(json_t *vocabulary, json_t *merges, enum tokenizer_style style, struct str word)
{
    struct buffer prefix = {0};
    for (size_t at = 0; at < word.length;) {
        size_t start = prefix.length;
        struct utf8_char next = utf8_read(word, at);
        if (style == STYLE_BYTE_LEVEL)
            next = (struct utf8_char){.length = 1, .code_point = stand_in((uint8_t)word.data[at])};
        utf8_append_code_point(&prefix, next.code_point == ' ' ? 0x2581 : next.code_point);
        at += (size_t)next.length;
        add_token(vocabulary, prefix.data + start);
        if (!json_object_get(vocabulary, prefix.data))
            json_array_append_new(merges, json_pack("[s% s]", prefix.data, start, prefix.data + start));
        add_token(vocabulary, prefix.data);
    }
    buffer_free(&prefix);
}

static json_t *describe(enum tokenizer_style style)
{
    json_t *vocabulary = json_object(), *merges = json_array(), *added = json_array();
    for (int32_t byte = 0; byte < 256; byte++) {
        struct buffer spelling = {0};
        if (style == STYLE_BYTE_LEVEL)
            utf8_append_code_point(&spelling, stand_in((uint8_t)byte));
        else
            buffer_printf(&spelling, "<0x%02X>", byte);
        add_token(vocabulary, spelling.data);
        buffer_free(&spelling);
    }
    for (size_t i = 0; i < COUNT_OF(words); i++)
        add_word(vocabulary, merges, style, str_from(words[i]));
    for (size_t i = 0; i < COUNT_OF(specials); i++)
        json_array_append_new(added, json_pack("{si ss sb}", "id", (int)(json_object_size(vocabulary) + i), "content",
                                               specials[i], "special", true));
    json_t *file = fuzz_json(stages[style]);
    json_object_set_new(file, "added_tokens", added);
    json_object_set_new(
        file, "model",
        json_pack("{so so sb}", "vocab", vocabulary, "merges", merges, "byte_fallback", style == STYLE_SENTENCEPIECE));
    return file;
}

const struct tokenizer *small_tokenizer(enum tokenizer_style style)
{
    static struct tokenizer *made[COUNT_OF(stages)];
    if (made[style])
        return made[style];
    json_t *file = describe(style);
    char *text = json_dumps(file, 0);
    scratch_write("tokenizer.json", str_from(text));
    scratch_write("tokenizer_config.json", str_from("{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\"}"));
    free(text);
    json_decref(file);
    struct error error;
    if (!(made[style] = tokenizer_load(scratch_folder(), &error)))
        fuzz_fail("%s", error.message);
    return made[style];
}
