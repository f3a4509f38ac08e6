/* Integer products in plain C, written so that a compiler can vectorise them: activations are
 * widened to 16 bits once, and each sum is a loop over whole units.
 *
 * An output's weights lie in order, padded with zeros. With 4 bits, the first half of them lies in
 * the low halves of its bytes, and the second in the high halves. */
#ifndef G8_KERNELS_PORTABLE_PRODUCTS_H
#define G8_KERNELS_PORTABLE_PRODUCTS_H

#include "kernels/portable/vector.h"

#include <string.h>

#include "base/int4.h"
#include "kernels/body/kept_blocks.h"

#define G8_PANEL ((size_t)4)
#define G8_BYTE_FLIP 0
#define G8_GATHERED_ROWS 2
#define G8_FLOAT_TILE_VECTORS 4 /* a panel, for the compiler to make one vector of */

enum { UNIT = 16, TILE_ROWS = G8_GATHERED_ROWS, TILE_OUTPUTS = 4 };

/* The bytes of one output's weights. */
G8_INLINE size_t line_size(size_t inputs, unsigned bits) {
    return g8_divide_up(inputs, (size_t)UNIT * 8 / bits) * UNIT;
}

/* Outputs are padded to whole tiles. */
G8_INLINE size_t dense_size(size_t outputs, size_t inputs, unsigned bits) {
    return g8_mul(g8_round_up(outputs, TILE_OUTPUTS), line_size(inputs, bits));
}

G8_INLINE void pack_dense(chosen_inputs from, unsigned bits, void *packed) {
    const size_t size = line_size(from.inputs, bits);
    uint8_t *line = memset(packed, 0, dense_size(from.all.outputs, from.inputs, bits));
    for (size_t output = 0; output < from.all.outputs; output++, line += size)
        for (size_t i = 0; i < from.inputs; i++) {
            const int8_t weight = chosen_weight(from, output, i);
            if (bits == 8)
                line[i] = (uint8_t)weight;
            else
                g8_int4_set(line + (i < size ? i : i - size), i >= size, weight);
        }
}

G8_INLINE int8_t dense_weight(const void *packed, size_t inputs, unsigned bits, size_t output,
                              size_t input) {
    const size_t size = line_size(inputs, bits);
    const int8_t *byte =
        (const int8_t *)packed + output * size + (input < size ? input : input - size);
    return (int8_t)(bits == 8 ? *byte : g8_int4_at(byte, input >= size));
}

/* Of a row in the workspace: enough for either form. */
G8_INLINE size_t wide_stride(size_t inputs) {
    return 2 * line_size(inputs, 4);
}

static inline size_t dense_workspace(size_t rows, size_t inputs) {
    return g8_mul(g8_min(rows, TILE_ROWS), wide_stride(inputs) * sizeof(int16_t));
}

/* A row less its zero point, and then zeros. */
G8_INLINE void widen_row(const g8_gemm *gemm, size_t row, int16_t *restrict wide) {
    const int8_t *restrict bytes = (const int8_t *)gemm->rows.data + row * gemm->rows.stride;
    const int32_t zero_point = gemm->rows.zero_point[row];
    const size_t inputs = gemm->matrix.inputs;
    for (size_t i = 0; i < inputs; i++)
        wide[i] = (int16_t)(bytes[i] - zero_point);
    memset(wide + inputs, 0, (wide_stride(inputs) - inputs) * sizeof *wide);
}

/* A 4-bit weight is read as the high half of a byte, 16 times too large. */
G8_INLINE void sum_tile(const int16_t *rows, size_t height, const int8_t *lines, size_t inputs,
                        unsigned bits, int32_t *out) {
    const size_t size = line_size(inputs, bits), stride = wide_stride(inputs);
    int32_t sums[TILE_ROWS * TILE_OUTPUTS] = {0};
    G8_UNROLL
    for (size_t half = 0; half < 8 / bits; half++, rows += size) {
        const int8_t keep = bits == 8 ? ~0 : ~15;
        for (size_t i = 0; i < size; i++) {
            G8_UNROLL
            for (size_t output = 0; output < TILE_OUTPUTS; output++) {
                const int8_t byte = lines[output * size + i];
                const int16_t weight =
                    (int8_t)(bits == 4 && !half ? (uint8_t)byte << 4 : byte & keep);
                G8_UNROLL
                for (size_t r = 0; r < height; r++)
                    sums[r * TILE_OUTPUTS + output] += rows[r * stride + i] * weight;
            }
        }
    }
    G8_UNROLL
    for (size_t i = 0; i < height * TILE_OUTPUTS; i++)
        out[i] = sums[i] >> (8 - bits);
}

G8_INLINE void store_plain(const g8_gemm *gemm, size_t row, size_t output, int32_t sum) {
    const size_t at = row * gemm->out_stride + output;
    if (gemm->raw) {
        ((int32_t *)gemm->out)[at] = sum;
        return;
    }
    const float scaled = (float)sum * gemm->rows.scale[row];
    ((float *)gemm->out)[at] = scaled * gemm->matrix.scale[output] + gemm->matrix.bias[output];
}

G8_INLINE void multiply_rows(const g8_gemm *gemm, size_t row, size_t height, unsigned bits) {
    const g8_matrix *matrix = &gemm->matrix;
    int16_t *wide = gemm->workspace;
    for (size_t r = 0; r < height; r++)
        widen_row(gemm, row + r, wide + r * wide_stride(matrix->inputs));
    for (size_t first = 0; first < matrix->outputs; first += TILE_OUTPUTS) {
        const int8_t *lines =
            (const int8_t *)matrix->weights + first * line_size(matrix->inputs, bits);
        int32_t sums[TILE_ROWS * TILE_OUTPUTS];
        sum_tile(wide, height, lines, matrix->inputs, bits, sums);
        for (size_t r = 0; r < height; r++)
            for (size_t i = 0; i < g8_min(matrix->outputs - first, TILE_OUTPUTS); i++)
                store_plain(gemm, row + r, first + i, sums[r * TILE_OUTPUTS + i]);
    }
}

G8_INLINE void multiply_dense(const g8_gemm *shared, unsigned bits) {
    const g8_gemm gemm = *shared;
    size_t row = 0;
    for (; row + TILE_ROWS <= gemm.rows.count; row += TILE_ROWS)
        multiply_rows(&gemm, row, TILE_ROWS, bits);
    for (; row < gemm.rows.count; row++)
        multiply_rows(&gemm, row, 1, bits);
}

#include "kernels/body/gathered.h"

#endif
