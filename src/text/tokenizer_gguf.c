/* A GGUF file lists the tokens and their types. Of the stages it has only a name, which a table turns back into those
 * of the models' own tokenizer.json. A SentencePiece vocabulary has scores in place of merges: any two tokens that
 * spell a third merge into it, and the higher its score the sooner. */
#include "text/tokenizer_gguf.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/component.h"
#include "text/token_table.h"
#include "text/utf8.h"
#include "weights/gguf/files.h"

#define KEY(name) "tokenizer.ggml." name
#define ADVICE "--tokenizer can supply the model's tokenizer.json"

enum token_type { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };
enum { MAX_SCORED_BYTES = 256, MAX_ADDED_TOKENS = 1 << 16, MAX_SCORED_MERGES = 1 << 24 };

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES
#define CASED_WORDS(tail, digits)                                                                                      \
    LEAD UPPER "*" LOWER "+" tail "|" LEAD UPPER "+" LOWER "*" tail "|" digits "| "                                    \
               "?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES

static const struct pre_tokenizer {
    const char *names[5];
    const char *splits[3];
    bool splits_as_gpt2; /* after those */
    bool ignores_merges, composes;
    bool adds_bos; /* unless the file says */
} pre_tokenizers[] = {
    {{"gpt-2", "phi-2", "granite-docling"}, .splits_as_gpt2 = true},
    {{"smollm", "refact", "starcoder"}, {"\\p{N}"}, .splits_as_gpt2 = true},
    {{"llama-bpe", "llama3", "llama-v3", "lfm2"}, {WORDS("\\p{N}{1,3}")}, .ignores_merges = true, .adds_bos = true},
    {{"glm4", "glm5", "chatglm-bpe", "smaug-bpe"}, {WORDS("\\p{N}{1,3}")}, .ignores_merges = true},
    {{"dbrx"}, .splits = {WORDS("\\p{N}{1,3}")}},
    {{"qwen2", "deepseek-r1-qwen"}, {WORDS("\\p{N}")}, .composes = true},
    {{"qwen35"}, .splits = {CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES}},
    {{"tekken", "pixtral"}, {CASED_WORDS("", "\\p{N}")}, .ignores_merges = true, .adds_bos = true},
    {{"gpt-4o"}, {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}, .ignores_merges = true},
    {{"deepseek-v3"},
     .splits = {"\\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+",
                "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
                "| ?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES}},
};

struct vocabulary {
    struct watched_file file;
    struct gguf_header header;
    int32_t count;
    struct str *tokens;                               /* [count]; empty for an id that only pads the list */
    const struct gguf_value *types, *scores, *merges; /* one of the last two is NULL */
};

static enum token_type type_of(const struct vocabulary *vocabulary, int32_t id)
{
    double type = vocabulary->types ? gguf_item(vocabulary->types, id) : NORMAL;
    return type >= NORMAL && type <= BYTE ? (enum token_type)type : UNUSED;
}

static bool is_added(enum token_type type)
{
    return type == UNKNOWN || type == CONTROL || type == USER_DEFINED;
}

static bool says(const struct vocabulary *vocabulary, const char *key, const char *text)
{
    return str_equal(gguf_text(&vocabulary->header, key), str_from(text));
}

static bool refuse(const struct vocabulary *vocabulary, const char *key, struct error *error)
{
    struct str text = gguf_text(&vocabulary->header, key);
    json_t *value = text.length ? json_stringn(text.data, MIN(text.length, 64)) : NULL;
    char *spelling = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    fail_as(error, ERROR_INVALID, "%s is %s, which is not supported: " ADVICE, key, spelling ? spelling : "missing");
    free(spelling);
    json_decref(value);
    return false;
}

static bool check_numbers(const struct vocabulary *vocabulary, const struct gguf_value *list, const char *key,
                          struct error *error)
{
    bool is_sound = list && list->type != GGUF_STRING && list->count == (size_t)vocabulary->count;
    for (size_t i = 0; is_sound && i < list->count; i++)
        is_sound = !isnan(gguf_item(list, i));
    return is_sound || fail_as(error, ERROR_INVALID, "%s must have a number for each token", key);
}

static bool is_padding(struct str token, int32_t id)
{
    char padding[32];
    return token.length > 0 && token.data[0] == '[' &&
           str_equal(token, (struct str){padding, snprintf(padding, sizeof padding, "[PAD%d]", id)});
}

static bool list_tokens(struct vocabulary *vocabulary, struct arena *arena, struct error *error)
{
    const struct gguf_value *list = gguf_find(&vocabulary->header, KEY("tokens"));
    if (!list)
        return true;
    if (list->type != GGUF_STRING || list->count > TOKEN_TABLE_MAX_SIZE)
        return fail_as(error, ERROR_INVALID, KEY("tokens") " must be at most %d strings", TOKEN_TABLE_MAX_SIZE);
    vocabulary->count = (int32_t)list->count;
    if (!(vocabulary->tokens = arena_alloc(arena, list->count, sizeof *vocabulary->tokens)))
        return fail_no_memory(error);
    const char *cursor = list->items;
    for (int32_t id = 0; id < vocabulary->count; id++) {
        struct str token = gguf_next_string(&cursor);
        if (!utf8_is_valid(token))
            return fail_as(error, ERROR_INVALID, "token %d is not UTF-8", id);
        vocabulary->tokens[id] = is_padding(token, id) ? str_from("") : token;
    }
    vocabulary->types = gguf_find(&vocabulary->header, KEY("token_type"));
    return !vocabulary->types || check_numbers(vocabulary, vocabulary->types, KEY("token_type"), error);
}

static bool each_token(const void *source, token_visitor *visit, void *context, struct error *error)
{
    const struct vocabulary *vocabulary = source;
    for (int32_t id = 0; id < vocabulary->count; id++)
        if (vocabulary->tokens[id].length > 0 && !visit(context, vocabulary->tokens[id], id, error))
            return false;
    return true;
}

/* A space stands between the two tokens. */
static bool each_listed_merge(const void *source, merge_visitor *visit, void *context, struct error *error)
{
    const struct gguf_value *merges = ((const struct vocabulary *)source)->merges;
    const char *cursor = merges->items;
    struct buffer joined = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < merges->count; i++) {
        struct str pair = gguf_next_string(&cursor);
        const char *space = pair.length >= 3 ? memchr(pair.data + 1, ' ', pair.length - 2) : NULL;
        if (!space || !utf8_is_valid(pair)) {
            ok = fail_as(error, ERROR_INVALID, "number %zu is not two tokens with a space between", i);
            break;
        }
        size_t left = space - pair.data;
        buffer_truncate(&joined, 0);
        buffer_append(&joined, pair.data, left);
        buffer_append(&joined, space + 1, pair.length - left - 1);
        ok = joined.failed ? fail_no_memory(error) : visit(context, buffer_str(&joined), left, error);
    }
    buffer_free(&joined);
    return ok;
}

struct scored_merge {
    double score;
    int32_t id, left_length;
};

static int compare_merges(const void *left, const void *right)
{
    const struct scored_merge *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->id != b->id ? a->id - b->id : b->left_length - a->left_length;
}

static bool add_to_table(void *table, struct str spelling, int64_t id, struct error *error)
{
    return token_table_add(table, spelling, id, error);
}

static bool find_merges(const struct vocabulary *vocabulary, const struct token_table *table, struct buffer *merges,
                        struct error *error)
{
    for (int32_t id = 0; id < vocabulary->count; id++) {
        struct str token = type_of(vocabulary, id) == NORMAL ? vocabulary->tokens[id] : str_from("");
        if (token.length > MAX_SCORED_BYTES)
            return fail_as(error, ERROR_INVALID, "token %d has more than %d bytes", id, MAX_SCORED_BYTES);
        if (merges->length > MAX_SCORED_MERGES * sizeof(struct scored_merge))
            return fail_as(error, ERROR_INVALID, "the tokens imply more than %d", MAX_SCORED_MERGES);
        for (size_t at = 1; at < token.length; at++)
            if (!utf8_is_continuation(token.data[at]) && token_table_find(table, str_slice(token, 0, at)) >= 0 &&
                token_table_find(table, str_slice(token, at, token.length)) >= 0)
                buffer_append(merges, &(struct scored_merge){gguf_item(vocabulary->scores, id), id, (int32_t)at},
                              sizeof(struct scored_merge));
    }
    return !merges->failed || fail_no_memory(error);
}

static bool each_scored_merge(const void *source, merge_visitor *visit, void *context, struct error *error)
{
    const struct vocabulary *vocabulary = source;
    struct token_table table = {0};
    struct buffer found = {0};
    bool ok = each_token(vocabulary, add_to_table, &table, error) && find_merges(vocabulary, &table, &found, error);
    struct scored_merge *merges = (struct scored_merge *)found.data;
    size_t count = found.length / sizeof *merges;
    if (ok && count > 0)
        qsort(merges, count, sizeof *merges, compare_merges);
    for (size_t i = 0; ok && i < count; i++)
        ok = visit(context, vocabulary->tokens[merges[i].id], merges[i].left_length, error);
    buffer_free(&found);
    token_table_free(&table);
    return ok;
}

/* -1 if the key names no token. */
static int32_t token_named(const struct vocabulary *vocabulary, const char *key)
{
    double id = gguf_number(&vocabulary->header, key, -1);
    return id >= 0 && id < vocabulary->count && vocabulary->tokens[(int32_t)id].length > 0 ? (int32_t)id : -1;
}

static json_t *spelling_of(const struct vocabulary *vocabulary, int32_t id)
{
    return id < 0 ? json_null() : json_stringn(vocabulary->tokens[id].data, vocabulary->tokens[id].length);
}

static bool append(json_t *list, json_t *item)
{
    return json_array_append_new(list, item) == 0;
}

static bool set(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

static const struct pre_tokenizer *find_pre_tokenizer(const struct vocabulary *vocabulary)
{
    for (const struct pre_tokenizer *row = pre_tokenizers; row < pre_tokenizers + COUNT_OF(pre_tokenizers); row++)
        for (size_t i = 0; i < COUNT_OF(row->names) && row->names[i]; i++)
            if (says(vocabulary, KEY("pre"), row->names[i]))
                return row;
    return NULL;
}

static bool set_byte_level_stages(json_t *root, const struct pre_tokenizer *pre)
{
    json_t *steps = json_array();
    bool ok = set(root, "pre_tokenizer", json_pack("{ss so}", "type", "Sequence", "pretokenizers", steps));
    for (size_t i = 0; ok && i < COUNT_OF(pre->splits) && pre->splits[i]; i++)
        ok = append(steps, json_pack("{ss s{ss} ss}", "type", "Split", "pattern", "Regex", pre->splits[i], "behavior",
                                     "Isolated"));
    return ok &&
           append(steps, json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", false, "use_regex",
                                   pre->splits_as_gpt2)) &&
           (!pre->composes || set(root, "normalizer", json_pack("{ss}", "type", "NFC"))) &&
           set(root, "decoder", json_pack("{ss}", "type", "ByteLevel")) &&
           set(root, "model", json_pack("{sb}", "ignore_merges", pre->ignores_merges));
}

static json_t *replace_step(const char *from, const char *to)
{
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

/* As in SentencePiece and llama.cpp, the space goes before each run of text between added tokens. */
static bool set_sentencepiece_stages(json_t *root, const struct vocabulary *vocabulary, bool adds_space)
{
    json_t *marks = replace_step(" ", "▁");
    if (adds_space)
        marks =
            json_pack("{ss s[{ss ss} o]}", "type", "Sequence", "normalizers", "type", "Prepend", "prepend", "▁", marks);
    int32_t unknown = token_named(vocabulary, KEY("unknown_token_id"));
    return set(root, "normalizer", marks) &&
           set(root, "decoder",
               json_pack("{ss s[o {ss} {ss} {ss ss si}]}", "type", "Sequence", "decoders", replace_step("▁", " "),
                         "type", "ByteFallback", "type", "Fuse", "type", "Strip", "content", " ", "start",
                         adds_space)) &&
           set(root, "model",
               json_pack("{sb sb so}", "byte_fallback", true, "fuse_unk", true, "unk_token",
                         spelling_of(vocabulary, unknown)));
}

static bool add_end_piece(json_t *template, const struct vocabulary *vocabulary, const char *key, bool is_wanted)
{
    int32_t id = token_named(vocabulary, key);
    return !is_wanted || id < 0 ||
           (append(json_object_get(template, "single"), json_pack("{s{ss}}", "SpecialToken", "id", key)) &&
            set(json_object_get(template, "special_tokens"), key, json_pack("{s[i]}", "ids", id)));
}

static bool set_post_processor(json_t *root, const struct vocabulary *vocabulary, bool usually_adds_bos)
{
    const struct gguf_header *header = &vocabulary->header;
    json_t *template = json_pack("{ss s[] s{}}", "type", "TemplateProcessing", "single", "special_tokens");
    return set(root, "post_processor", template) &&
           add_end_piece(template, vocabulary, KEY("bos_token_id"),
                         gguf_number(header, KEY("add_bos_token"), usually_adds_bos) != 0) &&
           append(json_object_get(template, "single"), json_pack("{s{ss}}", "Sequence", "id", "A")) &&
           add_end_piece(template, vocabulary, KEY("eos_token_id"), gguf_number(header, KEY("add_eos_token"), 0) != 0);
}

/* Two things that the file loses. The converter makes Gemma 4's marks for thoughts and tools ordinary, which would let
 * a user's text spell them. And Phi-3's marks swallow the spaces that follow. */
static json_t *describe_added(const struct vocabulary *vocabulary, int32_t id)
{
    struct str token = vocabulary->tokens[id];
    bool is_mark = token.length > 2 && token.data[0] == '<' && token.data[token.length - 1] == '>' &&
                   (token.data[1] == '|' || token.data[token.length - 2] == '|');
    bool is_special = type_of(vocabulary, id) != USER_DEFINED || (is_mark && says(vocabulary, KEY("model"), "gemma4"));
    bool strips = vocabulary->scores && says(vocabulary, "general.architecture", "phi3") &&
                  (is_mark ? !str_equal(token, str_from("<|endoftext|>")) : str_equal(token, str_from("</s>")));
    return json_pack("{si so sb sb sb}", "id", id, "content", spelling_of(vocabulary, id), "special", is_special,
                     "normalized", false, "rstrip", strips);
}

static bool set_added_tokens(json_t *root, const struct vocabulary *vocabulary, struct error *error)
{
    json_t *added = json_array();
    bool ok = set(root, "added_tokens", added);
    for (int32_t id = 0; ok && id < vocabulary->count; id++) {
        if (json_array_size(added) > MAX_ADDED_TOKENS)
            return fail_as(error, ERROR_INVALID, "it has more than %d added tokens", MAX_ADDED_TOKENS);
        if (is_added(type_of(vocabulary, id)) && vocabulary->tokens[id].length > 0)
            ok = append(added, describe_added(vocabulary, id));
    }
    return ok || fail_no_memory(error);
}

static bool describe(struct tokenizer_file *file, struct vocabulary *vocabulary, struct error *error)
{
    const struct gguf_header *header = &vocabulary->header;
    bool is_scored = says(vocabulary, KEY("model"), "llama"), is_byte_level = says(vocabulary, KEY("model"), "gpt2");
    if (!is_scored && !is_byte_level && !says(vocabulary, KEY("model"), "gemma4"))
        return refuse(vocabulary, KEY("model"), error);
    const struct pre_tokenizer *pre = is_byte_level ? find_pre_tokenizer(vocabulary) : NULL;
    if (is_byte_level && !pre)
        return refuse(vocabulary, KEY("pre"), error);
    if (gguf_find(header, KEY("precompiled_charsmap")) || gguf_number(header, KEY("normalizer.lowercase"), 0) != 0 ||
        gguf_number(header, KEY("normalizer.strip_accents"), 0) != 0 ||
        gguf_number(header, KEY("remove_extra_whitespaces"), 0) != 0)
        return fail_as(error, ERROR_INVALID, "the tokenizer's normalizer is not supported: " ADVICE);
    if (vocabulary->count == 0)
        return fail_as(error, ERROR_INVALID, KEY("tokens") " is missing: " ADVICE);
    vocabulary->scores = is_scored ? gguf_find(header, KEY("scores")) : NULL;
    vocabulary->merges = is_scored ? NULL : gguf_find(header, KEY("merges"));
    if (is_scored && !check_numbers(vocabulary, vocabulary->scores, KEY("scores"), error))
        return false;
    if (!is_scored && !(vocabulary->merges && vocabulary->merges->type == GGUF_STRING))
        return fail_as(error, ERROR_INVALID, KEY("merges") " must be a list of strings");

    file->tables = (struct token_tables){vocabulary, each_token, is_scored ? each_scored_merge : each_listed_merge};
    json_t *root = file->root = json_object();
    bool adds_space = gguf_number(header, KEY("add_space_prefix"), is_scored) != 0;
    bool ok = (pre ? set_byte_level_stages(root, pre) : set_sentencepiece_stages(root, vocabulary, adds_space)) &&
              set_post_processor(root, vocabulary, !pre || pre->adds_bos);
    return ok ? set_added_tokens(root, vocabulary, error) : fail_no_memory(error);
}

static bool add_template(json_t *templates, const struct gguf_header *header, const char *name, const char *key,
                         struct error *error)
{
    struct str text = gguf_text(header, key);
    if (!utf8_is_valid(text))
        return fail_as(error, ERROR_INVALID, "%s is not UTF-8", key);
    return set(templates, name, json_stringn(text.data, text.length)) || fail_no_memory(error);
}

/* A name makes a token special, which an ordinary one that serves as padding must not become. */
static bool make_settings(const struct vocabulary *vocabulary, json_t **settings, struct error *error)
{
    int32_t unknown = token_named(vocabulary, KEY("unknown_token_id"));
    int32_t padding = token_named(vocabulary, KEY("padding_token_id"));
    json_t *templates = json_object();
    *settings = json_pack(
        "{so so so so so}", "bos_token", spelling_of(vocabulary, token_named(vocabulary, KEY("bos_token_id"))),
        "eos_token", spelling_of(vocabulary, token_named(vocabulary, KEY("eos_token_id"))), "unk_token",
        spelling_of(vocabulary, unknown >= 0 && is_added(type_of(vocabulary, unknown)) ? unknown : -1), "pad_token",
        spelling_of(vocabulary, padding >= 0 && is_added(type_of(vocabulary, padding)) ? padding : -1), "chat_template",
        templates);
    return (*settings || fail_no_memory(error)) &&
           add_template(templates, &vocabulary->header, "default", "tokenizer.chat_template", error) &&
           add_template(templates, &vocabulary->header, "tool_use", "tokenizer.chat_template.tool_use", error);
}

bool tokenizer_gguf_open(struct tokenizer_file *file, const char *path, bool only_settings, json_t **settings,
                         struct error *error)
{
    char first_part[PATH_MAX];
    gguf_name_part(path, 0, first_part);
    struct vocabulary *vocabulary = arena_alloc(&file->arena, 1, sizeof *vocabulary);
    if (!vocabulary)
        return fail_no_memory(error);
    return gguf_read_header(first_part, &vocabulary->file, &file->arena, &vocabulary->header, error) &&
           ((list_tokens(vocabulary, &file->arena, error) && make_settings(vocabulary, settings, error) &&
             (only_settings || describe(file, vocabulary, error))) ||
            fail_within(error, "%s", first_part));
}
