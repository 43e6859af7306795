/* A plug-in that shows what it is given. Its args hold "say":"TEXT", and it makes each choice spell TEXT from the byte
 * at its own number on, followed by an end token. In TEXT, ! fails, ? writes NaN and # forbids every token.
 * It aborts if the server breaks the order of calls. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "logits_processor.h"

#ifndef VERSION
#define VERSION TOMBOLA_LOGITS_PROCESSOR_VERSION
#endif

struct script {
    const struct tombola_vocabulary *vocabulary;
    char text[256];
    int32_t at, n_tokens, last_token;
    bool awaits_update;
};

static bool create(const struct tombola_choice *choice, void **state, char *message, size_t message_size)
{
    struct script *script = calloc(1, sizeof *script);
    if (!script || sscanf(choice->args, "{\"say\":\"%255[^\"]", script->text) != 1) {
        snprintf(message, message_size, "nothing to say in %s, with seed %lld", choice->args, (long long)choice->seed);
        free(script);
        return false;
    }
    script->vocabulary = choice->vocabulary;
    script->at = choice->number;
    script->n_tokens = choice->n_prompt_tokens;
    script->last_token = -1;
    *state = script;
    return true;
}

static bool process(void *state, const int32_t *tokens, int32_t n_tokens, float *logits, int32_t n_logits)
{
    struct script *script = state;
    const struct tombola_vocabulary *vocabulary = script->vocabulary;
    if (script->awaits_update || n_tokens != script->n_tokens || n_logits != vocabulary->size ||
        (script->last_token >= 0 && tokens[n_tokens - 1] != script->last_token))
        abort();
    script->awaits_update = true;

    char next = script->text[script->at];
    for (int32_t token = 0; token < n_logits; token++) {
        size_t length;
        const char *bytes = vocabulary->token_bytes(vocabulary, token, &length);
        bool wanted = next ? length == 1 && bytes[0] == next : token == vocabulary->end_tokens[0];
        logits[token] = next == '?' ? NAN : wanted && next != '#' ? 0 : -INFINITY;
    }
    return next != '!';
}

static void update(void *state, int32_t token)
{
    struct script *script = state;
    if (!script->awaits_update)
        abort();
    script->awaits_update = false;
    script->last_token = token;
    script->n_tokens++;
    script->at++;
}

const struct tombola_logits_processor tombola_logits_processor = {VERSION, "script", create, process, update, free};
