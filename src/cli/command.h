/* A command is `tombola NAME MODEL [flags]`. Each has a file of its own, and a place in main.c's table. */
#pragma once

#include "cli/options.h"

struct command {
    const char *name;
    const char *alias;    /* or NULL */
    const char *operands; /* in its usage line */
    const char *summary;  /* what follows the name in the help */
    const char *flags;    /* those that it takes, between bars; NULL for all */
    /* May be NULL. Finds the mistakes on the command line that the table of flags cannot. */
    bool (*check)(const struct options *options, struct error *error);
    bool (*run)(struct options *options, struct error *error);
};

extern const struct command serve_command, pull_command, batch_command, chat_command, complete_command, inspect_command;
