/* Integer products, over the vector layer and the `dot_panel` that set.h chose. */
#ifndef G8_KERNELS_CORTEX_M_PRODUCTS_H
#define G8_KERNELS_CORTEX_M_PRODUCTS_H

#include "kernels/body/math.h"
#include "kernels/cortex_m/layout.h"
#include "kernels/kernels.h"

G8_INLINE void store_panel(const g8_gemm *gemm, const int32_t sums[G8_PANEL], int shift,
                           float row_scale, size_t column, float *out) {
    const size_t count = g8_min(gemm->matrix.outputs - column, G8_PANEL);
    for (size_t at = 0; at < count; at += G8_LANES) {
        const vi sum = shift ? vi_shift_right(vi_load(sums + at), shift) : vi_load(sums + at);
        vf result = vf_from_bits(sum);
        if (!gemm->raw) {
            result = vf_mul(vf_from_int(sum), vf_set(row_scale));
            result = vf_mul(result, vf_load(gemm->matrix.scale + column + at));
            result = vf_add(result, vf_load(gemm->matrix.bias + column + at));
        }
        vf_store_some(out + column + at, result, g8_min(count - at, G8_LANES));
    }
}

G8_INLINE void multiply_panels(const g8_gemm *gemm, weight_form form) {
    const size_t depth = padded_depth(gemm->matrix.inputs);
    const int shift = form == NIBBLES ? 4 : 0;
    for (size_t row = 0; row < gemm->rows.count; row++) {
        const int8_t *bytes = (const int8_t *)gemm->rows.data + row * gemm->rows.stride;
        const int32_t offset = -gemm->rows.zero_point[row] * (1 << shift);
        const float row_scale = gemm->rows.scale[row];
        float *out = (float *)gemm->out + row * gemm->out_stride;
        const panel *from = gemm->matrix.weights;
        for (size_t column = 0; column < gemm->matrix.outputs; column += G8_PANEL) {
            int32_t sums[G8_PANEL], finished[G8_PANEL]; /* two, so that one stays in registers */
            G8_UNROLL
            for (size_t i = 0; i < G8_PANEL; i++)
                sums[i] = offset * (256 * from->high[i] + from->low[i]);
            dot_panel(from->chunks, form, bytes, depth, sums);
            G8_UNROLL
            for (size_t i = 0; i < G8_PANEL; i++)
                finished[i] = sums[i];
            store_panel(gemm, finished, shift, row_scale, column, out);
            from = (const panel *)(from->chunks + form * depth);
        }
    }
}

static inline size_t no_workspace(size_t rows, size_t inputs) {
    (void)rows, (void)inputs;
    return 0;
}

/* The entries of g8_kernels that know the weights' form. */
#define G8_DEFINE_PRODUCTS(suffix, form)                                                           \
    static inline size_t packed_size_##suffix(size_t outputs, size_t inputs) {                     \
        return panels_size(outputs, inputs, form);                                                 \
    }                                                                                              \
    static inline void pack_##suffix(const int8_t *weights, size_t outputs, size_t inputs,         \
                                     void *packed) {                                               \
        pack_panels(weights, outputs, inputs, form, packed);                                       \
    }                                                                                              \
    static inline void multiply_##suffix(const g8_gemm *gemm) {                                    \
        multiply_panels(gemm, form);                                                               \
    }

G8_DEFINE_PRODUCTS(bytes, BYTES)
G8_DEFINE_PRODUCTS(nibbles, NIBBLES)

#endif
