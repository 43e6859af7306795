/* Constraints on a choice's text, and the tokens that each step of one allows.
 *
 * Threads. A compiler and its grammars may be used from any number at once. A matcher is used by one at a time, which
 * need not stay the same. The calls differ in how long they can take:
 *
 *     slow     grammar_compile and grammar_check_schema
 *              grammar_matcher_accept and _mask. For one grammar they take turns; they never wait for another's
 *     quick    all the rest, which wait for no slow call, and so suit the engine's thread
 *
 * Equal sources share a grammar. A pool of threads should therefore run one slow call for each grammar at a time. */
#pragma once

#include "base/json_input.h"
#include "grammar/schema/options.h"
#include "text/tokenizer.h"

enum grammar_kind {
    GRAMMAR_JSON_SCHEMA, /* the source is a schema */
    GRAMMAR_JSON_OBJECT, /* any JSON object; there is no source */
    GRAMMAR_REGEX,       /* the source is a string, which the whole text must match */
    GRAMMAR_CHOICE,      /* the source is an array of strings */
    GRAMMAR_GBNF,        /* the source is a string, which holds a context-free grammar */
};

/* Holds the vocabulary's trie, made on first use, and the bounded cache of grammars and masks. */
struct grammar_compiler;

/* Borrows the tokenizer. NULL when memory runs out. Free it after every grammar has been released. */
struct grammar_compiler *grammar_compiler_create(const struct tokenizer *tokenizer, int32_t n_vocab);
void grammar_compiler_free(struct grammar_compiler *compiler);
/* Before first use: roughly what the caches may hold, beyond what live grammars and matchers need. */
void grammar_compiler_limit_cache(struct grammar_compiler *compiler, size_t n_bytes);

struct grammar;

/* Its work is bounded. A source that is faulty, too large, impossible to satisfy or
 * impossible to enforce is ERROR_INVALID, and the message names the keyword or the place. */
struct grammar *grammar_compile(struct grammar_compiler *compiler, enum grammar_kind kind, const json_t *source,
                                struct error *error);
/* Whether the schema compiles, with nothing cached. Calls that share `*work`, which starts at 0, are bounded together:
 * once a few compilations' worth is spent, the rest fail as too complex. */
bool grammar_check_schema(struct grammar_compiler *compiler, const json_t *schema, struct schema_options options,
                          int64_t *work, struct error *error);
/* The bytes that it holds. */
size_t grammar_size(const struct grammar *grammar);
/* Accepts NULL. */
void grammar_release(struct grammar *grammar);

/* One choice's place in a grammar. What a matcher allows never depends on the state of a cache. */
struct grammar_matcher;

enum grammar_progress {
    GRAMMAR_INCOMPLETE,
    GRAMMAR_COMPLETE, /* the text so far satisfies the grammar, and may also go on */
    GRAMMAR_FINISHED, /* it satisfies the grammar, and nothing may follow */
};

/* The grammar must outlive it. */
struct grammar_matcher *grammar_matcher_create(struct grammar *grammar, struct error *error);
/* Accepts NULL. */
void grammar_matcher_free(struct grammar_matcher *matcher);

/* Puts `to` where `from` is; they then advance apart. Both are matchers of one grammar. */
bool grammar_matcher_copy(struct grammar_matcher *to, const struct grammar_matcher *from, struct error *error);

enum grammar_progress grammar_matcher_progress(const struct grammar_matcher *matcher);

/* Writes (n_vocab + 31) / 32 words, in which bit t % 32 of word t / 32 says that the text can still be completed after
 * token t's bytes. A token with no bytes is never allowed, and a special one only where the grammar names it: end
 * tokens are the caller's business. */
bool grammar_matcher_mask(struct grammar_matcher *matcher, uint32_t *mask, struct error *error);

/* `token` is one that the mask allows. */
bool grammar_matcher_accept(struct grammar_matcher *matcher, int32_t token, struct error *error);
