/* A plug-in whose args are {"tokens":[...]}. It makes each choice say those tokens and then end, as far as a grammar
 * lets it: once another token has been drawn, it only asks for the end. A token of -1 fails the request. */
#include <stdlib.h>
#include <string.h>

#include "logits_processor.h"

struct script {
    int32_t end_token, at, count;
    int32_t tokens[];
};

static bool create(const struct tombola_choice *choice, void **state, char *message, size_t message_size)
{
    (void)message, (void)message_size;
    struct script *script = calloc(1, sizeof *script + strlen(choice->args) * sizeof script->tokens[0]);
    if (!script)
        return false;
    script->end_token = choice->vocabulary->end_tokens[0];
    for (char *at = strchr(choice->args, '['); at[0] != ']' && at[1] != ']';)
        script->tokens[script->count++] = (int32_t)strtol(at + 1, &at, 10);
    *state = script;
    return true;
}

static int32_t wanted(const struct script *script)
{
    return script->at < script->count ? script->tokens[script->at] : script->end_token;
}

static bool process(void *state, const int32_t *tokens, int32_t n_tokens, float *logits, int32_t n_logits)
{
    (void)tokens, (void)n_tokens, (void)n_logits;
    if (wanted(state) < 0)
        return false;
    logits[wanted(state)] += 1000;
    return true;
}

static void update(void *state, int32_t token)
{
    struct script *script = state;
    script->at = token == wanted(script) ? script->at + 1 : script->count;
}

const struct tombola_logits_processor tombola_logits_processor = {
    TOMBOLA_LOGITS_PROCESSOR_VERSION, "prefer", create, process, update, free,
};
