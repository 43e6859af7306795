/* The tests that every back end's sampler must pass. The argument names a part. */
#include "cuda/sampler/bare_backend.h"
#include "kernels/cuda_module.h"
#include "kernels/sampler/suite.h"

int main(int argc, char **argv)
{
    const char *part = argc > 1 ? argv[1] : "";
    const struct target bare = {bare_backend_open, NULL, 0};
    if (strcmp(part, "chance") == 0) {
        cmocka_set_test_filter("*chi_square");
        return run_sampler_correctness_tests(&bare);
    }
    if (strcmp(part, "reference") == 0) {
        cmocka_set_skip_filter("*chi_square");
        return run_sampler_correctness_tests(&bare);
    }
    if (strcmp(part, "backend") == 0) {
        cmocka_set_test_filter("test_mixed_batches*");
        return run_sampler_agreement_tests(&(struct target){cuda_backend_open, NULL, 0});
    }
    return run_sampler_agreement_tests(&bare);
}
