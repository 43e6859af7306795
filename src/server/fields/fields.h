/* What a request's body becomes. read.h makes it, by the table in table.c. */
#pragma once

#include <stdatomic.h>

#include "base/json_input.h"
#include "engine/info.h"
#include "engine/request/request.h"
#include "grammar/grammar.h"
#include "server/chat/reply_parser.h"

/* Which route a body is for. A row of the table names every scope that has it. */
enum field_scope {
    SCOPE_COMPLETIONS = 1 << 0,
    SCOPE_TOKENIZE = 1 << 1,
    SCOPE_DETOKENIZE = 1 << 2,
    SCOPE_PAUSE = 1 << 3,
    SCOPE_RESUME = 1 << 4, /* and the other commands that have no fields */
    SCOPE_UPDATE_WEIGHTS = 1 << 5,
    SCOPE_CHAT = 1 << 6,
    SCOPE_RESPONSES = 1 << 7,
    SCOPE_LOAD_ADAPTER = 1 << 8,
    SCOPE_UNLOAD_ADAPTER = 1 << 9,
    SCOPE_GENERATE = 1 << 10, /* its fields may also stand in the object `sampling_params` */
    SCOPE_MESSAGES = 1 << 11,
    SCOPE_COUNT_TOKENS = 1 << 12,
    LAST_SCOPE = SCOPE_COUNT_TOKENS,
};

enum { ANTHROPIC_SCOPES = SCOPE_MESSAGES | SCOPE_COUNT_TOKENS };

struct name_list {
    const char *const *text;
    int32_t count;
};

static inline bool name_list_has(struct name_list names, struct str name)
{
    for (int32_t i = 0; i < names.count; i++)
        if (str_equal(name, str_from(names.text[i])))
            return true;
    return false;
}

/* What the server lends to the table. Read-only, so threads share what it points to. A reference count is written to,
 * so a request takes a deep copy of any JSON here that it wants to hold. */
struct field_context {
    const struct engine_info *engine;
    const char *model_name;                             /* of the model that a request gets if it names none */
    struct name_list other_names;                       /* of that model */
    const char *base_name;                              /* NULL unless that is an adapter */
    bool processed_logprobs;                            /* the default of `logprobs_mode` */
    struct schema_options schema_options;               /* the defaults of `structured_outputs` */
    json_t *defaults;                                   /* values for fields that a body leaves out, or NULL */
    json_t *template_variables;                         /* the same for `chat_template_kwargs` */
    int32_t most_new_tokens;                            /* in any reply, or 0 for no limit */
    bool returns_sampling_mask, returns_routed_experts; /* the defaults of those fields */
    struct chat_model *chat;
    struct scratch *scratch;     /* in one call's copy; otherwise NULL */
    const atomic_bool *unwanted; /* the same, if the call may be dropped: true once its client has left */
    const uint64_t *seed_source; /* the same, if seeds are derived and not drawn */
};

static inline const char *base_model_name(const struct field_context *context)
{
    return context->base_name ? context->base_name : context->model_name;
}

/* A prompt's text, to be repeated before the output. Empty without `echo`. */
struct echo {
    struct str text;
    int64_t n_code_points;
};

/* How a prompt is cut. */
struct truncation {
    int32_t most; /* tokens; 0 leaves it whole */
    bool keeps_start;
};

/* Only the members of the body's scope are set. Arrays and strings live in the arena. */
struct fields {
    struct str model; /* terminated, and never empty */
    struct sampling_params sampling;
    struct prompt *prompts; /* [n_prompts], each ready for the engine */
    struct echo *echoes;    /* [n_prompts] */
    int32_t n_prompts;
    struct truncation truncation;
    int64_t seed;                    /* replays the request, unless `lists_seeds` */
    bool lists_seeds;                /* the client gave several, so only the list of the prompts' seeds does */
    struct token_list tokens;        /* of the routes that count or decode them */
    struct str weight_dir;           /* terminated */
    struct str lora_name, lora_path; /* the same */
    struct reply_syntax syntax;      /* of the routes that take a conversation */
    struct str settings;             /* what a response repeats of its request, as members of a JSON object */
    struct str loosened_tools;       /* a header's value: those whose arguments may be any object, for want of better */
    struct str pause_mode;
    struct str request_id;                /* of /inference/v1/generate */
    struct schema_options schema_options; /* as the body and the flags ask; `strict` may add to it */

    bool has_fallback_prompt; /* for its tools */
    bool add_special_tokens;
    bool echo;
    bool include_reasoning;
    bool load_inplace;
    bool wants_logprobs;     /* in chat and Responses */
    int32_t prompt_logprobs; /* as asked, or -1; `echo` may make the engine score more */
    bool return_token_ids, return_tokens_as_token_ids, return_weight_versions;
    bool stream, include_usage, continuous_usage_stats;
};
