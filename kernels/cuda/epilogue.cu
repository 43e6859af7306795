/* What follows a matmul. cuBLAS has no SwiGLU, and its GELU is not ours; leaving the bias out of it too keeps all of
 * its algorithms eligible. */
#include "kernels/cuda/rows.cuh"

static __device__ float4 load_biased(const epilogue_args &args, int row, int column)
{
    float4 y = load4(static_cast<const float *>(args.product.data) + (int64_t)row * args.product.stride + column);
    return args.bias ? add4(y, load4(args.bias + column)) : y;
}

template <epilogue Epilogue> static __global__ void epilogue_kernel(epilogue_args args)
{
    int row = blockIdx.x, column = 4 * thread_in_row();
    if (column >= args.width)
        return;
    float4 y = load_biased(args, row, column);
    if constexpr (Epilogue == EPILOGUE_STORE)
        y = map4([=](float x) { return x * args.scale; }, y);
    if constexpr (Epilogue == EPILOGUE_ADD)
        y = map4([=](float x, float sum) { return fmaf(x, args.scale, sum); }, y, load4(args.output, row, column));
    if constexpr (Epilogue == EPILOGUE_GELU)
        y = map4([](float x) { return portable_gelu(x); }, y);
    if constexpr (Epilogue == EPILOGUE_SWIGLU)
        y = map4([](float gate, float up) { return portable_silu(gate) * up; }, y,
                 load_biased(args, row, args.width + column));
    store4(args.output, row, column, y);
}

cudaError_t launch_epilogue(const epilogue_args *args, epilogue which, cudaStream_t stream)
{
    auto kernel = which == EPILOGUE_SWIGLU ? epilogue_kernel<EPILOGUE_SWIGLU>
                  : which == EPILOGUE_GELU ? epilogue_kernel<EPILOGUE_GELU>
                  : which == EPILOGUE_ADD  ? epilogue_kernel<EPILOGUE_ADD>
                                           : epilogue_kernel<EPILOGUE_STORE>;
    return launch_on_rows(kernel, args->n_rows, args->width / 4, stream, *args);
}
