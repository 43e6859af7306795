/* What the stages of tokenizer.json share: each is null, one step with a "type", or a Sequence of steps. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/json_input.h"

enum { COMPONENT_MAX_STEPS = 16, COMPONENT_MAX_GROWTH = 256 };

/* The arguments of "%.*s" that quote a token in a message. */
#define QUOTED(text) (int)MIN((text).length, 80), (text).data

struct component {
    const json_t *steps[COMPONENT_MAX_STEPS]; /* borrowed */
    int32_t count;
};

/* Appends the steps of `stage`, which may be NULL. A Sequence lists its own under `list_key`. */
bool component_flatten(const json_t *stage, const char *list_key, struct component *component, struct error *error);

/* Whether a member is the given string. */
bool component_says(const json_t *step, const char *key, const char *value);
bool component_flag(const json_t *step, const char *key, bool if_absent);
/* Copies a string member, which must be there. */
bool component_text(const json_t *step, const char *key, struct arena *arena, struct str *text, struct error *error);
/* Always false: says that the value of a member is not supported. */
bool component_refuse(const json_t *step, const char *key, struct error *error);
/* `growth` is how many times as long a stage can make a text. Steps multiply, so a few could fill any memory. */
bool component_check_growth(double growth, struct error *error);

/* The Replace step, which normalizers and decoders both have. */
struct replacement {
    struct str from, to;
};

bool replacement_load(struct replacement *replacement, const json_t *step, struct arena *arena, struct error *error);
void replacement_apply(const struct replacement *replacement, struct str text, struct buffer *replaced);
double replacement_growth(const struct replacement *replacement);

/* The settings of a Metaspace step, which pre-tokenizers and decoders both have. */
struct metaspace {
    struct str mark; /* stands for a space */
    enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } prepend;
};

bool metaspace_load(struct metaspace *metaspace, const json_t *step, struct arena *arena, struct error *error);

/* The bytes that are not visible: 0x00 to 0x20, 0x7f to 0xa0, and 0xad. These are where each group moves to. */
enum { LOW_GROUP = 0x100, MIDDLE_GROUP = 0x121, SOFT_HYPHEN = 0x143 };

/* ByteLevel steps spell each byte as a visible character: itself if it is one, or else the next from U+0100 on. */
static inline int32_t byte_level_code_point(uint8_t byte)
{
    if (byte <= 0x20)
        return LOW_GROUP + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return MIDDLE_GROUP + byte - 0x7f;
    return byte == 0xad ? SOFT_HYPHEN : byte;
}

/* -1 for a character that stands for no byte. */
int32_t byte_level_byte(int32_t code_point);

static inline struct str str_slice(struct str text, size_t start, size_t end)
{
    return (struct str){text.data + start, end - start};
}

/* The offset of the first `wanted` from `start` on, or the length of the text if there is none. */
static inline size_t str_search(struct str text, size_t start, struct str wanted)
{
    const char *found = memmem(text.data + start, text.length - start, wanted.data, wanted.length);
    return found ? (size_t)(found - text.data) : text.length;
}

/* For stages that write into one buffer what they read from another. */
static inline void buffer_swap(struct buffer *a, struct buffer *b)
{
    struct buffer was_a = *a;
    *a = *b;
    *b = was_a;
}
