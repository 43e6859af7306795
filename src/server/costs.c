#include "server/costs.h"

#include "server/fields/bounds.h"

enum {
    PARSED_PER_BYTE = 4,
    PARSED_PER_VALUE = 384, /* a member that is an empty object, and a copy of its slot */
    N_PARSES = 3,           /* the body, and a schema and tools' arguments that it holds as strings */
    TOKENIZER_PER_BYTE = 48,
    /* What docs/templates.md allows a rendering. */
    TEMPLATE_PER_BYTE = 64,
    TEMPLATE_PER_VALUE = 2 * 16 * TEMPLATE_PER_BYTE,
    TEMPLATE_MOST = 1 << 30,

    KEPT_PER_BYTE = 8, /* by the dearest field that is not counted by itself: a bad word's two lists of ids */
    PER_CHOICE = 512,

    /* JSON around a part, and around a token in each shape of logprobs, with room for `token_id:N`. */
    PART_FRAME = 2048,
    LEGACY_ENTRY = 40,
    OBJECT_ENTRY = 88,
    WRITTEN_ID = 8,
    LIKELY_TOKEN = -1,
};

bool scratch_cover_text(struct scratch *scratch, size_t n_text_bytes, struct error *error)
{
    if (!scratch || n_text_bytes <= scratch->n_text_bytes)
        return true;
    int64_t n_more = (int64_t)(n_text_bytes - scratch->n_text_bytes);
    scratch->n_text_bytes = n_text_bytes;
    return charge_add(scratch->charge, CLAIM_SCRATCH, TOKENIZER_PER_BYTE * n_more, error) ||
           charge_advise(error, "send a shorter conversation");
}

int64_t cost_of_reading(struct str body, bool has_template)
{
    /* Strings are counted too, since some are parsed in their turn. There, an escape may stand for a comma. */
    int64_t length = (int64_t)body.length, n_values = 1;
    for (size_t i = 0; i < body.length; i++) {
        char byte = body.data[i];
        n_values += byte == ',' || byte == '[' || byte == '{' || (byte == 'u' && i > 0 && body.data[i - 1] == '\\');
    }
    int64_t parsing = PARSED_PER_BYTE * length + PARSED_PER_VALUE * MIN(n_values, (int64_t)N_PARSES * MAX_BODY_VALUES);
    int64_t rendering =
        has_template ? MIN(TEMPLATE_PER_BYTE * length + TEMPLATE_PER_VALUE * n_values, TEMPLATE_MOST) : 0;
    return parsing + MAX(rendering, TOKENIZER_PER_BYTE * length);
}

int64_t cost_of_fields(const struct call *call)
{
    const struct fields *fields = &call->fields;
    const struct grammar *grammar = fields->sampling.grammar;
    size_t n_bytes = KEPT_PER_BYTE * call->n_body_bytes + (grammar ? grammar_size(grammar) : 0);
    n_bytes += sizeof(int32_t) * (size_t)fields->sampling.negative_prompt.count;
    for (int32_t i = 0; i < fields->n_prompts; i++)
        n_bytes += sizeof(int32_t) * (size_t)fields->prompts[i].tokens.count + PER_CHOICE * (size_t)fields->sampling.n +
                   (fields->echo ? fields->echoes[i].text.length : 0);
    return (int64_t)n_bytes;
}

int64_t cost_of_string(struct str text)
{
    int64_t n_bytes = 0;
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        n_bytes += byte < ' ' || byte > '~' ? strlen("\\u0000") : byte == '"' || byte == '\\' ? 2 : 1;
    }
    return n_bytes;
}

/* How one list of logprobs writes a token. */
struct entry_style {
    const struct tokenizer *tokenizer;
    int32_t n_top; /* -1 if the list is not asked for */
    int32_t frame;
    bool lists_bytes;
};

static int64_t cost_of_entry(struct entry_style style, int32_t token)
{
    struct str bytes = token == LIKELY_TOKEN ? str_from(" typical") : tokenizer_bytes(style.tokenizer, token);
    return style.frame + cost_of_string(bytes) + (style.lists_bytes ? (int64_t)(strlen("255,") * bytes.length) : 0);
}

/* `score` is NULL while it is unknown. */
static int64_t cost_of_position(struct entry_style style, int32_t token, const struct token_score *score)
{
    if (style.n_top < 0)
        return 0;
    int64_t n_bytes = 2 * cost_of_entry(style, token);
    if (!score)
        return n_bytes + style.n_top * cost_of_entry(style, LIKELY_TOKEN);
    for (int32_t i = 0; i < MIN(style.n_top, score->n_top); i++)
        n_bytes += cost_of_entry(style, score->top[i].token);
    return n_bytes;
}

static struct entry_style logprobs_style(const struct call *call)
{
    bool is_chat = call->fields.wants_logprobs;
    return (struct entry_style){call->service->fields.engine->tokenizer, call->fields.sampling.logprobs,
                                is_chat ? OBJECT_ENTRY : LEGACY_ENTRY, is_chat};
}

static int64_t cost_of_prompt_scores(struct entry_style style, const struct prompt *prompt, bool is_scored)
{
    if (!is_scored || style.n_top < 0)
        return prompt->tokens.count * cost_of_position(style, LIKELY_TOKEN, NULL);
    int64_t n_bytes = 0;
    for (int32_t i = 0; i < prompt->tokens.count; i++)
        n_bytes += cost_of_position(style, prompt->tokens.ids[i], &prompt->scores[i]);
    return n_bytes;
}

/* What a choice's first part repeats of the request. */
static int64_t cost_of_opening(const struct call *call, int32_t prompt_index, bool is_scored)
{
    const struct fields *fields = &call->fields;
    const struct prompt *prompt = &fields->prompts[prompt_index];
    struct entry_style ranked = {call->service->fields.engine->tokenizer, fields->prompt_logprobs, OBJECT_ENTRY, false};
    int64_t n_bytes = 2 * (int64_t)fields->settings.length + cost_of_prompt_scores(ranked, prompt, is_scored);
    if (fields->echo)
        n_bytes += cost_of_string(fields->echoes[prompt_index].text) +
                   cost_of_prompt_scores(logprobs_style(call), prompt, is_scored);
    return n_bytes + (fields->return_token_ids ? (int64_t)WRITTEN_ID * prompt->tokens.count : 0);
}

int64_t cost_of_part(const struct call *call, struct choice_part part)
{
    int64_t n_bytes = PART_FRAME + (part.is_first ? cost_of_opening(call, part.prompt, true) : 0);
    for (int32_t i = 0; i < part.n_events; i++) {
        const struct output_event *event = part.events[i];
        n_bytes += WRITTEN_ID + cost_of_string(event->text) +
                   cost_of_position(logprobs_style(call), event->token, &event->score);
    }
    return n_bytes;
}

int64_t cost_of_likely_part(const struct call *call, int32_t prompt_index, int32_t n_events)
{
    int64_t per_event = 2 * (int64_t)WRITTEN_ID + cost_of_position(logprobs_style(call), LIKELY_TOKEN, NULL);
    return PART_FRAME + cost_of_opening(call, prompt_index, false) + n_events * per_event;
}
