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
            sums[i] = offset * from->totals[i];
        from = (const panel *)dot_panel(from->chunks, form, row, depth, sums);
        G8_UNROLL
        for (size_t i = 0; i < G8_PANEL; i++)
            if (left >= G8_PANEL || i < left)
                out[i] = sums[i] >> shift;
        if (left <= G8_PANEL)
            return;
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
    for (; at + G8_PANEL <= matrix.outputs; at += G8_PANEL) {
        G8_UNROLL
        for (size_t i = 0; i < G8_PANEL; i += G8_LANES)
            scale_some(&matrix, vf_set(row_scale), at + i, G8_LANES, out);
    }
    for (; at < matrix.outputs; at += G8_LANES)
        scale_some(&matrix, vf_set(row_scale), at, g8_min(matrix.outputs - at, G8_LANES), out);
}

typedef void sum_row_fn(const g8_matrix *matrix, const int8_t *row, int32_t zero_point,
                        sum_word *out);

static inline void sum_bytes(const g8_matrix *matrix, const int8_t *row, int32_t zero_point,
                             sum_word *out) {
    sum_row(matrix, BYTES, row, zero_point, out);
}

static inline void sum_nibbles(const g8_matrix *matrix, const int8_t *row, int32_t zero_point,
                               sum_word *out) {
    sum_row(matrix, NIBBLES, row, zero_point, out);
}

/* The sums need every register, so a volatile pointer keeps them from being inlined: `noinline`
 * would keep them when unused, too. */
G8_INLINE void multiply_dense(const g8_gemm *gemm, unsigned bits) {
    sum_row_fn *volatile sum = bits == 4 ? sum_nibbles : sum_bytes;
    const g8_matrix matrix = gemm->matrix;
    for (size_t row = 0; matrix.outputs && row < gemm->rows.count; row++) {
        float *out = (float *)gemm->out + row * gemm->out_stride;
        sum(&matrix, (const int8_t *)gemm->rows.data + row * gemm->rows.stride,
            gemm->rows.zero_point[row], (sum_word *)out);
        if (!gemm->raw)
            scale_row(matrix, gemm->rows.scale[row], out);
    }
}

static inline size_t dense_workspace(size_t rows, size_t inputs) {
    (void)rows, (void)inputs;
    return 0;
}

#define G8_GATHERED_ROWS 1
#include "kernels/body/gathered.h"

#endif
