#include "engine/draft/guesser.h"

#include <stdlib.h>
#include <xxhash.h>

enum { NGRAM = 3, MAX_SLOTS = 1 << 16 };

/* Notes the n-gram that ends before `end`, and returns what its slot held. A collision only makes a guess that misses.
 */
static int32_t remember(struct guesser *guesser, const int32_t *tokens, int32_t end)
{
    if (end < NGRAM)
        return 0;
    int32_t *slot = &guesser->follower[XXH3_64bits(tokens + end - NGRAM, NGRAM * sizeof *tokens) % guesser->n_slots];
    int32_t before = *slot;
    *slot = end;
    return before;
}

bool guesser_init(struct guesser *guesser, struct token_list prompt, int32_t max_new_tokens)
{
    uint32_t n_slots = MIN(4 * (uint32_t)(prompt.count + max_new_tokens), MAX_SLOTS);
    *guesser = (struct guesser){.follower = calloc(n_slots, sizeof *guesser->follower), .n_slots = n_slots};
    for (int32_t end = 1; guesser->follower && end <= prompt.count; end++)
        guesser->source = remember(guesser, prompt.ids, end);
    return guesser->follower != NULL;
}

void guesser_destroy(struct guesser *guesser)
{
    free(guesser->follower);
}

void guesser_observe(struct guesser *guesser, struct token_list sequence)
{
    if (!guesser->follower)
        return;
    bool hit = guesser->source > 0 && sequence.ids[guesser->source] == sequence.ids[sequence.count - 1];
    int32_t latest = remember(guesser, sequence.ids, sequence.count);
    guesser->source = hit ? guesser->source + 1 : latest;
    guesser->streak = hit ? guesser->streak + 1 : 0;
}

int32_t guesser_guess(const struct guesser *guesser, struct token_list sequence, int32_t most)
{
    int32_t count = MIN(MIN(guesser->streak, MAX_GUESSES), most);
    /* One by one, since a short loop runs on into its own guesses. */
    for (int32_t i = 0; i < count; i++)
        sequence.ids[sequence.count + i] = sequence.ids[guesser->source + i];
    return count;
}
