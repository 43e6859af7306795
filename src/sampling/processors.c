#include "sampling/processors.h"

bool processor_chain_init(struct processor_chain *chain, const struct sampling_params *params,
                          const struct vocabulary *vocabulary, int64_t seed, int32_t choice, int32_t n_prompt_tokens,
                          struct error *error)
{
    *chain = (struct processor_chain){.calls = params->processors};
    for (; chain->count < params->n_processors; chain->count++) {
        const struct processor_call *call = &chain->calls[chain->count];
        struct tombola_choice given = {call->args, &vocabulary->for_plugins, seed, choice, n_prompt_tokens};
        char message[256] = "it gave no reason";
        if (!call->processor->create(&given, &chain->state[chain->count], message, sizeof message))
            return fail_param(error, "logits_processors", "the logits processor %s refused the request: %.*s",
                              call->processor->name, (int)sizeof message, message);
    }
    return true;
}

void processor_chain_destroy(struct processor_chain *chain)
{
    for (int32_t i = 0; i < chain->count; i++)
        if (chain->calls[i].processor->destroy)
            chain->calls[i].processor->destroy(chain->state[i]);
}

bool processor_chain_process(const struct processor_chain *chain, struct token_list sequence, float *logits,
                             int32_t n_vocab)
{
    for (int32_t i = 0; i < chain->count; i++)
        if (!chain->calls[i].processor->process(chain->state[i], sequence.ids, sequence.count, logits, n_vocab))
            return false;
    return true;
}

void processor_chain_update(const struct processor_chain *chain, int32_t token)
{
    for (int32_t i = 0; i < chain->count; i++)
        if (chain->calls[i].processor->update)
            chain->calls[i].processor->update(chain->state[i], token);
}
