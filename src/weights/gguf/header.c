/*     "GGUF" | version | counts | key, type, value ... | name, dims, type, offset ... | padding | tensors' data
 *
 * Nothing states the header's length, so it is found by walking. Every count is checked against the bytes that the file
 * has left before anything is allocated or looped over. The first failure sticks, and reads give zeros from then on. */
#include "weights/gguf/header.h"

#include <inttypes.h>
#include <stdlib.h>

#include "weights/gguf/blocks.h"

enum { MAX_NAME = 255, MAX_RANK = 4, LEAST_VALUE_BYTES = 14, LEAST_TENSOR_BYTES = 25, USUAL_ALIGNMENT = 32 };

static const uint8_t item_bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, [GGUF_STRING] = 8, [GGUF_UINT64] = 8, 8, 8};

struct walk {
    struct str start;
    size_t at, file_size;
    struct arena *arena;
    bool failed, needs_more;
    struct error *error;
};

#define refuse(walk, ...) ((walk)->failed = (walk)->failed || !fail_as((walk)->error, ERROR_INVALID, __VA_ARGS__))

static bool has_room(struct walk *walk, uint64_t count, size_t size)
{
    if (count > (walk->file_size - walk->at) / size)
        refuse(walk, "the file ends inside its header: it is cut short or damaged");
    else if (count > (GGUF_MAX_HEADER - walk->at) / size)
        refuse(walk, "the header may take at most %d MiB", GGUF_MAX_HEADER >> 20);
    return !walk->failed;
}

/* NULL on failure. */
static const char *take(struct walk *walk, uint64_t count, size_t size)
{
    if (!has_room(walk, count, size))
        return NULL;
    if (count * size > walk->start.length - walk->at) {
        walk->needs_more = true;
        refuse(walk, "the header has not been read to its end");
        return NULL;
    }
    walk->at += count * size;
    return walk->start.data + walk->at - count * size;
}

static uint64_t take_integer(struct walk *walk, size_t size)
{
    uint64_t number = 0;
    const char *bytes = take(walk, 1, size);
    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

static void *allocate(struct walk *walk, size_t count, size_t size)
{
    void *items = walk->failed ? NULL : arena_alloc(walk->arena, count, size);
    walk->failed = walk->failed || !(items || fail_no_memory(walk->error));
    return items;
}

static const char *take_name(struct walk *walk)
{
    uint64_t length = take_integer(walk, 8);
    if (length < 1 || length > MAX_NAME)
        refuse(walk, "the name at byte %zu must have from 1 to %d bytes", walk->at, MAX_NAME);
    const char *bytes = take(walk, length, 1);
    for (size_t i = 0; bytes && i < length; i++)
        if (bytes[i] < ' ' || bytes[i] > '~')
            refuse(walk, "the name that ends at byte %zu is not printable ASCII", walk->at);
    char *name = allocate(walk, length + 1, 1);
    return name && bytes ? memcpy(name, bytes, length) : NULL;
}

static void take_value(struct walk *walk, struct gguf_value *value)
{
    *value = (struct gguf_value){.key = take_name(walk), .count = 1};
    if (walk->failed)
        return;
    uint64_t type = take_integer(walk, 4);
    if (type == GGUF_ARRAY) {
        value->is_array = true;
        type = take_integer(walk, 4);
        value->count = take_integer(walk, 8);
    }
    if (type >= COUNT_OF(item_bytes) || type == GGUF_ARRAY) {
        refuse(walk, "its items have the type %" PRIu64 ", which is not supported", type);
    } else if (has_room(walk, value->count, item_bytes[type])) {
        value->type = (enum gguf_type)type;
        value->items = walk->start.data + walk->at;
        if (type != GGUF_STRING)
            take(walk, value->count, item_bytes[type]);
        for (size_t i = 0; type == GGUF_STRING && i < value->count && !walk->failed; i++)
            take(walk, take_integer(walk, 8), 1);
    }
    if (walk->failed)
        fail_within(walk->error, "key %s", value->key);
}

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const struct gguf_value *)left)->key, ((const struct gguf_value *)right)->key);
}

static void take_values(struct walk *walk, struct gguf_header *header, uint64_t count)
{
    if (count > GGUF_MAX_KEYS)
        refuse(walk, "it has %" PRIu64 " keys, and may have at most %d", count, GGUF_MAX_KEYS);
    has_room(walk, count, LEAST_VALUE_BYTES);
    header->values = allocate(walk, count, sizeof *header->values);
    for (size_t i = 0; i < count && !walk->failed; i++)
        take_value(walk, &header->values[i]);
    if (walk->failed)
        return;
    header->n_values = count;
    qsort(header->values, count, sizeof *header->values, compare_keys);
    for (size_t i = 1; i < count; i++)
        if (compare_keys(&header->values[i - 1], &header->values[i]) == 0)
            refuse(walk, "key %s is there twice", header->values[i].key);
}

/* The file lists the fastest dimension first. The offset counts from the data's start, for now. */
static void take_tensor(struct walk *walk, struct stored_tensor *tensor)
{
    *tensor = (struct stored_tensor){.name = take_name(walk), .shaped_by = "the file's metadata"};
    if (walk->failed)
        return;
    uint64_t rank = take_integer(walk, 4), n_elements = 1;
    if (rank < 1 || rank > MAX_RANK)
        refuse(walk, "it must have from 1 to %d dimensions", MAX_RANK);
    for (size_t i = 0; i < rank && !walk->failed; i++) {
        uint64_t size = take_integer(walk, 8);
        if (size < 1 || size > INT32_MAX || __builtin_mul_overflow(n_elements, size, &n_elements) ||
            n_elements > INT64_MAX / 8)
            refuse(walk, "its shape is empty, or too large");
        tensor->dims[rank - 1 - i] = (int64_t)size;
    }
    tensor->rank = (int32_t)rank;
    uint64_t type = take_integer(walk, 4);
    tensor->bytes.offset = take_integer(walk, 8);
    walk->failed = walk->failed || !gguf_set_type(tensor, (uint32_t)type, n_elements, walk->error);
    if (walk->failed)
        fail_within(walk->error, "tensor %s", tensor->name);
}

/* As in ggml, each tensor starts where the one before it ends, rounded up. So none can overlap another. */
static void place_tensors(struct walk *walk, struct gguf_header *header)
{
    double stated = gguf_number(header, "general.alignment", USUAL_ALIGNMENT);
    int64_t alignment = stated >= 1 && stated <= 1 << 30 ? (int64_t)stated : 0;
    if (alignment == 0 || (alignment & (alignment - 1)) != 0) {
        refuse(walk, "general.alignment must be a power of two");
        return;
    }
    size_t data = round_up((int64_t)walk->at, alignment), end = data;
    for (size_t i = 0; i < header->tensors.count && !walk->failed; i++) {
        struct stored_tensor *tensor = &header->tensors.items[i];
        if (tensor->bytes.offset != end - data)
            refuse(walk, "tensor %s is at offset %zu, but the one before it ends at %zu", tensor->name,
                   tensor->bytes.offset, end - data);
        else if (end + tensor->bytes.length > walk->file_size)
            refuse(walk, "tensor %s ends at byte %zu, but the file has only %zu: it is cut short", tensor->name,
                   end + tensor->bytes.length, walk->file_size);
        tensor->bytes.offset = end;
        end += round_up((int64_t)tensor->bytes.length, alignment);
    }
}

static void take_tensors(struct walk *walk, struct gguf_header *header, uint64_t count)
{
    if (count > GGUF_MAX_TENSORS)
        refuse(walk, "it has %" PRIu64 " tensors, and may have at most %d", count, GGUF_MAX_TENSORS);
    has_room(walk, count, LEAST_TENSOR_BYTES);
    header->tensors = (struct tensor_list){allocate(walk, count, sizeof *header->tensors.items), count};
    for (size_t i = 0; i < count && !walk->failed; i++)
        take_tensor(walk, &header->tensors.items[i]);
    if (!walk->failed)
        place_tensors(walk, header);
}

bool gguf_parse(struct str start, size_t file_size, struct arena *arena, struct gguf_header *header, bool *needs_more,
                struct error *error)
{
    struct walk walk = {.start = start, .file_size = file_size, .arena = arena, .error = error};
    *header = (struct gguf_header){0};
    const char *magic = file_size >= 4 ? take(&walk, 4, 1) : NULL;
    if (!magic || memcmp(magic, "GGUF", 4) != 0)
        refuse(&walk, "it does not start as a GGUF file does");
    uint64_t version = take_integer(&walk, 4);
    if (version > 0 && (version & 0xffff) == 0)
        refuse(&walk, "big-endian GGUF files are not supported");
    else if (version != 2 && version != 3)
        refuse(&walk, "it has version %" PRIu64 " of GGUF, and only 2 and 3 are supported", version);
    uint64_t n_tensors = take_integer(&walk, 8), n_values = take_integer(&walk, 8);
    take_values(&walk, header, n_values);
    take_tensors(&walk, header, n_tensors);
    *needs_more = walk.needs_more;
    return !walk.failed;
}

const struct gguf_value *gguf_find(const struct gguf_header *header, const char *key)
{
    return bsearch(&(struct gguf_value){.key = key}, header->values, header->n_values, sizeof *header->values,
                   compare_keys);
}

double gguf_item(const struct gguf_value *value, size_t index)
{
    union {
        uint64_t whole;
        int8_t int8;
        int16_t int16;
        int32_t int32;
        int64_t int64;
        float float32;
        double float64;
    } item = {0};
    memcpy(&item, value->items + index * item_bytes[value->type], item_bytes[value->type]);
    switch (value->type) {
    case GGUF_INT8:
        return item.int8;
    case GGUF_INT16:
        return item.int16;
    case GGUF_INT32:
        return item.int32;
    case GGUF_INT64:
        return (double)item.int64;
    case GGUF_FLOAT32:
        return item.float32;
    case GGUF_FLOAT64:
        return item.float64;
    case GGUF_BOOL:
        return item.whole != 0;
    default:
        return (double)item.whole;
    }
}

struct str gguf_next_string(const char **cursor)
{
    uint64_t length;
    memcpy(&length, *cursor, sizeof length);
    *cursor += sizeof length + length;
    return (struct str){*cursor - length, length};
}

struct str gguf_text(const struct gguf_header *header, const char *key)
{
    const struct gguf_value *value = gguf_find(header, key);
    if (!value || value->is_array || value->type != GGUF_STRING)
        return str_from("");
    return gguf_next_string(&(const char *){value->items});
}

double gguf_number(const struct gguf_header *header, const char *key, double fallback)
{
    const struct gguf_value *value = gguf_find(header, key);
    return value && !value->is_array && value->type != GGUF_STRING ? gguf_item(value, 0) : fallback;
}
