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
    if (!tensor->loadable && !tensor->format)
        return fail_as(error, ERROR_INVALID, "tensor %s is %s: only F32, F16 and BF16 are supported", tensor->name,
                       tensor->type_name);
    int64_t dims[] = {MAX(slice->n_stacked, 1), slice->n_rows, slice->n_columns};
    struct shape wanted = without_ones(dims, COUNT_OF(dims)), stored = without_ones(tensor->dims, tensor->rank);
    if (wanted.rank == stored.rank && memcmp(wanted.dims, stored.dims, sizeof wanted.dims) == 0)
        return true;
    struct buffer shapes = {0};
    append_shape(&shapes, tensor->dims, tensor->rank);
    buffer_printf(&shapes, ", but %s implies ", tensor->shaped_by ? tensor->shaped_by : "config.json");
    append_shape(&shapes, wanted.dims, wanted.rank);
    fail_as(error, ERROR_INVALID, "tensor %s has shape %s", tensor->name, buffer_str(&shapes).data);
    buffer_free(&shapes);
    return false;
}

static bool is_one_range(const struct slice *slice)
{
    return !slice->picks_columns && slice->pick.run == slice->pick.count;
}

static size_t bytes_in_row(const struct slice *slice, const struct stored_tensor *tensor)
{
    return tensor->bytes.length / MAX(slice->n_stacked, 1) / slice->n_rows;
}

static bool is_shuffled(const struct slice *slice, const struct stored_tensor *tensor)
{
    return slice->row_order.run || (slice->column_order.run && tensor->loadable);
}

/* Whole rows, from the first that has anything picked to the last. */
static struct extent range_to_read(const struct slice *slice, const struct stored_tensor *tensor)
{
    struct pick pick = slice->pick;
    size_t row_bytes = bytes_in_row(slice, tensor);
    size_t first = slice->picks_columns ? 0 : pick.first;
    size_t count = slice->picks_columns ? slice->n_rows : (pick.count / pick.run - 1) * pick.period + pick.run;
    return (struct extent){((size_t)slice->index * slice->n_rows + first) * row_bytes, count * row_bytes};
}

size_t slice_room(const struct slice *slice, const struct stored_tensor *tensor)
{
    return range_to_read(slice, tensor).length * (is_shuffled(slice, tensor) ? 2 : 1);
}

/* Closes the gaps between the runs, in items of `size` bytes. Returns where they end. */
static char *gather_runs(char *to, const char *from, struct pick pick, size_t size)
{
    for (int32_t i = 0; i < pick.count; i += pick.run, to += pick.run * size, from += pick.period * size)
        memmove(to, from, pick.run * size);
    return to;
}

static bool read_picked(const struct slice *slice, const struct stored_tensor *tensor, char *room, uint64_t *hash,
                        struct error *error)
{
    if (!stored_tensor_read(tensor, range_to_read(slice, tensor), room, hash, error))
        return false;
    size_t size = dtype_bytes(tensor->dtype), row_bytes = bytes_in_row(slice, tensor);
    if (slice->picks_columns && slice->pick.count < slice->n_columns) {
        char *to = room;
        for (int32_t row = 0; row < slice->n_rows; row++)
            to = gather_runs(to, room + row * row_bytes + slice->pick.first * size, slice->pick, size);
    } else if (!slice->picks_columns && !is_one_range(slice)) {
        gather_runs(room, room, slice->pick, row_bytes);
    }
    return true;
}

static void unshuffle(const struct slice *slice, const struct stored_tensor *tensor, const char *from, char *to)
{
    size_t size = dtype_bytes(tensor->dtype);
    size_t row_bytes = slice->picks_columns ? slice->pick.count * size : bytes_in_row(slice, tensor);
    for (int32_t row = 0; row < slice_rows(slice); row++, to += row_bytes) {
        const char *stored = from + shuffle_index(slice->row_order, row) * row_bytes;
        if (!slice->column_order.run || !tensor->loadable)
            memcpy(to, stored, row_bytes);
        else
            for (int32_t column = 0; column < slice_columns(slice); column++)
                memcpy(to + column * size, stored + shuffle_index(slice->column_order, column) * size, size);
    }
}

bool slice_read(const struct slice *slice, const struct stored_tensor *tensor, char *room, uint64_t *hash,
                struct error *error)
{
    char *stored = is_shuffled(slice, tensor) ? room + range_to_read(slice, tensor).length : room;
    if (!read_picked(slice, tensor, stored, hash, error))
        return false;
    if (stored != room)
        unshuffle(slice, tensor, stored, room);
    return true;
}
