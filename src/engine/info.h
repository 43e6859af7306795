/* What the engine is asked for, and what it tells of itself. Plain data. */
#pragma once

#include "base/histogram.h"
#include "engine/adapters/adapters.h"
#include "engine/draft/ngram.h"
#include "grammar/grammar.h"
#include "sampling/plugins.h"

/* As the operator gave them. 0 leaves a size to sizing.c. */
struct engine_limits {
    int32_t max_model_len, max_num_seqs, max_num_batched_tokens, kv_cache_tokens;
    int32_t max_cache_mib; /* for all the pools together */
    int32_t max_queue;     /* requests that may wait for a seat in the batch; taken as given */
    int32_t max_logprobs;  /* taken as given */
    bool caches_prefixes, speculates;
    bool ignores_priority;
};

/* How a token's experts are reported: `n_chosen` numbers for each layer that has any, in order. */
struct expert_layout {
    int32_t width; /* all of those; 0 for a model with no experts */
    int32_t n_experts, n_chosen;
    int32_t n_layers;
    bool *is_routed; /* [n_layers] */
};

/* What the front end needs to validate requests. Constant while the engine lives. */
struct engine_info {
    const struct tokenizer *tokenizer;
    struct grammar_compiler *grammars;
    const struct plugins *plugins;
    struct adapter_store *adapters; /* NULL if LoRA is off */
    int32_t n_vocab;                /* logits in a row */
    int32_t max_model_len;          /* prompt and output together */
    int32_t max_logprobs;
    int32_t start_token; /* what an empty prompt starts from, or -1 */
    struct token_list end_tokens;
    int32_t max_loras, max_lora_rank; /* in a step; only if there are `adapters` */
    bool is_float32;
    struct expert_layout experts;
};

/* Counts of choices, blocks and tokens as of the last step. Reading them never waits for a step. */
struct engine_stats {
    int64_t n_running, n_waiting;
    int64_t n_blocks, n_held_blocks;
    int64_t n_window_blocks, n_held_window_blocks;
    int64_t n_states, n_held_states, n_snapshots;
    int64_t n_steps, n_preemptions;
    int64_t n_prompt_tokens, n_cached_tokens, n_generated_tokens;
    int64_t n_computed_tokens; /* positions that went through the model */
    int64_t n_drafts, n_draft_tokens, n_accepted_tokens;
    int64_t n_accepted_at[MAX_DRAFT_TOKENS]; /* by their place in a draft */
    int64_t n_draft_model_tokens;            /* positions that went through it */
    int64_t n_stopped, n_cut_short;          /* choices that ended with `stop`, and with `length` */
    /* For each choice: from its request's arrival until it joined the batch, drew a token and ended. */
    struct histogram until_start, until_first_token, until_end;
    struct histogram between_tokens;

    double step_began; /* on the clock, or 0 while the engine is idle or runs a command */
    bool failed;       /* the device is lost */
};
