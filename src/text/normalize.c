#include "text/normalize.h"

#include <math.h>

static bool load_step(struct normalizer_step *step, const json_t *json, struct arena *arena, struct error *error)
{
    static const struct {
        const char *type;
        struct unicode_form form;
    } forms[] = {
        {"NFC", {.compose = true}},
        {"NFD", {.compose = false}},
        {"NFKC", {.compose = true, .compatible = true}},
        {"NFKD", {.compatible = true}},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (component_says(json, "type", forms[i].type)) {
            *step = (struct normalizer_step){.kind = NORMALIZE_FORM, .form = forms[i].form};
            return true;
        }
    }
    if (component_says(json, "type", "Prepend")) {
        step->kind = NORMALIZE_PREPEND;
        return component_text(json, "prepend", arena, &step->prefix, error);
    }
    if (component_says(json, "type", "Replace")) {
        step->kind = NORMALIZE_REPLACE;
        return replacement_load(&step->replacement, json, arena, error);
    }
    return component_refuse(json, "type", error);
}

/* In UTF-8 the worst cases of the forms are U+FDFA and U+1D160. */
static double step_growth(const struct normalizer_step *step)
{
    if (step->kind == NORMALIZE_FORM)
        return step->form.compatible ? 11 : 3;
    return step->kind == NORMALIZE_PREPEND ? 1 + (double)step->prefix.length : replacement_growth(&step->replacement);
}

bool normalizer_load(struct normalizer *normalizer, const json_t *stage, struct arena *arena, struct error *error)
{
    struct component component = {0};
    if (!component_flatten(stage, "normalizers", &component, error))
        return false;
    double growth = 1;
    for (; normalizer->count < component.count; normalizer->count++) {
        struct normalizer_step *step = &normalizer->steps[normalizer->count];
        if (!load_step(step, component.steps[normalizer->count], arena, error))
            return false;
        growth *= step_growth(step);
    }
    return component_check_growth(growth, error);
}

/* Under a form, each character of up to 4 bytes gives at least one part, and up to 4 parts make a new character. */
double normalizer_shrinkage(const struct normalizer *normalizer)
{
    double shrinkage = 1;
    for (const struct normalizer_step *step = normalizer->steps; step < normalizer->steps + normalizer->count; step++) {
        struct replacement replacement = step->replacement;
        if (step->kind == NORMALIZE_FORM)
            shrinkage *= 16;
        else if (step->kind == NORMALIZE_REPLACE && replacement.to.length == 0)
            return INFINITY;
        else if (step->kind == NORMALIZE_REPLACE)
            shrinkage *= MAX((double)replacement.from.length / (double)replacement.to.length, 1);
    }
    return shrinkage;
}

static void append_marks(struct buffer *marks, bool mark, size_t count)
{
    while (count-- > 0)
        buffer_append_byte(marks, mark);
}

static void replace_marks(const struct replacement *replacement, struct str text, const char *marks,
                          struct buffer *replaced)
{
    for (size_t at = 0; at < text.length;) {
        size_t found = str_search(text, at, replacement->from);
        buffer_append(replaced, marks + at, found - at);
        if (found < text.length)
            append_marks(replaced, memchr(marks + found, 1, replacement->from.length), replacement->to.length);
        at = found + replacement->from.length;
    }
}

static void apply_step(const struct normalizer_step *step, struct str text, const char *marks, struct buffer *new_text,
                       struct buffer *new_marks)
{
    switch (step->kind) {
    case NORMALIZE_FORM:
        unicode_form_apply(step->form, text, marks, new_text, new_marks);
        break;
    case NORMALIZE_PREPEND:
        buffer_append(new_text, step->prefix.data, step->prefix.length);
        buffer_append(new_text, text.data, text.length);
        if (marks) {
            append_marks(new_marks, false, step->prefix.length);
            buffer_append(new_marks, marks, text.length);
        }
        break;
    case NORMALIZE_REPLACE:
        replacement_apply(&step->replacement, text, new_text);
        if (marks)
            replace_marks(&step->replacement, text, marks, new_marks);
        break;
    }
}

bool normalizer_apply(const struct normalizer *normalizer, struct buffer *text, struct buffer *marks)
{
    for (int32_t i = 0; i < normalizer->count && text->length > 0 && !text->failed && !marks->failed; i++) {
        struct buffer new_text = {0}, new_marks = {0};
        apply_step(&normalizer->steps[i], buffer_str(text), marks->length > 0 ? marks->data : NULL, &new_text,
                   &new_marks);
        buffer_free(text);
        buffer_free(marks);
        *text = new_text;
        *marks = new_marks;
    }
    return !text->failed && !marks->failed;
}
