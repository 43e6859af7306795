#include "kernels/cuda/device/log.h"

#include "base/log.h"

struct cuda_log cuda_log = {.warning = log_warning, .error = log_error};
