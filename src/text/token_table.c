#include "text/token_table.h"

#include <stdlib.h>
#include <xxhash.h>

#include "text/component.h"

struct entry {
    uint32_t start, length;
};

struct str token_table_spelling(const struct token_table *table, int32_t id)
{
    if (id < 0 || id >= table->size)
        return (struct str){"", 0};
    struct entry entry = ((const struct entry *)table->entries.data)[id];
    return (struct str){table->spellings.data + entry.start, entry.length};
}

/* The slot that holds the spelling, or the empty one where it belongs. */
static int32_t *find_slot(const struct token_table *table, struct str spelling)
{
    for (size_t probe = XXH3_64bits(spelling.data, spelling.length);; probe++) {
        int32_t *slot = &table->slots[probe & (table->n_slots - 1)];
        if (*slot == 0 || str_equal(token_table_spelling(table, *slot - 1), spelling))
            return slot;
    }
}

int32_t token_table_find(const struct token_table *table, struct str spelling)
{
    return table->slots ? *find_slot(table, spelling) - 1 : -1;
}

static bool grow_slots(struct token_table *table)
{
    size_t n_slots = MAX(table->n_slots * 2, 1024);
    int32_t *slots = calloc(n_slots, sizeof *slots);
    if (!slots)
        return false;
    free(table->slots);
    table->slots = slots;
    table->n_slots = n_slots;
    for (int32_t id = 0; id < table->size; id++) {
        struct str spelling = token_table_spelling(table, id);
        if (spelling.length > 0)
            *find_slot(table, spelling) = id + 1;
    }
    return true;
}

bool token_table_add(struct token_table *table, struct str spelling, int64_t id, struct error *error)
{
    if (id < 0 || id >= TOKEN_TABLE_MAX_SIZE)
        return fail_as(error, ERROR_INVALID, "the id of \"%.*s\" must be from 0 to %d", QUOTED(spelling),
                       TOKEN_TABLE_MAX_SIZE - 1);
    if (spelling.length == 0)
        return fail_as(error, ERROR_INVALID, "token %d is empty", (int)id);
    if (token_table_spelling(table, id).length > 0)
        return fail_as(error, ERROR_INVALID, "two tokens have the id %d", (int)id);
    if (table->spellings.length + spelling.length > INT32_MAX)
        return fail_as(error, ERROR_INVALID, "the tokens take more than 2 GiB");
    if ((size_t)table->count * 2 >= table->n_slots && !grow_slots(table))
        return fail_no_memory(error);
    int32_t *slot = find_slot(table, spelling);
    if (*slot != 0)
        return fail_as(error, ERROR_INVALID, "\"%.*s\" is listed twice", QUOTED(spelling));

    struct entry entry = {table->spellings.length, spelling.length};
    buffer_append(&table->spellings, spelling.data, spelling.length);
    for (int64_t unused = table->size; unused <= id; unused++)
        buffer_append(&table->entries, &(struct entry){0}, sizeof entry);
    if (table->spellings.failed || table->entries.failed)
        return fail_no_memory(error);
    ((struct entry *)table->entries.data)[id] = entry;
    *slot = id + 1;
    table->size = MAX(table->size, id + 1);
    table->count++;
    return true;
}

void token_table_free(struct token_table *table)
{
    buffer_free(&table->spellings);
    buffer_free(&table->entries);
    free(table->slots);
}
