/* The insides of a compiler and a grammar. */
#pragma once

#include <pthread.h>

#include "grammar/grammar.h"
#include "grammar/match/machine.h"
#include "grammar/match/trie.h"

struct grammar {
    struct grammar_compiler *compiler;
    struct rule_set set;
    uint64_t serial;
    /* The rest is guarded by the compiler's lock. */
    struct buffer key;
    uint64_t key_hash;
    int32_t n_references; /* the cache holds one */
    struct grammar *older;
};

struct grammar_compiler {
    const struct tokenizer *tokenizer;
    int32_t n_vocab;
    size_t max_grammar_bytes, max_machine_bytes;

    pthread_mutex_t index_lock;
    bool has_index;
    struct token_index index;

    pthread_mutex_t lock;
    struct grammar *newest; /* the cache, most recently used first */
    uint64_t n_serials;

    /* The matchers' thread only. */
    struct machine machine;
    size_t n_kept_bytes; /* by the last collection */
    int32_t **roots;     /* each matcher's state */
    size_t n_roots;
};
