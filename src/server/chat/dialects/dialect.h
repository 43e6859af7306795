/* A dialect is how a line of models marks reasoning and tool calls in its text. Each is described once, as data, in a
 * file of this folder. The grammar that enforces it (reply_grammar.c), the parser that reads it (reply_parser.c) and
 * the test that finds it in a chat template all follow from the description.
 *
 *     reply     = reasoning?  text?  calls?
 *     reasoning = opener  thoughts  closer  gap
 *     calls     = lead_token?  list_opener  call  (separator  call)*  list_closer
 *     call      = opener  body  closer
 *
 * Any marker of the calls may be "". A body holds the name and the arguments, in a notation (notation.h). */
#pragma once

#include "base/buffer.h"

#define WHITESPACE " \t\r\n"

struct reasoning_syntax {
    const char *opener, *closer;
    const char *gap; /* between the block and the answer, and part of neither */
};

struct dialect {
    const char *name; /* for the log */
    const struct reasoning_syntax *reasoning;

    const char *opener, *closer; /* With an opener, calls may follow text. Without one, they start the reply */
    const char *list_opener, *separator, *list_closer;
    const char *filler;     /* every byte that the parser skips around and between calls, whitespace included */
    const char *lead_token; /* a special token that announces calls */
    bool needs_lead_token;  /* the model hardly calls without it, and no grammar lets it through */

    const struct notation *notation;
    const char *arguments_key; /* in the JSON notation */

    /* How a template that never writes a call asks the model for one, without whitespace; or NULL. Past calls are then
     * written by the fallback prompt's template, so only its dialect can have this. */
    const char *instruction;
    bool has_short_ids; /* the template takes only ids of nine letters and digits */
};

/* <think>...</think>, which many dialects share. */
extern const struct reasoning_syntax think_block;

extern const struct dialect hermes_dialect, llama3_dialect, mistral_dialect;

/* Jinja for the fallback prompt, in the Hermes dialect: the text of the system message that offers `tools`, or else of
 * one `message`. */
extern const char fallback_template[];

/* Every dialect, and then NULL. */
extern const struct dialect *const dialects[];

/* The dialect of the call to `name` in a rendered conversation, or NULL if it is none of ours. If the call is not there
 * at all, the dialect that the text asks for. Takes the whitespace out of `text`. */
const struct dialect *dialect_recognize(struct buffer *text, const char *name);

enum { SHORT_ID_LENGTH = 9 };

void spell_short_id(uint64_t number, char id[SHORT_ID_LENGTH + 1]);

enum thinking {
    THINKING_OFF,
    THINKING_POSSIBLE, /* the reply may open a reasoning block */
    THINKING_BEGUN,    /* the prompt has opened one */
};

/* What one request's replies may hold. Its grammar and its parser are both given this. */
struct reply_syntax {
    enum thinking thinking;
    const struct reasoning_syntax *reasoning; /* the model's own, even where the prompt asks for other calls */
    const struct dialect *dialect;            /* NULL if no call is looked for */
    const char **tool_names;                  /* [n_tools]; none needs an escape in JSON */
    int32_t n_tools;
    bool calls_follow_text;
    bool is_enforced; /* a grammar checks the calls, so a spelling that it would not see as one is text */
};

/* Whether the parser must see a special token with this spelling, even where such tokens are left out of the text. */
bool reply_syntax_has_marker(const struct reply_syntax *syntax, struct str token);
