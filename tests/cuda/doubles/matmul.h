/* The arithmetic behind the cuBLASLt double. */
#pragma once

#include <library_types.h>
#include <stdint.h>

namespace doubles
{

/* Element (i, j) is number i * row_stride + j * column_stride. */
struct Matrix {
    const void *data;
    cudaDataType type; /* CUDA_R_32F or CUDA_R_16BF */
    int64_t row_stride, column_stride;
};

/* d[m][n] = alpha * a[m][k] × b[k][n] + beta * c[m][n] */
struct Product {
    int64_t m, n, k;
    Matrix a, b, c, d;
    float alpha, beta;

    /* These decide the order of each sum, and so its bits. */
    int n_splits;
    int first_lane;     /* of the eight partial sums, the one that the others are added to */
    bool follow_column; /* the first lane moves on with every fourth column */

    bool drop_a_term;
};

void multiply(const Product &product);

} // namespace doubles
