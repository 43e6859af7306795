/* The input is a tokenizer.json, and its tokenizer_config.json too if it names a class. One that loads must agree with
 * jansson about its vocabulary, and must encode and decode: its own text, and a sample of several scripts. A limit on
 * the tokens must refuse just what is over it. */
#include <stdlib.h>

#include "fuzz/support.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

static void compare_vocabulary(const struct tokenizer *tokenizer, struct str file)
{
    json_t *root = json_loadb(file.data, file.length, JSON_REJECT_DUPLICATES, NULL);
    json_t *vocabulary = json_member(json_member(root, "model"), "vocab");
    for (void *at = json_object_iter(vocabulary); at; at = json_object_iter_next(vocabulary, at)) {
        int32_t id = tokenizer_find(tokenizer, str_from(json_object_iter_key(at)));
        require(id == json_number_value(json_object_iter_value(at)));
    }
    json_decref(root);
}

static void encode(const struct tokenizer *tokenizer, struct str text, bool shields)
{
    struct token_list tokens;
    struct error error = {0};
    struct byte_range middle = {text.length / 4, text.length / 2};
    struct encode_options options = {.add_special_tokens = true, .shielded = &middle, .n_shielded = shields};
    if (!tokenizer_encode_with(tokenizer, text, options, &tokens, &error)) {
        require_refusal(&error);
        return;
    }
    for (int32_t i = 0; i < tokens.count; i++)
        require(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_size(tokenizer));
    struct buffer decoded = {0};
    tokenizer_decode(tokenizer, tokens, shields, &decoded);
    require(utf8_is_valid(buffer_str(&decoded)));
    buffer_free(&decoded);
    free(tokens.ids);

    if (tokens.count < 2)
        return;
    options.max_tokens = tokens.count;
    require(tokenizer_encode_with(tokenizer, text, options, &tokens, &error));
    free(tokens.ids);
    options.max_tokens--;
    require(!tokenizer_encode_with(tokenizer, text, options, &tokens, &error) && error.kind == ERROR_CONTEXT_LENGTH);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str file = fuzz_input(data, size);
    scratch_write("tokenizer.json", file);
    scratch_write("tokenizer_config.json", str_contains(file, "tokenizer_class") ? file : str_from("{}"));
    struct error error = {0};
    struct tokenizer *tokenizer = tokenizer_load(scratch_folder(), &error);
    if (!tokenizer) {
        require_refusal(&error);
        return 0;
    }
    compare_vocabulary(tokenizer, file);
    encode(tokenizer, file, size % 2);
    encode(tokenizer, str_from("<s> ab  aab <s>b\n12345 é e\u0323\u0301 ﬁ 각 \u1100\u1161 ▁😀 it's <s> "), !(size % 2));
    tokenizer_free(tokenizer);
    return 0;
}
