/* Token spellings, as tokenizer.json writes them, by id and by spelling. A zeroed vocabulary is empty. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { VOCABULARY_MAX_SIZE = 1 << 22 };

struct vocabulary {
    struct buffer spellings; /* end to end */
    struct buffer entries;   /* one for each id */
    int32_t *slots;          /* [n_slots]; an open-addressed table of id + 1 */
    size_t n_slots;
    int32_t size;  /* one more than the largest id */
    int32_t count; /* less than `size` where ids are skipped */
};

/* Refuses an empty or repeated spelling, and an id that is taken or out of range. */
bool vocabulary_add(struct vocabulary *vocabulary, struct str spelling, int64_t id, struct error *error);
void vocabulary_free(struct vocabulary *vocabulary);

/* -1 for a spelling that it lacks. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, struct str spelling);
/* Empty for an id that it lacks. */
struct str vocabulary_spelling(const struct vocabulary *vocabulary, int32_t id);
