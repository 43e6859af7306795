/* Prints the exact outcomes of rows that mix every feature, for comparing two builds. */
#include <stdio.h>

#include "kernels/sampler/generate.h"

static void print_draws(int32_t n_vocab, int32_t n_trials)
{
    struct rig *rig = rig_open(&(struct target){cpu_backend_open, NULL, 1}, n_vocab, 1, n_vocab);
    uint64_t seed = n_vocab;
    for (int32_t i = 0; i < n_trials; i++) {
        struct arena arena = {0};
        struct trial trial = generate_trial(&seed, n_vocab, &arena);
        rig_run(rig, &trial, 1, &arena);
        const struct sample_result *result = &trial.result;
        printf("row %d of %d tokens: status %d", i, n_vocab, result->status);
        if (result->status == SAMPLE_OK)
            printf(", token %d, logprob %a, rank %d", result->token, result->logprob, result->rank);
        for (int32_t j = 0; j < result->n_top; j++)
            printf(" %d:%a", trial.top[j].token, trial.top[j].logprob);
        putchar('\n');
        arena_free(&arena);
    }
    rig_close(rig);
}

int main(void)
{
    print_draws(77, 300);
    print_draws(2049, 200);
    print_draws(50257, 8);
    return 0;
}
