/* The insides of a compiler, a grammar and a matcher. A grammar's `machine_lock` is taken before any other lock. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "grammar/grammar.h"
#include "grammar/match/machine.h"
#include "grammar/match/trie.h"

struct grammar_matcher {
    struct grammar *grammar;
    int32_t state; /* renumbered under both of the grammar's locks, so its user needs either */
    enum grammar_progress progress;
    struct grammar_matcher *next, *previous; /* a ring through the grammar's `start` */
};

struct grammar {
    struct grammar_compiler *compiler;
    struct rule_set set;

    pthread_mutex_t machine_lock; /* held for as long as a mask takes */
    struct machine machine;
    size_t n_kept_bytes;         /* by the last collection */
    atomic_size_t n_spare_bytes; /* what the machine has gained since */
    atomic_uint_least64_t last_use;

    pthread_mutex_t matchers_lock; /* held briefly, for the ring */
    struct grammar_matcher start;  /* never advanced */

    /* The rest is guarded by the compiler's lock. */
    struct buffer key;
    uint64_t key_hash;
    int32_t n_references; /* the cache holds one */
    struct grammar *older;
    struct grammar *next_alive, **link_alive;
};

struct grammar_compiler {
    const struct tokenizer *tokenizer;
    int32_t n_vocab;
    size_t max_grammar_bytes, max_machine_bytes;

    pthread_mutex_t index_lock;
    bool has_index;
    struct token_index index;

    atomic_size_t n_spare_bytes; /* of all grammars */
    atomic_uint_least64_t n_uses;

    pthread_mutex_t lock;
    struct grammar *newest; /* the cache, most recently used first */
    struct grammar *alive;  /* those, and the evicted ones that are still held */
};

/* Finds `grammar->start`, once the rules are built and before the grammar is shared. */
bool grammar_prepare_start(struct grammar *grammar, struct error *error);
