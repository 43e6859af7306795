/* Brings checkpoint elements into the back end's type and order. The bus, not this, limits loading. */
#include "kernels/cuda/convert.h"
#include "kernels/cuda/device/rows.cuh"

static __device__ float float16_to_float(uint32_t half)
{
    uint32_t shifted = (half & 0x7fffu) << 13;
    /* The product moves the exponent's bias, and is exact for subnormals too. */
    uint32_t size =
        (half & 0x7c00u) == 0x7c00u ? shifted | 0x7f800000u : __float_as_uint(__uint_as_float(shifted) * 0x1p112f);
    return __uint_as_float(size | (half & 0x8000u) << 16);
}

static __device__ float read_element(const convert_args &args, int index)
{
    if (args.dtype == DTYPE_FLOAT32)
        return static_cast<const float *>(args.lines)[index];
    uint16_t bits = static_cast<const uint16_t *>(args.lines)[index];
    return args.dtype == DTYPE_BFLOAT16 ? bfloat16_to_float(bits) : float16_to_float(bits);
}

static __global__ void convert_kernel(convert_args args)
{
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < args.n_lines * args.line_length;
         i += gridDim.x * blockDim.x) {
        int64_t line = args.first_line + i / args.line_length, along = i % args.line_length;
        int64_t at = args.lines_are_columns ? along * args.output.stride + line : line * args.output.stride + along;
        if (args.output.is_bfloat16)
            static_cast<uint16_t *>(args.output.data)[at] = bfloat16_from_float(read_element(args, i));
        else
            static_cast<float *>(args.output.data)[at] = read_element(args, i);
    }
}

cudaError_t launch_convert(const convert_args *args, cudaStream_t stream)
{
    return launch(convert_kernel, dim3(args->n_blocks), dim3(256), 0, stream, *args);
}
