/* The fastest variant meets the reference, and every variant and thread count gives the bits of plain C. The argument
 * `threads` runs the part that is worth running under ThreadSanitizer, and no argument runs the rest. */
#include "kernels/cpu/runtime/instruction_set.h"
#include "kernels/sampler/suite.h"

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "threads") == 0)
        return run_sampler_agreement_tests(&(struct target){cpu_backend_open, NULL, 3});

    int n_failed = run_sampler_correctness_tests(&(struct target){cpu_backend_open, NULL, 2});
    for (enum instruction_set set = 0; set < INSTRUCTION_SET_COUNT; set++) {
        const char *name = instruction_set_name(set);
        if (instruction_set_supported(set))
            n_failed += run_sampler_agreement_tests(&(struct target){cpu_backend_open, name, 1 + (int32_t)set % 2});
        else
            print_message("SKIPPED: this machine cannot run %s\n", name);
    }
    return n_failed;
}
