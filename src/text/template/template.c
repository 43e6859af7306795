#include "text/template/template.h"

#include <stdlib.h>

#include "base/json_input.h"
#include "text/template/interpreter.h"
#include "text/template/strings.h"
#include "text/utf8.h"

/* A rendering's bounds grow with its input, so that a small request cannot take what a large one needs. */
enum {
    MAX_SOURCE_BYTES = 1 << 20,
    BASE_BYTES = 64 << 20,
    MAX_BYTES = 1 << 30,
    BYTES_PER_INPUT_BYTE = 64,
    BASE_STEPS = 1 << 24,
    MAX_STEPS = 1 << 28,
    STEPS_PER_INPUT_BYTE = 64,
    INPUT_BYTES_PER_VALUE = 16,
};

struct chat_template {
    struct arena arena;
    struct program program;
};

struct compilation {
    struct str source;
    struct chat_template *template;
};

static void compile(struct run *run, void *context)
{
    struct compilation *job = context;
    if (job->source.length > MAX_SOURCE_BYTES)
        tpl_fail(run, "the template is larger than %d MiB", MAX_SOURCE_BYTES >> 20);
    job->template = tpl_alloc(run, 1, sizeof *job->template);
    tpl_parse(run, job->source, &job->template->program);
}

struct chat_template *template_compile(struct str source, struct error *error)
{
    struct run run = {.bytes_left = BASE_BYTES, .steps_left = MAX_STEPS, .line = 1, .error = error};
    struct compilation job = {.source = source};
    if (!tpl_guard(&run, compile, &job)) {
        arena_free(&run.arena);
        return NULL;
    }
    job.template->arena = run.arena;
    return job.template;
}

void template_free(struct chat_template *template)
{
    struct arena arena = template ? template->arena : (struct arena){0}; /* which holds the template itself */
    arena_free(&arena);
}

bool template_mentions_variable(const struct chat_template *template, const char *name)
{
    for (size_t i = 0; i < template->program.n_names; i++) {
        if (tpl_spells(template->program.names[i].text, name))
            return template->program.names[i].is_input;
    }
    return false;
}

bool template_mentions_literal(const struct chat_template *template, const char *text)
{
    for (size_t i = 0; i < template->program.n_literals; i++) {
        if (tpl_spells(template->program.literals[i], text))
            return true;
    }
    return false;
}

struct rendering {
    struct run *run;
    const struct program *program;
    const struct template_input *input;
    int64_t input_bytes;
    struct value text;
};

static int64_t allowance(int64_t input_bytes, int64_t base, int64_t rate, int64_t most)
{
    return MIN(base + input_bytes * rate, most);
}

int64_t template_render_bytes(size_t n_text_bytes, int64_t n_values)
{
    /* A member counts as its key and its value. */
    return allowance((int64_t)n_text_bytes + 2 * n_values * INPUT_BYTES_PER_VALUE, 0, BYTES_PER_INPUT_BYTE, MAX_BYTES);
}

static void count_input(struct rendering *job, size_t bytes)
{
    int64_t before = job->input_bytes, after = job->input_bytes += (int64_t)bytes;
    job->run->bytes_left += allowance(after, BASE_BYTES, BYTES_PER_INPUT_BYTE, MAX_BYTES) -
                            allowance(before, BASE_BYTES, BYTES_PER_INPUT_BYTE, MAX_BYTES);
    job->run->steps_left += allowance(after, BASE_STEPS, STEPS_PER_INPUT_BYTE, MAX_STEPS) -
                            allowance(before, BASE_STEPS, STEPS_PER_INPUT_BYTE, MAX_STEPS);
}

static struct value import_string(struct rendering *job, struct str text, bool untrusted)
{
    if (!utf8_is_valid(text))
        tpl_fail(job->run, "a variable is not valid UTF-8");
    count_input(job, text.length);
    return tpl_string(text, untrusted);
}

static struct value import_marked_string(struct rendering *job, struct str text)
{
    const char *end = text.data + text.length, *mark = memchr(text.data, TEMPLATE_TRUST_MARK, text.length);
    if (!mark)
        return import_string(job, text, true);
    struct value whole = tpl_literal("");
    for (bool untrusted = true; text.data <= end; untrusted = !untrusted) {
        mark = memchr(text.data, TEMPLATE_TRUST_MARK, (size_t)(end - text.data));
        text.length = (size_t)((mark ? mark : end) - text.data);
        tpl_append(job->run, &whole, import_string(job, text, untrusted));
        text.data += text.length + 1;
    }
    return whole;
}

static bool is_trusted_role(const struct rendering *job, const char *key, const json_t *member)
{
    if (!job->input->trusted_roles || strcmp(key, "role") != 0 || !json_is_string(member))
        return false;
    const char *const *role = job->input->trusted_roles;
    while (*role && !tpl_spells(json_to_str(member), *role))
        role++;
    return *role != NULL;
}

static struct value import(struct rendering *job, const json_t *json, bool untrusted);

static struct value import_container(struct rendering *job, const json_t *json, bool untrusted)
{
    size_t count = json_array_size(json) + 2 * json_object_size(json);
    count_input(job, count * INPUT_BYTES_PER_VALUE);
    struct value *items = tpl_alloc(job->run, count, sizeof *items), *end = items;
    tpl_enter(job->run);
    for (size_t i = 0; i < json_array_size(json); i++)
        *end++ = import(job, json_array_get(json, i), untrusted);
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)json, key, member)
    {
        *end++ = import_string(job, str_from(key), untrusted);
        *end++ = import(job, member, untrusted && !is_trusted_role(job, key, member));
    }
    tpl_leave(job->run);
    return tpl_sequence(json_is_array(json) ? VALUE_LIST : VALUE_DICT, items, count);
}

static struct value import(struct rendering *job, const json_t *json, bool untrusted)
{
    switch (json_typeof(json)) {
    case JSON_OBJECT:
    case JSON_ARRAY:
        return import_container(job, json, untrusted);
    case JSON_STRING:
        return untrusted && job->input->has_trust_marks ? import_marked_string(job, json_to_str(json))
                                                        : import_string(job, json_to_str(json), untrusted);
    case JSON_INTEGER:
        return tpl_int(json_integer_value(json));
    case JSON_REAL:
        return tpl_float(json_real_value(json));
    case JSON_NULL:
        return tpl_empty(VALUE_NONE);
    default:
        return tpl_bool(json_is_true(json));
    }
}

static struct value resolve(struct rendering *job, struct str name)
{
    const char *key = memcpy(tpl_alloc(job->run, name.length + 1, 1), name.data, name.length);
    const json_t *trusted = json_object_get(job->input->trusted, key);
    const json_t *json = trusted ? trusted : json_object_get(job->input->untrusted, key);
    if (json)
        return import(job, json, !trusted);
    if (tpl_find_builtin(tpl_functions, name))
        return (struct value){.kind = VALUE_FUNCTION, .function = {name, NULL}};
    return tpl_undefined(name);
}

static void render(struct run *run, void *context)
{
    struct rendering *job = context;
    const struct program *program = job->program;
    struct value *inputs = tpl_alloc(run, program->n_names, sizeof *inputs);
    for (size_t i = 0; i < program->n_names; i++) {
        if (program->names[i].is_input)
            inputs[i] = resolve(job, program->names[i].text);
    }
    job->text = tpl_interpret(run, program, inputs);
    /* The ranges outlive the run, but they count against its memory. */
    if (tpl_untrusted_ranges(job->text, NULL) > (size_t)run->bytes_left / sizeof(struct byte_range))
        tpl_fail(run, "the template takes too much memory");
}

static bool export(struct value text, struct template_output *output, struct error *error)
{
    if (buffer_reserve(&output->text, text.text.length))
        buffer_append(&output->text, text.text.data, text.text.length);
    output->shielded = calloc(tpl_untrusted_ranges(text, NULL) + 1, sizeof *output->shielded);
    if (output->text.failed || !output->shielded) {
        template_output_free(output);
        return fail_no_memory(error);
    }
    output->n_shielded = tpl_untrusted_ranges(text, output->shielded);
    return true;
}

bool template_render(const struct chat_template *template, const struct template_input *input,
                     struct template_output *output, struct error *error)
{
    struct run run = {.bytes_left = BASE_BYTES, .steps_left = BASE_STEPS, .line = 1, .now = input->now, .error = error};
    struct rendering job = {.run = &run, .program = &template->program, .input = input};
    *output = (struct template_output){0};
    bool ok = tpl_guard(&run, render, &job) && export(job.text, output, error);
    output->raised = run.raised;
    arena_free(&run.arena);
    return ok;
}

void template_output_free(struct template_output *output)
{
    buffer_free(&output->text);
    free(output->shielded);
    *output = (struct template_output){0};
}
