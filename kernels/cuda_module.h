/* The CUDA back end is a module, so that the program runs where CUDA is not installed, and spares itself cuBLAS's
 * memory where it is not wanted. This header needs no toolkit. */
#pragma once

#include "kernels/backend.h"

#define CUDA_MODULE_FILE "tombola-cuda.so"
#define CUDA_MODULE_SYMBOL "tombola_cuda_module"

struct cuda_log {
    void (*warning)(const char *format, ...) PRINTF_LIKE(1);
    void (*error)(const char *format, ...) PRINTF_LIKE(1);
};

struct cuda_module {
    const char *version; /* the seam is no stable interface, so this must be the program's */
    backend_open_fn *open;
    struct cuda_log *log; /* for the program to fill, before it opens a back end */
};

extern const struct cuda_module tombola_cuda_module;

backend_open_fn cuda_backend_open;

/* Only to measure what reproducibility costs: every matmul takes cuBLAS's first choice for its number of rows. */
backend_open_fn cuda_backend_open_unpinned;
