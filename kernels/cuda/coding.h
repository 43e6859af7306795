/* Makes the matrices of device/coded.h: from quantized tensors, or by rounding floats under --quantization. */
#pragma once

#include "kernels/cuda/device/coded.h"
#include "kernels/cuda/upload.h"

/* 0 for a matrix that is to be kept as floats. It reads none of the parts' data. */
size_t coded_bytes(const struct backend_config *config, const struct matrix_source *source);

/* Sets `*coded` to one allocation on the device, or to NULL where the matrix is to be kept as floats after all. */
bool coded_upload(struct uploader *uploader, const struct backend_config *config, const struct matrix_source *source,
                  struct coded_matrix **coded, struct error *error);
