#include "server/fields/thinking.h"

#include "sampling/thinking.h"
#include "server/fields/prompts.h"

_Static_assert(SPECIAL_TOKEN_MARK == TOKEN_MARK, "the sampler matches markers as they are spelt here");

static bool spell(const struct field_reading *reading, const char *marker, const struct marker_tokens *tokens,
                  struct str *spelling)
{
    struct buffer text = {0};
    marker_spell(&text, marker, tokens);
    *spelling = (struct str){text.failed ? NULL : arena_copy(reading->arena, text.data, text.length), text.length};
    buffer_free(&text);
    return spelling->data || fail_no_memory(reading->error);
}

/* Where a header follows the closer, the model could choose to reason again. So the answer is opened too, unless a call
 * may stand in its place. */
static bool make_closing(const struct field_reading *reading, const struct reply_syntax *syntax,
                         struct token_list *closing)
{
    const struct reasoning_syntax *reasoning = syntax->reasoning;
    struct buffer text = {0};
    marker_spell(&text, reasoning->closer, NULL);
    size_t closer_length = text.length;
    if (is_framed(reasoning))
        marker_spell(&text, reasoning->gap, NULL);
    if (text.length > closer_length && !syntax->dialect)
        marker_spell(&text, reasoning->answer_opener, NULL);
    bool is_made = text.failed ? fail_no_memory(reading->error)
                               : field_tokenize(reading, buffer_str(&text), false, closing) &&
                                     prompts_check_ids(reading, *closing);
    buffer_free(&text);
    return is_made;
}

/* A tokenizer that changes the text, or lacks its characters, would have the closing forced for ever. */
static bool check_closing(const struct field_reading *reading, const struct thinking_budget *budget)
{
    struct thinking_state state = {.place = PLACE_INSIDE};
    for (int32_t i = 0; i < budget->closing.count; i++)
        thinking_advance(&state, budget, reading->context->engine->tokenizer, budget->closing.ids[i]);
    return state.place != PLACE_INSIDE ||
           fail_field(reading, "cannot have a budget for reasoning: the tokenizer cannot spell the end of a block");
}

bool thinking_set_budget(const struct field_reading *reading, int32_t n_tokens, struct fields *fields)
{
    const struct reply_syntax *syntax = &fields->syntax;
    if (syntax->thinking == THINKING_OFF)
        return true;
    struct thinking_budget *budget = arena_alloc(reading->arena, 1, sizeof *budget);
    if (!budget)
        return fail_no_memory(reading->error);
    bool may_reopen = is_framed(syntax->reasoning);
    *budget = (struct thinking_budget){
        .n_tokens = n_tokens,
        .first = syntax->thinking == THINKING_BEGUN ? PLACE_INSIDE
                 : may_reopen                       ? PLACE_BETWEEN
                                                    : PLACE_START,
        .after = may_reopen ? PLACE_BETWEEN : PLACE_PAST,
    };
    fields->sampling.thinking_budget = budget;
    return spell(reading, syntax->reasoning->opener, syntax->tokens, &budget->opener) &&
           spell(reading, syntax->reasoning->closer, syntax->tokens, &budget->closer) &&
           make_closing(reading, syntax, &budget->closing) && check_closing(reading, budget);
}
