/* Makes the matrices of device/coded.h: from quantized tensors, or by rounding floats under --quantization. */
#pragma once

#include "kernels/cuda/device/coded.h"
#include "kernels/cuda/upload.h"

/* Floats have a row for each output, the parts one after another; the stride is the number of inputs. */
struct matrix {
    struct device_weight weight;
    struct piece piece; /* that holds all of it */
};

/* 0 for a matrix that is to be kept as floats. It reads none of the parts' data. */
size_t coded_bytes(const struct backend_config *config, const struct matrix_source *source);

/* `matrix` starts as zeros, and stays so where it is to be kept as floats after all. Its piece is the caller's to
 * release, even after a failure. */
bool coded_upload(struct uploader *uploader, const struct backend_config *config, const struct matrix_source *source,
                  struct matrix *matrix, struct error *error);
