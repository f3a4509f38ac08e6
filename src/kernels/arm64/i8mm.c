/* Arm's matrix instruction for rows in eights, and dot products for the rest. `smmla` takes eight
 * inputs of two rows and of two outputs; zipping two lines of a panel gives the latter. */
#include "kernels/arm64/dot128.h"

#define G8_QUAD_UNIT 2

#include "kernels/body/panel_products.h"

#include "kernels/body/all.h"

#define SQUARE ((size_t)8)

/* Eight rows against the eight outputs from `column` on. */
G8_INLINE void matrix_tile(const g8_gemm *gemm, size_t row, size_t column) {
    const panel from = panel_at(&gemm->matrix, column / G8_PANEL);
    const size_t at = column % G8_PANEL, stride = gemm->rows.stride;
    const int8_t *bytes = (const int8_t *)gemm->rows.data + row * stride;
    vi pairs[4][4] = {0}; /* by pair of rows, then by pair of outputs */
    for (size_t quad = 0; quad < quads_in(gemm->matrix.inputs); quad += 2, bytes += 8) {
        int8x16_t weights[4];
        G8_UNROLL
        for (size_t v = 0; v < 2; v++) {
            const int32x4x2_t zipped = vzipq_s32(vi_load(line_at(from, quad, at + 4 * v)),
                                                 vi_load(line_at(from, quad + 1, at + 4 * v)));
            weights[2 * v] = vreinterpretq_s8_s32(zipped.val[0]);
            weights[2 * v + 1] = vreinterpretq_s8_s32(zipped.val[1]);
        }
        G8_UNROLL
        for (size_t r = 0; r < 4; r++) {
            const int8x16_t two =
                vcombine_s8(vld1_s8(bytes + 2 * r * stride), vld1_s8(bytes + (2 * r + 1) * stride));
            G8_UNROLL
            for (size_t c = 0; c < 4; c++)
                pairs[r][c] = vmmlaq_s32(pairs[r][c], two, weights[c]);
        }
    }
    vi sums[2 * SQUARE];
    G8_UNROLL
    for (size_t i = 0; i < 2 * SQUARE; i++) {
        const size_t r = i / 2, v = i % 2;
        const vi left = pairs[r / 2][2 * v], right = pairs[r / 2][2 * v + 1];
        const vi raw = r % 2 ? vcombine_s32(vget_high_s32(left), vget_high_s32(right))
                             : vcombine_s32(vget_low_s32(left), vget_low_s32(right));
        sums[i] = vi_sub(raw, vi_mul(vi_load(from.sums + at + v * G8_LANES),
                                     vi_set(gemm->rows.zero_point[row + r])));
    }
    store_tile(gemm, sums, row, column, SQUARE, 2);
}

static void multiply(const g8_gemm *shared) {
    const g8_gemm gemm = *shared;
    const size_t tiled = gemm.rows.count / SQUARE * SQUARE;
    for (size_t column = 0; tiled && column < gemm.matrix.outputs; column += SQUARE)
        for (size_t row = 0; row < tiled; row += SQUARE)
            matrix_tile(&gemm, row, column);
    dot_rows(shared, tiled);
}

static void multiply_4_bits(const g8_gemm *gemm) {
    if (gemm->rows.count < 2 * SQUARE)
        multiply_nibbles(gemm);
    else
        multiply_widened(gemm, multiply);
}

/* The sparse forms multiply by dot products, so they must leave out more to be ahead. */
const g8_kernels g8_i8mm_kernels = {
    .name = "i8mm",
    .block_costs = {100, 99, 220, 250},
    G8_THIN_KERNELS,
    G8_DENSE_8_BY(no_workspace, multiply),
    G8_DENSE_4_BY(widening_workspace, multiply_4_bits),
    G8_SPARSE_KERNELS,
    G8_COMMON_KERNELS,
};
