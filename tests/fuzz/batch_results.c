/* The input is an earlier output. Reading it and appending to it lose none of its bytes, a record that is accepted is
 * refused with any byte changed, and a last line that was cut short is completed only by its own record. */
#include <unistd.h>

#include "base/file.h"
#include "cli/batch/record.h"
#include "cli/batch/results.h"
#include "fuzz/support.h"

static void check_record(struct str text)
{
    struct stamp stamp;
    struct error error = {0};
    if (!record_read(text, &stamp, &error)) {
        require_refusal(&error);
        return;
    }
    struct buffer changed = {0};
    buffer_append(&changed, text.data, text.length);
    changed.data[fuzz_seed(text) % text.length] ^= 1;
    require(stamp.number > 0 && !record_read(buffer_str(&changed), &stamp, &error));
    buffer_free(&changed);
}

/* Returns how many bytes the file has gained. */
static size_t read_and_append(struct results *results)
{
    struct error error = {0};
    for (struct line line = {.number = 1}; line.number > 0;) {
        if (!lines_next(&results->earlier, &line, &error)) {
            require_refusal(&error);
            return 0;
        }
        if (line.number > 0)
            check_record(line.text);
        if (line.unfinished.length > 0)
            buffer_append(&results->torn, line.unfinished.data, line.unfinished.length);
    }
    struct buffer record = {0};
    buffer_append(&record, buffer_str(&results->torn).data, results->torn.length);
    buffer_append_text(&record, "}\n");
    if (results->torn.length > 0) {
        record.data[results->torn.length - 1] ^= 1;
        require(!results_append(results, buffer_str(&record), &error));
        record.data[results->torn.length - 1] ^= 1;
    }
    require(results_append(results, buffer_str(&record), &error));
    buffer_free(&record);
    return 2;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = scratch_write("results", fuzz_input(data, size));
    struct results results;
    struct error error = {0};
    size_t n_gained = 0;
    if (results_open(&results, path, RESULTS_CONTINUE, STDERR_FILENO, &error))
        n_gained = read_and_append(&results);
    else
        require_refusal(&error);
    results_close(&results);

    struct buffer after = {0};
    require(file_read(path, &after, &error) && after.length == size + n_gained);
    require(str_equal((struct str){buffer_str(&after).data, size}, fuzz_input(data, size)));
    buffer_free(&after);
    return 0;
}
