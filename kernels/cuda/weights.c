#include "kernels/cuda/weights.h"

#include <stdlib.h>

/* Zeroes what follows the first `used_bytes`. */
static bool pad(const struct gpu *gpu, void *memory, size_t bytes, size_t used_bytes, struct error *error)
{
    return used_bytes == bytes ||
           cuda_ok(cudaMemsetAsync((char *)memory + used_bytes, 0, bytes - used_bytes, gpu->stream), "padding a weight",
                   error);
}

static int32_t count_outputs(const struct matrix_source *source)
{
    int32_t n_outputs = 0;
    for (int32_t i = 0; i < source->n_parts; i++)
        n_outputs += source->part[i].n_outputs;
    return n_outputs;
}

/* Widening bfloat16 is exact, so such weights stay in 16 bits under float32 too. */
static struct rows layout_of(const struct matrix_source *source, enum precision precision)
{
    struct rows rows = {.stride = source->part[0].n_inputs, .is_bfloat16 = true};
    for (int32_t i = 0; precision == PRECISION_FLOAT32 && i < source->n_parts; i++)
        rows.is_bfloat16 &= source->part[i].dtype == DTYPE_BFLOAT16 && !source->part[i].quantized;
    return rows;
}

int64_t matrix_device_bytes(const struct backend_config *config, const struct matrix_source *source)
{
    size_t bytes = coded_bytes(config, source);
    return (int64_t)(bytes ? bytes
                           : rows_bytes(layout_of(source, config->precision), padded_outputs(count_outputs(source))));
}

/* A quantized part of a matrix that cannot be coded is widened. */
static bool upload_part(struct uploader *uploader, const struct host_tensor *part, struct rows to, struct error *error)
{
    if (!part->quantized)
        return upload_tensor(uploader, part, to, error);
    float *values = malloc((size_t)part->n_outputs * part->n_inputs * sizeof *values);
    bool ok = (values || fail_no_memory(error)) && quantized_widen(part, values, error) &&
              upload_floats(uploader, values, part->n_outputs, part->n_inputs, to, error);
    free(values);
    return ok;
}

static bool fill_matrix(struct uploader *uploader, const struct backend_config *config,
                        const struct matrix_source *source, struct matrix *matrix, struct error *error)
{
    bool ok = coded_upload(uploader, config, source, matrix, error);
    if (!ok || matrix->weight.coded)
        return ok;

    int32_t n_outputs = count_outputs(source);
    struct rows rows = layout_of(source, config->precision);
    size_t bytes = rows_bytes(rows, padded_outputs(n_outputs));
    ok = slabs_take(&uploader->slabs, bytes, &matrix->piece, error) &&
         pad(uploader->gpu, matrix->piece.memory, bytes, rows_bytes(rows, n_outputs), error);
    rows.data = matrix->piece.memory;
    matrix->weight.rows = rows;
    for (int32_t i = 0, first = 0; ok && i < source->n_parts; first += source->part[i++].n_outputs)
        ok = upload_part(uploader, &source->part[i], rows_from(rows, first), error);
    return ok;
}

struct matrix *matrix_upload(struct uploader *uploader, const struct backend_config *config,
                             const struct matrix_source *source, struct error *error)
{
    struct matrix *matrix = calloc(1, sizeof *matrix);
    if (matrix ? fill_matrix(uploader, config, source, matrix, error) : fail_no_memory(error))
        return matrix;
    matrix_release(uploader, matrix);
    return NULL;
}

static bool fill_vector(struct uploader *uploader, const float *values, int32_t count, struct vector *vector,
                        struct error *error)
{
    size_t bytes = padded_outputs(count) * sizeof *values;
    vector->values = gpu_allocate(uploader->gpu, bytes, "the weights", error);
    /* As a column, so that it may be sent in any number of pieces. */
    return vector->values && pad(uploader->gpu, vector->values, bytes, count * sizeof *values, error) &&
           upload_floats(uploader, values, count, 1, (struct rows){vector->values, 1, false}, error);
}

struct vector *vector_upload(struct uploader *uploader, const float *values, int32_t count, struct error *error)
{
    struct vector *vector = malloc(sizeof *vector);
    if (vector ? fill_vector(uploader, values, count, vector, error) : fail_no_memory(error))
        return vector;
    vector_release(uploader->gpu, vector);
    return NULL;
}

static void wait_until_idle(const struct gpu *gpu)
{
    cuda_ignore(cudaSetDevice(gpu->index));
    cuda_ignore(cudaStreamSynchronize(gpu->stream));
}

void matrix_release(struct uploader *uploader, struct matrix *matrix)
{
    if (!matrix)
        return;
    wait_until_idle(uploader->gpu);
    slabs_release(&uploader->slabs, matrix->piece);
    free(matrix);
}

void vector_release(const struct gpu *gpu, struct vector *vector)
{
    if (!vector)
        return;
    wait_until_idle(gpu);
    gpu_release(vector->values);
    free(vector);
}

bool weight_table_reserve(struct weight_table *table, const struct gpu *gpu, const struct program *program,
                          struct error *error)
{
    int32_t count = 1 + program->n_weights;
    if (count <= table->capacity)
        return true;
    weight_table_close(table);
    *table = (struct weight_table){.host = calloc(count, sizeof *table->host)};
    if (!table->host)
        return fail_no_memory(error);
    table->device = gpu_allocate(gpu, count * sizeof *table->device, "the weights", error);
    table->capacity = table->device ? count : 0;
    return table->device != NULL;
}

void weight_table_close(struct weight_table *table)
{
    gpu_release(table->device);
    free(table->host);
}

bool weight_table_fill(struct weight_table *table, const struct gpu *gpu, const struct bound_program *bound,
                       struct error *error)
{
    const struct program *program = bound->program;
    if (!weight_table_reserve(table, gpu, program, error))
        return false;
    for (int32_t i = 1; i <= program->n_weights; i++) {
        union weight weight = bound->weight[i];
        if (!weight.matrix)
            table->host[i] = (struct device_weight){0};
        else if (program->weight[i].n_inputs > 0)
            table->host[i] = weight.matrix->weight;
        else
            table->host[i] = (struct device_weight){.rows.data = weight.vector->values};
    }
    size_t bytes = (1 + program->n_weights) * sizeof *table->host;
    return cuda_ok(cudaMemcpyAsync(table->device, table->host, bytes, cudaMemcpyHostToDevice, gpu->stream),
                   "listing the weights", error);
}
