/* The instruction sets that the CPU kernels are compiled for, and which of them this machine has. */
#pragma once

#include "base/error.h"

enum instruction_set {
    INSTRUCTION_SET_C,
    INSTRUCTION_SET_AVX2,
    INSTRUCTION_SET_AVX512,
    INSTRUCTION_SET_AVX512_VNNI, /* differs from AVX512 only in how it multiplies int8 matrices */
    INSTRUCTION_SET_AVX512_BF16, /* differs from AVX512_VNNI only in how it multiplies in bfloat16 */
    INSTRUCTION_SET_NEON,
    INSTRUCTION_SET_NEON_DOT, /* differs from NEON only in how it multiplies int8 matrices */
    INSTRUCTION_SET_COUNT,
};

const char *instruction_set_name(enum instruction_set set);
bool instruction_set_supported(enum instruction_set set);

/* The set with this name, or the fastest one here for NULL. Fails if it is unknown or this machine lacks it. */
bool instruction_set_choose(const char *name, enum instruction_set *set, struct error *error);
