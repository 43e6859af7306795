#include "kernels/cuda/upload.h"

#include "kernels/cuda/convert.h"

enum { SMALLEST_PIECE = 64 << 10, LARGEST_PIECE = 8 << 20 };

static const char action[] = "copying to the GPU";

bool uploader_open(struct uploader *uploader, const struct gpu *gpu, const struct program *program, struct error *error)
{
    /* A piece holds whole lines, and is small enough beside the largest weight that filling and sending overlap. */
    size_t widest = 0, largest = 0;
    for (int32_t i = 1; i <= program->n_values; i++)
        widest = MAX(widest, program->value[i].width * sizeof(float));
    for (int32_t i = 1; i <= program->n_weights; i++)
        largest = MAX(largest, program->weight[i].n_outputs * sizeof(float) * program->weight[i].n_inputs);
    size_t piece = MAX(MIN(largest / 4, LARGEST_PIECE), MAX(2 * widest, SMALLEST_PIECE));
    *uploader = (struct uploader){.gpu = gpu, .slabs.gpu = gpu, .piece_bytes = piece};
    for (int side = 0; side < 2; side++)
        if (!cuda_ok(cudaEventCreateWithFlags(&uploader->sent[side], cudaEventDisableTiming), "creating an event",
                     error))
            return false;
    uploader->pinned = gpu_allocate_pinned(2 * piece, error);
    uploader->unconverted = uploader->pinned ? gpu_allocate(gpu, piece, "loading", error) : NULL;
    return uploader->unconverted != NULL;
}

void uploader_close(struct uploader *uploader)
{
    for (int side = 0; side < 2; side++)
        if (uploader->sent[side])
            cuda_ignore(cudaEventDestroy(uploader->sent[side]));
    gpu_release_pinned(uploader->pinned);
    gpu_release(uploader->unconverted);
}

/* Sends lines that lie `pitch` bytes apart, without the gaps. */
static bool send_lines(struct uploader *uploader, const char *lines, int32_t n_lines, size_t line_bytes, size_t pitch,
                       void *to, struct error *error)
{
    cudaStream_t stream = uploader->gpu->stream;
    cudaEvent_t sent = uploader->sent[uploader->side];
    char *pinned = uploader->pinned + uploader->side * uploader->piece_bytes;
    uploader->side ^= 1;
    if (!cuda_ok(cudaEventSynchronize(sent), action, error)) /* returns at once if it was never recorded */
        return false;
    if (pitch == line_bytes)
        memcpy(pinned, lines, n_lines * line_bytes);
    else
        for (int32_t i = 0; i < n_lines; i++)
            memcpy(pinned + i * line_bytes, lines + i * pitch, line_bytes);
    return cuda_ok(cudaMemcpyAsync(to, pinned, n_lines * line_bytes, cudaMemcpyHostToDevice, stream), action, error) &&
           cuda_ok(cudaEventRecord(sent, stream), action, error);
}

bool upload_tensor(struct uploader *uploader, const struct host_tensor *tensor, struct rows to, struct error *error)
{
    bool by_columns = tensor->input_stride != 1;
    int32_t n_lines = by_columns ? tensor->n_inputs : tensor->n_outputs;
    int32_t line_length = by_columns ? tensor->n_outputs : tensor->n_inputs;
    size_t element_size = tensor->dtype == DTYPE_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
    size_t line_bytes = line_length * element_size;
    size_t pitch = (by_columns ? tensor->input_stride : tensor->output_stride) * element_size;
    bool as_it_is =
        !by_columns && to.stride == line_length && tensor->dtype == (to.is_bfloat16 ? DTYPE_BFLOAT16 : DTYPE_FLOAT32);
    if (line_bytes > uploader->piece_bytes)
        return fail_as(error, ERROR_INVALID, "a tensor's rows of %d elements are too long for this model", line_length);

    int32_t piece_lines = (int32_t)(uploader->piece_bytes / line_bytes);
    for (int32_t first = 0; first < n_lines; first += piece_lines) {
        int32_t count = MIN(piece_lines, n_lines - first);
        if (!send_lines(uploader, (const char *)tensor->data + first * pitch, count, line_bytes, pitch,
                        as_it_is ? rows_from(to, first).data : uploader->unconverted, error))
            return false;
        int32_t n_blocks = (int32_t)MIN(divide_up(count * line_length, 4096), 8 * uploader->gpu->n_multiprocessors);
        struct convert_args args = {uploader->unconverted, to,         tensor->dtype, first, count,
                                    line_length,           by_columns, n_blocks};
        if (!as_it_is && !cuda_ok(launch_convert(&args, uploader->gpu->stream), action, error))
            return false;
    }
    return true;
}

bool upload_floats(struct uploader *uploader, const float *values, int32_t n_rows, int32_t width, struct rows to,
                   struct error *error)
{
    return upload_tensor(uploader, &(struct host_tensor){values, DTYPE_FLOAT32, n_rows, width, width, 1, NULL}, to,
                         error);
}

bool upload_bytes(struct uploader *uploader, const void *bytes, size_t count, void *to, struct error *error)
{
    for (size_t done = 0; done < count; done += uploader->piece_bytes) {
        size_t size = MIN(count - done, uploader->piece_bytes);
        if (!send_lines(uploader, (const char *)bytes + done, 1, size, size, (char *)to + done, error))
            return false;
    }
    return true;
}
