/* Applies the vector operations of one instruction set, for a test that is itself compiled for none. */
#pragma once

#include <stdint.h>

struct vec_results {
    float exp[16];
    uint32_t bfloat16[16];
    float sum, largest;
    uint32_t masks[6], integers[16]; /* the operations that the op tests do not reach */
};

typedef void vec_probe_fn(const float a[16], const float b[16], struct vec_results *results);
vec_probe_fn vec_probe_c, vec_probe_avx2, vec_probe_avx512, vec_probe_neon;
