/* Wires the back end, the engine and the server together. Each function below owns what it opens, and calls the next.
 */
#include "cli/session.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/host.h"
#include "base/log.h"
#include "cli/device.h"
#include "cli/draft.h"
#include "cli/fingerprint.h"
#include "engine/engine.h"
#include "model/config.h"

enum { LEAST_DEFAULT_MEMORY_MIB = 64, MAPPED_BYTES = 1 << 20 };

/* Once the weights are loaded. A KV cache on the CPU takes half of the same memory. */
static void size_request_memory(struct options *options)
{
    struct server_options *server = &options->server;
    if (server->max_memory_mib == 0) {
        int64_t share = host_available_memory("") / 3 >> 20;
        server->max_memory_mib = (int32_t)MAX(share, LEAST_DEFAULT_MEMORY_MIB);
    }
    int32_t n_seats = options->limits.max_num_seqs > 0 ? options->limits.max_num_seqs : LARGEST_DEFAULT_BATCH;
    server->max_live_choices = MAX(server->max_live_choices, n_seats);
    /* Left to itself, malloc learns to keep freed blocks of up to 32 MiB in each thread's heap. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
    mallopt(M_TRIM_THRESHOLD, 4 * MAPPED_BYTES);
    log_info("requests may hold %d MiB of memory", server->max_memory_mib);
}

static struct server *create_server(const struct server_options *options, const struct engine_setup *setup,
                                    struct engine *engine, struct error *error)
{
    struct server *server = server_create(options, engine, error);
    if (!server)
        return NULL;
    uint64_t digest;
    if (fingerprint_settings(&(struct serving){.setup = setup, .fields = server_fields(server)}, &digest, error)) {
        engine_set_settings_digest(engine, digest);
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

static bool run_engine(struct options *options, const struct located *located, const struct engine_setup *setup,
                       struct session_user user, struct error *error)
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
    struct server *server = load_adapters(located, engine, error) ? create_server(&front, setup, engine, error) : NULL;
    struct session session = {.options = &front, .engine = engine, .server = server};
    bool ok = server && user.run(&session, user.context, error);
    shutdown_unwatch();
    if (user.is_service)
        shutdown_watch_stopping(!ok || engine_stats(engine).failed ? EXIT_FAILURE : EXIT_SUCCESS);
    engine_halt(engine);
    if (server)
        server_stop(server);
    bool device_lost = engine_stats(engine).failed;
    engine_free(engine);
    return device_lost ? fail_as(error, ERROR_SYSTEM, "stopped because the device failed") : ok;
}

static enum precision choose_precision(const char *dtype, const struct model_config *config)
{
    if (strcmp(dtype, "auto") == 0)
        return config->precision;
    return strcmp(dtype, "float32") == 0 ? PRECISION_FLOAT32 : PRECISION_BFLOAT16;
}

struct tokenizer *session_load_tokenizer(const struct options *options, const struct located *located,
                                         struct error *error)
{
    const char *other = options->tokenizer ? options->tokenizer : located->tokenizer_folder;
    return other ? tokenizer_load_for(located->folder, other, error) : tokenizer_load(located->folder, error);
}

struct backend *session_open_backend(struct options *options, const struct located *located,
                                     const struct model_config *config, struct error *error)
{
    if (options->enables_lora || located->n_adapters > 0)
        options->backend.adapters = options->adapter_limits;
    options->backend.program = &config->built.program;
    options->backend.precision = choose_precision(options->dtype, config);
    options->backend.is_stored_quantized = config->is_quantized;
    return device_open(options->device, &options->backend, error);
}

/* Its calls fail, and that ends the session. */
static void leave_it_to_the_user(void)
{
}

static bool run_config(struct options *options, const struct located *located, const struct model_config *config,
                       struct draft *draft, const struct plugins *plugins, struct session_user user,
                       struct error *error)
{
    if (user.is_service) {
        shutdown_block_signals();
        shutdown_watch_start_up();
    }
    struct tokenizer *tokenizer = session_load_tokenizer(options, located, error);
    if (!tokenizer)
        return false;
    struct backend *backend = session_open_backend(options, located, config, error);
    bool ok = false;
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
            .on_device_lost = user.is_service ? shutdown_now : leave_it_to_the_user,
        };
        ok = draft_open(draft, options, &setup, error) && run_engine(options, located, &setup, user, error);
        backend->ops->close(backend);
    }
    tokenizer_free(tokenizer);
    return ok;
}

static bool run_model(struct options *options, const struct plugins *plugins, struct session_user user,
                      struct error *error)
{
    struct located located;
    struct model_config *config = NULL;
    struct draft draft = {0};
    if (locate_all(options, false, &located, error))
        config = options_load_config(options, located.folder, error);
    bool ok = config && draft_locate(&draft, options, error) &&
              run_config(options, &located, config, &draft, plugins, user, error);
    draft_close(&draft);
    shutdown_unwatch();
    model_config_free(config);
    arena_free(&located.arena);
    return ok;
}

bool session_run(struct options *options, struct session_user user, struct error *error)
{
    if (!user.is_service) { /* its only caller is this process */
        options->server.keys.count = 0;
        options->server.hosts = (struct site_list){0};
        options->server.logs_requests = false;
    }
    struct plugins plugins = {0};
    bool ok = true;
    for (int32_t i = 0; ok && i < options->plugin_paths.count; i++)
        ok = plugins_load(&plugins, options->plugin_paths.text[i], error);
    ok = ok && run_model(options, &plugins, user, error);
    plugins_unload(&plugins);
    return ok;
}
