/* Loading reduces every kind of pre-tokenizer to three steps: split by a pattern, mark spaces, and spell bytes as
 * ByteLevel's characters. The text starts as one word. A step hands each word that it makes to the next step before it
 * makes another, so a word can be cut further but never rejoined, and the caller can stop after any word.
 *
 *     "Hi there" -> split -> "Hi"     -> spell -> "Hi"     -> the caller
 *                         -> " there" -> spell -> "Ġthere" -> the caller
 *
 * A pretokenizer is read-only once loaded. `struct words` belongs to the calling thread. */
#include "text/pretokenize.h"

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

bool pretokenizer_can_remove(const struct pretokenizer *pretokenizer)
{
    for (int32_t i = 0; i < pretokenizer->count; i++)
        if (pretokenizer->steps[i].kind == PRETOKENIZE_SPLIT && pretokenizer->steps[i].behavior == SPLIT_REMOVED)
            return true;
    return false;
}

bool pretokenizer_ends_in_bytes(const struct pretokenizer *pretokenizer)
{
    return pretokenizer->count > 0 && pretokenizer->steps[pretokenizer->count - 1].kind == PRETOKENIZE_SPELL_BYTES;
}

void words_free(struct words *words)
{
    for (size_t i = 0; i < COUNT_OF(words->rewritten); i++)
        buffer_free(&words->rewritten[i]);
    pattern_scratch_free(words->scratch);
}

static bool run_step(struct words *words, int32_t index, struct str word, bool starts_input, struct error *error);

/* One step's cutting of one word. */
struct cut {
    struct words *words;
    int32_t index; /* of the step */
    struct str word;
    size_t start, end; /* of the piece that is not yet handed on */
    bool starts_input, after_match;
};

static bool hand_on(struct cut *cut, struct error *error)
{
    size_t start = cut->start;
    cut->start = cut->end;
    return start == cut->end || run_step(cut->words, cut->index + 1, str_slice(cut->word, start, cut->end),
                                         cut->starts_input && start == 0, error);
}

/* Takes the next match, or the text before it. */
static bool add_span(struct cut *cut, size_t end, bool is_match, struct error *error)
{
    if (end == cut->end)
        return true;
    const struct pretokenizer_step *step = &cut->words->pretokenizer->steps[cut->index];
    is_match = is_match != step->invert;
    bool joins = (step->behavior == SPLIT_CONTIGUOUS && is_match == cut->after_match) ||
                 (step->behavior == SPLIT_WITH_PREVIOUS && is_match && !cut->after_match) ||
                 (step->behavior == SPLIT_WITH_NEXT && !is_match && cut->after_match);
    if (!joins && !hand_on(cut, error))
        return false;
    cut->end = end;
    if (step->behavior == SPLIT_REMOVED && is_match)
        cut->start = end;
    cut->after_match = is_match;
    return true;
}

static bool split_word(struct cut cut, struct error *error)
{
    struct words *words = cut.words;
    if (!words->scratch)
        words->scratch = pattern_scratch_create();
    if (!words->scratch)
        return fail_no_memory(error);
    const struct pattern *pattern = words->pretokenizer->steps[cut.index].pattern;
    while (cut.end < cut.word.length) {
        struct pattern_match match;
        if (!pattern_search(pattern, words->scratch, cut.word, cut.end, &match, error) ||
            !add_span(&cut, match.start, false, error) || !add_span(&cut, match.end, true, error))
            return false;
    }
    return hand_on(&cut, error);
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
    if (!buffer_reserve(spelt, 2 * word.length))
        return;
    char *end = spelt->data + spelt->length;
    for (size_t at = 0; at < word.length; at++) {
        int32_t code_point = byte_level_code_point(word.data[at]);
        if (code_point >= 0x80) {
            *end++ = (char)(0xc0 | code_point >> 6);
            code_point = 0x80 | (code_point & 0x3f);
        }
        *end++ = (char)code_point;
    }
    *end = '\0';
    spelt->length = (size_t)(end - spelt->data);
}

/* The number of steps bounds this recursion. */
static bool run_step(struct words *words, int32_t index, struct str word, bool starts_input, struct error *error)
{
    if (index == words->pretokenizer->count)
        return words->visit(words->context, word, error);
    const struct pretokenizer_step *step = &words->pretokenizer->steps[index];
    if (step->kind == PRETOKENIZE_SPLIT)
        return split_word((struct cut){.words = words, .index = index, .word = word, .starts_input = starts_input},
                          error);
    struct buffer *rewritten = &words->rewritten[index];
    buffer_truncate(rewritten, 0);
    if (step->kind == PRETOKENIZE_METASPACE)
        mark_spaces(&step->metaspace, word, starts_input, rewritten);
    else
        spell_bytes(word, rewritten);
    if (rewritten->failed)
        return fail_no_memory(error);
    return run_step(words, index + 1, buffer_str(rewritten), starts_input, error);
}

bool words_visit(struct words *words, struct str text, bool starts_input, struct error *error)
{
    return text.length == 0 || run_step(words, 0, text, starts_input, error);
}
