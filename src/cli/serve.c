/* tombola serve: loads a model, wires the back end, the engine and the server together, and waits for a signal. Each
 * function below owns what it opens, and calls the next; the main thread only starts and stops the others. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/host.h"
#include "base/log.h"
#include "base/log_queue.h"
#include "cli/command.h"
#include "cli/device.h"
#include "cli/fingerprint.h"
#include "cli/locate.h"
#include "engine/engine.h"
#include "model/config.h"

enum { LEAST_DEFAULT_MEMORY_MIB = 64, LARGEST_DEFAULT_BATCH = 256, MAPPED_BYTES = 1 << 20 };

/* Once the weights are loaded. A KV cache on the CPU takes half of the same memory. */
static void size_request_memory(struct options *options)
{
    struct server_options *server = &options->server;
    if (server->max_memory_mib == 0) {
        int64_t share = host_available_memory("") / 3 >> 20;
        server->max_memory_mib = (int32_t)MAX(share, LEAST_DEFAULT_MEMORY_MIB);
    }
    server->max_live_choices = options->limits.max_num_seqs > 0 ? options->limits.max_num_seqs : LARGEST_DEFAULT_BATCH;
    /* Left to itself, malloc learns to keep freed blocks of up to 32 MiB in each thread's heap. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
    mallopt(M_TRIM_THRESHOLD, 4 * MAPPED_BYTES);
    log_info("requests may hold %d MiB of memory", server->max_memory_mib);
}

static void announce(const struct server_options *options, int32_t port)
{
    const char *host = options->host;
    char url[320];
    bool is_ipv6 = strchr(host, ':') != NULL;
    snprintf(url, sizeof url, "%s://%s%s%s:%d", options->tls ? "https" : "http", is_ipv6 ? "[" : "", host,
             is_ipv6 ? "]" : "", port);
    log_info("listening on %s", url);
    log_info("try: curl %s/v1/completions%s -d '{\"prompt\": \"Once upon a time\", \"max_tokens\": 40}'", url,
             options->keys.count > 0 ? " -H \"Authorization: Bearer $TOMBOLA_API_KEY\"" : "");
}

static struct server *start_server(const struct server_options *options, const struct engine_setup *setup,
                                   struct engine *engine, struct error *error)
{
    struct server *server = server_create(options, engine, error);
    if (!server)
        return NULL;
    uint64_t digest;
    if (fingerprint_settings(&(struct serving){.setup = setup, .fields = server_fields(server)}, &digest, error)) {
        engine_set_settings_digest(engine, digest);
        if (server_listen(server, error))
            return server;
    }
    server_stop(server);
    return NULL;
}

static bool load_adapters(const struct located *located, struct engine *engine, struct error *error)
{
    for (const struct adapter_order *order = located->adapter; order < located->adapter + located->n_adapters; order++)
        if (!adapter_store_add_now(engine_info(engine)->adapters, *order, error))
            return fail_within(error, "%s", order->name.data);
    return true;
}

static bool serve_until_stopped(struct options *options, const struct located *located,
                                const struct engine_setup *setup, struct error *error)
{
    struct engine *engine = engine_start(setup, error);
    if (!engine)
        return false;
    malloc_trim(0); /* parsing the model's files leaves tens of megabytes free */
    size_request_memory(options);
    struct server_options front = options->server;
    if (strcmp(options->generation_config, "model") == 0) {
        front.generation_config = setup->config->sampling;
        front.generation_config_folder = front.generation_config ? NULL : setup->folder;
    }
    front.base_name = located->base_name;
    struct server *server = load_adapters(located, engine, error) ? start_server(&front, setup, engine, error) : NULL;
    shutdown_unwatch();
    if (server) {
        announce(&front, server_port(server));
        shutdown_await(server, &options->drain);
    }
    shutdown_watch_stopping(!server || engine_stats(engine).failed ? EXIT_FAILURE : EXIT_SUCCESS);
    engine_halt(engine);
    if (server)
        server_stop(server);
    bool device_lost = engine_stats(engine).failed;
    engine_free(engine);
    return server && (!device_lost || fail_as(error, ERROR_SYSTEM, "stopped because the device failed"));
}

static enum precision choose_precision(const char *dtype, const struct model_config *config)
{
    if (strcmp(dtype, "auto") == 0)
        return config->precision;
    return strcmp(dtype, "float32") == 0 ? PRECISION_FLOAT32 : PRECISION_BFLOAT16;
}

static bool serve_config(struct options *options, const struct located *located, const struct model_config *config,
                         const struct plugins *plugins, struct error *error)
{
    if (options->enables_lora || located->n_adapters > 0)
        options->backend.adapters = options->adapter_limits;
    options->backend.program = &config->built.program;
    options->backend.precision = choose_precision(options->dtype, config);

    shutdown_block_signals();
    shutdown_watch_start_up();
    const char *other_tokenizer = options->tokenizer ? options->tokenizer : located->tokenizer_folder;
    struct tokenizer *tokenizer = other_tokenizer ? tokenizer_load_for(located->folder, other_tokenizer, error)
                                                  : tokenizer_load(located->folder, error);
    if (!tokenizer)
        return false;
    options->backend.is_stored_quantized = config->is_quantized;
    struct backend *backend = device_open(options->device, &options->backend, error);
    bool served = false;
    if (backend) {
        log_info("loading %s in %s (--dtype %s) on %s", options->model,
                 options->backend.precision == PRECISION_FLOAT32 ? "float32" : "bfloat16", options->dtype,
                 backend->description);
        struct engine_setup setup = {
            .folder = located->folder,
            .config = config,
            .tokenizer = tokenizer,
            .plugins = plugins,
            .backend = backend,
            .precision = options->backend.precision,
            .limits = options->limits,
            .adapter_limits = options->backend.adapters,
            .adapter_options = options->adapter_options,
            .on_device_lost = shutdown_now,
        };
        served = serve_until_stopped(options, located, &setup, error);
        backend->ops->close(backend);
    }
    tokenizer_free(tokenizer);
    return served;
}

static bool serve_model(struct options *options, const struct plugins *plugins, struct error *error)
{
    struct located located;
    struct model_config *config = NULL;
    if (locate_all(options, false, &located, error))
        config = model_config_load(located.folder, (struct config_options){options->limits.max_model_len}, error);
    bool served = config && serve_config(options, &located, config, plugins, error);
    shutdown_unwatch();
    model_config_free(config);
    arena_free(&located.arena);
    return served;
}

static bool serve(struct options *options, struct error *error)
{
    if (!log_queue_start(error))
        return false;
    struct plugins plugins = {0};
    struct tls_identity identity = {0};
    options->server.tls = options->key_path ? &identity : NULL;
    bool served =
        !options->key_path || tls_identity_load(&identity, options->certificate_path, options->key_path, error);
    for (int32_t i = 0; served && i < options->plugin_paths.count; i++)
        served = plugins_load(&plugins, options->plugin_paths.text[i], error);
    served = served && serve_model(options, &plugins, error);
    plugins_unload(&plugins);
    options->server.tls = NULL;
    tls_identity_free(&identity);
    return served;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "serves a Hugging Face model over an OpenAI-style API. MODEL is a folder, a GGUF file or a hub id.",
    .run = serve,
};
