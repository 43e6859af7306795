#include <stdio.h>

#include "kernels/cpu/ops.h"
#include "tests/kernels/forward/target.h"

extern const struct product_kernel product_dot_twin_c, product_dot_twin_avx512;
op_fn attend_bfloat16_twin_c, attend_bfloat16_twin_avx512;

#ifdef UNTUNED_BUILD
#define FIRST_QUICK_SET INSTRUCTION_SET_AVX512
#else
#define FIRST_QUICK_SET INSTRUCTION_SET_AVX2
#endif

/* The dot-product kernels on the instruction's twin: with AVX-512's real tile where that can run. */
static struct backend *open_twin(const struct backend_config *config, struct error *error)
{
#ifdef __x86_64__
    if (instruction_set_supported(INSTRUCTION_SET_AVX512))
        return cpu_backend_open_with(
            config, &(struct dot_kernels){&product_dot_twin_avx512, attend_bfloat16_twin_avx512}, error);
#endif
    return cpu_backend_open_with(config, &(struct dot_kernels){&product_dot_twin_c, attend_bfloat16_twin_c}, error);
}

int list_targets(struct target targets[MAX_TARGETS])
{
    int count = 0;
    const char *widest = NULL;
    for (enum instruction_set set = 0; set < INSTRUCTION_SET_COUNT; set++) {
        const char *name = instruction_set_name(set);
        if (!instruction_set_supported(set)) {
            printf("SKIPPED: this machine cannot run %s\n", name);
            continue;
        }
        targets[count++] =
            (struct target){name, cpu_backend_open, name, {2e-6, 2e-6}, set < FIRST_QUICK_SET, .rounds_weights = true};
        if (set != INSTRUCTION_SET_AVX512_BF16)
            widest = name;
    }
    bool slow = !instruction_set_supported(INSTRUCTION_SET_AVX512);
    targets[count++] =
        (struct target){"bfloat16 dot twin", open_twin, widest, {2e-6, 2e-6}, slow, .rounds_weights = true};
    return count;
}
