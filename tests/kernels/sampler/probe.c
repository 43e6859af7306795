/* Lets Python tests reach the sampler: a JSON array of trials on standard input, their outcomes on standard output. */
#include <stdio.h>

#include "kernels/sampler/trial_json.h"

int main(void)
{
    const struct target target = {cpu_backend_open, NULL, 1};
    json_error_t error;
    json_t *trials = json_loadf(stdin, 0, &error);
    if (!trials) {
        fprintf(stderr, "line %d: %s\n", error.line, error.text);
        return 1;
    }
    json_t *outcomes = json_array();
    int failed = 0;
    for (size_t i = 0; i < json_array_size(trials); i++)
        failed |= json_array_append_new(outcomes, run_json_trial(&target, json_array_get(trials, i)));
    failed |= json_dumpf(outcomes, stdout, JSON_COMPACT);
    json_decref(trials);
    json_decref(outcomes);
    return failed != 0;
}
