/* A plug-in that holds the engine's step for as long as the file that its args name, as "file":"PATH", exists. It waits
 * from its second token on, so that a stream has begun. With "early":true after the file, it waits as each choice is
 * made. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>
#include <unistd.h>

#include "logits_processor.h"

struct gate {
    char file[1024];
    int32_t n_prompt_tokens;
};

static void wait_at(const struct gate *gate)
{
    while (access(gate->file, F_OK) == 0)
        thrd_sleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
}

static bool create(const struct tombola_choice *choice, void **state, char *message, size_t message_size)
{
    struct gate *gate = calloc(1, sizeof *gate);
    if (!gate || sscanf(choice->args, "{\"file\":\"%1023[^\"]", gate->file) != 1) {
        snprintf(message, message_size, "no file in %s", choice->args);
        free(gate);
        return false;
    }
    if (strstr(choice->args, "\"early\":true")) {
        fclose(fopen(gate->file, "w")); /* it shuts the gate itself, which tells the test that it has arrived */
        wait_at(gate);
    }
    gate->n_prompt_tokens = choice->n_prompt_tokens;
    *state = gate;
    return true;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the ABI fixes the type */
static bool process(void *state, const int32_t *tokens, int32_t n_tokens, float *logits, int32_t n_logits)
{
    (void)tokens, (void)logits, (void)n_logits;
    const struct gate *gate = state;
    if (n_tokens > gate->n_prompt_tokens)
        wait_at(gate);
    return true;
}

const struct tombola_logits_processor tombola_logits_processor = {
    TOMBOLA_LOGITS_PROCESSOR_VERSION, "gate", create, process, NULL, free,
};
