/* Turns the operator's limits, with 0 for "choose for me", into ones that fit the model and the device. */
#pragma once

#include "engine/schedule/scheduler.h"
#include "model/config.h"

struct engine_limits {
    int32_t max_model_len, max_num_seqs, max_num_batched_tokens, kv_cache_tokens;
    int32_t max_queue;    /* requests that may wait for a place in the batch; taken as given */
    int32_t max_logprobs; /* taken as given */
    bool caches_prefixes, speculates;
};

/* Call it once the weights are loaded, since the KV pool takes from what they leave. */
bool sizing_choose(const struct engine_limits *asked, const struct model_config *config, struct backend *backend,
                   struct scheduler_limits *scheduler, struct step_limits *step, struct error *error);
