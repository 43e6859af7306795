#include "text/tokenizer_file.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/file.h"
#include "text/utf8.h"

/* A cursor is a pointer into the file's contents. The NUL that follows them ends every scan. */
static char peek(const char **cursor)
{
    while (**cursor == ' ' || **cursor == '\n' || **cursor == '\r' || **cursor == '\t')
        ++*cursor;
    return **cursor;
}

static bool take(const char **cursor, char wanted)
{
    bool found = peek(cursor) == wanted;
    *cursor += found;
    return found;
}

/* Takes \uXXXX. Returns -1 for anything else. */
static int32_t take_utf16(const char **cursor)
{
    char digits[5] = {0};
    if (strncmp(*cursor, "\\u", 2) != 0)
        return -1;
    for (int i = 0; i < 4; i++) {
        digits[i] = (*cursor)[2 + i];
        if (!isxdigit((unsigned char)digits[i]))
            return -1;
    }
    *cursor += 6;
    return strtol(digits, NULL, 16);
}

static bool take_escape(const char **cursor, struct buffer *text)
{
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *name = memchr(names, (*cursor)[1], sizeof names - 1);
    if (name) {
        buffer_append_byte(text, meanings[name - names]);
        *cursor += 2;
        return true;
    }
    int32_t unit = take_utf16(cursor);
    if (unit >= 0xd800 && unit < 0xe000) {
        int32_t second = take_utf16(cursor);
        if (unit >= 0xdc00 || second < 0xdc00 || second >= 0xe000)
            return false;
        unit = 0x10000 + ((unit - 0xd800) << 10) + (second - 0xdc00);
    }
    if (unit >= 0)
        utf8_append_code_point(text, unit);
    return unit >= 0;
}

/* Appends the string's value. */
static bool take_string(const char **cursor, struct buffer *text)
{
    if (!take(cursor, '"'))
        return false;
    for (;;) {
        struct str plain = {*cursor, 0};
        while ((unsigned char)**cursor >= ' ' && **cursor != '"' && **cursor != '\\')
            ++*cursor;
        plain.length = *cursor - plain.data;
        if (!utf8_is_valid(plain))
            return false;
        buffer_append(text, plain.data, plain.length);
        if (**cursor == '"')
            return take(cursor, '"') && !text->failed;
        if (**cursor != '\\' || !take_escape(cursor, text))
            return false;
    }
}

/* Moves to the comma or bracket that follows a value, without judging the value. */
static void skip_value(const char **cursor)
{
    const char *at = *cursor;
    for (int64_t depth = 0; *at; at++) {
        if (*at == '"') {
            for (at++; *at && *at != '"'; at++)
                at += at[0] == '\\' && at[1];
            if (!*at)
                break;
        } else if (*at == '[' || *at == '{') {
            depth++;
        } else if (*at == ']' || *at == '}' || *at == ',') {
            if (depth == 0)
                break;
            depth -= *at != ',';
        }
    }
    *cursor = at;
}

static bool take_key(const char **cursor, struct buffer *key)
{
    buffer_truncate(key, 0);
    return take_string(cursor, key) && take(cursor, ':');
}

/* Copies the file to `rest` up to a table, and then null in its place, on as many lines so that errors keep theirs. */
static struct str cut_table(const char **cursor, const char **uncopied, struct buffer *rest)
{
    const char *start = *cursor;
    skip_value(cursor);
    buffer_append(rest, *uncopied, start - *uncopied);
    buffer_append_text(rest, "null");
    size_t n_lines = 0;
    for (const char *at = start; at < *cursor; at++)
        n_lines += *at == '\n';
    while (n_lines-- > 0)
        buffer_append_byte(rest, '\n');
    *uncopied = *cursor;
    return (struct str){start, *cursor - start};
}

/* Stops quietly at anything malformed: that stays in `rest`, where jansson describes it. */
static bool cut_tables(struct tokenizer_file *file, struct buffer *rest)
{
    struct str whole = buffer_str(&file->contents);
    const char *uncopied = whole.data;
    const char *cursor = whole.data + strcspn(whole.data, "{"); /* past any BOM */
    struct buffer key = {0};
    bool in_model = false;
    for (bool more = take(&cursor, '{'); more && take_key(&cursor, &key);) {
        if (!in_model && str_equal(buffer_str(&key), str_from("model"))) {
            more = in_model = take(&cursor, '{');
            continue;
        }
        if (in_model && str_equal(buffer_str(&key), str_from("vocab")))
            file->vocab = cut_table(&cursor, &uncopied, rest);
        else if (in_model && str_equal(buffer_str(&key), str_from("merges")))
            file->merges = cut_table(&cursor, &uncopied, rest);
        else
            skip_value(&cursor);
        more = take(&cursor, ',');
    }
    buffer_append(rest, uncopied, whole.data + whole.length - uncopied);
    bool had_memory = !key.failed && !rest->failed;
    buffer_free(&key);
    return had_memory;
}

bool tokenizer_file_open(struct tokenizer_file *file, const char *path, struct error *error)
{
    if (!file_read(path, &file->contents, error) ||
        !file_check_not_lfs_pointer(path, buffer_str(&file->contents), error))
        return false;
    struct buffer rest = {0};
    file->vocab = file->merges = str_from("");
    if (cut_tables(file, &rest))
        file->root = json_input_parse(buffer_str(&rest), SIZE_MAX, error);
    else
        fail_no_memory(error);
    buffer_free(&rest);
    return file->root || fail_within(error, "%s", path);
}

void tokenizer_file_close(struct tokenizer_file *file)
{
    json_decref(file->root);
    buffer_free(&file->contents);
    arena_free(&file->arena);
}

/* The way through one table. `text` holds the current entry's strings. */
struct walk {
    const char *cursor;
    struct buffer text;
    token_visitor *visit_token;
    merge_visitor *visit_merge;
    void *context;
};

static bool malformed(const struct walk *walk, const char *expected, struct error *error)
{
    return walk->text.failed ? fail_no_memory(error) : fail_as(error, ERROR_INVALID, "expected %s", expected);
}

static bool take_token(struct walk *walk, struct error *error)
{
    if (!take_key(&walk->cursor, &walk->text) || !isdigit((unsigned char)peek(&walk->cursor)))
        return malformed(walk, "a token in UTF-8 and its id", error);
    char *end;
    int64_t id = strtoll(walk->cursor, &end, 10);
    walk->cursor = *end == '.' ? end + 1 + strspn(end + 1, "0") : end;
    return walk->visit_token(walk->context, buffer_str(&walk->text), id, error);
}

static bool take_merge(struct walk *walk, struct error *error)
{
    struct buffer *text = &walk->text;
    buffer_truncate(text, 0);
    bool is_pair = take(&walk->cursor, '[');
    bool is_sound = take_string(&walk->cursor, text);
    size_t left_length = text->length;
    if (is_pair) {
        is_sound = is_sound && take(&walk->cursor, ',') && take_string(&walk->cursor, text) && take(&walk->cursor, ']');
    } else if (is_sound) {
        char *space = text->length > 0 ? memchr(text->data, ' ', text->length) : NULL;
        is_sound = space != NULL;
        if (space) {
            left_length = space - text->data;
            memmove(space, space + 1, text->length - left_length - 1);
            buffer_truncate(text, text->length - 1);
        }
    }
    if (!is_sound)
        return malformed(walk, "two tokens in UTF-8, as \"a b\" or [\"a\", \"b\"]", error);
    return walk->visit_merge(walk->context, buffer_str(text), left_length, error);
}

static bool walk_table(struct walk *walk, struct str table, const char brackets[2],
                       bool take_entry(struct walk *, struct error *), struct error *error)
{
    walk->cursor = table.data;
    if (!take(&walk->cursor, brackets[0]))
        return fail_as(error, ERROR_INVALID, "expected %c...%c", brackets[0], brackets[1]);
    bool ok = true;
    size_t index = 0;
    for (; ok && !take(&walk->cursor, brackets[1]); index++)
        ok = (index == 0 || take(&walk->cursor, ',') || malformed(walk, "a comma", error)) && take_entry(walk, error);
    buffer_free(&walk->text);
    if (!ok)
        return fail_within(error, "entry %zu", index);
    peek(&walk->cursor);
    return walk->cursor == table.data + table.length || fail_as(error, ERROR_INVALID, "stray text follows it");
}

bool tokenizer_file_each_token(const struct tokenizer_file *file, token_visitor *visit, void *context,
                               struct error *error)
{
    if (file->tables.source)
        return file->tables.each_token(file->tables.source, visit, context, error) || fail_within(error, "tokens");
    struct walk walk = {.visit_token = visit, .context = context};
    return walk_table(&walk, file->vocab, "{}", take_token, error) || fail_within(error, "vocab");
}

bool tokenizer_file_each_merge(const struct tokenizer_file *file, merge_visitor *visit, void *context,
                               struct error *error)
{
    if (file->tables.source)
        return file->tables.each_merge(file->tables.source, visit, context, error) || fail_within(error, "merges");
    struct walk walk = {.visit_merge = visit, .context = context};
    return walk_table(&walk, file->merges, "[]", take_merge, error) || fail_within(error, "merges");
}
