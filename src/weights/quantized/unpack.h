/* One matrix of a quantized module in memory, and some of its rows as a back end takes them. */
#pragma once

#include "weights/quantized/module.h"
#include "weights/slice.h"

struct held_matrix {
    struct quantized_module module; /* its form has lost the zeros if they are all the same */
    const uint8_t *codes, *scales;  /* as in the file */
    const uint8_t *zeros;           /* [n_blocks][n_groups], if the form has them */
    const int32_t *group_of;        /* as in a `quantized_tensor` */
    float tensor_scale;
};

struct picked_rows {
    struct quantized_tensor public;
    const struct held_matrix *matrix;
    struct pick outputs;
};

struct picked_rows pick_rows(const struct held_matrix *matrix, struct pick outputs);

/* Writes [n_blocks][n_groups], counted from the lowest code. `stored` is the matrix's share of the tensor. */
void unpack_zeros(const struct quantized_module *module, const uint8_t *stored, uint8_t *zeros);

/* Undoes, in place, what GPTQ's first format does to `n_words` of zeros. */
void add_one_to_zeros(int32_t bits, uint8_t *stored, size_t n_words);
