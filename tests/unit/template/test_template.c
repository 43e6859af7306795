/* The bounds, and what only a C caller sees. The language itself is tested from tests/template. */
#include "support/unit.h"

#include <pthread.h>

#include "text/template/template.h"

#ifdef __SANITIZE_THREAD__ /* it keeps most of a megabyte of its own on each thread's stack */
enum { SMALL_STACK_BYTES = 2 << 20 };
#else
enum { SMALL_STACK_BYTES = 1 << 20 };
#endif

struct attempt {
    const struct chat_template *template; /* or NULL, to compile `source` */
    struct str source;
    const json_t *variables;
    struct template_output output;
    struct error error;
    bool ok;
};

static void *make_attempt(void *context)
{
    struct attempt *attempt = context;
    struct chat_template *own = attempt->template ? NULL : template_compile(attempt->source, &attempt->error);
    const struct chat_template *template = own ? own : attempt->template;
    struct template_input input = {.untrusted = attempt->variables};
    attempt->ok = template && template_render(template, &input, &attempt->output, &attempt->error);
    template_free(own);
    return NULL;
}

static pthread_t start(struct attempt *attempt)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, SMALL_STACK_BYTES), 0);
    assert_int_equal(pthread_create(&thread, &attributes, make_attempt, attempt), 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

static void assert_refused(const char *source, const json_t *variables, const char *cause)
{
    struct attempt attempt = {.source = str_from(source), .variables = variables};
    pthread_join(start(&attempt), NULL);
    if (attempt.ok || attempt.error.kind != ERROR_INVALID || !strstr(attempt.error.message, cause))
        fail_msg("%.80s: %s", source, attempt.ok ? "it rendered" : attempt.error.message);
}

static void assert_repetition_refused(const char *head, const char *middle, int count, const char *tail,
                                      const char *cause)
{
    struct buffer source = {0};
    buffer_append_text(&source, head);
    for (int i = 0; i < count; i++)
        buffer_append_text(&source, middle);
    buffer_append_text(&source, tail);
    assert_refused(buffer_str(&source).data, NULL, cause);
    buffer_free(&source);
}

#define REPEATEDLY(start, step) "{% set n = namespace(v=" start ") %}{% for i in range(5000) %}" step "{% endfor %}"

static void work_is_bounded(void **state)
{
    (void)state;
    assert_refused("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", NULL, "much work");
    assert_refused("{% set s = 'a' * 999999 %}" REPEATEDLY("0", "{{ 'b' in s }}"), NULL, "much work");
    assert_refused("{{ range(100001) }}", NULL, "more than 100000");
}

static void memory_is_bounded(void **state)
{
    (void)state;
    assert_refused(REPEATEDLY("'a'", "{% set n.v = n.v ~ n.v %}"), NULL, "much memory");
    assert_refused("{{ [1] * 9999999999 }}", NULL, "much memory");
}

static void a_large_input_earns_memory_but_not_a_longer_text(void **state)
{
    (void)state;
    struct buffer text = {0};
    buffer_printf(&text, "%*s", 8 << 20, "");
    json_t *variables = json_pack("{ss}", "s", text.data);
    assert_refused("{{ s * 9 }}", variables, "more than 64 MiB");
    json_decref(variables);
    buffer_free(&text);
}

static void depth_is_bounded(void **state)
{
    (void)state;
    const char *deep = "nested too deeply";
    assert_refused("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", NULL, deep);
    assert_refused("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", NULL, deep);
    assert_refused("{% macro f() %}{% for a in [1] if f() %}{% endfor %}{% endmacro %}{{ f() }}", NULL, deep);
    assert_refused(REPEATEDLY("0", "{% set n.v = [n.v] %}") "{{ n.v }}", NULL, deep);
    assert_refused(REPEATEDLY("0", "{% set n.v = {1: n.v} %}") "{{ n.v|tojson }}", NULL, deep);
    assert_refused(REPEATEDLY("0", "{% set n.v = {1: n.v} %}") "{{ n.v == n.v }}", NULL, deep);
    assert_refused(REPEATEDLY("0", "{% set n.v = (n.v,) %}") "{{ {n.v: 1} }}", NULL, deep);
    assert_refused("{{ ['a']|map(*['map'] * 5000) }}", NULL, deep);
    assert_repetition_refused("{{ ", "-", 5000, "1 }}", deep);
    assert_repetition_refused("{{ ", "not ", 5000, "1 }}", deep);
    assert_repetition_refused("{{ 1", "|d", 5000, " }}", deep);
    assert_repetition_refused("", "{% for a in b %}", 5000, "", deep);

    struct buffer closing = {0};
    for (int i = 0; i <= 5000; i++)
        buffer_append_text(&closing, i < 5000 ? ")" : "}}");
    assert_repetition_refused("{{ ", "f(", 5000, closing.data, deep);
    buffer_free(&closing);

    json_t *variables = json_null();
    for (int i = 0; i < 500; i++)
        variables = json_pack("{so}", "a", variables);
    assert_refused("{{ a }}", variables, deep);
    json_decref(variables);
}

static void the_source_is_checked(void **state)
{
    (void)state;
    assert_repetition_refused("", "a", (1 << 20) + 1, "", "larger than 1 MiB");
    assert_refused("a\n\xff", NULL, "line 2: the template is not valid UTF-8");
}

static void what_outlives_its_block_is_refused(void **state)
{
    (void)state;
    assert_refused(REPEATEDLY("0", "{% macro f() %}{% endmacro %}{% set n.v = f %}") "{{ n.v() }}", NULL, "has ended");
    assert_refused("{% set n = namespace() %}{% for a in 'ab' if a %}{% set n.v = loop %}{% break %}{% endfor %}"
                   "{{ n.v.length }}",
                   NULL, "outside its body");
}

static void mentions_are_exact(void **state)
{
    (void)state;
    struct error error;
    struct chat_template *template =
        template_compile(str_from("documents {# thinking #}{% set own = 'devel' 'oper' %}{% for m in messages %}"
                                  "{{ m.tool_calls ~ own if tools }}{% endfor %}"),
                         &error);
    assert_non_null(template);
    assert_true(template_mentions_variable(template, "tools") && template_mentions_variable(template, "messages"));
    assert_true(template_mentions_literal(template, "developer") && template_mentions_literal(template, "tool_calls"));
    const char *const neither[] = {"documents", "thinking", "own", "m", "tool", ""};
    for (size_t i = 0; i < COUNT_OF(neither); i++)
        assert_false(template_mentions_variable(template, neither[i]) ||
                     template_mentions_literal(template, neither[i]));
    template_free(template);
}

static void threads_share_a_template(void **state)
{
    (void)state;
    struct error error;
    const char *source = REPEATEDLY("''", "{% set n.v = 'a\\tb' + s %}") "{{ n.v }}";
    struct chat_template *template = template_compile(str_from(source), &error);
    assert_non_null(template);
    struct attempt attempts[4];
    pthread_t threads[COUNT_OF(attempts)];
    for (size_t i = 0; i < COUNT_OF(attempts); i++) {
        attempts[i] = (struct attempt){.template = template, .variables = json_pack("{ss#}", "s", &"wxyz"[i], 1)};
        threads[i] = start(&attempts[i]);
    }
    for (size_t i = 0; i < COUNT_OF(attempts); i++) {
        pthread_join(threads[i], NULL);
        assert_true(attempts[i].ok);
        assert_string_equal(attempts[i].output.text.data, ((char[]){'a', '\t', 'b', "wxyz"[i], '\0'}));
        template_output_free(&attempts[i].output);
        json_decref((json_t *)attempts[i].variables);
    }
    template_free(template);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_is_bounded),
        cmocka_unit_test(memory_is_bounded),
        cmocka_unit_test(a_large_input_earns_memory_but_not_a_longer_text),
        cmocka_unit_test(depth_is_bounded),
        cmocka_unit_test(the_source_is_checked),
        cmocka_unit_test(what_outlives_its_block_is_refused),
        cmocka_unit_test(mentions_are_exact),
        cmocka_unit_test(threads_share_a_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
