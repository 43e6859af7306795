#include "cli/terminal/keyboard.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <stdlib.h>

#define BOM "\xef\xbb\xbf"

enum { HISTORY_ENTRIES = 1000 };

struct keyboard {
    EditLine *editor;
    History *history;
    locale_t utf8; /* for this thread alone. In the C locale, libedit would drop all but ASCII */
    bool is_continuing;
};

static char *show_prompt(EditLine *editor)
{
    static char first[] = "> ", further[] = ". ";
    struct keyboard *keyboard;
    el_get(editor, EL_CLIENTDATA, &keyboard);
    return keyboard->is_continuing ? further : first;
}

struct keyboard *keyboard_open(struct error *error)
{
    struct keyboard *keyboard = calloc(1, sizeof *keyboard);
    if (keyboard && (keyboard->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL)))
        uselocale(keyboard->utf8);
    if (!keyboard || !(keyboard->history = history_init()) ||
        !(keyboard->editor = el_init("tombola", stdin, stderr, stderr))) {
        keyboard_close(keyboard);
        fail_no_memory(error);
        return NULL;
    }
    HistEvent event;
    history(keyboard->history, &event, H_SETSIZE, HISTORY_ENTRIES);
    history(keyboard->history, &event, H_SETUNIQUE, 1);
    EditLine *editor = keyboard->editor;
    el_set(editor, EL_CLIENTDATA, keyboard);
    el_set(editor, EL_PROMPT, show_prompt);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_HIST, history, keyboard->history);
    el_set(editor, EL_SIGNAL, 1);
    /* As a shell has them. */
    el_set(editor, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(editor, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
    el_set(editor, EL_BIND, "^I", "ed-insert", NULL);
    el_source(editor, NULL);
    return keyboard;
}

void keyboard_close(struct keyboard *keyboard)
{
    if (!keyboard)
        return;
    if (keyboard->editor)
        el_end(keyboard->editor);
    if (keyboard->history)
        history_end(keyboard->history);
    uselocale(LC_GLOBAL_LOCALE);
    if (keyboard->utf8)
        freelocale(keyboard->utf8);
    free(keyboard);
}

bool keyboard_read(struct keyboard *keyboard, struct buffer *text, struct error *error)
{
    buffer_truncate(text, 0);
    keyboard->is_continuing = false;
    while (!text->failed && (text->length == 0 || keyboard->is_continuing)) {
        int count;
        errno = 0;
        const char *line = el_gets(keyboard->editor, &count);
        if (!line) {
            bool was_interrupted = errno == EINTR;
            fputc('\n', stderr);
            buffer_truncate(text, 0);
            keyboard->is_continuing = false;
            if (was_interrupted)
                continue;
            return true;
        }
        size_t length = strlen(line);
        length -= length > 0 && line[length - 1] == '\n';
        keyboard->is_continuing = length > 0 && line[length - 1] == '\\';
        buffer_append(text, line, length - keyboard->is_continuing);
        if (keyboard->is_continuing)
            buffer_append_byte(text, '\n');
    }
    if (text->failed)
        return fail_no_memory(error);
    HistEvent event;
    history(keyboard->history, &event, H_ENTER, text->data);
    return true;
}

bool keyboard_read_pipe(size_t max_bytes, struct buffer *text, struct error *error)
{
    bool may_have_bom = true;
    for (int byte; !text->failed && (byte = getchar()) != EOF;) {
        if (text->length == max_bytes)
            return fail_as(error, ERROR_INVALID, "standard input is longer than the limit of %zu MiB", max_bytes >> 20);
        if (byte == '\n' && text->length > 0 && text->data[text->length - 1] == '\r')
            buffer_truncate(text, text->length - 1);
        buffer_append_byte(text, (char)byte);
        if (may_have_bom && str_equal(buffer_str(text), str_from(BOM))) {
            buffer_truncate(text, 0);
            may_have_bom = false;
        }
    }
    if (ferror(stdin))
        return fail_as(error, ERROR_SYSTEM, "cannot read standard input: %s", strerror(errno));
    while (text->length > 0 && text->data[text->length - 1] == '\n')
        buffer_truncate(text, text->length - 1);
    return !text->failed || fail_no_memory(error);
}
