#include "server/fields/fields.h"

#include <ctype.h>
#include <float.h>
#include <limits.h>
#include <stdio.h>

#include "base/log.h"
#include "server/chat/prompt.h"
#include "server/fields/bounds.h"
#include "server/fields/readers.h"

enum {
    LISTING_CHOICES = SCOPE_COMPLETIONS | SCOPE_CHAT,
    CONVERSING = SCOPE_CHAT | SCOPE_RESPONSES,
    TEMPLATING = CONVERSING | SCOPE_TOKENIZE,
    GENERATING = SCOPE_COMPLETIONS | CONVERSING,
    EVERY_SCOPE = GENERATING | SCOPE_TOKENIZE | SCOPE_DETOKENIZE,
    MAX_LISTED_KEY_BYTES = 64,
    MAX_LIST_BYTES = 1024,
};

#define AT(member) .offset = offsetof(struct fields, member)
#define KNOB(member) AT(sampling.knobs.member)

/* Rows are read in order, so one may depend on those above it. Those that allocate in proportion to the body come
 * last, when everything else is known to be valid. */
static const struct field table[] = {
    {"model", EVERY_SCOPE, .read = read_model},
    {"user", GENERATING, .read = NULL},
    {"store", CONVERSING, .read = read_switch},
    {"metadata", CONVERSING, .read = read_map},
    {"include", SCOPE_RESPONSES, .read = NULL},

    {"n", LISTING_CHOICES, read_integer, AT(sampling.n), .min = 1, .max = MAX_CHOICES_PER_PROMPT, .neutral = 1},
    {"n", SCOPE_RESPONSES, read_integer, AT(sampling.n), .min = 1, .max = 1, .neutral = 1},
    {"max_tokens", SCOPE_COMPLETIONS, read_integer, AT(sampling.max_tokens), .max = DBL_MAX, .neutral = 16},
    {"max_tokens", SCOPE_CHAT, read_integer, AT(sampling.max_tokens), .max = DBL_MAX, .neutral = INT32_MAX,
     .alias = "max_completion_tokens"},
    {"max_tokens", SCOPE_RESPONSES, read_integer, AT(sampling.max_tokens), .max = DBL_MAX, .neutral = INT32_MAX,
     .alias = "max_output_tokens"},
    {"min_tokens", GENERATING, read_min_tokens, AT(sampling.min_tokens), .max = DBL_MAX},
    {"ignore_eos", GENERATING, read_boolean, AT(sampling.ignore_eos)},
    {"seed", GENERATING, read_seed, AT(sampling.seed)},

    {"temperature", GENERATING, read_temperature, KNOB(temperature), .max = FLT_MAX, .neutral = 1},
    {"top_k", GENERATING, read_top_k, KNOB(top_k), .min = -1, .max = DBL_MAX},
    {"top_p", GENERATING, read_real, KNOB(top_p), .max = 1, .neutral = 1},
    {"min_p", GENERATING, read_real, KNOB(min_p), .max = 1},
    {"repetition_penalty", GENERATING, read_real, KNOB(repetition_penalty), .min = FLT_MIN, .max = FLT_MAX,
     .neutral = 1, .alias = "repeat_penalty"},
    {"frequency_penalty", GENERATING, read_real, KNOB(frequency_penalty), .min = -2, .max = 2},
    {"presence_penalty", GENERATING, read_real, KNOB(presence_penalty), .min = -2, .max = 2},
    {"cfg_scale", GENERATING, read_real, KNOB(cfg_scale), .min = 1, .max = FLT_MAX, .neutral = 1,
     .alias = "guidance_scale"},

    {"logprobs", SCOPE_COMPLETIONS, read_logprob_count, AT(sampling.logprobs), .neutral = -1},
    {"logprobs", SCOPE_CHAT, read_boolean, AT(wants_logprobs)},
    {"top_logprobs", SCOPE_CHAT, read_top_logprobs, AT(sampling.logprobs)},
    {"prompt_logprobs", LISTING_CHOICES, read_logprob_count, AT(prompt_logprobs), .neutral = -1},
    {"logprobs_mode", LISTING_CHOICES, read_logprobs_mode, AT(sampling.processed_logprobs)},
    {"echo", SCOPE_COMPLETIONS, read_boolean, AT(echo)},
    {"return_token_ids", LISTING_CHOICES, read_boolean, AT(return_token_ids)},
    {"return_tokens_as_token_ids", LISTING_CHOICES, read_boolean, AT(return_tokens_as_token_ids)},
    {"include_stop_str_in_output", GENERATING, read_boolean, AT(sampling.include_stop_str_in_output)},
    {"skip_special_tokens", GENERATING, read_boolean, AT(sampling.skip_special_tokens), .neutral = true},
    {"add_special_tokens", GENERATING | SCOPE_TOKENIZE, read_boolean, AT(add_special_tokens), .neutral = true},

    {"stream", GENERATING, read_boolean, AT(stream)},
    {"stream_options", GENERATING, .read = read_object},
    {"stream_options.include_usage", LISTING_CHOICES, read_boolean, AT(include_usage)},
    {"stream_options.continuous_usage_stats", LISTING_CHOICES, read_boolean, AT(continuous_usage_stats)},

    /* Fields of OpenAI, vLLM, SGLang, llama.cpp and transformers that would change the output. */
    {"best_of", LISTING_CHOICES, .read = read_best_of},
    {"suffix", SCOPE_COMPLETIONS, read_unimplemented, .neutral_json = "\"\""},
    {"guided_grammar", GENERATING, .read = read_unimplemented, .alias = "ebnf"},
    {"guided_whitespace_pattern", GENERATING, .read = read_unimplemented},
    {"structured_outputs", GENERATING, .read = read_object},
    {"structured_outputs.grammar", GENERATING, .read = read_unimplemented},
    {"structured_outputs.structural_tag", GENERATING, .read = read_unimplemented},
    {"structured_outputs.whitespace_pattern", GENERATING, .read = read_unimplemented},
    {"structured_outputs.disable_any_whitespace", GENERATING, read_unimplemented, .neutral_json = "false"},
    {"structured_outputs.disable_additional_properties", GENERATING, read_unimplemented, .neutral_json = "false"},
    {"grammar", GENERATING, read_unimplemented, .neutral_json = "\"\""},
    {"structural_tag", GENERATING, .read = read_unimplemented},
    {"stop_regex", GENERATING, read_unimplemented, .neutral_json = "[]"},
    {"use_beam_search", GENERATING, read_unimplemented, .neutral_json = "false"},
    {"num_beams", GENERATING, read_unimplemented, .neutral_json = "1"},
    {"length_penalty", GENERATING, read_unimplemented, .neutral_json = "1"},
    {"no_repeat_ngram_size", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"typical_p", GENERATING, read_unimplemented, .neutral_json = "1"},
    {"top_a", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"mirostat", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"dynatemp_range", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"dry_multiplier", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"xtc_probability", GENERATING, read_unimplemented, .neutral_json = "0"},
    {"truncate_prompt_tokens", GENERATING, .read = read_unimplemented},
    {"prompt_embeds", SCOPE_COMPLETIONS, .read = read_unimplemented},
    {"lora_path", GENERATING, .read = read_unimplemented},
    {"negative_messages", SCOPE_COMPLETIONS, .read = read_unimplemented},
    {"echo", SCOPE_CHAT, read_unimplemented, .neutral_json = "false"},
    {"functions", SCOPE_CHAT, read_unimplemented, .neutral_json = "[]"},
    {"function_call", SCOPE_CHAT, read_unimplemented, .neutral_json = "\"none\""},
    {"modalities", SCOPE_CHAT, read_unimplemented, .neutral_json = "[\"text\"]"},
    {"audio", SCOPE_CHAT, .read = read_unimplemented},
    {"web_search_options", SCOPE_CHAT, .read = read_unimplemented},
    {"chat_template", TEMPLATING, .read = read_unimplemented},
    {"documents", TEMPLATING, .read = read_unimplemented},
    {"previous_response_id", SCOPE_RESPONSES, .read = read_stored_state},
    {"conversation", SCOPE_RESPONSES, .read = read_stored_state},
    {"prompt", SCOPE_RESPONSES, .read = read_stored_state},
    {"background", SCOPE_RESPONSES, read_unimplemented, .neutral_json = "false"},
    {"top_logprobs", SCOPE_RESPONSES, read_unimplemented, .neutral_json = "0"},

    {"cache_salt", GENERATING, read_string, AT(sampling.cache_salt), .max = MAX_CACHE_SALT_BYTES},
    {"stop", GENERATING, .read = read_stops},
    {"stop_token_ids", GENERATING, read_token_ids, AT(sampling.stop_tokens), .max = MAX_STOP_TOKENS},
    {"allowed_token_ids", GENERATING, read_token_ids, AT(sampling.allowed_tokens), .min = 1, .max = MAX_BODY_VALUES},
    {"logit_bias", GENERATING, read_logit_bias, .min = -100, .max = 100, .alias = "logits_bias"},
    {"prompt", SCOPE_COMPLETIONS, .read = read_prompts},
    {"negative_prompt", GENERATING, read_negative_prompt, AT(sampling.negative_prompt)},
    {"bad_words", GENERATING, .read = read_bad_words},
    {"logits_processors", GENERATING, .read = read_processors},
    {"response_format", GENERATING, .read = read_response_format},
    {"structured_outputs.json", GENERATING, .read = read_schema_constraint},
    {"structured_outputs.json_object", GENERATING, .read = read_object_constraint},
    {"structured_outputs.regex", GENERATING, .read = read_regex_constraint},
    {"structured_outputs.choice", GENERATING, .read = read_choice_constraint},
    {"guided_json", GENERATING, .read = read_schema_constraint, .alias = "json_schema"},
    {"guided_regex", GENERATING, .read = read_regex_constraint, .alias = "regex"},
    {"guided_choice", GENERATING, .read = read_choice_constraint},
    {"text", SCOPE_RESPONSES, .read = read_object},
    {"text.format", SCOPE_RESPONSES, .read = read_text_format},

    {"tools", SCOPE_CHAT | SCOPE_TOKENIZE, .read = read_tools},
    {"tools", SCOPE_RESPONSES, .read = read_flat_tools},
    {"tool_choice", TEMPLATING, .read = read_tool_choice},
    {"parallel_tool_calls", TEMPLATING, .read = read_switch},
    {"chat_template_kwargs", TEMPLATING, .read = read_template_variables},
    {"reasoning_effort", SCOPE_CHAT | SCOPE_TOKENIZE, .read = read_reasoning_effort},
    {"reasoning", SCOPE_RESPONSES, .read = read_object},
    {"reasoning.effort", SCOPE_RESPONSES, .read = read_reasoning_effort},
    {"add_generation_prompt", TEMPLATING, .read = read_switch},
    {"continue_final_message", TEMPLATING, .read = read_switch},
    {"messages", SCOPE_CHAT, .read = read_messages},
    {"instructions", SCOPE_RESPONSES, .read = read_text},
    {"input", SCOPE_RESPONSES, .read = read_input},
    {"negative_messages", CONVERSING, read_negative_messages, AT(sampling.negative_prompt)},

    {"mode", SCOPE_PAUSE, read_unimplemented, .neutral_json = "\"wait\""},
    {"update_info", SCOPE_UPDATE_WEIGHTS, .read = read_unimplemented}, /* vLLM's transfers over NCCL */
    {"weight_dir", SCOPE_UPDATE_WEIGHTS, read_string, AT(weight_dir), .max = PATH_MAX - 1},

    {"prompt", SCOPE_TOKENIZE, read_text_to_tokenize, AT(tokens)},
    {"messages", SCOPE_TOKENIZE, read_messages_to_tokenize, AT(tokens)},
    {"tokens", SCOPE_DETOKENIZE, read_tokens_to_detokenize, AT(tokens), .max = MAX_BODY_VALUES},
};

static const json_t *look_up(const json_t *body, const char *name)
{
    const char *dot = strchr(name, '.');
    if (!dot)
        return json_member(body, name);
    char parent[64];
    snprintf(parent, sizeof parent, "%.*s", (int)(dot - name), name);
    return json_member(json_member(body, parent), dot + 1);
}

static bool read_field(struct field_reading reading, const struct field *field)
{
    const json_t *body = reading.body;
    reading.field = field;
    reading.name = field->name;
    reading.value = look_up(body, field->name);
    reading.target = (char *)reading.fields + field->offset;

    const json_t *aliased = field->alias ? look_up(body, field->alias) : NULL;
    if (aliased && reading.value && !json_equal(aliased, reading.value))
        return fail_field(&reading, "and '%s' are the same field, and their values differ", field->alias);
    if (aliased && !reading.value) {
        reading.name = field->alias;
        reading.value = aliased;
    }
    if (!reading.value)
        reading.value = json_member(reading.context->defaults, field->name);
    return !field->read || field->read(&reading);
}

bool fields_read(const struct field_context *context, enum field_scope scope, const json_t *body, struct arena *arena,
                 struct fields *fields, struct error *error)
{
    if (!json_is_object(body))
        return fail_as(error, ERROR_INVALID, "the request body must be a JSON object");
    *fields = (struct fields){.sampling.logprobs = -1, .prompt_logprobs = -1};
    struct field_draft draft = {0};
    struct field_reading reading = {
        .context = context, .body = body, .fields = fields, .draft = &draft, .arena = arena, .error = error};
    bool valid = true;
    for (size_t i = 0; valid && i < COUNT_OF(table); i++)
        valid = !(table[i].scopes & scope) || read_field(reading, &table[i]);
    arena_free(&draft.arena);
    fields->sampling.prompt_logprobs = MAX(fields->prompt_logprobs, fields->echo ? fields->sampling.logprobs : -1);
    return valid;
}

int64_t fields_read_bytes(enum field_scope scope, struct str body)
{
    enum { N_PARSES = 3 }; /* the body, and a schema and tools' arguments that it holds as strings */
    int64_t n_values = json_input_most_values(body);
    int64_t parsing = json_input_parse_bytes(body.length, MIN(n_values, (int64_t)N_PARSES * MAX_BODY_VALUES));
    int64_t rendering = scope & TEMPLATING ? template_render_bytes(body.length, n_values) : 0;
    int64_t tokenizing = TOKENIZER_BYTES_PER_BYTE * (int64_t)body.length;
    return parsing + MAX(rendering, tokenizing); /* a rendering is over before its text is tokenized */
}

static void release_json(void *value)
{
    json_decref(value);
}

json_t *field_keep(const struct field_reading *reading, json_t *value)
{
    if (value && arena_adopt(&reading->draft->arena, value, release_json))
        return value;
    fail_no_memory(reading->error);
    return NULL;
}

bool field_blame(const struct field_reading *reading)
{
    struct error *error = reading->error;
    snprintf(error->param, sizeof error->param, "%.*s", (int)strcspn(reading->name, "."), reading->name);
    return fail_within(error, "'%s'", reading->name);
}

static const struct field *find_field(enum field_scope scope, const char *name)
{
    for (const struct field *field = table; field < table + COUNT_OF(table); field++)
        if ((field->scopes & scope) &&
            (strcmp(field->name, name) == 0 || (field->alias && strcmp(field->alias, name) == 0)))
            return field;
    return NULL;
}

static void list_name(struct buffer *names, const char *name)
{
    if (names->length > 0)
        buffer_append_text(names, ", ");
    if (!*name)
        buffer_append_text(names, "\"\"");
    for (; *name; name++) {
        unsigned char byte = (unsigned char)*name;
        buffer_printf(names, isalnum(byte) || strchr("_-.", byte) ? "%c" : "%%%02X", byte);
    }
}

/* `prefix` is empty, or an object's name and a dot. Returns false once the list is full. */
static bool list_unknown(enum field_scope scope, const char *prefix, const json_t *object, struct buffer *names)
{
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value)
    {
        char name[MAX_LISTED_KEY_BYTES + 1];
        snprintf(name, sizeof name, "%s%s", prefix, key);
        if (json_is_null(value) || (find_field(scope, name) && !strchr(key, '.')))
            continue;
        bool full = names->length >= MAX_LIST_BYTES;
        list_name(names, full ? "..." : name);
        if (full)
            return false;
    }
    return true;
}

void fields_list_unknown(enum field_scope scope, const json_t *body, struct buffer *names)
{
    bool has_room = list_unknown(scope, "", body, names);
    for (size_t i = 0; has_room && i < COUNT_OF(table); i++) {
        if (!(table[i].scopes & scope) || table[i].read != read_object)
            continue;
        char prefix[MAX_LISTED_KEY_BYTES];
        snprintf(prefix, sizeof prefix, "%s.", table[i].name);
        has_room = list_unknown(scope, prefix, json_member(body, table[i].name), names);
    }
}

static bool copy_defaults(const json_t *config, json_t *defaults)
{
    static const struct {
        const char *key, *field;
    } copied[] = {
        {"temperature", "temperature"},
        {"top_k", "top_k"},
        {"top_p", "top_p"},
        {"min_p", "min_p"},
        {"repetition_penalty", "repetition_penalty"},
        {"max_new_tokens", "max_tokens"},
    };
    for (size_t i = 0; i < COUNT_OF(copied); i++) {
        json_t *value = json_member(config, copied[i].key);
        if (value && json_object_set(defaults, copied[i].field, value))
            return false;
    }
    return !json_is_false(json_member(config, "do_sample")) ||
           !json_object_set_new(defaults, "temperature", json_integer(0));
}

/* So that a bad default stops the server, and is never blamed on a request. */
static bool check_defaults(const struct field_context *context, struct error *error)
{
    struct fields unused = {0};
    struct field_reading reading = {.context = context, .fields = &unused, .error = error};
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (json_member(context->defaults, table[i].name) && !read_field(reading, &table[i]))
            return fail_within(error, "generation_config.json");
    return true;
}

bool fields_load_defaults(struct field_context *context, const char *folder, struct error *error)
{
    json_t *config = json_input_load(folder, "generation_config.json", error);
    if (!config && error->kind != ERROR_NOT_FOUND)
        return false;
    if (!config)
        log_warning("the model has no generation_config.json, so the sampling defaults stay neutral");
    context->defaults = json_object();
    bool copied = context->defaults && copy_defaults(config, context->defaults);
    json_decref(config);
    return copied ? check_defaults(context, error) : fail_no_memory(error);
}

bool fields_check_model(const struct field_context *context, struct str name, struct error *error)
{
    if (str_equal(name, str_from(context->model_name)))
        return true;
    error_fill(error, ERROR_NOT_FOUND, "model", "the model '%.*s' does not exist; this server has '%s'",
               (int)MIN(name.length, 200), name.data, context->model_name);
    return false;
}
