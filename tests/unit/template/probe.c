/* Lets the Python tests render templates. Each line of input is {"template", "inputs": [{"trusted", "untrusted"}, ...],
 * "now"}, and gets a line with a list of {"text", "shielded"} or {"error", "raised"}, one for each input. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json_input.h"
#include "text/template/template.h"
#include "text/utf8.h"

static json_t *failure(const struct error *error, bool raised)
{
    struct buffer message = {0};
    utf8_append_repaired(&message, str_from(error->message));
    json_t *reply = json_pack("{ss sb}", "error", buffer_str(&message).data, "raised", raised);
    buffer_free(&message);
    return reply;
}

static json_t *render(const struct chat_template *template, const json_t *variables, time_t now)
{
    static const char *const roles[] = {"system", "user", "assistant", "tool", NULL};
    struct template_input input = {
        .trusted = json_member(variables, "trusted"),
        .untrusted = json_member(variables, "untrusted"),
        .trusted_roles = roles,
        .now = now,
    };
    struct template_output output;
    struct error error;
    if (!template_render(template, &input, &output, &error))
        return failure(&error, output.raised);
    json_t *ranges = json_array();
    for (const struct byte_range *range = output.shielded; range < output.shielded + output.n_shielded; range++)
        json_array_append_new(ranges, json_pack("[II]", (json_int_t)range->start, (json_int_t)range->end));
    json_t *reply = json_pack("{ss% so}", "text", output.text.data, output.text.length, "shielded", ranges);
    template_output_free(&output);
    return reply;
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        struct error error;
        json_t *request = json_input_parse((struct str){line, length}, SIZE_MAX, &error);
        if (!request) {
            fprintf(stderr, "%s\n", error.message);
            break;
        }
        struct chat_template *template = template_compile(json_to_str(json_member(request, "template")), &error);
        json_t *inputs = json_member(request, "inputs"), *replies = json_array();
        time_t now = json_integer_value(json_member(request, "now"));
        for (size_t i = 0; i < json_array_size(inputs); i++)
            json_array_append_new(replies,
                                  template ? render(template, json_array_get(inputs, i), now) : failure(&error, false));
        json_dumpf(replies, stdout, JSON_COMPACT);
        putchar('\n');
        json_decref(replies);
        json_decref(request);
        template_free(template);
    }
    free(line);
    return 0;
}
