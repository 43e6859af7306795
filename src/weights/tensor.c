/* A read is cut into pieces that fit a core's cache, and each is hashed and checked while it is still there. Threads
 * take the pieces in any order: the hash is a sum over pieces, each seeded with its place. */
#include "weights/tensor.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>
#ifdef HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h> /* the same hashes, from the widest vectors that the CPU has */
#endif

enum { PIECE_BYTES = 256 << 10, LEAST_THREAD_BYTES = 512 << 10, MAX_THREADS = 8, HUGE_PAGE = 2 << 20 };

struct reading {
    const struct stored_tensor *tensor;
    struct extent part;
    int descriptor;
    char *bytes;
    atomic_size_t n_taken; /* bytes */
    _Atomic uint64_t hash;
    atomic_bool failed;
    struct error *error; /* written by the first thread to fail */
};

/* Adding 1 to an exponent of all ones carries into the sign's place. A word holds one float32, or two halves. */
static bool are_finite(enum dtype dtype, struct str bytes)
{
    static const struct {
        uint32_t exponents, ones, signs;
    } layouts[] = {
        [DTYPE_FLOAT32] = {0x7f800000, 0x00800000, 0x80000000},
        [DTYPE_FLOAT16] = {0x7c007c00, 0x04000400, 0x80008000},
        [DTYPE_BFLOAT16] = {0x7f807f80, 0x00800080, 0x80008000},
    };
    uint32_t exponents = layouts[dtype].exponents, ones = layouts[dtype].ones, last = 0;
    size_t n_words = bytes.length / sizeof last;
    memcpy(&last, bytes.data + n_words * sizeof last, bytes.length % sizeof last);
    uint32_t carries = (last & exponents) + ones;
    for (size_t i = 0; i < n_words; i++) {
        uint32_t word;
        memcpy(&word, bytes.data + i * sizeof word, sizeof word);
        carries |= (word & exponents) + ones;
    }
    return (carries & layouts[dtype].signs) == 0;
}

static bool read_piece(struct reading *reading, size_t first, struct error *error)
{
    const struct stored_tensor *tensor = reading->tensor;
    struct str piece = {reading->bytes + first, MIN(PIECE_BYTES, reading->part.length - first)};
    size_t offset = tensor->bytes.offset + reading->part.offset + first;
    if (!watched_file_read(tensor->file, reading->descriptor, offset, piece.length, reading->bytes + first, error))
        return false;
    reading->hash += XXH3_64bits_withSeed(piece.data, piece.length, first);
    return !tensor->loadable || are_finite(tensor->dtype, piece) ||
           fail_as(error, ERROR_INVALID, "tensor %.200s holds a NaN or an infinity", tensor->name);
}

static void *read_pieces(void *context)
{
    struct reading *reading = context;
    while (!reading->failed) {
        size_t first = atomic_fetch_add(&reading->n_taken, PIECE_BYTES);
        if (first >= reading->part.length)
            break;
        struct error error;
        if (!read_piece(reading, first, &error) && !atomic_exchange(&reading->failed, true))
            *reading->error = error;
    }
    return NULL;
}

static size_t count_threads(size_t n_bytes)
{
    cpu_set_t allowed;
    size_t n_cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : MAX_THREADS;
    return MIN(n_bytes / LEAST_THREAD_BYTES, MIN(n_cpus, MAX_THREADS));
}

bool stored_tensor_read(const struct stored_tensor *tensor, struct extent part, void *bytes, uint64_t *hash,
                        struct error *error)
{
    if (part.offset > tensor->bytes.length || part.length > tensor->bytes.length - part.offset)
        return fail_as(error, ERROR_INVALID, "tensor %.200s ends before the bytes that are wanted", tensor->name);
    struct reading reading = {
        .tensor = tensor,
        .part = part,
        .descriptor = watched_file_open(tensor->file, error),
        .bytes = bytes,
        .error = error,
    };
    if (reading.descriptor < 0)
        return false;
    pthread_t helpers[MAX_THREADS];
    size_t n_threads = count_threads(part.length), n_helpers = 0;
    while (1 + n_helpers < n_threads && pthread_create(&helpers[n_helpers], NULL, read_pieces, &reading) == 0)
        n_helpers++;
    read_pieces(&reading);
    for (size_t i = 0; i < n_helpers; i++)
        pthread_join(helpers[i], NULL);
    close(reading.descriptor);
    *hash = reading.hash;
    return !reading.failed;
}

static float widen_bfloat16(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float widen_float16(uint16_t half)
{
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float magnitude;
    if (exponent == 31)
        magnitude = fraction ? NAN : INFINITY;
    else
        magnitude = exponent ? ldexpf(fraction + 1024, exponent - 25) : ldexpf(fraction, -24);
    return half >> 15 ? -magnitude : magnitude;
}

void widen_to_floats(enum dtype dtype, struct str bytes, float *values)
{
    if (dtype == DTYPE_FLOAT32) {
        memcpy(values, bytes.data, bytes.length);
        return;
    }
    for (size_t i = 0; i < bytes.length / 2; i++) {
        uint16_t half;
        memcpy(&half, bytes.data + 2 * i, sizeof half);
        values[i] = dtype == DTYPE_FLOAT16 ? widen_float16(half) : widen_bfloat16(half);
    }
}

bool read_buffer_reserve(struct read_buffer *buffer, size_t size, struct error *error)
{
    if (size <= buffer->size)
        return true;
    read_buffer_free(buffer);
    size = (size_t)round_up((int64_t)size, HUGE_PAGE);
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return fail_no_memory(error);
    madvise(data, size, MADV_HUGEPAGE); /* small pages will do if this is refused */
    *buffer = (struct read_buffer){.data = data, .size = size};
    return true;
}

void read_buffer_free(struct read_buffer *buffer)
{
    if (buffer->data)
        munmap(buffer->data, buffer->size);
    *buffer = (struct read_buffer){0};
}
