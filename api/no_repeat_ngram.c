/* Forbids any token that would repeat an n-gram of the prompt or the output, as transformers' `no_repeat_ngram_size`
 * does. Its args are {"size": N}.
 *
 *     cc -shared -fPIC -O2 no_repeat_ngram.c -o no_repeat_ngram.so */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "logits_processor.h"

enum { LARGEST_SIZE = 1024 };

struct state {
    int32_t size;
};

/* One member needs no JSON library. Returns 0 for anything but {"size":N}. */
static int32_t read_size(const char *args)
{
    static const char opening[] = "{\"size\":";
    if (strncmp(args, opening, strlen(opening)) != 0)
        return 0;
    char *rest;
    double size = strtod(args + strlen(opening), &rest);
    return strcmp(rest, "}") == 0 && size >= 1 && size <= LARGEST_SIZE && size == (int32_t)size ? (int32_t)size : 0;
}

static bool create(const struct tombola_choice *choice, void **opaque, char *message, size_t message_size)
{
    int32_t size = read_size(choice->args);
    if (size == 0) {
        snprintf(message, message_size, "args must be {\"size\": N}, with N from 1 to %d", LARGEST_SIZE);
        return false;
    }
    struct state *state = malloc(sizeof *state);
    if (!state) {
        snprintf(message, message_size, "out of memory");
        return false;
    }
    state->size = size;
    *opaque = state;
    return true;
}

static bool process(void *opaque, const int32_t *tokens, int32_t n_tokens, float *logits, int32_t n_logits)
{
    (void)n_logits;
    int32_t n_before = ((const struct state *)opaque)->size - 1;
    for (int32_t last = n_before; last < n_tokens; last++)
        if (memcmp(tokens + last - n_before, tokens + n_tokens - n_before, (size_t)n_before * sizeof *tokens) == 0)
            logits[tokens[last]] = -INFINITY;
    return true;
}

const struct tombola_logits_processor tombola_logits_processor = {
    .version = TOMBOLA_LOGITS_PROCESSOR_VERSION,
    .name = "no_repeat_ngram",
    .create = create,
    .process = process,
    .destroy = free,
};
