/* The input is a batch file. Saving it with a BOM, CRLF and blank lines changes none of its lines, and each line
 * becomes a request or a flaw, whose record reads back. */
#include <fcntl.h>
#include <unistd.h>

#include "cli/batch/record.h"
#include "fuzz/support.h"

enum { MAX_BYTES = 1000 };

static void check_line(struct line line)
{
    struct item item;
    struct error error = {0};
    require(item_read(line, 1, &item, &error));
    if (item.flaw.kind == ERROR_NONE) {
        json_t *body = json_input_parse(buffer_str(&item.body), SIZE_MAX, &error);
        require(item.path && json_is_object(body) && !json_object_get(body, "stream"));
        json_decref(body);
    } else {
        require_refusal(&item.flaw);
        require(item.flaw.code);
    }
    struct buffer text = {0};
    struct provenance provenance = {.fingerprint = "fp_0", .seed = 1};
    struct outcome outcome = {.code = item.flaw.code, .message = item.flaw.code ? item.flaw.message : NULL};
    record_write(&text, &item, &provenance, outcome);
    json_t *record = json_loadb(text.data, text.length, JSON_ALLOW_NUL, NULL);
    require(record && !memchr(text.data, '\n', text.length));
    struct stamp stamp;
    require(record_read(buffer_str(&text), &stamp, &error) && stamp_check_line(&stamp, &item, &error) &&
            stamp_check_provenance(&stamp, &provenance, &error));
    json_decref(record);
    buffer_free(&text);
    item_free(&item);
}

static struct lines open_lines(const char *name, struct str contents)
{
    int fd = open(scratch_write(name, contents), O_RDONLY);
    require(fd >= 0);
    return (struct lines){.fd = fd, .name = name, .max_bytes = MAX_BYTES};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The blank start makes a chunk end somewhere in the input. */
    struct buffer saved = {0};
    int n_blanks = LINES_CHUNK_BYTES - (int)(fuzz_seed(fuzz_input(data, size)) % (size + 1));
    buffer_printf(&saved, "\xef\xbb\xbf%*s\r\n", n_blanks, "");
    for (size_t i = 0; i < size; i++)
        buffer_append(&saved, data[i] == '\n' ? "\r\n\r\n" : (const char *)data + i, data[i] == '\n' ? 4 : 1);
    buffer_append_text(&saved, "\r\n");
    struct lines plain = open_lines("plain", fuzz_input(data, size)), other = open_lines("other", buffer_str(&saved));

    struct error error = {0};
    int64_t count;
    if (lines_count(&plain, &count, &error)) {
        for (int64_t number = 1; number <= count + 1; number++) {
            struct line line, twin;
            require(lines_next(&plain, &line, &error) && lines_next(&other, &twin, &error));
            require(line.number == (number <= count ? number : 0) && twin.number == line.number);
            require(str_equal(line.text, twin.text) && line.is_too_long == twin.is_too_long);
            require(line.number == 0 || (twin.place == 2 * line.place && line.text.length <= MAX_BYTES));
            if (line.number > 0)
                check_line(line);
        }
    } else {
        require_refusal(&error);
    }
    close(plain.fd);
    close(other.fd);
    lines_free(&plain);
    lines_free(&other);
    buffer_free(&saved);
    return 0;
}
