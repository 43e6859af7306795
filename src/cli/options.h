/* The command line. */
#pragma once

#include <limits.h>

#include "cli/shutdown.h"
#include "engine/engine.h"
#include "server/server.h"

enum command { COMMAND_SERVE, COMMAND_PULL, COMMAND_HELP, COMMAND_VERSION };

struct text_list {
    const char *text[MAX_PLUGINS];
    int32_t count;
};

/* Strings point into argv, or are constants. */
struct options {
    enum command command;
    const char *model, *revision;
    const char *device;       /* "auto", "cpu", "cuda" or "cuda:N" */
    const char *dtype;        /* "auto", "float32" or "bfloat16" */
    const char *quantization; /* "none" or "int8" */
    const char *logprobs_mode, *generation_config, *log_format;
    const char *certificate_path, *key_path; /* both or neither */
    char folder[PATH_MAX];                   /* the model's, once it has been found */
    struct text_list plugin_paths;
    struct backend_config backend; /* all but the shape and the precision */
    struct engine_limits limits;
    struct drain_options drain;
    struct server_options server; /* all but the generation config's folder and `tls` */
};

/* Overwrites the API keys in `argv` and in the environment. */
bool options_parse(int argc, char **argv, struct options *options, struct error *error);
void options_print_help(void);
