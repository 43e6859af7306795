/* The flags of all commands, read by one table. */
#pragma once

#include "cli/flags.h"
#include "cli/shutdown.h"
#include "engine/engine.h"
#include "model/config.h"
#include "server/server.h"

/* Of tombola batch. A text that was not given is NULL. */
struct batch_options {
    const char *input, *output, *shard, *date;
    int32_t n_to_verify; /* 0 for none, and INT32_MAX for all */
    bool overwrites;
};

/* Of tombola chat and tombola complete. */
struct talk_options {
    const char *url, *quick, *system_prompt, *temperature;
    char *key;
    int32_t max_tokens; /* or 0 */
    json_t *fields;     /* or NULL */
};

/* Strings point into argv or the arena, or are constants. The arena owns the JSON. It points into itself, so it cannot
 * move. */
struct options {
    const char *model, *revision, *tokenizer;
    const char *config_path, *named_model, *download_folder;
    struct text_list served_names;
    json_t *config_overrides, *structured_outputs; /* or NULL */
    json_t *speculative_config;                    /* the same */
    int64_t seed;                                  /* or -1 */
    const char *device;                            /* "auto", "cpu", "cuda" or "cuda:N" */
    const char *dtype;                             /* "auto", "float32" or "bfloat16" */
    const char *quantization;                      /* as typed */
    const char *kv_cache_dtype;                    /* "auto" or "int8" */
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
    struct batch_options batch;
    struct talk_options talk;
    struct flag_notes notes;
    struct arena arena;
};

/* Reads the arguments that follow a command's name, up to a NULL. `allowed` lists the command's flags between bars, or
 * is NULL for all. Overwrites the API keys in `arguments` and in the environment. A failure leaves nothing to free. */
bool options_parse(const char *command, const char *allowed, char **arguments, struct options *options,
                   struct error *error);
void options_free(struct options *options);

/* Says which of vLLM's flags were accepted and not acted on. */
void options_log_notes(const struct options *options);
/* `model_config_load`, under the flags that bear on it. */
struct model_config *options_load_config(const struct options *options, const char *location, struct error *error);

/* For the help: the end of a command's usage line, and every flag with its meaning. Those of one command come last. */
void options_print_synopsis(const char *allowed);
void options_print_flags(void);
