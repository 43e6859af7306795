#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "cuda/emulator/emulator.h"

namespace doubles
{

/* `words` are the parts of the arguments that could be pointers. */
cudaError_t enqueue_launch(const emulator::Launch &launch, const std::vector<uintptr_t> &words, cudaStream_t stream);

} // namespace doubles
