/* The "pre_tokenizer" of tokenizer.json: cuts a text into the words that BPE works on. */
#pragma once

#include "text/component.h"
#include "text/pattern.h"

enum split_behavior { SPLIT_REMOVED, SPLIT_ISOLATED, SPLIT_WITH_PREVIOUS, SPLIT_WITH_NEXT, SPLIT_CONTIGUOUS };

enum { PRETOKENIZER_MAX_STEPS = 3 * COMPONENT_MAX_STEPS }; /* a step of the file becomes up to three */

struct pretokenizer {
    struct pretokenizer_step {
        enum { PRETOKENIZE_SPLIT, PRETOKENIZE_METASPACE, PRETOKENIZE_SPELL_BYTES } kind;
        struct pattern *pattern;
        enum split_behavior behavior;
        bool invert;
        struct metaspace metaspace;
    } steps[PRETOKENIZER_MAX_STEPS];
    int32_t count;
};

/* `pretokenizer` starts zeroed, borrows from `arena`, and is freed even after a failure. */
bool pretokenizer_load(struct pretokenizer *pretokenizer, const json_t *stage, struct arena *arena,
                       struct error *error);
void pretokenizer_free(struct pretokenizer *pretokenizer);

/* Whether some of a text may be in no word. */
bool pretokenizer_can_remove(const struct pretokenizer *pretokenizer);
/* Whether words hold only ByteLevel's characters. */
bool pretokenizer_ends_in_bytes(const struct pretokenizer *pretokenizer);

/* Where words go. One thread may reuse it from text to text. Starts zeroed but for the first three members. */
struct words {
    const struct pretokenizer *pretokenizer;
    bool (*visit)(void *context, struct str word, struct error *error); /* a word is not empty, and lasts one visit */
    void *context;
    struct buffer rewritten[PRETOKENIZER_MAX_STEPS]; /* the word that each step last made */
    struct pattern_scratch *scratch;
};

void words_free(struct words *words);

/* Visits each word of valid UTF-8 in order, until a visit fails. `starts_input` says that nothing came before, not even
 * an added token. */
bool words_visit(struct words *words, struct str text, bool starts_input, struct error *error);
