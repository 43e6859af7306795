#include "cli/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"

#define KEY_FLAG "--api-key"
#define KEY_VARIABLE "TOMBOLA_API_KEY"
#define VLLM_KEY_VARIABLE "VLLM_API_KEY"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"
#define TALKERS "chat|complete"
#define OWN_QUANTIZATIONS "none|int8|int4"

/* What follows the member is the help, and then any other members of the row, by name. */
#define ROW(spelling, shown, kind, member, ...)                                                                        \
    {                                                                                                                  \
        .name = spelling, .value = shown, .type = kind, .offset = offsetof(struct options, member),                    \
        .help = __VA_ARGS__                                                                                            \
    }
#define TEXT(name, value, member, ...) ROW(name, value, FLAG_TEXT, member, __VA_ARGS__)
#define CHOICE(name, choices, member, ...) ROW(name, choices, FLAG_CHOICE, member, __VA_ARGS__)
#define INTEGER(name, low, high, member, ...)                                                                          \
    ROW(name, "N", FLAG_INTEGER, member, __VA_ARGS__, .least = (low), .most = (high))
#define SIZE(name, low, high, member, ...)                                                                             \
    ROW(name, "N", FLAG_SIZE, member, __VA_ARGS__, .least = (low), .most = (high))
#define OBJECT(name, member, ...) ROW(name, "JSON", FLAG_JSON, member, __VA_ARGS__)
#define SWITCH(name, type, member, ...) ROW(name, "", type, member, __VA_ARGS__)

/* Each also needs a row in fingerprint.c, which says whether it can change a reply. */
static const struct flag flags[] = {
    TEXT("--config", "FILE", config_path, "A YAML file of flags, such as \"port: 8000\". The command line wins."),
    TEXT("--model", "MODEL", named_model, "Another way to name the model."),
    TEXT("--host", "ADDRESS", server.host, "Where to listen. Default: 127.0.0.1."),
    INTEGER("--port", 0, 65535, server.port, "0 takes a free port. Default: 8000."),
    ROW(KEY_FLAG, "KEY", FLAG_KEY, server.keys,
        "A key that clients must send as a bearer token. Repeat it for more. Default: " KEY_VARIABLE ", or none."),
    TEXT("--ssl-certfile", "FILE", certificate_path, "Serves HTTPS with this PEM certificate, and any chain after it."),
    TEXT("--ssl-keyfile", "FILE", key_path, "The certificate's private key: PEM, with no passphrase."),
    ROW("--allowed-origins", "LIST", FLAG_ORIGINS, server.origins,
        "Sites whose pages may call the API: origins between commas or as a JSON list, or *. Default: none."),
    ROW("--allowed-hosts", "LIST", FLAG_HOSTS, server.hosts,
        "Public names that requests may give as their Host, or *. Default: none on loopback with no key, or else any."),
    ROW("--served-model-name", "NAME ...", FLAG_NAMES, served_names,
        "The model's names in the API, of which replies give the first. Default: MODEL as typed.", .most = MAX_TEXTS),
    TEXT("--revision", "NAME", revision, "The branch, tag or commit of a hub model. Default: main."),
    TEXT("--download-dir", "FOLDER", download_folder, "The cache of hub models. Default: Hugging Face's."),
    OBJECT("--hf-overrides", config_overrides, "Keys that replace those of config.json."),
    TEXT("--tokenizer", "PATH", tokenizer, "A tokenizer.json, its folder or a GGUF file, in place of the model's own."),
    TEXT("--device", "auto|cpu|cuda[:N]", device, "auto takes CUDA if it is usable, and otherwise the CPU."),
    CHOICE("--dtype", "auto|float32|bfloat16|float|half|float16", dtype,
           "auto is float32 for a float32 checkpoint, and bfloat16 for any other. 16 bits always mean bfloat16."),
    CHOICE("--quantization", OWN_QUANTIZATIONS "|awq|awq_marlin|gptq|gptq_marlin|compressed-tensors|fp8|mxfp4|gguf",
           quantization,
           "int8 and int4 round float weights as they load. The rest expect a quantized checkpoint. Default: none.",
           .alias = "-q"),
    INTEGER("--threads", 1, 1024, backend.n_threads,
            "CPU threads. Default: as many as affinity and the cgroup quota allow."),
    TEXT("--instruction-set", "NAME", backend.instruction_set,
         "CPU kernels: c, avx2, avx512, avx512vnni, avx512bf16, neon or neondot. Default: the best here."),
    SIZE("--max-model-len", 2, 1 << 24, limits.max_model_len,
         "The longest prompt and output together, in tokens. Default: auto, the model's context.", .zero = "auto|-1"),
    INTEGER("--max-num-seqs", 1, 4096, limits.max_num_seqs,
            "Sequences in a batch; a guided choice counts twice. Default: 64 on a CPU, 256 on a GPU."),
    SIZE("--max-num-batched-tokens", 2, 65536, limits.max_num_batched_tokens,
         "Tokens in a step. Default: 512 on a CPU, 4096 on a GPU."),
    SIZE("--kv-cache-tokens", 1, 1 << 30, limits.kv_cache_tokens,
         "The size of the KV cache. Default: sized from free memory."),
    CHOICE("--kv-cache-dtype", "auto|int8", kv_cache_dtype,
           "int8 keeps keys and values in 8 bits. Default: auto, which follows --dtype."),
    ROW("--gpu-memory-utilization", "SHARE", FLAG_SHARE, backend.memory_utilization,
        "The share of a GPU's memory to fill; the KV cache gets what the model leaves. Default: 0.9."),
    INTEGER("--max-cache-memory", 1, 1 << 24, limits.max_cache_mib,
            "MiB for the KV cache, windows and recurrent states together. Default: from free memory."),
    INTEGER("--max-queue", 0, 1 << 20, limits.max_queue,
            "Requests that may wait for a place in the batch; more get 429. Default: 2048."),
    CHOICE("--scheduling-policy", "priority|fcfs", scheduling_policy,
           "fcfs ignores the priority that a request gives. Default: priority."),
    INTEGER("--max-request-memory", 16, 1 << 24, server.max_memory_mib,
            "MiB that all requests together may hold; more get 429. Default: a third of the free memory."),
    INTEGER("--max-connections", 1, 1 << 20, server.max_connections, "Open connections; more get 429. Default: 16384."),
    INTEGER("--client-timeout", 1, 86400, server.client_timeout,
            "Seconds that a client may idle, take to send a request, or take none of a reply. Default: 60."),
    SWITCH("--enable-prefix-caching", FLAG_ON, limits.caches_prefixes,
           "Compute a prefix that prompts share only once. This is the default."),
    SWITCH("--no-enable-prefix-caching", FLAG_OFF, limits.caches_prefixes, "Compute every prompt in full."),
    SWITCH("--no-weight-packing", FLAG_ON, backend.keeps_weights_plain,
           "On a CPU, keep bfloat16 weights in 16 bits, not 12. The output is the same."),
    OBJECT("--speculative-config", speculative_config,
           "A draft model, as {\"model\": MODEL, \"quantization\": \"int8\"}. The output is the same.", .alias = "-sc"),
    SWITCH("--no-speculation", FLAG_OFF, limits.speculates, "Do not guess tokens ahead. The output is the same."),
    CHOICE("--generation-config", "neutral|model|vllm|auto", generation_config,
           "model, or auto, takes sampling defaults from generation_config.json. Default: neutral, or vllm."),
    OBJECT("--override-generation-config", server.generation_overrides,
           "Sampling defaults, which win over those. Its max_new_tokens limits every reply."),
    ROW("--seed", "N", FLAG_SEED, seed, "Where the seeds of requests that give none come from."),
    TEXT("--chat-template", "FILE", server.chat_template_path, "A Jinja chat template to use instead of the model's."),
    OBJECT("--default-chat-template-kwargs", server.template_variables,
           "Variables for the chat template, where a request does not set them."),
    SWITCH("--allow-special-tokens-in-messages", FLAG_ON, server.allows_special_tokens,
           "Read a special token's spelling in a chat message as that token. Only for callers that you trust."),
    SWITCH("--disable-any-whitespace", FLAG_ON, server.schema_options.is_compact,
           "By default, JSON under a constraint has no whitespace outside its strings."),
    SWITCH("--disable-additional-properties", FLAG_ON, server.schema_options.closes_objects,
           "By default, an object with properties has no others unless its schema says so."),
    OBJECT("--structured-outputs-config", structured_outputs, "vLLM's way to give those two."),
    CHOICE("--logprobs-mode", "raw|processed|raw_logprobs|processed_logprobs", logprobs_mode,
           "The default of a request's logprobs_mode. Default: raw."),
    SWITCH("--return-sampling-mask", FLAG_ON, server.returns_sampling_mask,
           "By default, /inference/v1/generate lists the tokens that each draw could have taken."),
    SWITCH("--enable-return-routed-experts", FLAG_ON, server.returns_routed_experts,
           "By default, a choice gives each token's experts."),
    INTEGER("--max-logprobs", 0, 1 << 20, limits.max_logprobs,
            "The most alternatives that a request may ask for. Default: 128."),
    ROW("--logits-processor", "FILE.so", FLAG_TEXTS, plugin_paths,
        "Loads a plug-in that requests may select. Repeat it for more.", .most = MAX_PLUGINS),
    SWITCH("--enable-weight-reload", FLAG_ON, server.reloads_weights,
           "Opens /pause, /resume, /update_weights, /reset_prefix_cache and the routes that load and unload adapters."),
    SWITCH("--enable-lora", FLAG_ON, enables_lora, "Lets a request name a LoRA adapter as its model."),
    ROW("--lora-modules", "NAME=PATH ...", FLAG_PAIRS, lora_modules,
        "Adapters to serve, each a PEFT folder or a hub id. Implies --enable-lora.", .most = MAX_TEXTS),
    TEXT("--lora-dir", "FOLDER", adapter_options.folder,
         "Each subfolder is an adapter, loaded on first use, and clients may load none from elsewhere. Implies "
         "--enable-lora."),
    INTEGER("--max-loras", 1, 4096, adapter_limits.max_in_step, "Different adapters in a step. Default: 16."),
    INTEGER("--max-cpu-loras", 1, 4096, adapter_options.max_resident,
            "Adapters in memory; the least recently used makes room. Default: twice --max-loras."),
    INTEGER("--max-lora-rank", 1, MAX_ADAPTER_RANK, adapter_limits.max_rank,
            "The highest rank of an adapter. Default: 256."),
    INTEGER("--max-lora-memory", 1, 1 << 24, adapter_options.max_memory_mib,
            "MiB that all adapters together may hold. Default: an eighth of the free memory."),
    TEXT("--metrics-prefix", "NAME", server.metrics_prefix,
         "What precedes the colon in metric names; vllm suits its dashboards. Default: tombola."),
    CHOICE("--metrics-separator", ":|_", server.metrics_separator,
           "What follows that prefix. _ gives names in Prometheus's own style. Default: the colon."),
    CHOICE("--log-format", "text|json", log_format, "json makes each log line an object. Default: text."),
    SWITCH("--no-request-log", FLAG_OFF, server.logs_requests, "Do not log a line for each request.",
           .alias = "--disable-log-requests|--no-enable-log-requests"),
    INTEGER("--stall-timeout", 1, 86400, server.stall_timeout,
            "Seconds that one step may take before /health fails. Default: 300."),
    INTEGER("--drain-delay", 0, 86400, drain.delay,
            "Seconds after SIGTERM in which /health fails but requests are still taken. Default: 0."),
    INTEGER("--drain-timeout", 0, 86400, drain.timeout, "Seconds that open requests then get to finish. Default: 30."),

    /* Those of one command have no row in fingerprint.c. Keep each command's together. */
    TEXT("--input-file", "FILE", batch.input, "The requests, one on each line; - is standard input.", .alias = "-i",
         .only = "batch"),
    TEXT("--output-file", "FILE", batch.output, "The records. A file that exists is continued; - is standard output.",
         .alias = "-o", .only = "batch"),
    SWITCH("--overwrite", FLAG_ON, batch.overwrites, "Empty the output first.", .only = "batch"),
    ROW("--verify", "[N]", FLAG_COUNT, batch.n_to_verify,
        "Check the output, and compute all of its records, or N of them, again.", .least = 1, .most = INT32_MAX,
        .only = "batch"),
    TEXT("--shard", "I/N", batch.shard, "Take only part I of N, counted from 0.", .only = "batch"),
    TEXT("--date", "YYYY-MM-DD", batch.date, "The date in replies and chat templates. Default: 2026-01-01.",
         .only = "batch"),

    TEXT("--url", "URL", talk.url, "A server to talk to. Without MODEL, the default is http://127.0.0.1:8000.",
         .only = TALKERS),
    TEXT(KEY_FLAG, "KEY", talk.key, "That server's key. Default: " KEY_VARIABLE ".", .only = TALKERS),
    TEXT("--quick", "TEXT", talk.quick, "Answer this one prompt, and end.", .alias = "-q", .only = TALKERS),
    INTEGER("--max-tokens", 1, INT32_MAX, talk.max_tokens,
            "In a reply. Default: no limit for chat, and 256 for complete.", .only = TALKERS),
    TEXT("--temperature", "X", talk.temperature, "0 always takes the likeliest token.", .only = TALKERS),
    OBJECT("--fields", talk.fields, "Any other fields of each request.", .only = TALKERS),
    TEXT("--system-prompt", "TEXT", talk.system_prompt, "The conversation's first message.", .only = "chat"),
};

_Static_assert(COUNT_OF(flags) <= MAX_FLAGS, "a reader notes each flag that it has seen");

static const struct options defaults = {
    .seed = -1,
    .device = "auto",
    .dtype = "auto",
    .quantization = "none",
    .kv_cache_dtype = "auto",
    .logprobs_mode = "raw",
    .scheduling_policy = "priority",
    .generation_config = "neutral",
    .limits = {.max_queue = 2048, .max_logprobs = 128, .caches_prefixes = true, .speculates = true},
    .adapter_limits = {.max_in_step = 16, .max_rank = 256},
    .log_format = "text",
    .drain = {.timeout = 30},
    .server = {.host = "127.0.0.1",
               .port = 8000,
               .max_connections = 16384,
               .client_timeout = 60,
               .metrics_prefix = "tombola",
               .metrics_separator = ":",
               .stall_timeout = 300,
               .logs_requests = true},
};

/* An empty one is most often a secret that failed to arrive, and must not leave the server open. To vLLM, though, an
 * empty one of its own means no key. */
static bool read_key_variable(struct api_keys *keys, struct error *error)
{
    char *key = getenv(KEY_VARIABLE), *vllms = getenv(VLLM_KEY_VARIABLE);
    if (keys->count > 0)
        return true;
    if (!key)
        return !vllms || !*vllms || api_keys_add(keys, vllms, error) || fail_within(error, VLLM_KEY_VARIABLE);
    if (!*key)
        return fail_as(error, ERROR_INVALID, KEY_VARIABLE " is empty: give it a key, or unset it to serve without one");
    return api_keys_add(keys, key, error) || fail_within(error, KEY_VARIABLE);
}

static bool read_structured_outputs(json_t *config, struct schema_options *schema_options, struct error *error)
{
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value)
    {
        bool *member = is_one_of(key, "disable_any_whitespace")          ? &schema_options->is_compact
                       : is_one_of(key, "disable_additional_properties") ? &schema_options->closes_objects
                                                                         : NULL;
        if (member && json_is_boolean(value))
            *member |= json_is_true(value);
        else if (member || !(json_is_false(value) || is_one_of(key, "backend|disable_fallback|reasoning_parser")))
            return fail_as(error, ERROR_INVALID, "--structured-outputs-config: that value of %s cannot be honoured",
                           key);
    }
    return true;
}

/* Leaves one spelling of each value that has several. */
static bool complete_spellings(struct options *options, struct error *error)
{
    if (is_one_of(options->dtype, "half|float16"))
        buffer_printf(&options->notes.warnings, "--dtype %s is served in bfloat16, which rounds otherwise%c",
                      options->dtype, '\0');
    if (!is_one_of(options->dtype, "auto"))
        options->dtype = is_one_of(options->dtype, "float|float32") ? "float32" : "bfloat16";
    options->generation_config = is_one_of(options->generation_config, "model|auto") ? "model" : "neutral";
    return !options->notes.warnings.failed || fail_no_memory(error);
}

static void complete_names(struct options *options)
{
    const struct text_list *names = &options->served_names;
    options->server.model_name = names->count > 0 ? names->text[0] : options->model;
    options->server.other_names = (struct name_list){names->text + 1, MAX(names->count - 1, 0)};
}

/* vLLM's variables count only where LoRA is on, as they do there. */
static void complete_lora(struct options *options)
{
    struct adapter_options *adapters = &options->adapter_options;
    const char *folder = getenv("VLLM_LORA_RESOLVER_CACHE_DIR"), *updating = getenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING");
    options->enables_lora |= options->lora_modules.count > 0 || adapters->folder;
    if (!adapters->folder && folder && *folder)
        adapters->folder = folder;
    if (adapters->max_resident == 0)
        adapters->max_resident = 2 * options->adapter_limits.max_in_step;
    options->server.changes_adapters = updating && (strcmp(updating, "1") == 0 || strcasecmp(updating, "true") == 0);
}

/* Checks and derives what the table cannot. */
static bool complete(const char *command, struct options *options, struct error *error)
{
    if (!options->model && !is_one_of(command, TALKERS))
        return fail_as(error, ERROR_INVALID, "name a model: tombola %s MODEL, where MODEL is a folder or a hub id",
                       command);
    if (!is_one_of(options->device, "auto|cpu|cuda") &&
        !(strncmp(options->device, "cuda:", 5) == 0 &&
          parse_integer(options->device + 5, 0, 1023, &options->backend.device_index)))
        return fail_as(error, ERROR_INVALID, "--device must be auto, cpu, cuda or cuda:N, not \"%s\"", options->device);
    const char *prefix = options->server.metrics_prefix;
    if (prefix[strspn(prefix, WORD_CHARACTERS)] || strspn(prefix, "0123456789") > 0)
        return fail_as(error, ERROR_INVALID, "--metrics-prefix takes letters, digits and _, and no digit first");
    if (!options->certificate_path != !options->key_path)
        return fail_as(error, ERROR_INVALID, "--ssl-certfile and --ssl-keyfile go together; they may name one file");
    if (options->download_folder && setenv("HF_HUB_CACHE", options->download_folder, true) != 0)
        return fail_no_memory(error);

    complete_names(options);
    options->server.seed = options->seed >= 0 ? &options->seed : NULL;
    complete_lora(options);
    options->backend.quantization = is_one_of(options->quantization, "int8")   ? QUANTIZATION_INT8
                                    : is_one_of(options->quantization, "int4") ? QUANTIZATION_INT4
                                                                               : QUANTIZATION_NONE;
    options->backend.has_int8_cache = is_one_of(options->kv_cache_dtype, "int8");
    options->server.processed_logprobs = is_one_of(options->logprobs_mode, "processed|processed_logprobs");
    return complete_spellings(options, error) &&
           read_structured_outputs(options->structured_outputs, &options->server.schema_options, error);
}

static bool names_model_by_flag(char **arguments)
{
    for (; *arguments; arguments++) {
        struct str name = {*arguments, strcspn(*arguments, "=")};
        if (str_equal(name, str_from("--model")) || str_equal(name, str_from("--config")))
            return true;
    }
    return false;
}

static bool set_model(struct options *options, const char *model, struct error *error)
{
    if (options->model && options->server.keys.count > 0)
        return fail_as(error, ERROR_INVALID, "two models were named; for more keys, repeat %s", KEY_FLAG);
    if (options->model)
        return fail_as(error, ERROR_INVALID, "two models were named: %s and %s", options->model, model);
    options->model = model;
    return true;
}

static bool read_command_line(struct flag_reader *reader, char **arguments, struct error *error)
{
    struct options *options = reader->values;
    bool has_model_flag = names_model_by_flag(arguments);
    while (*arguments) {
        const char *config_path = options->config_path;
        reader->takes_names = has_model_flag || options->model;
        if (!(**arguments == '-' ? flags_read_next(reader, &arguments, error)
                                 : set_model(options, *arguments++, error)))
            return false;
        if (config_path && options->config_path != config_path)
            return fail_as(error, ERROR_INVALID, "--config may be given once");
    }
    return !options->named_model || set_model(options, options->named_model, error);
}

static bool read_config_file(struct flag_reader *reader, struct error *error)
{
    struct options *options = reader->values;
    struct buffer text = {0};
    bool is_read =
        file_read(options->config_path, &text, error)
            ? flags_read_config(reader, buffer_str(&text), error) || fail_within(error, "%s", options->config_path)
            : fail_within(error, "--config");
    if (text.data)
        explicit_bzero(text.data, text.length); /* it may hold keys */
    buffer_free(&text);
    if (!options->model)
        options->model = options->named_model;
    return is_read;
}

bool options_parse(const char *command, const char *allowed, char **arguments, struct options *options,
                   struct error *error)
{
    *options = defaults;
    struct flag_reader reader = {
        .table = flags,
        .count = COUNT_OF(flags),
        .command = command,
        .allowed = allowed,
        .values = options,
        .arena = &options->arena,
        .notes = &options->notes,
    };
    bool is_read =
        read_command_line(&reader, arguments, error) && (!options->config_path || read_config_file(&reader, error));
    options->limits.ignores_priority = strcmp(options->scheduling_policy, "fcfs") == 0;
    bool takes_keys = strcmp(command, "serve") == 0;
    if (is_read && complete(command, options, error) &&
        (!takes_keys || read_key_variable(&options->server.keys, error)))
        return true;
    options_free(options);
    return false;
}

void options_free(struct options *options)
{
    arena_free(&options->arena);
    buffer_free(&options->notes.idle);
    buffer_free(&options->notes.warnings);
}

void options_log_notes(const struct options *options)
{
    const struct flag_notes *notes = &options->notes;
    if (notes->idle.length > 0)
        log_info("these flags of vLLM's ask for nothing here:%s", notes->idle.data);
    for (size_t at = 0; at < notes->warnings.length; at += strlen(notes->warnings.data + at) + 1)
        log_warning("%s", notes->warnings.data + at);
}

struct model_config *options_load_config(const struct options *options, const char *location, struct error *error)
{
    struct config_options asked = {.max_model_len = options->limits.max_model_len,
                                   .overrides = options->config_overrides};
    struct model_config *config = model_config_load(location, asked, error);
    if (!config || is_one_of(options->quantization, OWN_QUANTIZATIONS))
        return config;
    if (config->is_quantized) {
        log_info("--quantization %s: the checkpoint's own format is read", options->quantization);
        return config;
    }
    fail_as(error, ERROR_INVALID, "--quantization %s cannot be honoured: the checkpoint is not quantized; try int8",
            options->quantization);
    model_config_free(config);
    return NULL;
}

void options_print_synopsis(const char *allowed)
{
    for (size_t i = 0; allowed && i < COUNT_OF(flags); i++)
        if (is_one_of(flags[i].name, allowed))
            printf(" [%s%s%s]", flags[i].name, *flags[i].value ? " " : "", flags[i].value);
    puts(allowed ? "" : " [flags]");
}

void options_print_flags(void)
{
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (flag->only && !(flag[-1].only && strcmp(flag->only, flag[-1].only) == 0))
            printf("\nFor %s:\n", flag->only);
        printf("%s  %s%s%s\n      %s", flag->only ? "  " : "", flag->name, *flag->value ? " " : "", flag->value,
               flag->help);
        if (flag->alias)
            printf(" Also %s.", flag->alias);
        putchar('\n');
    }
}
