#include "kernels/cpu/runtime/instruction_set.h"

#include <stdio.h>
#include <sys/auxv.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

const char *instruction_set_name(enum instruction_set set)
{
    static const char *const names[INSTRUCTION_SET_COUNT] = {"c",          "avx2", "avx512", "avx512vnni",
                                                             "avx512bf16", "neon", "neondot"};
    return names[set];
}

bool instruction_set_supported(enum instruction_set set)
{
#ifdef __x86_64__
    unsigned unused, features = 0; /* Clang's built-in does not know F16C */
    __get_cpuid(1, &unused, &unused, &features, &unused);
    /* These also check that the operating system saves the registers. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
                __builtin_cpu_supports("bmi2") && (features & bit_F16C);
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (set == INSTRUCTION_SET_AVX2)
        return avx2;
    if (set == INSTRUCTION_SET_AVX512)
        return avx512;
    bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    if (set == INSTRUCTION_SET_AVX512_VNNI)
        return vnni;
    if (set == INSTRUCTION_SET_AVX512_BF16)
        return vnni && __builtin_cpu_supports("avx512bf16");
#elif defined(__aarch64__)
    if (set == INSTRUCTION_SET_NEON)
        return true;
    if (set == INSTRUCTION_SET_NEON_DOT)
        return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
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
    enum instruction_set set = INSTRUCTION_SET_COUNT - 1;
    while (!instruction_set_supported(set) || (set == INSTRUCTION_SET_AVX512_BF16 && !bfloat16_dot_pays()))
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
