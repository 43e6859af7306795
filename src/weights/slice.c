#include "weights/slice.h"

#include <inttypes.h>

#include "base/buffer.h"

struct shape {
    int32_t rank;
    int64_t dims[TENSOR_MAX_RANK];
};

static struct shape without_ones(const int64_t *dims, int32_t rank)
{
    struct shape shape = {0};
    for (int32_t i = 0; i < rank; i++)
        if (dims[i] != 1)
            shape.dims[shape.rank++] = dims[i];
    return shape;
}

static void append_shape(struct buffer *text, const int64_t *dims, int32_t rank)
{
    buffer_append_byte(text, '[');
    for (int32_t i = 0; i < rank; i++)
        buffer_printf(text, "%s%" PRId64, i ? ", " : "", dims[i]);
    buffer_append_byte(text, ']');
}

bool slice_check(const struct slice *slice, const struct stored_tensor *tensor, struct error *error)
{
    if (!tensor->loadable)
        return fail_as(error, ERROR_INVALID, "tensor %s is %s: only F32, F16 and BF16 are supported", tensor->name,
                       tensor->type_name);
    int64_t dims[] = {MAX(slice->n_stacked, 1), slice->n_rows, slice->n_columns};
    struct shape wanted = without_ones(dims, COUNT_OF(dims)), stored = without_ones(tensor->dims, tensor->rank);
    if (wanted.rank == stored.rank && memcmp(wanted.dims, stored.dims, sizeof wanted.dims) == 0)
        return true;
    struct buffer shapes = {0};
    append_shape(&shapes, tensor->dims, tensor->rank);
    buffer_append_text(&shapes, ", but config.json implies ");
    append_shape(&shapes, wanted.dims, wanted.rank);
    fail_as(error, ERROR_INVALID, "tensor %s has shape %s", tensor->name, buffer_str(&shapes).data);
    buffer_free(&shapes);
    return false;
}

static bool is_one_range(const struct slice *slice)
{
    return !slice->picks_columns && slice->pick.run == slice->pick.count;
}

/* Whole rows, from the first that has anything picked to the last. */
static struct extent range_to_read(const struct slice *slice, const struct stored_tensor *tensor)
{
    struct pick pick = slice->pick;
    size_t row_bytes = tensor->bytes.length / MAX(slice->n_stacked, 1) / slice->n_rows;
    size_t first = slice->picks_columns ? 0 : pick.first;
    size_t count = slice->picks_columns ? slice->n_rows : (pick.count / pick.run - 1) * pick.period + pick.run;
    return (struct extent){((size_t)slice->index * slice->n_rows + first) * row_bytes, count * row_bytes};
}

size_t slice_room(const struct slice *slice, const struct stored_tensor *tensor)
{
    return range_to_read(slice, tensor).length;
}

/* Closes the gaps between the runs, in items of `size` bytes. Returns where they end. */
static char *gather_runs(char *to, const char *from, struct pick pick, size_t size)
{
    for (int32_t i = 0; i < pick.count; i += pick.run, to += pick.run * size, from += pick.period * size)
        memmove(to, from, pick.run * size);
    return to;
}

bool slice_read(const struct slice *slice, const struct stored_tensor *tensor, char *room, uint64_t *hash,
                struct error *error)
{
    if (!stored_tensor_read(tensor, range_to_read(slice, tensor), room, hash, error))
        return false;
    size_t size = dtype_bytes(tensor->dtype), row_bytes = slice->n_columns * size;
    if (slice->picks_columns && slice->pick.count < slice->n_columns) {
        char *to = room;
        for (int32_t row = 0; row < slice->n_rows; row++)
            to = gather_runs(to, room + row * row_bytes + slice->pick.first * size, slice->pick, size);
    } else if (!slice->picks_columns && !is_one_range(slice)) {
        gather_runs(room, room, slice->pick, row_bytes);
    }
    return true;
}
