/* Points the seam's own tests at the CUDA back end. */
#include "cuda/doubles.h"
#include "kernels/cuda_module.h"
#include "tests/kernels/forward/target.h"

/* The thread count means nothing to a GPU, but the tests vary it between the runs that they compare. */
static struct backend *open_shuffled(const struct backend_config *config, struct error *error)
{
    doubles_shuffle((uint64_t)config->n_threads * 1000 + config->program->value[1].width);
    return cuda_backend_open(config, error);
}

int list_targets(struct target targets[MAX_TARGETS])
{
    /* In bfloat16, what only matmuls read is stored rounded, by up to 2^-8 of its size. */
    targets[0] = (struct target){"CUDA", open_shuffled, .tolerance = {2e-6, 1e-2}};
    return 1;
}
