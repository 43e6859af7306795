/* What trainers ask to know beside a token and its best rivals: the logprobs of tokens that they name, the tokens that
 * a draw could have taken, and each position's experts. Engine thread only. */
#pragma once

#include "engine/choice.h"
#include "engine/info.h"
#include "engine/schedule/plan.h"

struct model_spec;

/* Where the back end writes them. A step that asks for none touches none of it, and may have a zeroed one. */
struct reports {
    struct token_logprob *named; /* [max_logits][max_named], by the sampler's row */
    uint32_t *kept;              /* [max_logits][n_mask_words], the same */
    uint16_t *experts;           /* [max_tokens][n_token_experts] */
    int32_t max_named, n_mask_words, n_token_experts;
};

/* The width is 0 also where layers differ in how many experts they choose, which no reply's shape could hold. */
bool expert_layout_init(struct expert_layout *layout, const struct model_spec *spec, struct arena *arena);
bool reports_init(struct reports *reports, const struct step_limits *limits, const struct engine_info *info,
                  struct arena *arena);

/* Once the work is packed and its rows, which are the step's last from `first_row` on, are filled. */
void reports_ask(const struct reports *reports, struct step *step, const struct work *work, int32_t first_row);

/* The rest follows the step. */

/* For the row that scored prompt token `index`, before its score is recorded. */
void reports_take_named(const struct sample_row *row, const struct choice *choice, int32_t index);
/* For work whose tokens begin at `first_token` in the step, before it is committed. */
void reports_take_experts(const struct step *step, const struct work *work, int32_t first_token);
/* Completes the event of a draw that the choice has accepted. */
bool reports_take_draw(const struct reports *reports, const struct step *step, const struct sample_row *row,
                       struct choice *choice, struct error *error);
