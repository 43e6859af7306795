#include "model/rope.h"

#include <math.h>

/* Long waves are slowed by the factor, short ones are left alone, and those between are blended. */
static float scale_as_llama3(const struct rope *rope, float frequency)
{
    float wavelength = (float)(2 * M_PI) / frequency;
    if (wavelength < rope->original_context / rope->high_factor)
        return frequency;
    if (wavelength > rope->original_context / rope->low_factor)
        return frequency / rope->factor;
    float kept = (rope->original_context / wavelength - rope->low_factor) / (rope->high_factor - rope->low_factor);
    return (1 - kept) * frequency / rope->factor + kept * frequency;
}

void rope_frequencies(const struct rope *rope, int32_t head_dim, float *frequencies)
{
    for (int32_t i = 0; i < head_dim / 2; i++) {
        /* Rounded to float where transformers rounds, since a far position magnifies the last bit. The power is taken
         * in double so that the C library's own last bit is rounded away. */
        double exponent = (float)(2 * i) / (float)head_dim;
        float frequency = 1 / (float)pow((double)rope->theta, exponent);
        if (rope->scaling == ROPE_LINEAR)
            frequency /= rope->factor;
        else if (rope->scaling == ROPE_LLAMA3)
            frequency = scale_as_llama3(rope, frequency);
        frequencies[i] = frequency;
    }
}
