/* The insides of a compiler and a grammar, and the way to compile rules of one's own. */
#pragma once

#include <pthread.h>

#include "grammar/grammar.h"
#include "grammar/machine.h"
#include "grammar/trie.h"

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

/* Adds rules for a source, and gives the root. It may point `suspect` to the likely reason why nothing matches. */
typedef int32_t rule_writer(struct rule_builder *builder, const struct token_index *index, const json_t *source,
                            const char **suspect);

/* What `grammar_compile` does, with any writer. The cache knows a grammar by its writer and its source. */
struct grammar *grammar_compile_with(struct grammar_compiler *compiler, rule_writer *write, const json_t *source,
                                     struct error *error);
