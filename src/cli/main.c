/* Finds the command, reads its options and runs it. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/log_queue.h"
#include "cli/command.h"

enum { EXIT_USAGE = 2 };

/* In the order of the help. */
static const struct command *const commands[] = {
    &serve_command, &pull_command, &inspect_command, &batch_command, &chat_command, &complete_command,
};

/* In the layout that help2man reads. */
static void print_help(void)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        printf("%-6s tombola %s %s", i == 0 ? "Usage:" : "  or:", commands[i]->name, commands[i]->operands);
        options_print_synopsis(commands[i]->flags);
    }
    puts("  or:  tombola --help | --version\n\nMODEL is a folder, a GGUF file or a hub id.\n\nCommands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-9s  %s\n", commands[i]->name, commands[i]->summary);
    puts("\nFlags:");
    options_print_flags();
    puts("\nDownloads honour HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE.");
}

/* These work anywhere on the line, whatever else is wrong with it. */
static bool answer_help_or_version(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_help();
            return true;
        }
        if (strcmp(argv[i], "--version") == 0) {
            puts("tombola " TOMBOLA_VERSION);
            return true;
        }
    }
    return false;
}

static const struct command *find_command(const char *name, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i]->name) == 0 || is_one_of(name, commands[i]->alias))
            return commands[i];
    struct buffer others = {0};
    for (size_t i = 1; i < COUNT_OF(commands); i++)
        buffer_printf(&others, "%s%s", i > 1 ? "|" : "", commands[i]->name);
    fail_as(error, ERROR_INVALID, "usage: tombola serve MODEL [flags], or tombola %s ...; see tombola --help",
            buffer_str(&others).data);
    buffer_free(&others);
    return NULL;
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    if (answer_help_or_version(argc, argv))
        return EXIT_SUCCESS;
    struct options options;
    struct error error;
    const struct command *command = find_command(argc > 1 ? argv[1] : "", &error);
    if (!command || !options_parse(command->name, command->flags, argv + 2, &options, &error)) {
        log_error("%s", error.message);
        return EXIT_USAGE;
    }
    if (command->check && !command->check(&options, &error)) {
        log_error("%s", error.message);
        options_free(&options);
        return EXIT_USAGE;
    }
    if (strcmp(options.log_format, "json") == 0)
        log_use_json();
    options_log_notes(&options);
    bool succeeded = command->run(&options, &error);
    if (!succeeded)
        log_error("%s", error.message);
    log_queue_flush();
    options_free(&options);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
