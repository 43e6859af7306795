#include "cuda/sampler/bare_backend.h"
#include "kernels/sampler/suite.h"

int main(int argc, char **argv)
{
    struct target target = {bare_backend_open, NULL, 0};
    if (argc > 1 && strcmp(argv[1], "correctness") == 0)
        return run_sampler_correctness_tests(&target);
    return run_sampler_agreement_tests(&target);
}
