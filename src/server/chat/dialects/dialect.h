/* A dialect is how a line of models marks reasoning and tool calls in its text. Each is described once, as data. The
 * grammar that enforces it (reply_grammar.c), the parser that reads it (reply_parser.c) and the test that finds it in a
 * chat template (recognize.c) all follow from the description, whose strings are markers (marker.h).
 *
 *     reply     = reasoning?  text?  calls?
 *     reasoning = opener  thoughts  closer  gap
 *     calls     = list_opener  call  (separator  call)*  list_closer
 *     call      = opener  name  after_name  arguments  closer
 *
 * The arguments are in a notation (notation.h). Some models write a reply as messages on channels. Their text is
 * framed, and is `answer_opener  text  answer_closer  gap`. */
#pragma once

#include "server/chat/dialects/marker.h"

struct reasoning_syntax {
    const char *opener, *closer;
    const char *gap;                           /* after a closer, and part of neither side */
    const char *answer_opener, *answer_closer; /* NULL unless text is framed */
};

/* For the tag notation. A parameter is `opener  key  before_value  value  closer`. */
struct parameter_tags {
    const char *opener, *before_value, *closer;
    const char *before_json; /* or NULL. If there is one, `before_value` announces a string, and this any other value */
};

struct dialect {
    const char *name;                         /* for the log */
    const struct reasoning_syntax *reasoning; /* NULL if that differs among its models */

    const char *list_opener, *separator, *list_closer;
    const char *opener, *after_name, *closer;
    const struct notation *notation;
    struct parameter_tags tags;
    const char *quote; /* for the literal notation: what stands around a string, if not Python's quotes */

    bool starts_reply;          /* nothing marks its calls clearly, so none is looked for after text */
    const struct dialect *also; /* what its models write at times, read where no grammar applies; or NULL */
    const char *idle_token;     /* a special token that need not be seen, and is skipped like any other; or NULL */
    bool has_short_ids;         /* templates take only ids of SHORT_ID_LENGTH letters and digits */

    /* For templates that lack a part of tool use. `supplement` is Jinja, which gives the text that offers `tools`, or
     * else the content of a `message` with calls. */
    const char *supplement;
    const char *sign;         /* how a template that writes no calls shows that it wants these, without whitespace */
    const char *offer_token;  /* a model that has this token gets our offer, if its template makes none */
    const char *offer_member; /* of the system message, to take the offer in place of its content */
};

static inline bool is_framed(const struct reasoning_syntax *reasoning)
{
    return reasoning && reasoning->answer_opener;
}

/* Whether its calls may stand inside a reply's text, rather than before it or on a channel of their own. */
static inline bool dialect_follows_text(const struct dialect *dialect)
{
    return !dialect->starts_reply && !is_framed(dialect->reasoning);
}

/* <think>...</think>, which most models share. A grammar wants a blank line after the first. */
extern const struct reasoning_syntax think_block, loose_think_block;
/* Those that a template shows by spelling the opener, and then NULL. */
extern const struct reasoning_syntax *const reasoning_syntaxes[];

/* Also that of the fallback prompt, which is its supplement. That gives the text of a tool's `message` too, and
 * `arguments` as JSON. */
extern const struct dialect hermes_dialect;

/* Tables that end with NULL. */
extern const struct dialect *const json_dialects[], *const tag_dialects[], *const literal_dialects[];
extern const struct dialect *const channel_dialects[];

/* Goes through all of them, and then gives NULL. */
const struct dialect *dialect_at(size_t index);

/* Whether a marker of theirs holds this text. They take NULL. */
bool dialect_mentions(const struct dialect *dialect, struct str text);
bool reasoning_mentions(const struct reasoning_syntax *reasoning, struct str text);

enum { SHORT_ID_LENGTH = 9 };

void spell_short_id(uint64_t number, char id[SHORT_ID_LENGTH + 1]);

/* Where the prompt leaves the model. */
enum thinking {
    THINKING_OFF,
    THINKING_POSSIBLE, /* the reply may open a reasoning block */
    THINKING_BEGUN,    /* the prompt has opened one */
    THINKING_OVER,     /* it has opened a framed answer */
};

struct reply_parameter {
    const char *name;
    unsigned types; /* enum json_types */
};

#define NAMESPACE_SEPARATOR "__" /* as in vLLM */

struct reply_tool {
    const char *name;                   /* needs no escape in JSON */
    struct reply_parameter *parameters; /* [n_parameters], sorted; only for the tag notation */
    size_t n_parameters;
    size_t namespace_length; /* 0, or the name starts with that of a namespace, and NAMESPACE_SEPARATOR */
};

/* What one request's replies may hold. Its grammar and its parser are both given this. */
struct reply_syntax {
    enum thinking thinking;
    const struct reasoning_syntax *reasoning; /* the model's own, even where the prompt asks for other calls */
    const struct marker_tokens *tokens;       /* or NULL */
    const struct dialect *dialect;            /* NULL if no call is looked for */
    const struct dialect *native;             /* the model's own, if the prompt asks for another; read like `also` */
    struct reply_tool *tools;                 /* [n_tools] */
    int32_t n_tools;
    bool calls_follow_text;
    bool is_enforced; /* a grammar checks the calls, so a spelling that it would not see as one is text */
};

/* Sets `tools` from an object that maps each name to its function, once the dialects are set. Copies what it needs to
 * the arena, and is false when memory runs out. */
bool reply_syntax_set_tools(struct reply_syntax *syntax, const json_t *functions, struct arena *arena);

/* The JSON types that the tool's schema may allow for a parameter. */
unsigned reply_tool_types(const struct reply_tool *tool, struct str parameter);

/* The token, if the parser must be told of it; or NULL. */
const struct marker_token *reply_syntax_find_token(const struct reply_syntax *syntax, int32_t id, bool is_skipped);
