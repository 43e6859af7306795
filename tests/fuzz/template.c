/* The input is a chat template, rendered over one conversation. The request's text must come out shielded, and
 * shielding must not change the text. */
#include "text/template/template.h"
#include "fuzz/support.h"
#include "text/utf8.h"

#define MARK "🧭" /* only in the request's strings */

static const char variables_text[] =
    "{'messages': [{'role': 'system', 'content': ' Be " MARK " brief.\\n'},"
    "  {'role': 'user', 'content': [{'type': 'text', 'text': 'Straße <b>ǅ</b> İ " MARK "'}]},"
    "  {'role': 'assistant', 'content': null,"
    "   'tool_calls': [{'function': {'name': 'f', 'arguments': {'" MARK "': [1, 2.5, true]}}}]}],"
    " 's': 'a,b " MARK " ΑΣ\\r\\n%s {} \\u0000é', 'l': [3, 1, 2], 'd': {'b': '" MARK "', 'a': {}},"
    " 'n': 9223372036854775807, 'm': -9223372036854775808, 'x': 1e308, 'add_generation_prompt': true}";

static void check_shielding(const struct template_output *output, struct str source)
{
    struct str text = buffer_str(&output->text);
    bool can_spell_mark = str_contains(source, MARK) || str_contains(source, "\\U");
    size_t at = 0;
    for (size_t i = 0; i <= output->n_shielded; i++) {
        struct byte_range range = {text.length, text.length};
        if (i < output->n_shielded) {
            range = output->shielded[i];
            require((i == 0 || at < range.start) && range.start < range.end && range.end <= text.length);
        }
        require(can_spell_mark || !str_contains((struct str){text.data + at, range.start - at}, MARK));
        at = range.end;
    }
}

static void render(const struct chat_template *template, struct str source)
{
    static json_t *variables;
    if (!variables)
        variables = fuzz_json(variables_text);
    static const char *const roles[] = {"system", "user", NULL};
    struct template_input input = {.untrusted = variables, .trusted_roles = roles};
    struct template_output output, plain;
    struct error error = {0};
    if (!template_render(template, &input, &output, &error)) {
        if (!output.raised)
            require_refusal(&error);
        return;
    }
    require(utf8_is_valid(buffer_str(&output.text)));
    check_shielding(&output, source);
    require(template_render(template, &(struct template_input){.trusted = variables}, &plain, &error));
    require(plain.n_shielded == 0 && str_equal(buffer_str(&plain.text), buffer_str(&output.text)));
    template_output_free(&plain);
    template_output_free(&output);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {0};
    struct chat_template *template = template_compile(fuzz_input(data, size), &error);
    if (template)
        render(template, fuzz_input(data, size));
    else
        require_refusal(&error);
    template_free(template);
    return 0;
}
