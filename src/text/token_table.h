/* Token spellings, as tokenizer.json writes them, by id and by spelling. A zeroed table is empty. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { TOKEN_TABLE_MAX_SIZE = 1 << 22 };

struct token_table {
    struct buffer spellings; /* end to end */
    struct buffer entries;   /* one for each id */
    int32_t *slots;          /* [n_slots]; an open-addressed table of id + 1 */
    size_t n_slots;
    int32_t size;  /* one more than the largest id */
    int32_t count; /* less than `size` where ids are skipped */
};

/* Refuses an empty or repeated spelling, and an id that is taken or out of range. */
bool token_table_add(struct token_table *table, struct str spelling, int64_t id, struct error *error);
void token_table_free(struct token_table *table);

/* -1 for a spelling that it lacks. */
int32_t token_table_find(const struct token_table *table, struct str spelling);
/* Empty for an id that it lacks. */
struct str token_table_spelling(const struct token_table *table, int32_t id);
