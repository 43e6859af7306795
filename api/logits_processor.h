/* Tombola's plug-in ABI: a logits processor in a shared object. This header needs nothing else.
 *
 * The operator loads the file with --logits-processor, and a request selects it by name:
 *     "logits_processors": [{"name": "no_repeat_ngram", "args": {"size": 3}}]
 *
 * Each choice has a state of its own. The calls for it are create, then process and update once for each token, then
 * destroy; preemption repeats none of them. All calls, for all choices, come from one thread, and every request waits
 * while they run. To stay reproducible, depend on nothing but what these calls are given.
 *
 * A later release keeps loading plug-ins of this version: structures only ever grow at the end. */
#ifndef TOMBOLA_LOGITS_PROCESSOR_H
#define TOMBOLA_LOGITS_PROCESSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TOMBOLA_LOGITS_PROCESSOR_VERSION 1

/* Valid for as long as the server runs. */
struct tombola_vocabulary {
    int32_t size; /* logits in a row */
    int32_t n_end_tokens;
    const int32_t *end_tokens; /* [n_end_tokens] */
    /* A token's bytes: not terminated, not always valid UTF-8, and empty for an id that the tokenizer lacks. */
    const char *(*token_bytes)(const struct tombola_vocabulary *vocabulary, int32_t token, size_t *length);
};

/* Valid only during `create`. */
struct tombola_choice {
    const char *args; /* the request's `args` object as JSON with no white space; "{}" if it gave none */
    const struct tombola_vocabulary *vocabulary;
    int64_t seed;
    int32_t number; /* among its prompt's `n` choices */
    int32_t n_prompt_tokens;
};

struct tombola_logits_processor {
    uint32_t version; /* TOMBOLA_LOGITS_PROCESSOR_VERSION */
    const char *name;

    /* Sets `*state`. To refuse the request, write a terminated message for its client and return false. */
    bool (*create)(const struct tombola_choice *choice, void **state, char *message, size_t message_size);

    /* Changes the logits in place: after guidance, bias and penalties, and before masks and temperature. `tokens` is
     * the prompt and the output so far. Minus infinity forbids a token. Returning false, or writing NaN, fails the
     * request. */
    bool (*process)(void *state, const int32_t *tokens, int32_t n_tokens, float *logits, int32_t n_logits);

    /* These two may be NULL. `update` is given the token that was drawn. */
    void (*update)(void *state, int32_t token);
    void (*destroy)(void *state);
};

/* The one symbol that a plug-in defines. */
__attribute__((visibility("default"))) extern const struct tombola_logits_processor tombola_logits_processor;

#ifdef __cplusplus
}
#endif

#endif
