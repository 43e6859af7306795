#include "fuzz/grammar_walk.h"

#include "fuzz/small_tokenizer.h"
#include "fuzz/support.h"
#include "sampling/vocabulary.h"
#include "support/unit.h"
#include "text/utf8.h"

enum { N_VOCAB = 400, N_WALKS = 2, MAX_STEPS = 40, N_TRIALS = 12, SMALL_CACHE_BYTES = 64 << 10 };

struct walk {
    const struct tokenizer *tokenizer;
    struct grammar_matcher *matcher, *trial;
    uint32_t mask[(N_VOCAB + 31) / 32];
    uint64_t random;
    struct buffer text;
};

/* Tokens are tried from the longer ones half of the time, since those take the mask's short cuts. */
static void compare_with_advancing(struct walk *walk)
{
    for (int32_t i = 0; i < N_TRIALS; i++) {
        int32_t first = i % 2 ? 256 : 0, token = first + random_below(&walk->random, N_VOCAB - first);
        struct error error = {0};
        require(grammar_matcher_copy(walk->trial, walk->matcher, &error));
        bool advances = tokenizer_has(walk->tokenizer, token) && !tokenizer_is_special(walk->tokenizer, token) &&
                        grammar_matcher_accept(walk->trial, token, &error);
        if (advances != mask_has(walk->mask, token))
            fuzz_fail("after \"%s\", the mask is wrong about token %d (%s)", buffer_str(&walk->text).data, token,
                      error.message);
    }
}

/* -1 if the mask is empty. Half of the draws favour what closes a value, so that walks get to an end. */
static int32_t draw(struct walk *walk)
{
    static const char closers[] = "\"]},";
    for (int32_t i = random_below(&walk->random, 8); i < 4; i++)
        if (mask_has(walk->mask, closers[i]))
            return closers[i];
    int32_t allowed[N_VOCAB], count = 0;
    for (int32_t token = 0; token < N_VOCAB; token++)
        if (mask_has(walk->mask, token))
            allowed[count++] = token;
    return count > 0 ? allowed[random_below(&walk->random, count)] : -1;
}

/* False at the end, or where the constraint has run out of its budget. */
static bool take_step(struct walk *walk)
{
    struct error error = {0};
    if (!grammar_matcher_mask(walk->matcher, walk->mask, &error)) {
        require_refusal(&error);
        return false;
    }
    compare_with_advancing(walk);
    int32_t token = draw(walk);
    require((token < 0) == (grammar_matcher_progress(walk->matcher) == GRAMMAR_FINISHED));
    if (token < 0)
        return false;
    if (!grammar_matcher_accept(walk->matcher, token, &error))
        fuzz_fail("token %d is in the mask, but %s", token, error.message);
    struct str bytes = tokenizer_bytes(walk->tokenizer, token);
    buffer_append(&walk->text, bytes.data, bytes.length);
    return true;
}

static void walk_once(struct walk *walk, struct grammar *grammar, text_judge *judge, const void *context)
{
    struct error error = {0};
    walk->matcher = grammar_matcher_create(grammar, &error);
    walk->trial = grammar_matcher_create(grammar, &error);
    bool goes_on = walk->matcher && walk->trial;
    if (!goes_on)
        require_refusal(&error);
    for (int32_t step = 0; goes_on && step < MAX_STEPS; step++) {
        if (grammar_matcher_progress(walk->matcher) != GRAMMAR_INCOMPLETE) {
            require(utf8_is_valid(buffer_str(&walk->text)));
            if (judge)
                judge(buffer_str(&walk->text), context);
        }
        goes_on = take_step(walk);
    }
    grammar_matcher_free(walk->matcher);
    grammar_matcher_free(walk->trial);
    buffer_free(&walk->text);
}

void grammar_walk(enum grammar_kind kind, const json_t *source, uint64_t random, text_judge *judge, const void *context)
{
    struct walk walk = {.tokenizer = small_tokenizer(STYLE_BYTE_LEVEL), .random = random};
    require(tokenizer_size(walk.tokenizer) < N_VOCAB);
    /* A compiler for each input, so that no finding depends on what an earlier one left in the caches. */
    struct grammar_compiler *compiler = grammar_compiler_create(walk.tokenizer, N_VOCAB);
    require(compiler);
    if (random_below(&walk.random, 4) == 0)
        grammar_compiler_limit_cache(compiler, SMALL_CACHE_BYTES);
    struct error error = {0};
    struct grammar *grammar = grammar_compile(compiler, kind, source, &error);
    if (!grammar)
        require_refusal(&error);
    for (int32_t i = 0; grammar && i < N_WALKS; i++)
        walk_once(&walk, grammar, judge, context);
    grammar_release(grammar);
    grammar_compiler_free(compiler);
}
