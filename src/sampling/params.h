/* What a request asks of the sampler. The front end validates it once; nothing downstream defaults, clamps or checks.
 */
#pragma once

#include "base/util.h"
#include "kernels/step.h"

struct token_bias {
    int32_t token;
    float bias;
};

enum { MAX_PROCESSOR_CALLS = 8 };

struct processor_call {
    const struct tombola_logits_processor *processor;
    const char *args; /* a JSON object */
};

/* Arrays live in the request's arena, and every token id is below the model's n_vocab. */
struct sampling_params {
    struct sample_knobs knobs;
    int32_t n;
    int32_t max_tokens; /* INT32_MAX runs to the end of the context */
    int32_t min_tokens;
    bool ignore_eos;

    int32_t logprobs;        /* alternatives for each drawn token, or -1 for no logprobs */
    int32_t prompt_logprobs; /* alternatives for each prompt token, or -1 to leave the prompt unscored */
    bool processed_logprobs;
    struct token_list named_tokens; /* none, or `logprobs` distinct ones, which are reported in place of the best */

    int32_t n_unscored_rows; /* the prompt's first positions, whose predictions are not wanted */
    /* NULL, or with one scored prompt, [n_named_rows]: more tokens to score at each later position. -1 is padding. */
    struct token_list *named_rows;
    int32_t n_named_rows, named_row_width;

    int32_t n_likely_kept; /* 0, or list the tokens that each draw could have taken, which may be more than this */
    bool reports_experts;
    int32_t n_unreported_experts; /* the first positions, whose experts are not wanted */

    struct token_bias *biases; /* [n_biases], ascending and distinct by token */
    int32_t n_biases;
    float *dense_bias; /* [n_vocab] or NULL; never beside `biases` */

    struct token_list allowed_tokens;  /* none: all are allowed */
    struct token_list negative_prompt; /* counts when cfg_scale > 1; none: the prompt's last token */

    struct token_list
        *bad_words; /* [n_bad_words], none empty: the last token may not follow the others in the output */
    int32_t n_bad_words;
    struct grammar *grammar; /* or NULL; the request's arena holds the reference */
    bool has_free_text;      /* wherever the grammar is complete it is in free text, which a stop string may cut */
    const struct thinking_budget *thinking_budget; /* or NULL; see thinking.h */
    struct processor_call *processors;             /* [n_processors] */
    int32_t n_processors;

    struct str *stops; /* [n_stops], valid UTF-8 and not empty */
    int32_t n_stops;
    struct token_list stop_tokens;
    bool include_stop_str_in_output;
    bool skip_special_tokens;

    int64_t priority;      /* lower is scheduled first */
    struct str cache_salt; /* empty: the cache that all unsalted requests share */
};
