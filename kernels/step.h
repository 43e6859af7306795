/* One step's work, as the engine hands it to a back end. Everything here is host memory that the caller owns and
 * leaves alone until the step returns. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { KV_BLOCK_TOKENS = 16 };

/* What a back end reserves for the sequences that it remembers. Each pool is numbered from 0. A block of the first has
 * room for every cache that keeps all positions, a block of the second for every cache with a window, and a slot of the
 * third for the states of all recurrent layers. */
struct pools {
    int32_t n_blocks, n_window_blocks, n_states;
};

enum { SPAN_MAX_SAVES = 2 };

/* The recurrent state as it is after some of a span's tokens. */
struct state_save {
    int32_t n_tokens; /* 0 saves nothing */
    int32_t slot;
};

/* Consecutive positions of one sequence. Each attends to the keys up to its own, always read back from the cache. Spans
 * tile the step's tokens in order, and may share the blocks and the states that none of them writes. */
struct span {
    int32_t first_token, n_tokens;
    int32_t first_block; /* position p lives in block `block_table[first_block + p / KV_BLOCK_TOKENS]` */
    int32_t adapter;     /* its number in the step, or 0 for none */

    /* Only where the program has states. A span leaves no trace in them but its saves, which go to distinct slots. One
     * of those may be `state` itself. */
    int32_t state; /* the slot that holds the state before the first token; not read at position 0 */
    struct state_save save[SPAN_MAX_SAVES];
};

/* What a row knows about one token. */
struct token_edit {
    int32_t token;
    float bias;
    int32_t output_count; /* for the frequency and presence penalties */
    int32_t seen;         /* nonzero if it is in the prompt or the output: for the repetition penalty */
};

/* The scalars of a draw, validated upstream. docs/sampling.md gives their meaning and order. */
struct sample_knobs {
    float cfg_scale;
    float repetition_penalty, frequency_penalty, presence_penalty;
    float temperature; /* 0 is greedy; otherwise a normal float */
    float top_p, min_p;
    int32_t top_k; /* 0 is off; otherwise below the vocabulary size */
};

struct token_logprob {
    int32_t token;
    float logprob;
};

/* One draw, or the score of one known token. The sampler leaves the model's logits as they are. */
struct sample_row {
    int32_t logits;          /* index into the step's logit rows */
    int32_t negative_logits; /* the unconditional branch, or -1 without guidance */
    int32_t scored_token;    /* -1 draws. Otherwise report its raw logprobs; only `logits`, `n_top` and `named` count */
    int32_t n_top;           /* alternatives to report, or -1 for no logprobs at all */
    bool processed;          /* logprobs of the distribution drawn from, not the model's own */
    struct sample_knobs knobs;

    /* The random bits are a function of these three and nothing else. */
    uint64_t seed;
    uint32_t choice, position;

    const struct token_edit *edits; /* [n_edits], ascending and distinct by token */
    int32_t n_edits;
    const float *dense_bias; /* [n_vocab] or NULL; where it is set, every edit's bias is 0 */
    uint64_t dense_bias_id;  /* never reused for other contents, so a device may keep its copy */
    const uint32_t *mask;    /* [mask_words(n_vocab)] or NULL; bit t % 32 of word t / 32 allows token t */

    /* Optional. Runs between the edits and the mask, on the thread that runs the step, and changes the [n_vocab] edited
     * logits in place. Returning false fails this row alone. */
    bool (*hook)(void *context, float *logits);
    void *hook_context;

    /* Optional. The back end writes them where the status is SAMPLE_OK. */
    struct token_logprob *named; /* [n_named], with `n_top` >= 0: gets these tokens' logprobs; -1 gets minus infinity */
    int32_t n_named;
    uint32_t *kept; /* [mask_words(n_vocab)]: the tokens that had a chance in the draw */
};

enum sample_status {
    SAMPLE_OK,
    SAMPLE_NOTHING_LEFT, /* every allowed token is at minus infinity */
    SAMPLE_NOT_A_NUMBER, /* NaN or plus infinity came from the model, or NaN from the hook */
    SAMPLE_HOOK_FAILED,
};

struct sample_result {
    int32_t status; /* enum sample_status; the rest means nothing unless it is SAMPLE_OK */
    int32_t token;
    /* Only where the row asked for logprobs. Ranking is by logit, ties to the lower id. */
    float logprob;
    int32_t rank;  /* 1 is the best */
    int32_t n_top; /* fewer than asked if fewer tokens are above minus infinity */
};

struct step {
    int32_t n_tokens;
    int32_t *token;    /* [n_tokens] */
    int32_t *position; /* [n_tokens] */
    int32_t *kv_slot;  /* [n_tokens] block * KV_BLOCK_TOKENS + offset; -1 writes no KV, as the cache has it already */

    int32_t n_spans;
    struct span *span; /* [n_spans] */
    int32_t n_table_blocks;
    int32_t *block_table; /* [n_table_blocks] */

    /* As `kv_slot` and `block_table`, for the pool of window blocks if there is one. An entry of the table is not read,
     * and may hold anything, where its whole block is behind the window of the span's first token. */
    int32_t *window_slot, *window_table;

    int32_t n_adapters;                     /* distinct, and each is some span's */
    const struct adapter_weights **adapter; /* [1 + n_adapters]; element 0 is unused. See adapter.h */

    int32_t n_logits;     /* may be 0 */
    int32_t *logit_token; /* [n_logits], ascending: the tokens whose logits are wanted */

    int32_t n_rows;               /* at most n_logits */
    struct sample_row *row;       /* [n_rows] */
    struct sample_result *result; /* [n_rows], written by the back end */
    struct token_logprob *top;    /* [n_rows][max_top], best first, written by the back end */

    /* NULL, or for the back end to write: the numbers that each route op chose, op after op. */
    uint16_t *experts; /* [n_tokens][n_token_experts] */
    int32_t n_token_experts;
};

/* What no step exceeds. */
struct step_limits {
    int32_t max_tokens, max_spans, max_logits;
    int32_t max_top;
    int32_t max_context; /* positions of one sequence */
};

static inline int32_t mask_words(int32_t n_vocab)
{
    return (n_vocab + 31) / 32;
}
