/* The tests that every back end's sampler must pass. Arguments are patterns that pick some. With none, all run, and
 * mixed batches go through the whole back end as well. */
#include "cuda/sampler/bare_backend.h"
#include "kernels/cuda_module.h"
#include "kernels/sampler/suite.h"

int main(int argc, char **argv)
{
    const struct target bare = {bare_backend_open, NULL, 0}, whole = {cuda_backend_open, NULL, 0};
    int n_failed = 0;
    for (int i = 1; i < MAX(argc, 2); i++) {
        cmocka_set_test_filter(argv[i]);
        n_failed += run_sampler_agreement_tests(&bare) + run_sampler_correctness_tests(&bare);
    }
    if (argc == 1) {
        cmocka_set_test_filter("test_mixed_batches*");
        n_failed += run_sampler_agreement_tests(&whole);
    }
    return n_failed;
}
