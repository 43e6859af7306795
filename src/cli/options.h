/* The flags of all commands, read by one table. */
#pragma once

#include "cli/shutdown.h"
#include "engine/engine.h"
#include "server/server.h"

enum { MAX_TEXTS = 256 };

struct text_list {
    const char *text[MAX_TEXTS];
    int32_t count;
};

/* Strings point into argv, or are constants. */
struct options {
    const char *model, *revision, *tokenizer;
    const char *device;         /* "auto", "cpu", "cuda" or "cuda:N" */
    const char *dtype;          /* "auto", "float32" or "bfloat16" */
    const char *quantization;   /* "none" or "int8" */
    const char *kv_cache_dtype; /* "auto" or "int8" */
    const char *logprobs_mode, *generation_config, *scheduling_policy, *log_format;
    const char *certificate_path, *key_path; /* both or neither */
    struct text_list plugin_paths, lora_modules;
    bool enables_lora;
    struct adapter_limits adapter_limits; /* if it is on */
    struct adapter_options adapter_options;
    struct backend_config backend; /* all but the shape, the precision and the adapters */
    struct engine_limits limits;
    struct drain_options drain;
    struct server_options server; /* all but the generation config's folder, the base's name and `tls` */
};

/* Reads the arguments that follow a command's name, up to a NULL. `allowed` lists the command's flags between bars, or
 * is NULL for all. Overwrites the API keys in `arguments` and in the environment. */
bool options_parse(const char *command, const char *allowed, char **arguments, struct options *options,
                   struct error *error);

/* For the help: the end of a command's usage line, and every flag with its meaning. */
void options_print_synopsis(const char *allowed);
void options_print_flags(void);
