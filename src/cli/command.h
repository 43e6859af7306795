/* A command is `tombola NAME MODEL [flags]`. Each has a file of its own, and a place in main.c's table. */
#pragma once

#include "cli/options.h"

struct command {
    const char *name;
    const char *summary; /* what follows the name in the help */
    const char *flags;   /* those that it takes, between bars; NULL for all */
    bool (*run)(struct options *options, struct error *error);
};

extern const struct command serve_command, pull_command;
