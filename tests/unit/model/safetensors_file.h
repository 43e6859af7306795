/* Builds the bytes of a safetensors file. */
#pragma once

#include "base/buffer.h"

/* The data's bytes count up from 0, and wrap at 251. */
static inline struct buffer safetensors_file(const char *header, size_t n_data_bytes)
{
    struct buffer file = {0};
    for (int i = 0; i < 8; i++)
        buffer_append_byte(&file, (char)((uint64_t)strlen(header) >> 8 * i));
    buffer_append_text(&file, header);
    for (size_t i = 0; i < n_data_bytes; i++)
        buffer_append_byte(&file, (char)(i % 251));
    return file;
}
