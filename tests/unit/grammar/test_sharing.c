/* What requests share: the cache of grammars between threads, and the cache of states between matchers. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "grammar/compiler.h"
#include "grammar/compose.h"
#include "support/unit.h"

/* Token n is the printable character FIRST_CHARACTER + n. */
enum { FIRST_CHARACTER = '!', N_TOKENS = 94, N_THREADS = 4, N_SOURCES = 12, N_ROUNDS = 100 };

static int load_tokenizer(void **state)
{
    json_t *vocabulary = json_object();
    for (int32_t token = 0; token < N_TOKENS; token++)
        json_object_set_new(vocabulary, (char[]){FIRST_CHARACTER + token, 0}, json_integer(token));
    json_t *file =
        json_pack("{s{ss so s[]} s{ss sb} s{ss}}", "model", "type", "BPE", "vocab", vocabulary, "merges",
                  "pre_tokenizer", "type", "ByteLevel", "add_prefix_space", false, "decoder", "type", "ByteLevel");
    char folder[] = "/tmp/tombola-grammar-XXXXXX", path[PATH_MAX];
    struct error error = {0};
    assert_non_null(mkdtemp(folder));
    assert_true(path_join(path, folder, "tokenizer.json", &error));
    assert_int_equal(json_dump_file(file, path, 0), 0);
    json_decref(file);
    *state = tokenizer_load(folder, &error);
    unlink(path);
    rmdir(folder);
    assert_string_equal(error.message, "");
    return 0;
}

static int free_tokenizer(void **state)
{
    tokenizer_free(*state);
    return 0;
}

static struct grammar *compile(struct grammar_compiler *compiler, const char *schema)
{
    struct error error;
    json_t *source = json_loads(schema, 0, NULL);
    struct grammar *grammar = grammar_compile(compiler, GRAMMAR_JSON_SCHEMA, source, &error);
    json_decref(source);
    return grammar;
}

static struct grammar *compile_constant(struct grammar_compiler *compiler, int32_t value)
{
    char schema[32];
    snprintf(schema, sizeof schema, "{\"const\": %d}", value);
    return compile(compiler, schema);
}

static struct grammar_matcher *start(struct grammar *grammar)
{
    struct error error;
    assert_non_null(grammar);
    struct grammar_matcher *matcher = grammar_matcher_create(grammar, &error);
    assert_non_null(matcher);
    return matcher;
}

/* Stops at the first character that the mask leaves out. */
static bool feed(struct grammar_matcher *matcher, const char *text)
{
    for (; *text; text++) {
        struct error error;
        uint32_t mask[(N_TOKENS + 31) / 32];
        int32_t token = *text - FIRST_CHARACTER;
        assert_true(grammar_matcher_mask(matcher, mask, &error));
        if (!(mask[token / 32] >> (token % 32) & 1))
            return false;
        assert_true(grammar_matcher_accept(matcher, token, &error));
    }
    return true;
}

static void check_constant(struct grammar *grammar, int32_t value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    struct grammar_matcher *matcher = start(grammar);
    assert_true(feed(matcher, text));
    assert_int_equal(grammar_matcher_progress(matcher), GRAMMAR_FINISHED);
    grammar_matcher_free(matcher);
    grammar_release(grammar);
}

struct worker {
    pthread_t thread;
    struct grammar_compiler *compiler;
    uint64_t random;
    struct grammar *held[N_SOURCES];
};

static void *compile_many(void *argument)
{
    struct worker *worker = argument;
    for (int32_t round = 0; round < N_ROUNDS; round++) {
        int32_t value = round < N_SOURCES ? round : random_below(&worker->random, N_SOURCES);
        grammar_release(worker->held[value]);
        worker->held[value] = compile_constant(worker->compiler, value);
    }
    return NULL;
}

static void threads_compile_and_evict_while_another_matches(void **state)
{
    struct grammar_compiler *compiler = grammar_compiler_create(*state, N_TOKENS);
    grammar_compiler_limit_cache(compiler, 20000);
    struct worker workers[N_THREADS];
    for (int32_t i = 0; i < N_THREADS; i++) {
        workers[i] = (struct worker){.compiler = compiler, .random = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, compile_many, &workers[i]), 0);
    }
    for (int32_t round = 0; round < N_ROUNDS; round++)
        check_constant(compile_constant(compiler, round % N_SOURCES), round % N_SOURCES);
    for (int32_t i = 0; i < N_THREADS; i++) {
        assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
        for (int32_t value = 0; value < N_SOURCES; value++)
            check_constant(workers[i].held[value], value);
    }
    grammar_compiler_free(compiler);
}

static void equal_sources_share_a_grammar_until_it_is_evicted(void **state)
{
    struct grammar_compiler *compiler = grammar_compiler_create(*state, N_TOKENS);
    grammar_compiler_limit_cache(compiler, 20000);
    struct grammar *first = compile_constant(compiler, 0), *again = compile_constant(compiler, 0);
    assert_ptr_equal(first, again);
    for (int32_t value = 1; value < 100; value++)
        grammar_release(compile_constant(compiler, value));
    struct grammar *later = compile_constant(compiler, 0);
    assert_ptr_not_equal(first, later);
    check_constant(first, 0);
    check_constant(again, 0);
    check_constant(later, 0);
    grammar_compiler_free(compiler);
}

static void matchers_and_copies_keep_their_places_without_a_cache(void **state)
{
    struct error error;
    struct grammar_compiler *compiler = grammar_compiler_create(*state, N_TOKENS);
    grammar_compiler_limit_cache(compiler, 0);
    struct grammar *grammar = compile(compiler, "{\"minProperties\": 2}");
    struct grammar_matcher *gone = start(grammar), *deep = start(grammar), *keyed = start(grammar);
    struct grammar_matcher *copy = start(grammar);
    assert_true(feed(deep, "[[{\"a\":["));
    assert_true(feed(keyed, "{\"a\":0,\""));
    grammar_matcher_free(gone);
    assert_true(grammar_matcher_copy(copy, keyed, &error));
    assert_true(feed(keyed, "b\":0}"));
    assert_false(feed(copy, "a\""));
    assert_false(grammar_matcher_accept(copy, '"' - FIRST_CHARACTER, &error));
    assert_true(feed(deep, "]}]]"));
    assert_true(feed(copy, "a\":0}"));
    struct grammar_matcher *all[] = {copy, deep, keyed};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        assert_int_equal(grammar_matcher_progress(all[i]), GRAMMAR_FINISHED);
        grammar_matcher_free(all[i]);
    }
    grammar_release(grammar);
    grammar_compiler_free(compiler);
}

struct matching {
    pthread_t thread;
    struct grammar *grammars[2];
    int32_t n_rounds, n_right;
};

/* As `feed`, for threads, in which cmocka cannot assert. Each token goes to a copy. */
static bool reads_whole(struct grammar *grammar, const char *text)
{
    struct error error;
    uint32_t mask[(N_TOKENS + 31) / 32];
    struct grammar_matcher *matcher = grammar_matcher_create(grammar, &error);
    bool works = grammar_matcher_mask(matcher, mask, &error);
    for (; works && *text; text++) {
        int32_t token = *text - FIRST_CHARACTER;
        struct grammar_matcher *next = grammar_matcher_create(grammar, &error);
        works = (mask[token / 32] >> (token % 32) & 1) && grammar_matcher_copy(next, matcher, &error) &&
                grammar_matcher_accept(next, token, &error) && grammar_matcher_mask(next, mask, &error);
        grammar_matcher_free(matcher);
        matcher = next;
    }
    works = works && grammar_matcher_progress(matcher) == GRAMMAR_FINISHED;
    grammar_matcher_free(matcher);
    return works;
}

static void *match_many(void *argument)
{
    struct matching *matching = argument;
    for (int32_t round = 0; round < matching->n_rounds; round++) {
        struct grammar *grammar = matching->grammars[round % 2];
        matching->n_right += reads_whole(grammar, "[{\"a\":[],\"b\":1}]") && !reads_whole(grammar, "[{\"a\":1]");
    }
    return NULL;
}

static void threads_match_shared_grammars_while_they_are_collected(void **state)
{
    for (size_t n_bytes = 0; n_bytes <= 1 << 20; n_bytes = n_bytes ? n_bytes * 4 : 1 << 16) {
        struct grammar_compiler *compiler = grammar_compiler_create(*state, N_TOKENS);
        grammar_compiler_limit_cache(compiler, n_bytes);
        struct grammar *any = compile(compiler, "{}"), *keyed = compile(compiler, "{\"items\":{\"minProperties\":2}}");
        struct matching matchings[N_THREADS];
        for (int32_t i = 0; i < N_THREADS; i++) {
            matchings[i] = (struct matching){.grammars = {any, keyed}, .n_rounds = 10};
            assert_int_equal(pthread_create(&matchings[i].thread, NULL, match_many, &matchings[i]), 0);
        }
        for (int32_t i = 0; i < N_THREADS; i++) {
            assert_int_equal(pthread_join(matchings[i].thread, NULL), 0);
            assert_int_equal(matchings[i].n_right, 10);
        }
        grammar_release(any);
        grammar_release(keyed);
        grammar_compiler_free(compiler);
    }
}

/* Holding the lock stands for a mask that never ends, so a call that waited for it would hang. */
static void a_slow_mask_holds_up_no_quick_call_and_no_other_grammar(void **state)
{
    struct error error;
    struct grammar_compiler *compiler = grammar_compiler_create(*state, N_TOKENS);
    grammar_compiler_limit_cache(compiler, 0);
    struct grammar *slow = compile_constant(compiler, 12);
    struct grammar_matcher *first = start(slow);
    assert_true(feed(first, "12"));

    pthread_mutex_lock(&slow->machine_lock);
    struct grammar_matcher *second = start(slow);
    assert_true(grammar_matcher_copy(second, first, &error));
    assert_int_equal(grammar_matcher_progress(second), GRAMMAR_FINISHED);
    grammar_matcher_free(first);
    grammar_matcher_free(second);
    check_constant(compile_constant(compiler, 34), 34);
    pthread_mutex_unlock(&slow->machine_lock);

    check_constant(slow, 12);
    grammar_compiler_free(compiler);
}

static void idle_grammars_give_up_their_states(void **state)
{
    enum { N_BYTES = 1 << 20 };
    struct grammar_compiler *compiler = grammar_compiler_create(*state, N_TOKENS);
    grammar_compiler_limit_cache(compiler, N_BYTES);
    struct grammar *held[N_ROUNDS];
    for (int32_t value = 0; value < N_ROUNDS; value++)
        held[value] = compile_constant(compiler, value);
    size_t n_bytes = 0;
    for (int32_t value = 0; value < N_ROUNDS; value++)
        n_bytes += held[value]->machine.budget.n_bytes;
    for (int32_t value = 0; value < N_ROUNDS; value++)
        check_constant(held[value], value);
    assert_in_range(n_bytes, 1, N_BYTES);
    grammar_compiler_free(compiler);
}

/* A list in parentheses of what `item` matches or of booleans, and then anything but an x. */
static struct grammar *compile_list(struct grammar_compiler *compiler, const char *item, const char *separator)
{
    struct composition parts = {0};
    json_t *boolean = json_pack("{ss}", "type", "boolean");
    int32_t word = compose_regex(&parts, str_from(item));
    int32_t one = compose_choice(&parts, word, compose_schema(&parts, boolean, "an item"));
    int32_t more =
        compose_repetition(&parts, COMPOSE_SEQUENCE(&parts, compose_literal(&parts, str_from(separator)), one));
    int32_t open = compose_literal(&parts, str_from("(")), close = compose_literal(&parts, str_from(")"));
    int32_t root = COMPOSE_SEQUENCE(&parts, open, one, more, close, compose_all_but(&parts, str_from("x.*")));
    struct error error;
    struct grammar *grammar = grammar_compile_composition(compiler, &parts, root, &error);
    composition_free(&parts);
    json_decref(boolean);
    return grammar;
}

static bool accepts(struct grammar *grammar, const char *text)
{
    struct grammar_matcher *matcher = start(grammar);
    bool is_whole = feed(matcher, text) && grammar_matcher_progress(matcher) != GRAMMAR_INCOMPLETE;
    grammar_matcher_free(matcher);
    return is_whole;
}

static void only_equal_compositions_share_a_grammar(void **state)
{
    struct grammar_compiler *compiler = grammar_compiler_create(*state, N_TOKENS);
    struct grammar *first = compile_list(compiler, "a+", "b|"), *again = compile_list(compiler, "a+", "b|");
    struct grammar *other = compile_list(compiler, "a+b", "|");
    assert_ptr_equal(first, again);
    assert_true(accepts(first, "(a)") && accepts(first, "(aab|trueb|a)yx") && accepts(other, "(ab|false)"));
    assert_false(accepts(first, "()") || accepts(first, "(a") || accepts(first, "(a)x") || accepts(other, "(a)"));
    grammar_release(first);
    grammar_release(again);
    grammar_release(other);
    grammar_compiler_free(compiler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_compile_and_evict_while_another_matches),
        cmocka_unit_test(threads_match_shared_grammars_while_they_are_collected),
        cmocka_unit_test(a_slow_mask_holds_up_no_quick_call_and_no_other_grammar),
        cmocka_unit_test(idle_grammars_give_up_their_states),
        cmocka_unit_test(equal_sources_share_a_grammar_until_it_is_evicted),
        cmocka_unit_test(only_equal_compositions_share_a_grammar),
        cmocka_unit_test(matchers_and_copies_keep_their_places_without_a_cache),
    };
    return cmocka_run_group_tests(tests, load_tokenizer, free_tokenizer);
}
