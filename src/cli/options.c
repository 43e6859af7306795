#include "cli/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define KEY_FLAG "--api-key"
#define KEY_VARIABLE "TOMBOLA_API_KEY"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"

enum flag_type {
    FLAG_TEXT,
    FLAG_TEXTS,
    FLAG_PAIRS, /* texts, several of which may follow the flag */
    FLAG_CHOICE,
    FLAG_INTEGER,
    FLAG_SHARE,
    FLAG_KEY,
    FLAG_ORIGINS,
    FLAG_HOSTS,
    FLAG_ON,
    FLAG_OFF
};

struct flag {
    const char *name;
    const char *value; /* how help shows the value; for a choice, the choices between bars */
    enum flag_type type;
    size_t offset; /* in struct options */
    const char *help;
    int32_t least, most;
};

#define AT(member) offsetof(struct options, member)
#define TEXT(name, value, member, help)                                                                                \
    {                                                                                                                  \
        name, value, FLAG_TEXT, AT(member), help, 0, 0                                                                 \
    }
#define TEXTS(name, value, member, help)                                                                               \
    {                                                                                                                  \
        name, value, FLAG_TEXTS, AT(member), help, 0, MAX_PLUGINS                                                      \
    }
#define CHOICE(name, choices, member, help)                                                                            \
    {                                                                                                                  \
        name, choices, FLAG_CHOICE, AT(member), help, 0, 0                                                             \
    }
#define INTEGER(name, least, most, member, help)                                                                       \
    {                                                                                                                  \
        name, "N", FLAG_INTEGER, AT(member), help, least, most                                                         \
    }
#define SWITCH(name, type, member, help)                                                                               \
    {                                                                                                                  \
        name, "", type, AT(member), help, 0, 0                                                                         \
    }

/* Each also needs a row in fingerprint.c, which says whether it can change a reply. */
static const struct flag flags[] = {
    TEXT("--host", "ADDRESS", server.host, "Where to listen. Default: 127.0.0.1."),
    INTEGER("--port", 0, 65535, server.port, "0 takes a free port. Default: 8000."),
    {KEY_FLAG, "KEY", FLAG_KEY, AT(server.keys),
     "A key that clients must send as a bearer token. Repeat it for more. Default: " KEY_VARIABLE ", or none.", 0, 0},
    TEXT("--ssl-certfile", "FILE", certificate_path, "Serves HTTPS with this PEM certificate, and any chain after it."),
    TEXT("--ssl-keyfile", "FILE", key_path, "The certificate's private key: PEM, with no passphrase."),
    {"--allowed-origins", "LIST", FLAG_ORIGINS, AT(server.origins),
     "Sites whose pages may call the API: origins between commas or as a JSON list, or *. Default: none.", 0, 0},
    {"--allowed-hosts", "LIST", FLAG_HOSTS, AT(server.hosts),
     "Public names that requests may give as their Host, or *. Default: none on loopback with no key, or else any.", 0,
     0},
    TEXT("--served-model-name", "NAME", server.model_name, "The model's name in the API. Default: MODEL as typed."),
    TEXT("--revision", "NAME", revision, "The branch, tag or commit of a hub model. Default: main."),
    TEXT("--tokenizer", "PATH", tokenizer, "A tokenizer.json, its folder or a GGUF file, in place of the model's own."),
    TEXT("--device", "auto|cpu|cuda[:N]", device, "auto takes CUDA if it is usable, and otherwise the CPU."),
    CHOICE("--dtype", "auto|float32|bfloat16", dtype,
           "auto is float32 for a float32 checkpoint, and bfloat16 for any other."),
    CHOICE("--quantization", "none|int8|int4", quantization,
           "Rounds float weights to 8 or 4 bits as they load. Default: none."),
    INTEGER("--threads", 1, 1024, backend.n_threads,
            "CPU threads. Default: as many as affinity and the cgroup quota allow."),
    TEXT("--instruction-set", "NAME", backend.instruction_set,
         "CPU kernels: c, avx2, avx512, avx512vnni, avx512bf16, neon or neondot. Default: the best here."),
    INTEGER("--max-model-len", 2, 1 << 24, limits.max_model_len,
            "The longest prompt and output together, in tokens. Default: the model's context."),
    INTEGER("--max-num-seqs", 1, 4096, limits.max_num_seqs,
            "Sequences in a batch; a guided choice counts twice. Default: 64 on a CPU, 256 on a GPU."),
    INTEGER("--max-num-batched-tokens", 2, 65536, limits.max_num_batched_tokens,
            "Tokens in a step. Default: 512 on a CPU, 4096 on a GPU."),
    INTEGER("--kv-cache-tokens", 1, 1 << 30, limits.kv_cache_tokens,
            "The size of the KV cache. Default: sized from free memory."),
    CHOICE("--kv-cache-dtype", "auto|int8", kv_cache_dtype,
           "int8 keeps keys and values in 8 bits. CPU only. Default: auto, which follows --dtype."),
    {"--gpu-memory-utilization", "SHARE", FLAG_SHARE, AT(backend.memory_utilization),
     "The share of a GPU's memory to fill; the KV cache gets what the model leaves. Default: 0.9.", 0, 0},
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
    SWITCH("--no-speculation", FLAG_OFF, limits.speculates, "Do not guess tokens ahead. The output is the same."),
    CHOICE("--generation-config", "neutral|model", generation_config,
           "model takes sampling defaults from generation_config.json. Default: neutral."),
    TEXT("--chat-template", "FILE", server.chat_template_path, "A Jinja chat template to use instead of the model's."),
    SWITCH("--allow-special-tokens-in-messages", FLAG_ON, server.allows_special_tokens,
           "Read a special token's spelling in a chat message as that token. Only for callers that you trust."),
    SWITCH("--disable-any-whitespace", FLAG_ON, server.schema_options.is_compact,
           "By default, JSON under a constraint has no whitespace outside its strings."),
    SWITCH("--disable-additional-properties", FLAG_ON, server.schema_options.closes_objects,
           "By default, an object with properties has no others unless its schema says so."),
    CHOICE("--logprobs-mode", "raw|processed|raw_logprobs|processed_logprobs", logprobs_mode,
           "The default of a request's logprobs_mode. Default: raw."),
    SWITCH("--return-sampling-mask", FLAG_ON, server.returns_sampling_mask,
           "By default, /inference/v1/generate lists the tokens that each draw could have taken."),
    SWITCH("--enable-return-routed-experts", FLAG_ON, server.returns_routed_experts,
           "By default, a choice gives each token's experts."),
    INTEGER("--max-logprobs", 0, 1 << 20, limits.max_logprobs,
            "The most alternatives that a request may ask for. Default: 128."),
    TEXTS("--logits-processor", "FILE.so", plugin_paths,
          "Loads a plug-in that requests may select. Repeat it for more."),
    SWITCH("--enable-weight-reload", FLAG_ON, server.reloads_weights,
           "Opens /pause, /resume, /update_weights, /reset_prefix_cache and the routes that load and unload adapters."),
    SWITCH("--enable-lora", FLAG_ON, enables_lora, "Lets a request name a LoRA adapter as its model."),
    {"--lora-modules", "NAME=PATH ...", FLAG_PAIRS, AT(lora_modules),
     "Adapters to serve, each a PEFT folder or a hub id. Implies --enable-lora.", 0, MAX_TEXTS},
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
    SWITCH("--no-request-log", FLAG_OFF, server.logs_requests, "Do not log a line for each request."),
    INTEGER("--stall-timeout", 1, 86400, server.stall_timeout,
            "Seconds that one step may take before /health fails. Default: 300."),
    INTEGER("--drain-delay", 0, 86400, drain.delay,
            "Seconds after SIGTERM in which /health fails but requests are still taken. Default: 0."),
    INTEGER("--drain-timeout", 0, 86400, drain.timeout, "Seconds that open requests then get to finish. Default: 30."),
};

static const struct options defaults = {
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

/* Levenshtein distance. Flag names fit the row. */
static size_t edit_distance(struct str typed, const char *name)
{
    size_t row[64], length = strlen(name);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < typed.length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (typed.data[i] != name[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

/* As in vLLM, an underscore may stand for a hyphen. */
static bool is_named(const struct flag *flag, struct str typed)
{
    bool same = strlen(flag->name) == typed.length;
    for (size_t i = 0; same && i < typed.length; i++)
        same = flag->name[i] == (typed.data[i] == '_' ? '-' : typed.data[i]);
    return same;
}

static const struct flag *find_flag(struct str typed, struct error *error)
{
    const struct flag *nearest = flags;
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (is_named(flag, typed))
            return flag;
        if (edit_distance(typed, flag->name) < edit_distance(typed, nearest->name))
            nearest = flag;
    }
    /* What has run into the flag's name may be a key. */
    if (strncmp(typed.data, KEY_FLAG, strlen(KEY_FLAG)) == 0)
        fail_as(error, ERROR_INVALID, "write %s KEY as two arguments, or %s=KEY", KEY_FLAG, KEY_FLAG);
    else if (edit_distance(typed, nearest->name) <= MAX(2, typed.length / 3))
        fail_as(error, ERROR_INVALID, "unknown flag %.*s; did you mean %s?", (int)typed.length, typed.data,
                nearest->name);
    else
        fail_as(error, ERROR_INVALID, "unknown flag %.*s; see tombola --help", (int)typed.length, typed.data);
    return NULL;
}

static bool is_one_of(const char *value, const char *choices)
{
    while (*choices) {
        struct str choice = {choices, strcspn(choices, "|")};
        if (str_equal(choice, str_from(value)))
            return true;
        choices += choice.length + (choices[choice.length] == '|');
    }
    return false;
}

static bool parse_integer(const char *text, int32_t least, int32_t most, int32_t *integer)
{
    char *rest;
    errno = 0;
    long value = strtol(text, &rest, 10);
    *integer = (int32_t)value;
    return errno == 0 && rest != text && *rest == '\0' && value >= least && value <= most;
}

static bool parse_share(const char *text, float *share)
{
    char *rest;
    *share = strtof(text, &rest);
    return *rest == '\0' && *share > 0 && *share <= 1;
}

static bool set_value(const struct flag *flag, char *value, void *member, struct error *error)
{
    if (!value || !*value)
        return fail_as(error, ERROR_INVALID, "%s needs a value (%s)", flag->name, flag->value);
    if (flag->type == FLAG_KEY)
        return api_keys_add(member, value, error) || fail_within(error, "%s", flag->name);
    if (flag->type == FLAG_ORIGINS)
        return origins_parse(member, value, error) || fail_within(error, "%s", flag->name);
    if (flag->type == FLAG_HOSTS)
        return hosts_parse(member, value, error) || fail_within(error, "%s", flag->name);
    if (flag->type == FLAG_INTEGER)
        return parse_integer(value, flag->least, flag->most, member) ||
               fail_as(error, ERROR_INVALID, "%s must be a whole number from %d to %d, not \"%s\"", flag->name,
                       flag->least, flag->most, value);
    if (flag->type == FLAG_SHARE)
        return parse_share(value, member) ||
               fail_as(error, ERROR_INVALID, "%s must be above 0 and at most 1, not \"%s\"", flag->name, value);
    if (flag->type == FLAG_CHOICE && !is_one_of(value, flag->value))
        return fail_as(error, ERROR_INVALID, "%s must be one of %s, not \"%s\"", flag->name, flag->value, value);
    if (flag->type != FLAG_TEXTS && flag->type != FLAG_PAIRS) {
        *(const char **)member = value;
        return true;
    }
    struct text_list *list = member;
    if (list->count == flag->most)
        return fail_as(error, ERROR_INVALID, "%s may be given at most %d times", flag->name, list->count);
    list->text[list->count++] = value;
    return true;
}

/* Reads `--flag`, `--flag=value` or `--flag value`, and moves past it. */
static bool parse_flag(const char *command, const char *allowed, char ***arguments, struct options *options,
                       struct error *error)
{
    char *argument = *(*arguments)++;
    struct str name = {argument, strcspn(argument, "=")};
    char *value = argument[name.length] ? argument + name.length + 1 : NULL;
    const struct flag *flag = find_flag(name, error);
    if (!flag)
        return false;
    if (allowed && !is_one_of(flag->name, allowed))
        return fail_as(error, ERROR_INVALID, "%s is for tombola serve, not tombola %s", flag->name, command);
    void *member = (char *)options + flag->offset;
    if (flag->type == FLAG_ON || flag->type == FLAG_OFF) {
        *(bool *)member = flag->type == FLAG_ON;
        return !value || fail_as(error, ERROR_INVALID, "%s takes no value", flag->name);
    }
    if (!value && **arguments && strncmp(**arguments, "--", 2) != 0)
        value = *(*arguments)++;
    bool is_set = set_value(flag, value, member, error);
    while (is_set && flag->type == FLAG_PAIRS && **arguments && ***arguments != '-' && strpbrk(**arguments, "={"))
        is_set = set_value(flag, *(*arguments)++, member, error);
    return is_set;
}

/* An empty one is most often a secret that failed to arrive, and must not leave the server open. */
static bool read_key_variable(struct api_keys *keys, struct error *error)
{
    char *key = getenv(KEY_VARIABLE);
    if (keys->count > 0 || !key)
        return true;
    if (!*key)
        return fail_as(error, ERROR_INVALID, KEY_VARIABLE " is empty: give it a key, or unset it to serve without one");
    return api_keys_add(keys, key, error) || fail_within(error, KEY_VARIABLE);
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
    if (!options->model)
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

    if (!options->server.model_name)
        options->server.model_name = options->model;
    complete_lora(options);
    options->backend.quantization = is_one_of(options->quantization, "int8")   ? QUANTIZATION_INT8
                                    : is_one_of(options->quantization, "int4") ? QUANTIZATION_INT4
                                                                               : QUANTIZATION_NONE;
    options->backend.has_int8_cache = is_one_of(options->kv_cache_dtype, "int8");
    options->server.processed_logprobs = is_one_of(options->logprobs_mode, "processed|processed_logprobs");
    return true;
}

bool options_parse(const char *command, const char *allowed, char **arguments, struct options *options,
                   struct error *error)
{
    *options = defaults;
    while (*arguments) {
        if (**arguments == '-') {
            if (!parse_flag(command, allowed, &arguments, options, error))
                return false;
        } else if (options->model && options->server.keys.count > 0) {
            return fail_as(error, ERROR_INVALID, "two models were named; for more keys, repeat %s", KEY_FLAG);
        } else if (options->model) {
            return fail_as(error, ERROR_INVALID, "two models were named: %s and %s", options->model, *arguments);
        } else {
            options->model = *arguments++;
        }
    }
    options->limits.ignores_priority = strcmp(options->scheduling_policy, "fcfs") == 0;
    bool takes_keys = !allowed || is_one_of(KEY_FLAG, allowed);
    return complete(command, options, error) && (!takes_keys || read_key_variable(&options->server.keys, error));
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
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        printf("  %s%s%s\n      %s\n", flags[i].name, *flags[i].value ? " " : "", flags[i].value, flags[i].help);
}
