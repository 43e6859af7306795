/* Loading reduces every kind of pre-tokenizer to three steps: split by a pattern, mark spaces, and spell bytes as
 * ByteLevel's characters. The text starts as one word. Each step is a pass that reads the words from one pair of
 * buffers and writes the next, so a word needs no allocation of its own and can be cut further but never rejoined.
 *
 *     text "Hi there"    ends 8       at the start
 *     text "Hi there"    ends 2, 8    after GPT-2's split
 *
 * A pretokenizer is read-only once loaded. `struct words` belongs to the calling thread. */
#include "text/pretokenize.h"

#include "text/utf8.h"

#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

static void add_step(struct pretokenizer *pretokenizer, struct pretokenizer_step step)
{
    pretokenizer->steps[pretokenizer->count++] = step;
}

static bool add_split(struct pretokenizer *pretokenizer, struct pattern *pattern, enum split_behavior behavior,
                      bool invert)
{
    add_step(pretokenizer, (struct pretokenizer_step){
                               .kind = PRETOKENIZE_SPLIT, .pattern = pattern, .behavior = behavior, .invert = invert});
    return pattern != NULL;
}

static bool load_split(struct pretokenizer *pretokenizer, const json_t *json, struct error *error)
{
    static const char *const behaviors[] = {
        [SPLIT_REMOVED] = "Removed",
        [SPLIT_ISOLATED] = "Isolated",
        [SPLIT_WITH_PREVIOUS] = "MergedWithPrevious",
        [SPLIT_WITH_NEXT] = "MergedWithNext",
        [SPLIT_CONTIGUOUS] = "Contiguous",
    };
    const json_t *literal = json_member(json_member(json, "pattern"), "String");
    const json_t *source = literal ? literal : json_member(json_member(json, "pattern"), "Regex");
    if (!json_is_string(source))
        return component_refuse(json, "pattern", error);
    for (size_t i = 0; i < COUNT_OF(behaviors); i++)
        if (component_says(json, "behavior", behaviors[i]))
            return add_split(pretokenizer, pattern_compile(json_to_str(source), literal != NULL, error), i,
                             component_flag(json, "invert", false));
    return component_refuse(json, "behavior", error);
}

static bool load_byte_level(struct pretokenizer *pretokenizer, const json_t *json, struct error *error)
{
    if (component_flag(json, "add_prefix_space", true))
        add_step(pretokenizer, (struct pretokenizer_step){.kind = PRETOKENIZE_METASPACE,
                                                          .metaspace = {str_from(" "), PREPEND_ALWAYS}});
    if (component_flag(json, "use_regex", true) &&
        !add_split(pretokenizer, pattern_compile(str_from(GPT2_WORDS), false, error), SPLIT_ISOLATED, false))
        return false;
    add_step(pretokenizer, (struct pretokenizer_step){.kind = PRETOKENIZE_SPELL_BYTES});
    return true;
}

static bool load_metaspace(struct pretokenizer *pretokenizer, const json_t *json, struct arena *arena,
                           struct error *error)
{
    struct pretokenizer_step step = {.kind = PRETOKENIZE_METASPACE};
    if (!metaspace_load(&step.metaspace, json, arena, error))
        return false;
    add_step(pretokenizer, step);
    return !component_flag(json, "split", true) ||
           add_split(pretokenizer, pattern_compile(step.metaspace.mark, true, error), SPLIT_WITH_NEXT, false);
}

static bool load_step(struct pretokenizer *pretokenizer, const json_t *json, struct arena *arena, struct error *error)
{
    if (component_says(json, "type", "Split"))
        return load_split(pretokenizer, json, error) || fail_within(error, "Split");
    if (component_says(json, "type", "ByteLevel"))
        return load_byte_level(pretokenizer, json, error);
    if (component_says(json, "type", "Metaspace"))
        return load_metaspace(pretokenizer, json, arena, error) || fail_within(error, "Metaspace");
    if (component_says(json, "type", "Digits"))
        return add_split(pretokenizer, pattern_compile(str_from("\\p{N}"), false, error),
                         component_flag(json, "individual_digits", false) ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS, false);
    return component_refuse(json, "type", error);
}

static double step_growth(const struct pretokenizer_step *step)
{
    if (step->kind == PRETOKENIZE_METASPACE)
        return 1 + (double)step->metaspace.mark.length;
    return step->kind == PRETOKENIZE_SPELL_BYTES ? 2 : 1;
}

bool pretokenizer_load(struct pretokenizer *pretokenizer, const json_t *stage, struct arena *arena, struct error *error)
{
    struct component component = {0};
    bool ok = component_flatten(stage, "pretokenizers", &component, error);
    for (int32_t i = 0; ok && i < component.count; i++)
        ok = load_step(pretokenizer, component.steps[i], arena, error);
    double growth = 1;
    for (int32_t i = 0; i < pretokenizer->count; i++)
        growth *= step_growth(&pretokenizer->steps[i]);
    return ok && component_check_growth(growth, error);
}

void pretokenizer_free(struct pretokenizer *pretokenizer)
{
    for (int32_t i = 0; i < pretokenizer->count; i++)
        pattern_free(pretokenizer->steps[i].pattern);
}

size_t words_count(const struct words *words)
{
    return words->ends.length / sizeof(uint32_t);
}

struct str words_at(const struct words *words, size_t index)
{
    const uint32_t *ends = (const uint32_t *)words->ends.data;
    return str_slice(buffer_str(&words->text), index > 0 ? ends[index - 1] : 0, ends[index]);
}

void words_free(struct words *words)
{
    buffer_free(&words->text);
    buffer_free(&words->ends);
    buffer_free(&words->next_text);
    buffer_free(&words->next_ends);
    pattern_scratch_free(words->scratch);
}

/* One step's pass over the words, from `text` into `next_text`. */
struct pass {
    const struct pretokenizer_step *step;
    struct words *words;
    size_t word_start; /* of the word being written */
    bool starts_input; /* the first word still does */
    bool after_match;
};

static void end_word(struct pass *pass)
{
    uint32_t end = pass->words->next_text.length;
    if (end > pass->word_start)
        buffer_append(&pass->words->next_ends, &end, sizeof end);
    pass->word_start = end;
}

/* Takes the next match, or the text before it. */
static void add_span(struct pass *pass, struct str span, bool is_match)
{
    if (span.length == 0)
        return;
    is_match = is_match != pass->step->invert;
    enum split_behavior behavior = pass->step->behavior;
    bool joins = (behavior == SPLIT_CONTIGUOUS && is_match == pass->after_match) ||
                 (behavior == SPLIT_WITH_PREVIOUS && is_match && !pass->after_match) ||
                 (behavior == SPLIT_WITH_NEXT && !is_match && pass->after_match);
    if (!joins)
        end_word(pass);
    if (behavior != SPLIT_REMOVED || !is_match)
        buffer_append(&pass->words->next_text, span.data, span.length);
    else if (pass->words->next_text.length == 0)
        pass->starts_input = false;
    pass->after_match = is_match;
}

static bool split_word(struct pass *pass, struct str word, struct error *error)
{
    struct words *words = pass->words;
    if (!words->scratch)
        words->scratch = pattern_scratch_create();
    if (!words->scratch)
        return fail_no_memory(error);
    struct pattern_match match;
    for (size_t at = 0; at < word.length; at = match.end) {
        if (!pattern_search(pass->step->pattern, words->scratch, word, at, &match, error))
            return false;
        add_span(pass, str_slice(word, at, match.start), false);
        add_span(pass, str_slice(word, match.start, match.end), true);
    }
    return true;
}

static void mark_spaces(const struct metaspace *metaspace, struct str word, bool starts_input, struct buffer *marked)
{
    struct str mark = metaspace->mark;
    bool has_mark = word.data[0] == ' ' || str_equal(str_slice(word, 0, MIN(mark.length, word.length)), mark);
    if (!has_mark && (metaspace->prepend == PREPEND_ALWAYS || (metaspace->prepend == PREPEND_FIRST && starts_input)))
        buffer_append(marked, mark.data, mark.length);
    replacement_apply(&(struct replacement){str_from(" "), mark}, word, marked);
}

static void spell_bytes(struct str word, struct buffer *spelt)
{
    size_t n_copied = 0;
    for (size_t at = 0; at < word.length; at++) {
        int32_t code_point = byte_level_code_point(word.data[at]);
        if (code_point >= 0x80) {
            buffer_append(spelt, word.data + n_copied, at - n_copied);
            utf8_append_code_point(spelt, code_point);
            n_copied = at + 1;
        }
    }
    buffer_append(spelt, word.data + n_copied, word.length - n_copied);
}

/* Makes what a pass wrote the current words. */
static bool end_pass(struct pass *pass, struct error *error)
{
    struct words *words = pass->words;
    if (words->next_text.failed || words->next_ends.failed)
        return fail_no_memory(error);
    if (words->next_text.length >= INT32_MAX)
        return fail_as(error, ERROR_INVALID, "the text is too long to tokenize");
    buffer_swap(&words->text, &words->next_text);
    buffer_swap(&words->ends, &words->next_ends);
    buffer_truncate(&words->next_text, 0);
    buffer_truncate(&words->next_ends, 0);
    pass->word_start = 0;
    return true;
}

bool pretokenizer_apply(const struct pretokenizer *pretokenizer, struct str text, bool starts_input,
                        struct words *words, struct error *error)
{
    struct pass pass = {.words = words, .starts_input = starts_input};
    buffer_append(&words->next_text, text.data, text.length);
    end_word(&pass);
    for (int32_t i = 0; i < pretokenizer->count; i++) {
        if (!end_pass(&pass, error))
            return false;
        pass.step = &pretokenizer->steps[i];
        for (size_t index = 0; index < words_count(words); index++) {
            struct str word = words_at(words, index);
            if (pass.step->kind == PRETOKENIZE_METASPACE)
                mark_spaces(&pass.step->metaspace, word, pass.starts_input && index == 0, &words->next_text);
            else if (pass.step->kind == PRETOKENIZE_SPELL_BYTES)
                spell_bytes(word, &words->next_text);
            else if (!split_word(&pass, word, error))
                return false;
            end_word(&pass);
        }
    }
    return end_pass(&pass, error);
}
