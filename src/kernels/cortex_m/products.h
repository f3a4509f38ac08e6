/* Integer products, over the vector layer and the `dot_panel` that set.h chose. */
#ifndef G8_KERNELS_CORTEX_M_PRODUCTS_H
#define G8_KERNELS_CORTEX_M_PRODUCTS_H

#include "kernels/body/math.h"
#include "kernels/cortex_m/layout.h"
#include "kernels/kernels.h"

/* Sums and their floats take turns in the same memory. */
typedef int32_t __attribute__((may_alias)) sum_word;

G8_INLINE void sum_row(const g8_matrix *matrix, weight_form form, const int8_t *row,
                       int32_t zero_point, sum_word *out) {
    const size_t depth = padded_depth(matrix->inputs);
    const int shift = form == NIBBLES ? 4 : 0;
    const int32_t offset = -zero_point * (1 << shift);
    const panel *from = matrix->weights;
    for (size_t left = matrix->outputs;; left -= G8_PANEL, out += G8_PANEL) {
        int32_t sums[G8_PANEL];
        G8_UNROLL
        for (size_t i = 0; i < G8_PANEL; i++)
            sums[i] = offset * (256 * from->high[i] + from->low[i]);
        from = (const panel *)dot_panel(from->chunks, form, row, depth, sums);
        G8_UNROLL
        for (size_t i = 0; i < G8_PANEL; i++) {
            out[i] = sums[i] >> shift;
            if (left == i + 1)
                return;
        }
    }
}

G8_INLINE void scale_some(const g8_matrix *matrix, vf row_scale, size_t at, size_t count,
                          float *out) {
    vf x = vf_mul(vf_from_int(vf_bits(vf_load_some(out + at, count))), row_scale);
    x = vf_add(vf_mul(x, vf_load(matrix->scale + at)), vf_load(matrix->bias + at));
    vf_store_some(out + at, x, count);
}

G8_INLINE void scale_row(g8_matrix matrix, float row_scale, float *out) {
    size_t at = 0;
    for (; at + G8_LANES <= matrix.outputs; at += G8_LANES)
        scale_some(&matrix, vf_set(row_scale), at, G8_LANES, out);
    if (at < matrix.outputs)
        scale_some(&matrix, vf_set(row_scale), at, matrix.outputs - at, out);
}

typedef void sum_row_fn(const g8_matrix *matrix, const int8_t *row, int32_t zero_point,
                        sum_word *out);

G8_INLINE void multiply_rows(const g8_gemm *gemm, sum_row_fn *sum) {
    for (size_t row = 0; gemm->matrix.outputs && row < gemm->rows.count; row++) {
        float *out = (float *)gemm->out + row * gemm->out_stride;
        sum(&gemm->matrix, (const int8_t *)gemm->rows.data + row * gemm->rows.stride,
            gemm->rows.zero_point[row], (sum_word *)out);
        if (!gemm->raw)
            scale_row(gemm->matrix, gemm->rows.scale[row], out);
    }
}

/* The dense products. The sums need every register, so a
 * volatile pointer keeps them from being inlined: `noinline` would keep them when unused, too. */
#define G8_DEFINE_PRODUCTS(suffix, form)                                                           \
    static inline void sum_##suffix(const g8_matrix *matrix, const int8_t *row,                    \
                                    int32_t zero_point, sum_word *out) {                           \
        sum_row(matrix, form, row, zero_point, out);                                               \
    }                                                                                              \
    static inline void multiply_##suffix(const g8_gemm *gemm) {                                    \
        sum_row_fn *volatile apart = sum_##suffix;                                                 \
        multiply_rows(gemm, apart);                                                                \
    }

G8_DEFINE_PRODUCTS(bytes, BYTES)
G8_DEFINE_PRODUCTS(nibbles, NIBBLES)

static inline size_t dense_workspace(size_t rows, size_t inputs) {
    (void)rows, (void)inputs;
    return 0;
}

#include "kernels/body/gathered.h"

#endif
