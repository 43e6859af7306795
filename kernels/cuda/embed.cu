#include "kernels/cuda/rows.cuh"

static __global__ void embed_kernel(embed_args args)
{
    int row = blockIdx.x, column = 4 * thread_in_row();
    if (column >= args.width)
        return;
    float4 sum = map4([=](float x) { return x * args.scale; }, load4(args.tokens, args.token[row], column));
    if (args.positions.data)
        sum = add4(sum, load4(args.positions, args.position[row], column));
    store4(args.output, row, column, sum);
}

cudaError_t launch_embed(const embed_args *args, cudaStream_t stream)
{
    return launch_on_rows(embed_kernel, args->n_rows, args->width / 4, stream, *args);
}
