/* Times compiling schemas and masking their documents, in CPU time on one thread.
 *
 *     build-test/tests/unit/grammar/grammar_time TOKENIZER_FOLDER
 *
 * A token costs one mask and one accept. "first" is the first pass over a document, with nothing cached for its
 * grammar, and "again" is the second. Each figure is the best of several rounds. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "grammar/grammar.h"

enum { N_ROUNDS = 7 };

#define PROSE "the quick brown fox jumps over the lazy dog while seven patient owls watch from an old oak "

/* Single quotes stand for double ones. A document is `open` some times, then `middle`, then `close` as often. */
static const struct workload {
    const char *name, *schema, *open, *middle, *close;
    int32_t times;
    /* If `item` is given, the schema holds that many of it, at its one `@`. In each, `#` stands for a number of its
     * own. */
    const char *item;
    int32_t n_items;
} workloads[] = {
    {"Pydantic model",
     "{'$defs':{'Address':{'properties':{'street':{'title':'Street','type':'string'},'postcode':{'pattern':"
     "'^\\\\d{5}$','type':'string'}},'required':['street','postcode'],'type':'object'}},'properties':{'name':"
     "{'maxLength':40,'minLength':1,'type':'string'},'age':{'exclusiveMaximum':150,'minimum':0,'type':'integer'},"
     "'score':{'anyOf':[{'maximum':1,'minimum':0,'type':'number'},{'type':'null'}],'default':null},'role':{'enum':"
     "['admin','guest'],'type':'string'},'seen':{'format':'date-time','type':'string'},'about':{'type':'string'},"
     "'addresses':{'items':{'$ref':'#/$defs/Address'},'type':'array'}},'required':['name','age'],'type':'object'}",
     "",
     "{'name': 'Ada Lovelace', 'age': 36, 'score': 0.97, 'role': 'admin', 'seen': '2024-05-01T12:30:00Z', 'about': "
     "'" PROSE
     "', 'addresses': [{'street': '12 Long Acre', 'postcode': '10115'}, {'street': 'Mill Lane', 'postcode': '75001'}]}",
     "", 0, NULL, 0},
    {"string of at most 500", "{'type':'string','maxLength':500}", "", "'" PROSE PROSE PROSE PROSE PROSE "'", "", 0,
     NULL, 0},
    {"the same, with a pattern", "{'type':'string','maxLength':500,'pattern':'^[a-z ]+$'}", "",
     "'" PROSE PROSE PROSE PROSE PROSE "'", "", 0, NULL, 0},
    {"tree, 50 deep",
     "{'type':'object','properties':{'label':{'type':'string','maxLength':30},'children':{'type':'array','items':"
     "{'$ref':'#'}}},'required':['label','children'],'additionalProperties':false}",
     "{'label': 'an old oak', 'children': [", "", "]}", 50, NULL, 0},
    {"any JSON, 50 deep", "{}", "{'size': 12.5, 'parts': ['an old oak', ", "null", "]}", 50, NULL, 0},
    {"40 patterns with limits", "{'anyOf':[@]}", "", "'" PROSE "'", "", 0,
     "{'type':'string','maxLength':1#,'pattern':'^[^0-9]*(#)?$'}", 40},
    {"tagged oneOf of 500", "{'oneOf':[@]}", "", "{'kind': 'k345', 'size': 12, 'label': 'an old oak'}", "", 0,
     "{'type':'object','properties':{'kind':{'const':'k#'},'size':{'type':'integer'},'label':{'type':'string'}},"
     "'required':['kind','size'],'additionalProperties':false}",
     500},
    {"500 optional properties", "{'type':'object','properties':{@},'additionalProperties':false}", "",
     "{'field17': 'an old oak', 'field250': 'seven owls', 'field251': 'a fox', 'field480': 'a dog'}", "", 0,
     "'field#':{'type':'string'}", 500},
};

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static void require(bool condition, const struct error *error)
{
    if (!condition) {
        fprintf(stderr, "%s\n", error->message);
        exit(1);
    }
}

static void append_json(struct buffer *buffer, const char *text, int32_t times)
{
    for (int32_t i = 0; i < times; i++)
        for (const char *c = text; *c; c++)
            buffer_append_byte(buffer, *c == '\'' ? '"' : *c);
}

static void append_schema(struct buffer *buffer, const struct workload *workload)
{
    enum { FIRST_NUMBER = 10 };
    for (const char *c = workload->schema; *c; c++) {
        if (*c != '@' || !workload->item) {
            append_json(buffer, (char[]){*c, 0}, 1);
            continue;
        }
        for (int32_t i = 0; i < workload->n_items; i++) {
            buffer_append_text(buffer, i > 0 ? "," : "");
            for (const char *k = workload->item; *k; k++)
                if (*k == '#')
                    buffer_printf(buffer, "%d", FIRST_NUMBER + i);
                else
                    append_json(buffer, (char[]){*k, 0}, 1);
        }
    }
}

static double time_tokens(struct grammar *grammar, struct token_list tokens, uint32_t *mask)
{
    struct error error;
    double start = microseconds();
    struct grammar_matcher *matcher = grammar_matcher_create(grammar, &error);
    require(matcher, &error);
    for (int32_t i = 0; i < tokens.count; i++)
        require(grammar_matcher_mask(matcher, mask, &error) && grammar_matcher_accept(matcher, tokens.ids[i], &error),
                &error);
    grammar_matcher_free(matcher);
    return (microseconds() - start) / tokens.count;
}

static void run(const struct workload *workload, const struct tokenizer *tokenizer, struct grammar_compiler *compiler,
                uint32_t *mask)
{
    struct error error;
    struct buffer text = {0}, document = {0};
    append_schema(&text, workload);
    append_json(&document, workload->open, workload->times);
    append_json(&document, workload->middle, 1);
    append_json(&document, workload->close, workload->times);
    struct token_list tokens;
    json_t *schema = json_input_parse(buffer_str(&text), SIZE_MAX, &error);
    require(schema && tokenizer_encode(tokenizer, buffer_str(&document), false, &tokens, &error), &error);

    double compile = INFINITY, first = INFINITY, again = INFINITY;
    for (int32_t round = 0; round < N_ROUNDS; round++) {
        json_object_set_new(schema, "$comment", json_integer(round)); /* so that no cache knows it */
        double start = microseconds();
        struct grammar *grammar = grammar_compile(compiler, GRAMMAR_JSON_SCHEMA, schema, &error);
        compile = fmin(compile, microseconds() - start);
        require(grammar, &error);
        first = fmin(first, time_tokens(grammar, tokens, mask));
        again = fmin(again, time_tokens(grammar, tokens, mask));
        grammar_release(grammar);
    }
    printf("%-26s compile %5.2f ms; a token: first %6.1f us, again %4.1f us\n", workload->name, compile / 1e3, first,
           again);
    free(tokens.ids);
    json_decref(schema);
    buffer_free(&text);
    buffer_free(&document);
}

int main(int argc, char **argv)
{
    struct error error = {.message = "usage: grammar_time TOKENIZER_FOLDER"};
    struct tokenizer *tokenizer = argc == 2 ? tokenizer_load(argv[1], &error) : NULL;
    require(tokenizer, &error);
    struct grammar_compiler *compiler = grammar_compiler_create(tokenizer, tokenizer_size(tokenizer));
    uint32_t *mask = calloc((size_t)divide_up(tokenizer_size(tokenizer), 32), sizeof *mask);
    require((compiler && mask) || fail_no_memory(&error), &error);

    double start = microseconds();
    grammar_release(grammar_compile(compiler, GRAMMAR_JSON_OBJECT, NULL, &error));
    printf("%d tokens, indexed once in %.0f ms\n", tokenizer_size(tokenizer), (microseconds() - start) / 1e3);
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        run(&workloads[i], tokenizer, compiler, mask);
    free(mask);
    grammar_compiler_free(compiler);
    tokenizer_free(tokenizer);
    return 0;
}
