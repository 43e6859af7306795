#include "kernels/cpu/instruction_set.h"

#include <stdio.h>

const char *instruction_set_name(enum instruction_set set)
{
    static const char *const names[INSTRUCTION_SET_COUNT] = {"c", "avx2", "avx512", "avx512bf16"};
    return names[set];
}

bool instruction_set_supported(enum instruction_set set)
{
#ifdef __x86_64__
    /* These also check that the operating system saves the registers. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
                __builtin_cpu_supports("bmi2");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (set == INSTRUCTION_SET_AVX2)
        return avx2;
    if (set == INSTRUCTION_SET_AVX512)
        return avx512;
    if (set == INSTRUCTION_SET_AVX512_BF16)
        return avx512 && __builtin_cpu_supports("avx512bf16");
#endif
    return set == INSTRUCTION_SET_C;
}

/* AMD's bfloat16 dot product does twice the work of an FMA in the same time. Intel's is no faster than two FMAs. */
static bool bfloat16_dot_pays(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

static enum instruction_set fastest(void)
{
    enum instruction_set set = bfloat16_dot_pays() ? INSTRUCTION_SET_AVX512_BF16 : INSTRUCTION_SET_AVX512;
    while (!instruction_set_supported(set))
        set--;
    return set;
}

bool instruction_set_choose(const char *name, enum instruction_set *set, struct error *error)
{
    if (!name) {
        *set = fastest();
        return true;
    }
    char usable[64] = "";
    size_t length = 0;
    bool known = false;
    for (enum instruction_set each = 0; each < INSTRUCTION_SET_COUNT; each++) {
        bool named = strcmp(name, instruction_set_name(each)) == 0;
        known |= named;
        if (!instruction_set_supported(each))
            continue;
        if (named) {
            *set = each;
            return true;
        }
        length +=
            snprintf(usable + length, sizeof usable - length, "%s%s", length ? ", " : "", instruction_set_name(each));
    }
    return fail_as(error, ERROR_INVALID, "the instruction set '%s' is %s; this machine can run: %s", name,
                   known ? "not supported by this CPU" : "unknown", usable);
}
