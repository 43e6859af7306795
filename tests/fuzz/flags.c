/* The input is a --config file in which | stands for a line break, and is also tried as a command line, split at its
 * spaces. */
#include <stdlib.h>

#include "cli/options.h"
#include "fuzz/support.h"

enum { MAX_ARGUMENTS = 64 };

static void try_arguments(char **arguments)
{
    static struct options options;
    struct error error = {0};
    if (!options_parse("serve", NULL, arguments, &options, &error)) {
        require_refusal(&error);
        return;
    }
    require(options.model && options.server.model_name);
    require(options.limits.max_model_len >= 0 && options.server.port >= 0 && options.server.port <= UINT16_MAX);
    options_free(&options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = malloc(size + 1);
    require(text);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(data[i] == '|' ? '\n' : data[i]);
    text[size] = '\0';
    try_arguments((char *[]){"--config", (char *)scratch_write("flags.yaml", (struct str){text, size}), NULL});

    char *arguments[MAX_ARGUMENTS + 1] = {0}, *rest = text;
    bool names_file = strstr(text, "--config") != NULL; /* which could be any on this machine */
    for (size_t i = 0; i < MAX_ARGUMENTS; i++)
        arguments[i] = strsep(&rest, " ");
    if (!names_file)
        try_arguments(arguments);
    free(text);
    return 0;
}
