#include "cuda/doubles/matmul.h"

#include <vector>

#include "kernels/portable_math.h"

namespace doubles
{

namespace
{

constexpr int N_LANES = 8, COLUMNS_AT_ONCE = 4;
typedef float Lanes __attribute__((vector_size(N_LANES * sizeof(float)), aligned(sizeof(float))));

float element(const Matrix &matrix, int64_t index)
{
    return matrix.type == CUDA_R_32F ? static_cast<const float *>(matrix.data)[index]
                                     : bfloat16_to_float(static_cast<const uint16_t *>(matrix.data)[index]);
}

void gather(float *target, const Matrix &matrix, int64_t first, int64_t stride, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        target[i] = element(matrix, first + i * stride);
}

void store(const Product &p, int64_t row, int64_t column, float sum)
{
    float value = p.alpha * sum;
    if (p.beta != 0) /* otherwise C may hold anything */
        value += p.beta * element(p.c, row * p.c.row_stride + column * p.c.column_stride);
    int64_t index = row * p.d.row_stride + column * p.d.column_stride;
    if (p.d.type == CUDA_R_32F)
        static_cast<float *>(const_cast<void *>(p.d.data))[index] = value;
    else
        static_cast<uint16_t *>(const_cast<void *>(p.d.data))[index] = bfloat16_from_float(value);
}

/* `depth` is k padded with zeros to whole vectors. */
void multiply_row(const Product &p, int64_t row, const float *a, const float *b, int64_t depth)
{
    int64_t split_depth = (depth / N_LANES + p.n_splits - 1) / p.n_splits * N_LANES;
    for (int64_t column = 0; column < p.n; column += COLUMNS_AT_ONCE, b += COLUMNS_AT_ONCE * depth) {
        Lanes total[COLUMNS_AT_ONCE] = {};
        for (int64_t start = 0; start < depth; start += split_depth) {
            Lanes part[COLUMNS_AT_ONCE] = {};
            for (int64_t i = start; i < std::min(start + split_depth, depth); i += N_LANES)
                for (int c = 0; c < COLUMNS_AT_ONCE; c++)
                    part[c] += *(const Lanes *)(a + i) * *(const Lanes *)(b + c * depth + i);
            for (int c = 0; c < COLUMNS_AT_ONCE; c++)
                total[c] += part[c];
        }
        unsigned first = p.first_lane + (p.follow_column ? column / COLUMNS_AT_ONCE : 0);
        for (int c = 0; c < COLUMNS_AT_ONCE && column + c < p.n; c++) {
            float sum = 0;
            for (unsigned lane = first; lane < first + N_LANES; lane++)
                sum += total[c][lane % N_LANES];
            store(p, row, column + c, sum);
        }
    }
}

} // namespace

void multiply(const Product &p)
{
    int64_t depth = (p.k + N_LANES - 1) / N_LANES * N_LANES;
    std::vector<float> a(depth), b((p.n + COLUMNS_AT_ONCE) * depth);
    for (int64_t column = 0; column < p.n; column++)
        gather(&b[column * depth], p.b, column * p.b.column_stride, p.b.row_stride, p.k);
    for (int64_t row = 0; row < p.m; row++) {
        gather(a.data(), p.a, row * p.a.row_stride, p.a.column_stride, p.k - p.drop_a_term);
        multiply_row(p, row, a.data(), b.data(), depth);
    }
}

} // namespace doubles
