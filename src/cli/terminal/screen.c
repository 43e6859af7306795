#include "cli/terminal/screen.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "text/utf8.h"

enum { CONTROL_PICTURES = 0x2400, DELETE = 0x7f, DELETE_PICTURE = 0x2421, REPLACEMENT = 0xfffd };

static int32_t make_harmless(int32_t character)
{
    if (character < ' ' && character != '\n' && character != '\t')
        return CONTROL_PICTURES + character;
    if (character == DELETE)
        return DELETE_PICTURE;
    bool is_c1 = character >= 0x80 && character < 0xa0;
    bool reorders = (character >= 0x202a && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
    return is_c1 || reorders ? REPLACEMENT : character;
}

void screen_append_safely(struct buffer *shown, struct str text)
{
    for (size_t at = 0; at < text.length;) {
        struct utf8_char character = utf8_read(text, at);
        at += (size_t)character.length;
        if (character.code_point != '\r')
            utf8_append_code_point(shown, make_harmless(character.code_point));
    }
}

static bool can_dim(FILE *file)
{
    const char *terminal = getenv("TERM"), *no_color = getenv("NO_COLOR");
    return isatty(fileno(file)) && !(terminal && strcmp(terminal, "dumb") == 0) && !(no_color && *no_color);
}

bool screen_write(struct screen *screen, struct str text, bool is_dim, struct error *error)
{
    struct buffer shown = {0};
    screen_append_safely(&shown, text);
    bool ok = !shown.failed || fail_no_memory(error);
    if (ok && shown.length > 0) {
        screen->is_mid_line = shown.data[shown.length - 1] != '\n';
        bool dims = is_dim && can_dim(screen->file);
        fprintf(screen->file, "%s%s%s", dims ? "\033[2m" : "", shown.data, dims ? "\033[22m" : "");
        /* Ctrl-C may come while a slow terminal holds the write up. */
        if ((fflush(screen->file) != 0 || ferror(screen->file)) && errno != EINTR)
            ok = fail_as(error, ERROR_SYSTEM, "cannot write the output: %s", strerror(errno));
        clearerr(screen->file);
    }
    buffer_free(&shown);
    return ok;
}

bool screen_end_line(struct screen *screen, struct error *error)
{
    return !screen->is_mid_line || screen_write(screen, str_from("\n"), false, error);
}
