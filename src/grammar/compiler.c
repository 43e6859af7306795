/* Compiles constraints, and owns the cache of grammars. Any worker may call it. A grammar's key is its composition
 * written out, so a hit is confirmed by comparing bytes, never by the hash. The cache is a list from most to least
 * recently used, and holds one reference to each grammar; an evicted one lives until its last request ends.
 *
 * `lock` guards the lists and the reference counts, and is never held while compiling. So two threads may build the
 * same grammar at once, and the second to finish takes the first's. `index_lock` makes all wait for the one that
 * indexes the vocabulary. */
#include "grammar/compiler.h"

#include <stdlib.h>
#include <xxhash.h>

#include "grammar/source.h"

enum {
    DEFAULT_CACHE_BYTES = 128 << 20,
    MAX_CACHED_GRAMMARS = 1024,
    MAX_SOURCE_BYTES = 1 << 20,
    MAX_COMPILE_WORK = 24 << 20,
    MAX_CHECKING_WORK = 4 * MAX_COMPILE_WORK,
};

struct grammar_compiler *grammar_compiler_create(const struct tokenizer *tokenizer, int32_t n_vocab)
{
    struct grammar_compiler *compiler = calloc(1, sizeof *compiler);
    if (!compiler)
        return NULL;
    compiler->tokenizer = tokenizer;
    compiler->n_vocab = n_vocab;
    grammar_compiler_limit_cache(compiler, DEFAULT_CACHE_BYTES);
    pthread_mutex_init(&compiler->index_lock, NULL);
    pthread_mutex_init(&compiler->lock, NULL);
    return compiler;
}

void grammar_compiler_limit_cache(struct grammar_compiler *compiler, size_t n_bytes)
{
    compiler->max_grammar_bytes = compiler->max_machine_bytes = n_bytes / 2;
}

size_t grammar_size(const struct grammar *grammar)
{
    return grammar->set.n_bytes + grammar->key.capacity;
}

static void drop_reference(struct grammar *grammar)
{
    if (--grammar->n_references > 0)
        return;
    if (grammar->link_alive && (*grammar->link_alive = grammar->next_alive))
        grammar->next_alive->link_alive = grammar->link_alive;
    grammar->compiler->n_spare_bytes -= grammar->n_spare_bytes;
    machine_free(&grammar->machine);
    pthread_mutex_destroy(&grammar->machine_lock);
    pthread_mutex_destroy(&grammar->matchers_lock);
    arena_free(&grammar->set.arena);
    buffer_free(&grammar->key);
    free(grammar);
}

static void evict_from(struct grammar **link)
{
    while (*link) {
        struct grammar *grammar = *link;
        *link = grammar->older;
        drop_reference(grammar);
    }
}

void grammar_compiler_free(struct grammar_compiler *compiler)
{
    if (!compiler)
        return;
    evict_from(&compiler->newest);
    arena_free(&compiler->index.budget.arena);
    pthread_mutex_destroy(&compiler->index_lock);
    pthread_mutex_destroy(&compiler->lock);
    free(compiler);
}

void grammar_release(struct grammar *grammar)
{
    if (!grammar)
        return;
    pthread_mutex_t *lock = &grammar->compiler->lock;
    pthread_mutex_lock(lock);
    drop_reference(grammar);
    pthread_mutex_unlock(lock);
}

static bool prepare_index(struct grammar_compiler *compiler, struct error *error)
{
    pthread_mutex_lock(&compiler->index_lock);
    if (!compiler->has_index) {
        compiler->has_index = token_index_build(&compiler->index, compiler->tokenizer, compiler->n_vocab, error);
        if (!compiler->has_index)
            arena_free(&compiler->index.budget.arena);
    }
    bool has_index = compiler->has_index;
    pthread_mutex_unlock(&compiler->index_lock);
    return has_index;
}

struct key_writer {
    struct buffer *key;
    size_t n_source_bytes;
};

static int append_source(const char *bytes, size_t length, void *context)
{
    struct key_writer *writer = context;
    buffer_append(writer->key, bytes, length);
    writer->n_source_bytes += length;
    return writer->n_source_bytes > MAX_SOURCE_BYTES ? -1 : 0;
}

/* Equal keys mean equal compositions: a text follows its length, and compact JSON holds no NUL, so one ends it. */
static bool write_key(struct grammar *grammar, const struct composition *composition, int32_t root, struct error *error)
{
    struct buffer *key = &grammar->key;
    struct key_writer writer = {.key = key};
    bool is_whole = !composition->failed;
    buffer_append(key, &root, sizeof root);
    buffer_append(key, &composition->schema_options, sizeof composition->schema_options);
    buffer_append(key, &composition->constraint_options, sizeof composition->constraint_options);
    for (int32_t number = FIRST_MADE_PART; is_whole && number < composition_count(composition); number++) {
        const struct part *part = composition_part(composition, number);
        int32_t numbers[] = {part->kind, part->first, part->second, part->source_kind, (int32_t)part->text.length};
        buffer_append(key, numbers, sizeof numbers);
        buffer_append(key, part->text.data, part->text.length);
        if (part->source)
            is_whole = json_dump_callback(part->source, append_source, &writer, JSON_COMPACT | JSON_ENCODE_ANY) == 0;
        buffer_append_byte(key, '\0');
    }
    if (writer.n_source_bytes > MAX_SOURCE_BYTES)
        return fail_as(error, ERROR_INVALID, "it is larger than %d bytes", MAX_SOURCE_BYTES);
    grammar->key_hash = XXH3_64bits(key->data, key->length);
    return (is_whole && !key->failed) || fail_no_memory(error);
}

/* Takes a reference on the cached grammar with `fresh`'s key. If there is none and `fresh` is built, caches that. */
static struct grammar *share(struct grammar_compiler *compiler, struct grammar *fresh, bool is_built)
{
    pthread_mutex_lock(&compiler->lock);
    struct grammar **link = &compiler->newest;
    while (*link &&
           ((*link)->key_hash != fresh->key_hash || !str_equal(buffer_str(&(*link)->key), buffer_str(&fresh->key))))
        link = &(*link)->older;
    struct grammar *grammar = *link;
    if (grammar) {
        *link = grammar->older;
    } else if (is_built) {
        grammar = fresh;
        if ((grammar->next_alive = compiler->alive))
            grammar->next_alive->link_alive = &grammar->next_alive;
        grammar->link_alive = &compiler->alive;
        compiler->alive = grammar;
        grammar->n_references++;
    }
    if (grammar) {
        grammar->n_references++;
        grammar->older = compiler->newest;
        compiler->newest = grammar;
        size_t n_bytes = 0, count = 0;
        for (link = &compiler->newest; *link && count++ < MAX_CACHED_GRAMMARS; link = &(*link)->older)
            if ((n_bytes += grammar_size(*link)) > compiler->max_grammar_bytes)
                break;
        evict_from(link);
    }
    pthread_mutex_unlock(&compiler->lock);
    return grammar; /* NOLINT(clang-analyzer-unix.Malloc): the caller's reference outlives an eviction */
}

/* Adds to `*work`. */
static bool build(struct grammar *grammar, const struct composition *composition, int32_t root, int64_t *work,
                  struct error *error)
{
    int64_t allowed = MIN(MAX_COMPILE_WORK, MAX_CHECKING_WORK - *work);
    struct work_budget budget = {.left = allowed, .error = error};
    struct rule_builder builder = rule_builder_start(&budget, &grammar->set);
    builder.spellable = grammar->compiler->index.spellable;
    int32_t rule = rule_of_composition(&builder, composition, root);
    const char *unsatisfiable_path = builder.unsatisfiable_path;
    if (!rule_builder_finish(&builder, rule))
        work_fail(
            &budget, "no text %s%s%s", builder.is_narrowed ? "that can be written satisfies it" : "can satisfy it",
            unsatisfiable_path ? "; nothing fits the keywords at " : "", unsatisfiable_path ? unsatisfiable_path : "");
    arena_free(&budget.arena);
    *work += allowed - MAX(budget.left, 0);
    return !budget.failed && grammar_prepare_start(grammar, error);
}

static struct grammar *create_grammar(struct grammar_compiler *compiler, struct error *error)
{
    struct grammar *grammar = calloc(1, sizeof *grammar);
    if (!grammar) {
        fail_no_memory(error);
        return NULL;
    }
    *grammar = (struct grammar){.compiler = compiler, .n_references = 1};
    pthread_mutex_init(&grammar->machine_lock, NULL);
    pthread_mutex_init(&grammar->matchers_lock, NULL);
    machine_init(&grammar->machine);
    return grammar;
}

struct grammar *grammar_compile_composition(struct grammar_compiler *compiler, const struct composition *composition,
                                            int32_t root, struct error *error)
{
    struct grammar *fresh = create_grammar(compiler, error), *grammar = NULL;
    int64_t work = 0;
    if (fresh && write_key(fresh, composition, root, error) && !(grammar = share(compiler, fresh, false)) &&
        prepare_index(compiler, error) && build(fresh, composition, root, &work, error))
        grammar = share(compiler, fresh, true);
    grammar_release(fresh);
    return grammar; /* NOLINT(clang-analyzer-unix.Malloc): if it is `fresh`, it has another reference */
}

struct grammar *grammar_compile(struct grammar_compiler *compiler, enum grammar_kind kind, const json_t *source,
                                struct error *error)
{
    struct composition composition = {0};
    int32_t root = compose_constraint(&composition, kind, source);
    struct grammar *grammar = grammar_compile_composition(compiler, &composition, root, error);
    composition_free(&composition);
    return grammar;
}

bool grammar_check_schema(struct grammar_compiler *compiler, const json_t *schema, struct schema_options options,
                          int64_t *work, struct error *error)
{
    struct composition composition = {.constraint_options = options};
    int32_t root = compose_constraint(&composition, GRAMMAR_JSON_SCHEMA, schema);
    struct grammar *trial = create_grammar(compiler, error);
    bool compiles = trial && write_key(trial, &composition, root, error) && prepare_index(compiler, error) &&
                    build(trial, &composition, root, work, error);
    grammar_release(trial);
    composition_free(&composition);
    return compiles;
}
