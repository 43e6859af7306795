#include "engine/draft/ngram.h"

#include <stdlib.h>
#include <xxhash.h>

enum { NGRAM = 3, SLOTS_PER_TOKEN = 4, MAX_SLOTS = 1 << 16, SURE_STREAK = 8 };

/* Notes the n-gram that ends before `end`, and returns what its slot held. A collision only costs a miss. */
static int32_t remember(struct ngram_drafter *drafter, const int32_t *tokens, int32_t end)
{
    if (end < NGRAM)
        return 0;
    int32_t *slot = &drafter->follower[XXH3_64bits(tokens + end - NGRAM, NGRAM * sizeof *tokens) % drafter->n_slots];
    int32_t before = *slot;
    *slot = end;
    return before;
}

static uint32_t slots_for(int32_t n_tokens)
{
    return (uint32_t)MIN(SLOTS_PER_TOKEN * (int64_t)n_tokens, MAX_SLOTS);
}

int64_t ngram_drafter_bytes(int32_t n_tokens)
{
    return slots_for(n_tokens) * (int64_t)sizeof(int32_t);
}

bool ngram_drafter_init(struct ngram_drafter *drafter, struct token_list prompt, int32_t max_new_tokens)
{
    uint32_t n_slots = slots_for(prompt.count + max_new_tokens);
    *drafter = (struct ngram_drafter){.follower = calloc(n_slots, sizeof *drafter->follower), .n_slots = n_slots};
    for (int32_t end = 1; drafter->follower && end <= prompt.count; end++)
        drafter->source = remember(drafter, prompt.ids, end);
    return drafter->follower != NULL;
}

void ngram_drafter_destroy(struct ngram_drafter *drafter)
{
    free(drafter->follower);
}

void ngram_drafter_observe(struct ngram_drafter *drafter, struct token_list sequence)
{
    if (!drafter->follower)
        return;
    bool hit = drafter->source > 0 && sequence.ids[drafter->source] == sequence.ids[sequence.count - 1];
    int32_t latest = remember(drafter, sequence.ids, sequence.count);
    drafter->source = hit ? drafter->source + 1 : latest;
    drafter->streak = hit ? drafter->streak + 1 : 0;
}

bool ngram_drafter_is_sure(const struct ngram_drafter *drafter)
{
    return drafter->streak >= SURE_STREAK;
}

int32_t ngram_drafter_propose(const struct ngram_drafter *drafter, struct token_list sequence, int32_t most)
{
    int32_t count = MIN(MIN(drafter->streak, MAX_DRAFT_TOKENS), most);
    /* One by one, since a short loop runs on into its own draft. */
    for (int32_t i = 0; i < count; i++)
        sequence.ids[sequence.count + i] = sequence.ids[drafter->source + i];
    return count;
}
