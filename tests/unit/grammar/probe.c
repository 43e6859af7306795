/* Lets the Python tests drive grammars. `grammar_probe FOLDER [CACHE_BYTES]` answers each line of its input, which is
 * {"kind", "source"} with any of:
 *   "texts": each is tokenized and fed through the masks. The verdict is "refused", or the progress at its end.
 *   "by_bytes": feed the texts to the machine instead, with no masks. A refusal is then the number of bytes taken.
 *   "walks", "max_tokens": that many seeded random walks, each of which gives its text and its progress.
 *   "closed", "compact": the members of `struct schema_options`.
 *   "audit": compare every mask of the walks with the result of trying each token. */
#include <stdio.h>
#include <stdlib.h>

#include "grammar/compiler.h"
#include "grammar/compose.h"
#include "support/unit.h"
#include "text/utf8.h"

struct probe {
    struct tokenizer *tokenizer;
    struct grammar_compiler *compiler;
    int32_t n_vocab;
    uint32_t *mask;
    int32_t *allowed;
    struct error error;
};

static const char *const progress_names[] = {"incomplete", "complete", "finished"};

static bool allows(const struct probe *probe, int32_t token)
{
    return probe->mask[token / 32] >> (token % 32) & 1;
}

static json_t *judge(struct probe *probe, struct grammar_matcher *matcher, struct str text)
{
    struct token_list tokens;
    if (!tokenizer_encode(probe->tokenizer, text, false, &tokens, &probe->error))
        return NULL;
    bool works = true, is_allowed = true;
    for (int32_t i = 0; works && is_allowed && i < tokens.count; i++)
        works = grammar_matcher_mask(matcher, probe->mask, &probe->error) &&
                (!(is_allowed = allows(probe, tokens.ids[i])) ||
                 grammar_matcher_accept(matcher, tokens.ids[i], &probe->error));
    free(tokens.ids);
    return works ? json_string(is_allowed ? progress_names[grammar_matcher_progress(matcher)] : "refused") : NULL;
}

static json_t *judge_bytes(struct probe *probe, struct grammar_matcher *matcher, struct str text)
{
    struct machine *machine = &matcher->grammar->machine;
    machine_begin(machine, &matcher->grammar->set, &probe->error);
    int32_t state = matcher->state;
    for (size_t i = 0; i < text.length; i++)
        if ((state = machine_step(machine, state, (uint8_t)text.data[i], &(int64_t){0})) == NO_STATE)
            return machine->budget.failed ? NULL : json_integer((json_int_t)i);
    return json_string(progress_names[machine_stacks(machine, state).at[0].head.rule == RULE_END]);
}

static bool audit(struct probe *probe, struct grammar_matcher *matcher)
{
    for (int32_t token = 0; token < probe->n_vocab; token++) {
        struct str bytes = tokenizer_bytes(probe->tokenizer, token);
        int32_t state = bytes.length == 0 || tokenizer_is_special(probe->tokenizer, token) ? NO_STATE : matcher->state;
        int64_t work = 0;
        for (size_t i = 0; i < bytes.length && state != NO_STATE; i++)
            state = machine_step(&matcher->grammar->machine, state, (uint8_t)bytes.data[i], &work);
        if ((state != NO_STATE) != allows(probe, token))
            return fail_as(&probe->error, ERROR_SYSTEM, "the mask is wrong about token %d", token);
    }
    return true;
}

/* Half of the draws favour what closes a value or escapes a character, which a uniform draw would seldom take. */
static int32_t draw(struct probe *probe, uint64_t *random)
{
    static const char favourites[] = "\"\"\"]]}},,\\u-.e0d";
    char favourite = favourites[random_below(random, sizeof favourites - 1)];
    int32_t count = 0;
    for (int32_t word = 0; word < divide_up(probe->n_vocab, 32); word++)
        for (uint32_t bits = probe->mask[word]; bits; bits &= bits - 1)
            probe->allowed[count++] = word * 32 + __builtin_ctz(bits);
    if (count == 0)
        return -1;
    int32_t first = random_below(random, count);
    for (int32_t i = 0, n_tries = random_below(random, 2) ? count : 0; i < n_tries; i++)
        if (tokenizer_bytes(probe->tokenizer, probe->allowed[(first + i) % count]).data[0] == favourite)
            return probe->allowed[(first + i) % count];
    return probe->allowed[first];
}

static json_t *wander(struct probe *probe, struct grammar_matcher *matcher, const json_t *request, uint64_t random)
{
    struct buffer text = {0};
    bool works = true;
    for (json_int_t left = json_integer_value(json_member(request, "max_tokens")); works && left > 0; left--) {
        enum grammar_progress progress = grammar_matcher_progress(matcher);
        if (progress == GRAMMAR_FINISHED || (progress == GRAMMAR_COMPLETE && random_below(&random, 4) == 0))
            break;
        works = grammar_matcher_mask(matcher, probe->mask, &probe->error) &&
                (!json_member(request, "audit") || audit(probe, matcher));
        int32_t token = works ? draw(probe, &random) : -1;
        if (works && token < 0)
            works = fail_as(&probe->error, ERROR_SYSTEM, "a dead end after %s", buffer_str(&text).data);
        works = works && grammar_matcher_accept(matcher, token, &probe->error);
        struct str bytes = tokenizer_bytes(probe->tokenizer, token);
        buffer_append(&text, bytes.data, bytes.length);
    }
    enum grammar_progress progress = grammar_matcher_progress(matcher);
    struct str whole = buffer_str(&text);
    size_t n_valid = utf8_valid_length(whole);
    if (n_valid < whole.length && (progress != GRAMMAR_INCOMPLETE || utf8_read(whole, n_valid).kind != UTF8_UNFINISHED))
        works = fail_as(&probe->error, ERROR_SYSTEM, "invalid UTF-8");
    json_t *walk = works ? json_pack("[s%s]", whole.data, n_valid, progress_names[progress]) : NULL;
    buffer_free(&text);
    return walk;
}

static struct grammar *compile(struct probe *probe, const json_t *request)
{
    struct composition composition = {
        .constraint_options.closes_objects = json_is_true(json_member(request, "closed")),
        .constraint_options.is_compact = json_is_true(json_member(request, "compact")),
    };
    enum grammar_kind kind = (enum grammar_kind)json_integer_value(json_member(request, "kind"));
    int32_t root = compose_constraint(&composition, kind, json_object_get(request, "source"));
    struct grammar *grammar = grammar_compile_composition(probe->compiler, &composition, root, &probe->error);
    composition_free(&composition);
    return grammar;
}

static json_t *answer(struct probe *probe, const json_t *request)
{
    struct grammar *grammar = compile(probe, request);
    const json_t *texts = json_member(request, "texts");
    size_t n_texts = json_array_size(texts), n_walks = (size_t)json_integer_value(json_member(request, "walks"));
    json_t *reply = grammar ? json_pack("{s[] s[]}", "verdicts", "walks") : NULL;
    for (size_t i = 0; reply && i < n_texts + n_walks; i++) {
        struct grammar_matcher *matcher = grammar_matcher_create(grammar, &probe->error);
        struct str text = json_to_str(json_array_get(texts, i));
        json_t *result = !matcher                           ? NULL
                         : i >= n_texts                     ? wander(probe, matcher, request, i - n_texts)
                         : json_member(request, "by_bytes") ? judge_bytes(probe, matcher, text)
                                                            : judge(probe, matcher, text);
        grammar_matcher_free(matcher);
        if (json_array_append_new(json_member(reply, i < n_texts ? "verdicts" : "walks"), result) != 0) {
            json_decref(reply);
            reply = NULL;
        }
    }
    grammar_release(grammar);
    struct str message = str_from(probe->error.message);
    return reply ? reply : json_pack("{ss%}", grammar ? "failure" : "error", message.data, utf8_valid_length(message));
}

int main(int argc, char **argv)
{
    struct probe probe = {.error.message = "usage: grammar_probe FOLDER [CACHE_BYTES]"};
    if (argc < 2 || !(probe.tokenizer = tokenizer_load(argv[1], &probe.error))) {
        fprintf(stderr, "%s\n", probe.error.message);
        return 1;
    }
    probe.n_vocab = tokenizer_size(probe.tokenizer) + 40; /* as in a model with more logits than tokens */
    probe.compiler = grammar_compiler_create(probe.tokenizer, probe.n_vocab);
    probe.mask = calloc((size_t)divide_up(probe.n_vocab, 32), sizeof *probe.mask);
    probe.allowed = calloc((size_t)probe.n_vocab, sizeof *probe.allowed);
    if (!probe.compiler || !probe.mask || !probe.allowed)
        abort();
    if (argc > 2)
        grammar_compiler_limit_cache(probe.compiler, strtoul(argv[2], NULL, 10));

    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_t *request = json_input_parse((struct str){line, (size_t)length}, SIZE_MAX, &probe.error);
        json_t *reply = request ? answer(&probe, request) : json_pack("{ss}", "failure", "not JSON");
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
    }
    free(line);
    free(probe.mask);
    free(probe.allowed);
    grammar_compiler_free(probe.compiler);
    tokenizer_free(probe.tokenizer);
    return 0;
}
