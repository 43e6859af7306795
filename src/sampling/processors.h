/* One choice's instances of the plug-ins that its request selected. Engine thread only. */
#pragma once

#include "sampling/params.h"
#include "sampling/vocabulary.h"

/* A zeroed chain is empty. */
struct processor_chain {
    const struct processor_call *calls;
    void *state[MAX_PROCESSOR_CALLS];
    int32_t count;
};

/* After a failure it must still be destroyed. */
bool processor_chain_init(struct processor_chain *chain, const struct sampling_params *params,
                          const struct vocabulary *vocabulary, int64_t seed, int32_t choice, int32_t n_prompt_tokens,
                          struct error *error);
void processor_chain_destroy(struct processor_chain *chain);

/* In the request's order. False if one of them fails. */
bool processor_chain_process(const struct processor_chain *chain, struct token_list sequence, float *logits,
                             int32_t n_vocab);
void processor_chain_update(const struct processor_chain *chain, int32_t token);
