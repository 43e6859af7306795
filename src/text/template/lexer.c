#include "text/template/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "text/template/strings.h"
#include "text/utf8.h"

struct lexer {
    struct run *run;
    struct str source; /* followed by a NUL, so looking one byte ahead is safe */
    size_t at;
    struct lexeme *lexemes;
    size_t count;
};

/* Every line ending becomes \n, and the last one is dropped. */
static struct str normalize(struct run *run, struct str source)
{
    char *copy = tpl_alloc(run, source.length + 1, 1);
    size_t length = 0, valid = utf8_valid_length(source);
    for (size_t i = 0; i < valid; i++) {
        if (i > 0 && source.data[i - 1] == '\r' && source.data[i] == '\n')
            continue;
        copy[length] = source.data[i] == '\r' ? '\n' : source.data[i];
        run->line += copy[length++] == '\n';
    }
    if (valid < source.length)
        tpl_fail(run, "the template is not valid UTF-8");
    run->line = 1;
    if (length > 0 && copy[length - 1] == '\n')
        copy[--length] = '\0';
    return (struct str){copy, length};
}

static void move_to(struct lexer *lexer, size_t at)
{
    for (; lexer->at < at; lexer->at++)
        lexer->run->line += lexer->source.data[lexer->at] == '\n';
}

static struct lexeme *emit(struct lexer *lexer, enum lexeme_kind kind, size_t end)
{
    lexer->lexemes = tpl_grow(lexer->run, lexer->lexemes, lexer->count, sizeof *lexer->lexemes);
    struct lexeme *lexeme = &lexer->lexemes[lexer->count++];
    *lexeme = (struct lexeme){kind, lexer->run->line, {lexer->source.data + lexer->at, end - lexer->at}, NULL};
    move_to(lexer, end);
    return lexeme;
}

static void emit_literal(struct lexer *lexer, struct value value, size_t end)
{
    emit(lexer, LEXEME_LITERAL, end)->literal = tpl_box(lexer->run, value);
}

static bool has_at(const struct lexer *lexer, size_t at, const char *text)
{
    return strncmp(lexer->source.data + at, text, strlen(text)) == 0;
}

static bool is_sign(char byte)
{
    return byte == '-' || byte == '+';
}

/* Where a closing mark at `at` ends, with its sign and the white space that it swallows, or 0 if there is none. */
static size_t match_close(const struct lexer *lexer, size_t at, const char *mark)
{
    const char *data = lexer->source.data;
    bool is_print = mark[0] == '}', has_sign = data[at] == '-' || (data[at] == '+' && !is_print);
    size_t end = at + has_sign + 2;
    if (!has_at(lexer, at + has_sign, mark))
        return 0;
    if (data[at] == '-')
        return tpl_skip_space(lexer->source, end);
    return end + (!has_sign && !is_print && data[end] == '\n');
}

/* Emits the text before the mark that opens at `open`, and moves to that mark. */
static void emit_text(struct lexer *lexer, size_t open)
{
    const char *data = lexer->source.data;
    size_t end = open;
    if (open < lexer->source.length && data[open + 2] != '+') {
        struct value text = tpl_substring(tpl_string(lexer->source, false), lexer->at, open);
        size_t stripped = lexer->at + tpl_strip(lexer->run, text, tpl_empty(VALUE_NONE), SIDE_RIGHT).text.length;
        size_t line_start = open;
        while (line_start > stripped && data[line_start - 1] != '\n')
            line_start--;
        if (data[open + 2] == '-')
            end = stripped;
        else if (data[open + 1] != '{' && (line_start == 0 || data[line_start - 1] == '\n'))
            end = line_start;
    }
    if (end > lexer->at)
        emit(lexer, LEXEME_TEXT, end);
    move_to(lexer, open);
}

/* Reads exactly `count` hexadecimal digits. */
static int32_t read_code_point(struct lexer *lexer, size_t *at, int count)
{
    char digits[9] = {0};
    for (int i = 0; i < count; i++) {
        digits[i] = lexer->source.data[(*at)++];
        if (!isxdigit((unsigned char)digits[i]))
            tpl_fail(lexer->run, "an escape in a string has too few digits");
    }
    long long code_point = strtoll(digits, NULL, 16);
    if (code_point > 0x10ffff || (code_point >= 0xd800 && code_point <= 0xdfff))
        tpl_fail(lexer->run, "an escape in a string is not a character");
    return (int32_t)code_point;
}

/* `*at` is just after a backslash. Returns -1 for an escaped line ending. */
static int32_t read_escape(struct lexer *lexer, size_t *at)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char *data = lexer->source.data;
    char letter = data[*at];
    const char *simple = letter ? strchr(letters, letter) : NULL;
    if (letter == 'N' || (unsigned char)letter >= 0x80)
        tpl_fail(lexer->run, "this escape in a string is not supported");
    if (letter >= '0' && letter <= '7') {
        int32_t code_point = 0;
        for (int i = 0; i < 3 && data[*at] >= '0' && data[*at] <= '7'; i++)
            code_point = code_point * 8 + (data[(*at)++] - '0');
        return code_point;
    }
    int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!simple && !digits && letter != '\n')
        return '\\';
    (*at)++;
    return digits ? read_code_point(lexer, at, digits) : simple ? meanings[simple - letters] : -1;
}

static void lex_string(struct lexer *lexer)
{
    struct value source = tpl_string(lexer->source, false), text = tpl_empty(VALUE_STRING);
    const char *data = lexer->source.data;
    size_t done = lexer->at + 1, at = done;
    while (data[at] != data[lexer->at]) {
        if (at == lexer->source.length)
            tpl_fail(lexer->run, "a string is not closed");
        if (data[at++] != '\\')
            continue;
        tpl_append(lexer->run, &text, tpl_substring(source, done, at - 1));
        int32_t code_point = read_escape(lexer, &at);
        if (code_point >= 0)
            tpl_append_code_point(lexer->run, &text, code_point, false);
        done = at;
    }
    tpl_append(lexer->run, &text, tpl_substring(source, done, at));
    emit_literal(lexer, text, at + 1);
}

static size_t skip_digits(const char *data, size_t at)
{
    while (isdigit((unsigned char)data[at]) || (data[at] == '_' && isdigit((unsigned char)data[at + 1])))
        at++;
    return at;
}

static void lex_number(struct lexer *lexer)
{
    const char *data = lexer->source.data;
    size_t start = lexer->at, whole_end = skip_digits(data, start), end = whole_end;
    if (data[start - 1] != '.') { /* which would make it an index, as in a.0.1 */
        if (data[end] == '.' && isdigit((unsigned char)data[end + 1]))
            end = skip_digits(data, end + 1);
        if (tolower((unsigned char)data[end]) == 'e' && isdigit((unsigned char)data[end + 1 + is_sign(data[end + 1])]))
            end = skip_digits(data, end + 2);
    }
    char *digits = tpl_alloc(lexer->run, end - start + 1, 1);
    for (size_t i = start, length = 0; i < end; i++) {
        if (data[i] != '_')
            digits[length++] = data[i];
    }
    errno = 0;
    struct value number = end > whole_end ? tpl_float(strtod(digits, NULL)) : tpl_int(strtoll(digits, NULL, 10));
    bool is_prefixed = number.kind == VALUE_INT && data[start] == '0' &&
                       (number.integer != 0 || (data[end] && strchr("xXoObB", data[end])));
    if (is_prefixed || (number.kind == VALUE_INT ? errno != 0 : isinf(number.real)))
        tpl_fail(lexer->run, "only decimal numbers that fit in 64 bits are supported");
    emit_literal(lexer, number, end);
}

static void lex_word_or_symbol(struct lexer *lexer, int32_t *brackets)
{
    const char *data = lexer->source.data;
    size_t at = lexer->at, end = at;
    while (isalnum((unsigned char)data[end]) || data[end] == '_')
        end++;
    if (end > at) {
        emit(lexer, LEXEME_NAME, end);
    } else if (tpl_among((struct str){data + at, 2}, "// ** == != <= >=")) {
        emit(lexer, LEXEME_SYMBOL, at + 2);
    } else if (data[at] && strchr("+-*/%~[](){}<>=.:|,", data[at])) {
        *brackets += strchr("([{", data[at]) ? 1 : strchr(")]}", data[at]) ? -1 : 0;
        emit(lexer, LEXEME_SYMBOL, at + 1);
    } else {
        tpl_fail(lexer->run, "unexpected character '%.*s'", utf8_read(lexer->source, at).length, data + at);
    }
}

static void lex_code(struct lexer *lexer, bool is_print)
{
    const char *data = lexer->source.data, *mark = is_print ? "}}" : "%}";
    int32_t brackets = 0, first_line = lexer->run->line;
    emit(lexer, is_print ? LEXEME_PRINT_OPEN : LEXEME_TAG_OPEN, lexer->at + 2 + is_sign(data[lexer->at + 2]));
    for (;;) {
        move_to(lexer, tpl_skip_space(lexer->source, lexer->at));
        size_t end = brackets <= 0 ? match_close(lexer, lexer->at, mark) : 0;
        if (end) {
            emit(lexer, is_print ? LEXEME_PRINT_CLOSE : LEXEME_TAG_CLOSE, end)->spelling = str_from(mark);
            return;
        }
        if (lexer->at == lexer->source.length) {
            lexer->run->line = first_line;
            tpl_fail(lexer->run, "a tag, or a bracket in it, is not closed");
        }
        if (data[lexer->at] == '"' || data[lexer->at] == '\'')
            lex_string(lexer);
        else if (isdigit((unsigned char)data[lexer->at]))
            lex_number(lexer);
        else
            lex_word_or_symbol(lexer, &brackets);
    }
}

static void skip_comment(struct lexer *lexer)
{
    size_t end = 0;
    for (size_t at = lexer->at + 2 + is_sign(lexer->source.data[lexer->at + 2]); !end; at++) {
        if (at == lexer->source.length)
            tpl_fail(lexer->run, "a comment is not closed");
        end = match_close(lexer, at, "#}");
    }
    move_to(lexer, end);
}

/* Where the closing mark starts if the tag at `open` holds only `word`, or else 0. */
static size_t match_lone_word(const struct lexer *lexer, size_t open, const char *word)
{
    if (!has_at(lexer, open, "{%"))
        return 0;
    size_t at = tpl_skip_space(lexer->source, open + 2 + is_sign(lexer->source.data[open + 2]));
    if (!has_at(lexer, at, word))
        return 0;
    at = tpl_skip_space(lexer->source, at + strlen(word));
    return match_close(lexer, at, "%}") ? at : 0;
}

static bool lex_raw(struct lexer *lexer)
{
    size_t close = match_lone_word(lexer, lexer->at, "raw");
    if (!close || lexer->source.data[close] == '+')
        return false;
    /* This one tag keeps the line ending that follows it. */
    move_to(lexer, lexer->source.data[close] == '-' ? match_close(lexer, close, "%}") : close + 2);
    for (size_t open = lexer->at; open < lexer->source.length; open++) {
        close = match_lone_word(lexer, open, "endraw");
        if (close) {
            emit_text(lexer, open);
            move_to(lexer, match_close(lexer, close, "%}"));
            return true;
        }
    }
    tpl_fail(lexer->run, "a raw block is not closed");
}

const struct lexeme *tpl_lex(struct run *run, struct str source)
{
    struct lexer lexer = {.run = run, .source = normalize(run, source)};
    const char *data = lexer.source.data;
    for (;;) {
        size_t open = lexer.at;
        while (open < lexer.source.length && !(data[open] == '{' && data[open + 1] && strchr("{%#", data[open + 1])))
            open++;
        emit_text(&lexer, open);
        if (open == lexer.source.length)
            break;
        if (data[open + 1] == '#')
            skip_comment(&lexer);
        else if (!lex_raw(&lexer))
            lex_code(&lexer, data[open + 1] == '{');
    }
    emit(&lexer, LEXEME_END, lexer.at);
    return lexer.lexemes;
}
