/* The "pre_tokenizer" of tokenizer.json: cuts a text into the words that BPE works on. */
#pragma once

#include "text/component.h"
#include "text/pattern.h"

enum split_behavior { SPLIT_REMOVED, SPLIT_ISOLATED, SPLIT_WITH_PREVIOUS, SPLIT_WITH_NEXT, SPLIT_CONTIGUOUS };

struct pretokenizer {
    /* A step of the file becomes up to three of these. */
    struct pretokenizer_step {
        enum { PRETOKENIZE_SPLIT, PRETOKENIZE_METASPACE, PRETOKENIZE_SPELL_BYTES } kind;
        struct pattern *pattern;
        enum split_behavior behavior;
        bool invert;
        struct metaspace metaspace;
    } steps[3 * COMPONENT_MAX_STEPS];
    int32_t count;
};

/* `pretokenizer` starts zeroed, borrows from `arena`, and is freed even after a failure. */
bool pretokenizer_load(struct pretokenizer *pretokenizer, const json_t *stage, struct arena *arena,
                       struct error *error);
void pretokenizer_free(struct pretokenizer *pretokenizer);

/* A text cut into words, none of them empty. One thread may reuse it from text to text. Starts zeroed. */
struct words {
    struct buffer text, ends; /* the words end to end, and the uint32_t offset at which each ends */
    struct buffer next_text, next_ends;
    struct pattern_scratch *scratch;
};

size_t words_count(const struct words *words);
struct str words_at(const struct words *words, size_t index);
void words_free(struct words *words);

/* Replaces `words` with those of valid UTF-8. `starts_input` says that nothing came before, not even an added token. */
bool pretokenizer_apply(const struct pretokenizer *pretokenizer, struct str text, bool starts_input,
                        struct words *words, struct error *error);
