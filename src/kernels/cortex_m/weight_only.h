/* Float products whose weights stay integers in flash. Each weight is scaled as it is read, so the
 * bits are those of floats.h. */
#ifndef G8_KERNELS_CORTEX_M_WEIGHT_ONLY_H
#define G8_KERNELS_CORTEX_M_WEIGHT_ONLY_H

#include "kernels/body/math.h"
#include "kernels/cortex_m/layout.h"
#include "kernels/kernels.h"

enum { WEIGHT_ONLY_ROWS = 4 };

/* A vector of weights from number `at` on. */
G8_INLINE vf integer_weights(const void *weights, unsigned bits, size_t at) {
    int32_t lanes[G8_LANES];
    G8_UNROLL
    for (size_t i = 0; i < G8_LANES; i++)
        lanes[i] = bits == 8    ? ((const int8_t *)weights)[at + i]
                   : bits == 16 ? ((const int16_t *)weights)[at + i]
                                : g8_int4_at(weights, at + i);
    return vf_from_int(vi_load(lanes));
}

/* `height` rows from `row` on, for a vector of outputs from `column` on. */
G8_INLINE void weight_only_tile(const g8_weight_only *job, const g8_taps *taps, size_t row,
                                size_t height, size_t column) {
    const size_t lanes = g8_min(job->matrix.outputs - column, G8_LANES);
    const vf scale = vf_load(job->matrix.scale + column);
    size_t next =
        (column / G8_PANEL * job->matrix.inputs + job->first) * G8_PANEL + column % G8_PANEL;
    vf sums[WEIGHT_ONLY_ROWS];
    G8_UNROLL
    for (size_t r = 0; r < height; r++)
        sums[r] = vf_set(0.0f);
    for (size_t y = 0; y < taps->height; y++)
        for (size_t x = 0, at = y * taps->row_step + (job->taps ? column : 0); x < taps->width;
             x++, next += G8_PANEL, at += taps->column_step) {
            const vf weight = vf_mul(integer_weights(job->matrix.weights, job->bits, next), scale);
            G8_UNROLL
            for (size_t r = 0; r < height; r++) {
                const float *in = job->rows[row + r] + at;
                const vf values = G8_LANES > 1 && job->taps ? vf_load_some(in, lanes) : vf_set(*in);
                sums[r] = vf_add(sums[r], vf_mul(values, weight));
            }
        }
    G8_UNROLL
    for (size_t r = 0; r < height; r++)
        vf_store_some(job->out + (row + r) * job->out_stride + column,
                      vf_add(sums[r], vf_load(job->matrix.bias + column)), lanes);
}

static inline void multiply_weight_only(const g8_weight_only *shared) {
    const g8_weight_only job = *shared;
    const g8_taps taps = job.taps ? *job.taps : (g8_taps){1, job.matrix.inputs, 0, 1, 1};
    size_t row = 0;
    for (; row + WEIGHT_ONLY_ROWS <= job.count; row += WEIGHT_ONLY_ROWS)
        for (size_t column = 0; column < job.matrix.outputs; column += G8_LANES)
            weight_only_tile(&job, &taps, row, WEIGHT_ONLY_ROWS, column);
    for (; row < job.count; row++)
        for (size_t column = 0; column < job.matrix.outputs; column += G8_LANES)
            weight_only_tile(&job, &taps, row, 1, column);
}

#endif
