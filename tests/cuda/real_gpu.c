/* Stands in for the doubles' one control that tests use on a real GPU, which picks its own schedule. */
#include "cuda/doubles.h"

void doubles_shuffle(uint64_t seed)
{
    (void)seed;
}
