/* The header of a GGUF file, from bytes in memory. The bytes are not trusted. */
#pragma once

#include "weights/tensor.h"

enum { GGUF_MAX_HEADER = 128 << 20, GGUF_MAX_KEYS = 1 << 14, GGUF_MAX_TENSORS = 1 << 16 };

/* As the format numbers them. */
enum gguf_type {
    GGUF_UINT8,
    GGUF_INT8,
    GGUF_UINT16,
    GGUF_INT16,
    GGUF_UINT32,
    GGUF_INT32,
    GGUF_FLOAT32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_UINT64,
    GGUF_INT64,
    GGUF_FLOAT64,
};

/* One item, or an array of them. */
struct gguf_value {
    const char *key;     /* printable ASCII */
    enum gguf_type type; /* of each item, so never GGUF_ARRAY */
    bool is_array;
    size_t count;
    const char *items; /* in the header's bytes, unaligned. Each string follows its length */
};

struct gguf_header {
    struct gguf_value *values; /* [n_values], sorted by key */
    size_t n_values;
    struct tensor_list tensors; /* in file order, without their `file` */
};

/* `start` is the file's first bytes, and must outlive the header; the rest of that belongs to `arena`. Checks that
 * every tensor has a type that we read, and that they follow each other within the file. After a failure, `needs_more`
 * says whether a longer `start` could help. */
bool gguf_parse(struct str start, size_t file_size, struct arena *arena, struct gguf_header *header, bool *needs_more,
                struct error *error);

/* NULL if it is absent. */
const struct gguf_value *gguf_find(const struct gguf_header *header, const char *key);
/* Item `index` of a value that does not hold strings. A flag is 0 or 1. */
double gguf_item(const struct gguf_value *value, size_t index);
/* The string at `*cursor`, which starts as a value's `items` and moves on to the next. */
struct str gguf_next_string(const char **cursor);

/* For a key that is absent, or holds anything else, these give an empty text and the fallback. */
struct str gguf_text(const struct gguf_header *header, const char *key);
double gguf_number(const struct gguf_header *header, const char *key, double fallback);
