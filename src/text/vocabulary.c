#include "text/vocabulary.h"

#include <stdlib.h>
#include <xxhash.h>

#include "text/component.h"

struct entry {
    uint32_t start, length;
};

struct str vocabulary_spelling(const struct vocabulary *vocabulary, int32_t id)
{
    if (id < 0 || id >= vocabulary->size)
        return (struct str){"", 0};
    struct entry entry = ((const struct entry *)vocabulary->entries.data)[id];
    return (struct str){vocabulary->spellings.data + entry.start, entry.length};
}

/* The slot that holds the spelling, or the empty one where it belongs. */
static int32_t *find_slot(const struct vocabulary *vocabulary, struct str spelling)
{
    for (size_t probe = XXH3_64bits(spelling.data, spelling.length);; probe++) {
        int32_t *slot = &vocabulary->slots[probe & (vocabulary->n_slots - 1)];
        if (*slot == 0 || str_equal(vocabulary_spelling(vocabulary, *slot - 1), spelling))
            return slot;
    }
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct str spelling)
{
    return vocabulary->slots ? *find_slot(vocabulary, spelling) - 1 : -1;
}

static bool grow_slots(struct vocabulary *vocabulary)
{
    size_t n_slots = MAX(vocabulary->n_slots * 2, 1024);
    int32_t *slots = calloc(n_slots, sizeof *slots);
    if (!slots)
        return false;
    free(vocabulary->slots);
    vocabulary->slots = slots;
    vocabulary->n_slots = n_slots;
    for (int32_t id = 0; id < vocabulary->size; id++) {
        struct str spelling = vocabulary_spelling(vocabulary, id);
        if (spelling.length > 0)
            *find_slot(vocabulary, spelling) = id + 1;
    }
    return true;
}

bool vocabulary_add(struct vocabulary *vocabulary, struct str spelling, int64_t id, struct error *error)
{
    if (id < 0 || id >= VOCABULARY_MAX_SIZE)
        return fail_as(error, ERROR_INVALID, "the id of \"%.*s\" must be from 0 to %d", QUOTED(spelling),
                       VOCABULARY_MAX_SIZE - 1);
    if (spelling.length == 0)
        return fail_as(error, ERROR_INVALID, "token %d is empty", (int)id);
    if (vocabulary_spelling(vocabulary, id).length > 0)
        return fail_as(error, ERROR_INVALID, "two tokens have the id %d", (int)id);
    if (vocabulary->spellings.length + spelling.length > INT32_MAX)
        return fail_as(error, ERROR_INVALID, "the tokens take more than 2 GiB");
    if ((size_t)vocabulary->count * 2 >= vocabulary->n_slots && !grow_slots(vocabulary))
        return fail_no_memory(error);
    int32_t *slot = find_slot(vocabulary, spelling);
    if (*slot != 0)
        return fail_as(error, ERROR_INVALID, "\"%.*s\" is listed twice", QUOTED(spelling));

    struct entry entry = {vocabulary->spellings.length, spelling.length};
    buffer_append(&vocabulary->spellings, spelling.data, spelling.length);
    for (int64_t unused = vocabulary->size; unused <= id; unused++)
        buffer_append(&vocabulary->entries, &(struct entry){0}, sizeof entry);
    if (vocabulary->spellings.failed || vocabulary->entries.failed)
        return fail_no_memory(error);
    ((struct entry *)vocabulary->entries.data)[id] = entry;
    *slot = id + 1;
    vocabulary->size = MAX(vocabulary->size, id + 1);
    vocabulary->count++;
    return true;
}

void vocabulary_free(struct vocabulary *vocabulary)
{
    buffer_free(&vocabulary->spellings);
    buffer_free(&vocabulary->entries);
    free(vocabulary->slots);
}
