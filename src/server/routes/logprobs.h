/* Tokens and their scores, as replies spell them. */
#pragma once

#include "server/call/call.h"

struct logprob_writer {
    struct buffer *json;
    const struct tokenizer *tokenizer;
    bool as_token_ids;
    int32_t n_unscored_rows;
    struct buffer spelling; /* scratch */
};

struct logprob_writer logprob_writer_open(struct buffer *json, const struct call *call);
void logprob_writer_close(struct logprob_writer *writer);

/* The token's text if that is valid UTF-8, and otherwise a name that no other token has. Valid until the next call. */
struct str logprob_spell(struct logprob_writer *writer, int32_t token);

/* The best `n_top` and the token itself, as one object from spelling to logprob. No key repeats. */
void logprob_write_top(struct logprob_writer *writer, int32_t token, const struct token_score *score, int32_t n_top);

/* One element of chat's `logprobs.content`: the token, its bytes and the best `n_top`. */
void logprob_write_entry(struct logprob_writer *writer, int32_t token, const struct token_score *score, int32_t n_top);

/* NULL for a token that nothing predicts, that was not to be scored, or whose request was aborted first. */
const struct token_score *logprob_of_prompt(const struct logprob_writer *writer, const struct prompt *prompt,
                                            int32_t position);

/* The member `prompt_logprobs`, in vLLM's shape. */
void logprob_write_prompt(struct logprob_writer *writer, const struct prompt *prompt, int32_t n_top);

/* The three shapes above. */
enum logprob_shape { LOGPROBS_TOP, LOGPROBS_ENTRY, LOGPROBS_PROMPT };

/* One list of logprobs in a reply. */
struct logprob_list {
    const struct tokenizer *tokenizer;
    enum logprob_shape shape;
    int32_t n_top; /* -1 if it is not asked for, and so takes nothing */
    int32_t n_unscored_rows;
};

struct logprob_list logprob_list_of(const struct call *call, enum logprob_shape shape);

/* The most that one token of the list takes to write. With no `score`, the likely size, for ordinary tokens. */
int64_t logprob_token_bytes(struct logprob_list list, int32_t token, const struct token_score *score);
/* The same for all of a prompt's tokens. */
int64_t logprob_prompt_bytes(struct logprob_list list, const struct prompt *prompt, bool is_scored);
