#include "model/adapter/settings.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "kernels/adapter.h"

/* Each module is matched against every pattern, so these bound the time. */
enum { MAX_PATTERNS = 2048, MAX_PATTERN_BYTES = 1024, MAX_MATCH_STEPS = 20000, MAX_TARGET_PARAMETERS = 2048 };
static const double MAX_ALPHA = 1e9;

/* A setting with a default, and other values for the modules that some patterns match. The first match wins. */
struct patterned {
    const char *pattern_key;
    double usual;
    struct exception {
        pcre2_code *pattern;
        double value;
    } * exception; /* [count] */
    size_t count;
};

struct adapter_settings {
    json_t *root;
    struct patterned rank, alpha;
    bool is_rank_stabilized;
    pcre2_match_data *match;
    pcre2_match_context *context;
    struct arena arena;
};

/* Keys that must be off. */
static const struct {
    const char *key, *about;
} refused[] = {
    {"use_dora", "DoRA"},
    {"modules_to_save", "replacing whole modules"},
    {"lora_bias", "a bias in lora_B"},
    {"trainable_token_indices", "replacing tokens' embeddings"},
    {"layer_replication", "repeating layers"},
    {"alora_invocation_tokens", "activated LoRA"},
};

/* PEFT turns each further variant on by a key of the form use_X or X_config. These keys only look like that. */
static const char *const harmless[] = {"use_rslora",   "eva_config",      "loftq_config",   "corda_config",
                                       "astra_config", "megatron_config", "lora_ga_config", "runtime_config"};

/* The others also change the base's own weights. */
static const char *const plain_initializations[] = {"gaussian", "eva", "orthogonal", "mica", "nora"};

static bool is_among(struct str text, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (str_equal(text, str_from(list[i])))
            return true;
    return false;
}

static bool is_on(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

static bool ends_with(const char *text, const char *ending)
{
    size_t length = strlen(text), n_ending = strlen(ending);
    return length >= n_ending && strcmp(text + length - n_ending, ending) == 0;
}

static bool check_key(const char *key, const json_t *value, struct error *error)
{
    if (!is_on(value) || is_among(str_from(key), harmless, COUNT_OF(harmless)))
        return true;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (strcmp(key, refused[i].key) == 0)
            return fail_as(error, ERROR_INVALID, "%s is set, and %s is not supported", key, refused[i].about);
    return (strncmp(key, "use_", strlen("use_")) != 0 && !ends_with(key, "_config")) ||
           fail_as(error, ERROR_INVALID, "%.*s is set, and only plain LoRA is supported",
                   (int)MIN(strcspn(key, "\r\n"), 64), key);
}

static bool check_is_plain(json_t *root, struct error *error)
{
    const json_t *type = json_member(root, "peft_type"), *bias = json_member(root, "bias");
    const json_t *initialization = json_member(root, "init_lora_weights");
    if (type && !str_equal(json_to_str(type), str_from("LORA")))
        return fail_as(error, ERROR_INVALID, "peft_type must be LORA");
    if (bias && !str_equal(json_to_str(bias), str_from("none")))
        return fail_as(error, ERROR_INVALID, "bias must be none: training the base's biases is not supported");
    if (json_is_string(initialization) &&
        !is_among(json_to_str(initialization), plain_initializations, COUNT_OF(plain_initializations)))
        return fail_as(error, ERROR_INVALID,
                       "init_lora_weights names a method that changes the base's weights: have PEFT convert the "
                       "adapter, with save_pretrained's path_initial_model_for_weight_conversion");
    for (void *member = json_object_iter(root); member; member = json_object_iter_next(root, member))
        if (!check_key(json_object_iter_key(member), json_object_iter_value(member), error))
            return false;
    return true;
}

static bool read_number(const char *key, const json_t *value, bool is_rank, double *number, struct error *error)
{
    int64_t rank;
    *number = json_number_value(value);
    if (is_rank)
        return (json_to_integer(value, &rank) && rank >= 1 && rank <= MAX_ADAPTER_RANK) ||
               fail_as(error, ERROR_INVALID, "%s: a rank must be a whole number from 1 to %d", key, MAX_ADAPTER_RANK);
    return (json_is_number(value) && fabs(*number) <= MAX_ALPHA) ||
           fail_as(error, ERROR_INVALID, "%s: an alpha must be a number, up to %g", key, MAX_ALPHA);
}

static void free_pattern(void *pattern)
{
    pcre2_code_free(pattern);
}

/* As in PEFT, it must match a name's last components, whole. */
static pcre2_code *compile(const char *key, const char *pattern, struct arena *arena, struct error *error)
{
    if (strlen(pattern) > MAX_PATTERN_BYTES) {
        fail_as(error, ERROR_INVALID, "%s has a pattern of over %d bytes", key, MAX_PATTERN_BYTES);
        return NULL;
    }
    struct buffer whole = {0};
    buffer_printf(&whole, "(.*\\.)?(%s)$", pattern);
    int cause = PCRE2_ERROR_HEAP_FAILED;
    PCRE2_SIZE offset;
    pcre2_code *code = whole.failed
                           ? NULL
                           : pcre2_compile((PCRE2_SPTR)whole.data, whole.length, PCRE2_ANCHORED, &cause, &offset, NULL);
    buffer_free(&whole);
    if (code && arena_adopt(arena, code, free_pattern))
        return code;
    if (code || cause == PCRE2_ERROR_HEAP_FAILED)
        fail_no_memory(error);
    else
        fail_as(error, ERROR_INVALID, "%s: %.*s is not a regular expression", key,
                (int)MIN(strcspn(pattern, "\r\n"), 200), pattern);
    return NULL;
}

static bool read_patterned(struct adapter_settings *settings, const char *key, struct patterned *setting,
                           struct error *error)
{
    bool is_rank = setting == &settings->rank;
    const char *pattern_key = setting->pattern_key;
    json_t *usual = json_member(settings->root, key), *patterns = json_member(settings->root, pattern_key);
    if (usual && !read_number(key, usual, is_rank, &setting->usual, error))
        return false;
    if (patterns && (!json_is_object(patterns) || json_object_size(patterns) > MAX_PATTERNS))
        return fail_as(error, ERROR_INVALID, "%s must be an object of at most %d patterns", pattern_key, MAX_PATTERNS);
    if (!(setting->exception = arena_alloc(&settings->arena, json_object_size(patterns), sizeof *setting->exception)))
        return fail_no_memory(error);
    for (void *member = json_object_iter(patterns); member; member = json_object_iter_next(patterns, member)) {
        struct exception *exception = &setting->exception[setting->count++];
        if (!read_number(pattern_key, json_object_iter_value(member), is_rank, &exception->value, error) ||
            !(exception->pattern = compile(pattern_key, json_object_iter_key(member), &settings->arena, error)))
            return false;
    }
    return true;
}

static bool read_settings(struct adapter_settings *settings, struct error *error)
{
    const json_t *stabilized = json_member(settings->root, "use_rslora");
    const json_t *parameters = json_member(settings->root, "target_parameters");
    if (stabilized && !json_is_boolean(stabilized))
        return fail_as(error, ERROR_INVALID, "use_rslora must be true or false");
    if (parameters && (!json_is_array(parameters) || json_array_size(parameters) > MAX_TARGET_PARAMETERS))
        return fail_as(error, ERROR_INVALID, "target_parameters must be a list of at most %d names",
                       MAX_TARGET_PARAMETERS);
    settings->is_rank_stabilized = json_is_true(stabilized);
    settings->match = pcre2_match_data_create(1, NULL);
    settings->context = pcre2_match_context_create(NULL);
    if (!settings->match || !settings->context)
        return fail_no_memory(error);
    pcre2_set_match_limit(settings->context, MAX_MATCH_STEPS);
    return read_patterned(settings, "r", &settings->rank, error) &&
           read_patterned(settings, "lora_alpha", &settings->alpha, error);
}

struct adapter_settings *adapter_settings_parse(json_t *root, struct error *error)
{
    struct adapter_settings *settings = malloc(sizeof *settings);
    if (!settings) {
        fail_no_memory(error);
        return NULL;
    }
    *settings = (struct adapter_settings){
        .root = json_incref(root),
        .rank = {"rank_pattern", .usual = 8},
        .alpha = {"alpha_pattern", .usual = 8},
    };
    if (check_is_plain(root, error) && read_settings(settings, error))
        return settings;
    adapter_settings_free(settings);
    return NULL;
}

void adapter_settings_free(struct adapter_settings *settings)
{
    if (!settings)
        return;
    pcre2_match_data_free(settings->match);
    pcre2_match_context_free(settings->context);
    arena_free(&settings->arena);
    json_decref(settings->root);
    free(settings);
}

bool adapter_settings_targets(const struct adapter_settings *settings, const char *parameter)
{
    const json_t *targets = json_member(settings->root, "target_parameters");
    size_t length = strlen(parameter);
    for (size_t i = 0; i < json_array_size(targets); i++) {
        struct str target = json_to_str(json_array_get(targets, i));
        if (target.length > length)
            continue;
        const char *end = parameter + length - target.length;
        if (str_equal(str_from(end), target) && (end == parameter || end[-1] == '.'))
            return true;
    }
    return false;
}

static bool look_up(struct adapter_settings *settings, const struct patterned *setting, const char *name, double *value,
                    struct error *error)
{
    *value = setting->usual;
    for (const struct exception *each = setting->exception; each < setting->exception + setting->count; each++) {
        int result =
            pcre2_match(each->pattern, (PCRE2_SPTR)name, strlen(name), 0, 0, settings->match, settings->context);
        if (result >= 0) {
            *value = each->value;
            return true;
        }
        if (result == PCRE2_ERROR_NOMEMORY)
            return fail_no_memory(error);
        if (result != PCRE2_ERROR_NOMATCH)
            return fail_as(error, ERROR_INVALID, "%s has a pattern that takes too long to match", setting->pattern_key);
    }
    return true;
}

bool adapter_settings_scaling(struct adapter_settings *settings, const char *name, struct adapter_scaling *scaling,
                              struct error *error)
{
    double rank, alpha;
    if (!look_up(settings, &settings->rank, name, &rank, error) ||
        !look_up(settings, &settings->alpha, name, &alpha, error))
        return false;
    scaling->rank = (int32_t)rank;
    scaling->scale = (float)(alpha / (settings->is_rank_stabilized ? sqrt(rank) : rank));
    return true;
}
