/* What a reply tells a trainer beyond tokens and logprobs, in vLLM's shapes. Each writes only what was asked for, and
 * has a `_bytes` function for the most that this takes, or for a part that is only foreseen, the likely size. */
#pragma once

#include "server/routes/generation.h"

/* A choice's `sampling_mask`, `routed_experts` and `weight_versions`. */
void reports_write_choice(struct buffer *json, const struct call *call, struct choice_part part);
int64_t reports_choice_bytes(const struct call *call, struct choice_part part);

/* The last of those alone. `last` ends the choice, which has drawn `n_tokens`. It is written unasked if the reply's own
 * fingerprint does not tell it all. */
void reports_write_versions(struct buffer *json, const struct call *call, const struct output_event *last,
                            int32_t n_tokens);
int64_t reports_versions_bytes(struct choice_part part);

/* The reply's `prompt_token_id_logprobs`. */
void reports_write_named_scores(struct buffer *json, const struct call *call);
int64_t reports_named_scores_bytes(const struct call *call);
