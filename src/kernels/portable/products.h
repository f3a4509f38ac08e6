/* Integer products in plain C, on weights in plain order. */
#ifndef G8_KERNELS_PORTABLE_PRODUCTS_H
#define G8_KERNELS_PORTABLE_PRODUCTS_H

#include "kernels/portable/vector.h"

#include <string.h>

#include "base/sizes.h"
#include "kernels/kernels.h"

#define G8_PANEL ((size_t)1)
#define G8_BYTE_FLIP 0

static inline size_t plain_size(size_t outputs, size_t inputs) {
    return g8_mul(outputs, inputs);
}

static inline void pack_plain(const int8_t *weights, size_t outputs, size_t inputs, void *packed) {
    memcpy(packed, weights, outputs * inputs);
}

static inline size_t no_workspace(size_t rows, size_t inputs) {
    (void)rows, (void)inputs;
    return 0;
}

static inline int32_t plain_sum(const g8_gemm *gemm, size_t row, size_t output) {
    const int8_t *bytes = (const int8_t *)gemm->rows.data + row * gemm->rows.stride;
    const int8_t *weights = (const int8_t *)gemm->matrix.weights + output * gemm->matrix.inputs;
    const int32_t zero_point = gemm->rows.zero_point[row];
    int32_t sum = 0;
    for (size_t i = 0; i < gemm->matrix.inputs; i++)
        sum += (bytes[i] - zero_point) * weights[i];
    return sum;
}

static inline void multiply_plain(const g8_gemm *gemm) {
    const g8_matrix *matrix = &gemm->matrix;
    for (size_t row = 0; row < gemm->rows.count; row++) {
        float *out = (float *)gemm->out + row * gemm->out_stride;
        for (size_t i = 0; i < matrix->outputs; i++) {
            const float scaled = (float)plain_sum(gemm, row, i) * gemm->rows.scale[row];
            out[i] = scaled * matrix->scale[i] + matrix->bias[i];
        }
    }
}

static inline void sum_plain(const g8_gemm *gemm) {
    for (size_t row = 0; row < gemm->rows.count; row++)
        for (size_t i = 0; i < gemm->matrix.outputs; i++)
            ((int32_t *)gemm->out)[row * gemm->out_stride + i] = plain_sum(gemm, row, i);
}

#endif
