/* Refusals and odd input. tests/text compares what is accepted with the tokenizers library. */
#include "support/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "text/tokenizer.h"

/* Files are written with ' for ". A repeated key overrides the earlier one. */
#define MODEL(members) "'model': {'vocab': {'a': 0, 'b': 1, 'ab': 2}, 'merges': ['a b']" members "}"
#define WITH_MODEL(members) "{'decoder': {'type': 'Fuse'}, " MODEL(", " members) "}"
#define WITH(members) "{'decoder': {'type': 'Fuse'}, " members ", " MODEL("") "}"
#define WITH_REGEX(regex)                                                                                              \
    WITH("'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '" regex "'}}")
#define WITH_DECODERS(steps) WITH("'decoder': {'type': 'Sequence', 'decoders': [" steps "]}")
#define WITH_TEMPLATE(members) WITH("'post_processor': {'type': 'TemplateProcessing', " members "}")

/* Loads a folder that holds tokenizer.json and, if it is named, one more file. */
static struct tokenizer *load_with(const char *contents, const char *other_name, const char *other_contents,
                                   struct error *error)
{
    char folder[] = "/tmp/tombola-tokenizer-XXXXXX", paths[2][PATH_MAX];
    assert_non_null(mkdtemp(folder));
    const char *files[2][2] = {{"tokenizer.json", contents}, {other_name, other_contents}};
    int n_files = other_name ? 2 : 1;
    for (int i = 0; i < n_files; i++) {
        assert_true(path_join(paths[i], folder, files[i][0], error));
        FILE *file = fopen(paths[i], "w");
        assert_non_null(file);
        for (const char *at = files[i][1]; *at; at++)
            fputc(*at == '\'' ? '"' : *at, file);
        assert_int_equal(fclose(file), 0);
    }
    struct tokenizer *tokenizer = tokenizer_load(folder, error);
    for (int i = 0; i < n_files; i++)
        unlink(paths[i]);
    rmdir(folder);
    return tokenizer;
}

static struct tokenizer *load(const char *contents)
{
    struct error error;
    struct tokenizer *tokenizer = load_with(contents, NULL, NULL, &error);
    if (!tokenizer)
        fail_msg("%s", error.message);
    return tokenizer;
}

static void assert_says(const struct error *error, const char *words)
{
    assert_int_equal(error->kind, ERROR_INVALID);
    if (!strstr(error->message, words))
        fail_msg("\"%s\" lacks \"%s\"", error->message, words);
}

static void refusals_name_their_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"version https://git-lfs.github.com/spec/v1\n", "LFS"},
        {"[]", "model: it is missing"},
        {"{'model': {'vocab': {\n'a': 0\n}},\n oops}", "line 4"},
        {"{'model': {'type': 'Unigram', 'vocab': [['a', 0.5]]}}", "model: type \"Unigram\" is not supported"},
        {"{'model': {'vocab': {}}}", "merges: expected [...]"},
        {WITH_MODEL("'dropout': 0.5"), "dropout 0.5"},
        {WITH_MODEL("'continuing_subword_prefix': '##'"), "continuing_subword_prefix \"##\""},
        {WITH_MODEL("'end_of_word_suffix': '</w>'"), "end_of_word_suffix"},
        {WITH_MODEL("'vocab': {'a': 0, 'b': 0}"), "vocab: entry 2: two tokens have the id 0"},
        {WITH_MODEL("'vocab': {'a': 0, 'a': 1}"), "\"a\" is listed twice"},
        {WITH_MODEL("'vocab': {'a': 4294967296}"), "must be from 0 to"},
        {WITH_MODEL("'vocab': {'a': -1}"), "expected a token in UTF-8 and its id"},
        {WITH_MODEL("'vocab': {'': 0}"), "token 0 is empty"},
        {WITH_MODEL("'vocab': {'\xff': 0}"), "UTF-8"},
        {WITH_MODEL("'vocab': {'\\ud800': 0}"), "UTF-8"},
        {WITH_MODEL("'vocab': {'a': 0 'b': 1}"), "expected a comma"},
        {WITH_MODEL("'vocab': {} 7"), "stray text"},
        {WITH_MODEL("'merges': ['a b', 'b a']"), "merges: entry 2: \"ba\" is not in the vocabulary"},
        {WITH_MODEL("'merges': ['ab']"), "expected two tokens"},
        {WITH_MODEL("'merges': [['', 'ab']]"), "\"\" is not in the vocabulary"},
        {WITH("'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Precompiled'}]}"), "\"Precompiled\""},
        {WITH("'normalizer': {'type': 'Replace', 'pattern': {'Regex': ' +'}}"), "normalizer: Replace: pattern"},
        {WITH("'pre_tokenizer': {'type': 'Whitespace'}"), "pre_tokenizer: type \"Whitespace\""},
        {WITH("'pre_tokenizer': {'type': 'Split', 'pattern': {'String': 'a'}, 'behavior': 'Odd'}"), "\"Odd\""},
        {WITH("'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'last'}"), "\"last\""},
        {WITH_REGEX("a|\\\\w+"), "at \"\\w+\""},
        {WITH_REGEX("\\\\p{Han}"), "\\p{Han}"},
        {WITH_REGEX("[a-z&&[^b]]"), "&&"},
        {WITH_REGEX("a{1,2}+"), "}+"},
        {WITH_REGEX("(?m:.)"), "(?m"},
        {WITH_REGEX("a*"), "empty string"},
        {WITH_REGEX("(a"), "invalid regex"},
        {WITH("'added_tokens': [{'id': 9, 'content': 'c'}]"), "added_tokens: \"c\" should have the id 3"},
        {WITH("'added_tokens': [{'id': 0, 'content': 'a'}, {'id': 0, 'content': 'a', 'special': true}]"),
         "two tokens have the id 0"},
        {WITH("'post_processor': {'type': 'RobertaProcessing'}"), "post_processor: type \"RobertaProcessing\""},
        {WITH_TEMPLATE("'single': []"), "single [] is not supported"},
        {WITH_TEMPLATE("'single': [{'SpecialToken': {'id': 's'}}], 'special_tokens': {'s': {'ids': [3]}}"),
         "not in the vocabulary"},
        {WITH("'decoder': null"), "decoder: a tokenizer without one"},
        {WITH("'decoder': {'type': 'WordPiece'}"), "decoder: type \"WordPiece\""},
        {WITH_DECODERS("{'type': 'Fuse'}, {'type': 'ByteFallback'}"), "step 2: type \"ByteFallback\""},
        {WITH_DECODERS("{'type': 'Fuse'}, {'type': 'Strip', 'content': ' ', 'start': 0, 'stop': 1}"), "stop 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        if (load_with(cases[i][0], NULL, NULL, &error))
            fail_msg("accepted %s", cases[i][0]);
        assert_says(&error, "tokenizer.json");
        assert_says(&error, cases[i][1]);
    }
}

#define FOUR(text) text text text text
#define QUADRUPLE "{'type': 'Replace', 'pattern': {'String': 'a'}, 'content': 'aaaa'}, "
#define WITH_NORMALIZERS(steps) WITH("'normalizer': {'type': 'Sequence', 'normalizers': [" steps "]}")

static void steps_that_multiply_a_text_are_bounded(void **state)
{
    (void)state;
    tokenizer_free(load(WITH_NORMALIZERS(FOUR(QUADRUPLE) "{'type': 'Prepend', 'prepend': ''}")));
    static const char *const cases[] = {
        WITH_NORMALIZERS(FOUR(QUADRUPLE) "{'type': 'Prepend', 'prepend': 'a'}"),
        WITH_NORMALIZERS(FOUR(QUADRUPLE) "{'type': 'NFD'}"),
        WITH("'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [" FOUR(
            "{'type': 'ByteLevel'}, ") "{'type': 'ByteLevel'}]}"),
        WITH_DECODERS("{'type': 'Replace', 'pattern': {'String': 'a'}, 'content': '" FOUR(FOUR(FOUR("aaaaa"))) "'}"),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        assert_null(load_with(cases[i], NULL, NULL, &error));
        assert_says(&error, "more than 256 times as long");
    }
}

static void a_broken_neighbour_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"tokenizer_config.json", "{", "invalid JSON"},
        {"tokenizer_config.json", "{'chat_template': 5}", "chat_template must be a string"},
        {"special_tokens_map.json", "{'eos_token': 5}", "eos_token must be a string"},
        {"tokenizer_config.json", "{'additional_special_tokens': [5]}", "each token must be a string"},
        {"tokenizer_config.json", "{'added_tokens_decoder': {'3': 5}}", "content must be a string"},
        {"tokenizer_config.json", "{'added_tokens_decoder': {'x': {'content': 'c'}}}", "\"x\" must pair"},
        {"added_tokens.json", "{'c': 'd'}", "\"c\" must pair"},
        {"chat_template.jinja", "\xff", "not UTF-8"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        assert_null(load_with(WITH("'version': '1.0'"), cases[i][0], cases[i][1], &error));
        assert_says(&error, cases[i][0]);
        assert_says(&error, cases[i][2]);
    }
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    char contents[] = WITH_MODEL("'vocab': {'\\u00e9': 0, '\\ud83d\\ude00': 1, 'é😀': 2}, 'merges': [['é', '😀']]");
    tokenizer_free(load(contents));
    for (size_t length = strlen(contents); length-- > 0;) {
        struct error error;
        contents[length] = '\0';
        assert_null(load_with(contents, NULL, NULL, &error));
        assert_says(&error, "invalid JSON");
    }
}

static void files_as_people_save_them(void **state)
{
    (void)state;
    struct tokenizer *tokenizer =
        load("\xef\xbb\xbf{\r\n'model': {'merges': [ ],\r\n'voc\\u0061b': {'\\u0000': 0, "
             "'\\ud83d\\ude00\\n\\'': 3.0}},\r\n'decoder': {'type': 'Fuse'}, "
             "'added_tokens': [{'id': 4, 'content': 'twice'}, {'id': 4, 'content': 'twice'}]}\r\n");
    assert_true(str_equal(tokenizer_bytes(tokenizer, 0), (struct str){"", 1}));
    assert_int_equal(tokenizer_find(tokenizer, str_from("😀\n\"")), 3);
    assert_int_equal(tokenizer_size(tokenizer), 5);
    assert_int_equal(tokenizer_info(tokenizer)->eos, -1);

    int32_t absent[] = {INT32_MIN, -1, 1, 5, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(absent); i++) {
        assert_false(tokenizer_has(tokenizer, absent[i]));
        assert_false(tokenizer_is_special(tokenizer, absent[i]));
        assert_int_equal(tokenizer_bytes(tokenizer, absent[i]).length, 0);
    }
    tokenizer_free(tokenizer);
}

static void text_that_cannot_be_encoded(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {WITH("'version': '1.0'"), "ab\xe2\x82", "not valid UTF-8 at byte 2"},
        {WITH_MODEL("'unk_token': '<unk>'"), "abc", "no token for U+0063"},
        {WITH_REGEX("(?:a|aa)+(?:b|c)"), "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
         "too much work"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tokenizer *tokenizer = load(cases[i][0]);
        struct token_list tokens;
        struct error error;
        assert_false(tokenizer_encode(tokenizer, str_from(cases[i][1]), true, &tokens, &error));
        assert_says(&error, cases[i][2]);
        struct encode_options options = {.shielded = &(struct byte_range){1, 3}, .n_shielded = 1};
        assert_false(tokenizer_encode_with(tokenizer, str_from("ab"), options, &tokens, &error));
        assert_says(&error, "outside the text");
        tokenizer_free(tokenizer);
    }
}

static void a_repeated_group_may_outgrow_the_regex_stack(void **state)
{
    (void)state;
    static char text[20000];
    for (size_t at = 0; at < sizeof text; at++)
        text[at] = "ab"[at % 2];
    struct tokenizer *tokenizer = load(WITH_REGEX("(?:a|b)+"));
    struct token_list tokens;
    struct error error;
    assert_true(tokenizer_encode(tokenizer, (struct str){text, sizeof text}, true, &tokens, &error));
    assert_int_equal(tokens.count, sizeof text / 2);
    free(tokens.ids);
    tokenizer_free(tokenizer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refusals_name_their_cause),
        cmocka_unit_test(a_broken_neighbour_is_refused),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(files_as_people_save_them),
        cmocka_unit_test(text_that_cannot_be_encoded),
        cmocka_unit_test(a_repeated_group_may_outgrow_the_regex_stack),
        cmocka_unit_test(steps_that_multiply_a_text_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
