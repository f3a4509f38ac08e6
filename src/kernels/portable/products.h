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

static inline int32_t plain_sum(const g8_gemm *gemm, size_t row, size_t output) {
    const int8_t *bytes = (const int8_t *)gemm->rows.data + row * gemm->rows.stride;
    const int8_t *weights = (const int8_t *)gemm->matrix.weights + output * gemm->matrix.inputs;
    const int32_t zero_point = gemm->rows.zero_point[row];
    int32_t sum = 0;
    for (size_t i = 0; i < gemm->matrix.inputs; i++)
        sum += (bytes[i] - zero_point) * weights[i];
    return sum;
}

static inline void store_plain(const g8_gemm *gemm, size_t row, size_t output, int32_t sum) {
    const size_t at = row * gemm->out_stride + output;
    if (gemm->raw) {
        ((int32_t *)gemm->out)[at] = sum;
        return;
    }
    const float scaled = (float)sum * gemm->rows.scale[row];
    ((float *)gemm->out)[at] = scaled * gemm->matrix.scale[output] + gemm->matrix.bias[output];
}

static inline void multiply_plain(const g8_gemm *gemm) {
    for (size_t row = 0; row < gemm->rows.count; row++)
        for (size_t output = 0; output < gemm->matrix.outputs; output++)
            store_plain(gemm, row, output, plain_sum(gemm, row, output));
}

#endif
