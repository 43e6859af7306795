/* The one place where a body's fields meet. */
#pragma once

#include "server/fields/tools.h"

/* A body whose fields have each been read alone. What is outside its scope stays zeroed. */
struct parsed_body {
    struct fields fields; /* first, so that no other member's offset is 0 */

    int32_t top_logprobs;
    int32_t max_completion_tokens, n_predict; /* either may replace `max_tokens` */
    int32_t budgets[4];                       /* for reasoning, from as many fields; -1 for none */
    struct constraints constraints;
    struct tool_set tools;
    json_t *messages, *negative_messages; /* as templates expect them, or NULL */
    json_t *system;                       /* a string, or NULL */
    json_t *variables;                    /* for the template */
    bool add_generation_prompt, continue_final_message;

    /* The readings of the fields that mean nothing without others, or that combining may have to blame. */
    struct {
        struct field_reading best_of, seed, max_completion_tokens;
        struct field_reading sampling_mask, routed_experts;
        struct field_reading samplers, repeat_last_n;
        struct field_reading prompt, negative_prompt, text_to_tokenize;
        struct field_reading messages, negative_messages, instructions;
        struct field_reading tool_choice, add_generation_prompt;
        struct field_reading reasoning_effort, nested_effort, output_effort, reasoning_enabled, thinking_type;
    } given;
};

/* Refuses the fields that cannot go together, and then finishes `parsed->fields`. */
bool fields_combine(const struct field_context *context, struct parsed_body *parsed, enum field_scope scope,
                    const json_t *body, struct error *error);
