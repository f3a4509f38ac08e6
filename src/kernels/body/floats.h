/* Float products, and what else convolutions need. The including file defines G8_PANEL. */
#ifndef G8_KERNELS_BODY_FLOATS_H
#define G8_KERNELS_BODY_FLOATS_H

#include "kernels/body/math.h"
#include "kernels/kernels.h"

enum { FLOAT_TILE_ROWS = 4, FLOAT_TILE_VECTORS = 2, FLOAT_ROW_VECTORS = 4 };

/* The float weights of the outputs from `column` on; those of the next input lie G8_PANEL later. */
G8_INLINE const float *float_column(const g8_matrix *matrix, size_t column) {
    return (const float *)matrix->weights + column / G8_PANEL * G8_PANEL * matrix->inputs +
           column % G8_PANEL;
}

G8_INLINE void store_with_bias(const g8_matrix *matrix, vf sum, size_t column, float *row) {
    vf_store_some(row + column, vf_add(sum, vf_load(matrix->bias + column)),
                  g8_min(matrix->outputs - column, G8_LANES));
}

G8_INLINE void float_tile(const g8_matrix *matrix, const float *const *rows, size_t column,
                          size_t height, size_t width, float *out, size_t out_stride) {
    vf sums[FLOAT_TILE_ROWS][FLOAT_ROW_VECTORS];
    const float *weights[FLOAT_ROW_VECTORS];
    G8_UNROLL
    for (size_t v = 0; v < width; v++) {
        weights[v] = float_column(matrix, column + v * G8_LANES);
        G8_UNROLL
        for (size_t r = 0; r < height; r++)
            sums[r][v] = vf_set(0.0f);
    }
    for (size_t input = 0; input < matrix->inputs; input++) {
        G8_UNROLL
        for (size_t r = 0; r < height; r++) {
            const vf x = vf_set(rows[r][input]);
            G8_UNROLL
            for (size_t v = 0; v < width; v++)
                sums[r][v] = vf_add(sums[r][v], vf_mul(x, vf_load(weights[v] + input * G8_PANEL)));
        }
    }
    G8_UNROLL
    for (size_t r = 0; r < height; r++) {
        G8_UNROLL
        for (size_t v = 0; v < width; v++)
            store_with_bias(matrix, sums[r][v], column + v * G8_LANES, out + r * out_stride);
    }
}

/* Rows [first, last) in tiles of `height`: as wide as `width` while that many vectors are left. */
G8_INLINE void float_band(const g8_matrix *matrix, const float *const *rows, size_t first,
                          size_t last, size_t height, size_t width, float *out, size_t stride) {
    size_t column = 0;
    for (; column + (width - 1) * G8_LANES < matrix->outputs; column += width * G8_LANES)
        for (size_t row = first; row < last; row += height)
            float_tile(matrix, rows + row, column, height, width, out + row * stride, stride);
    for (; column < matrix->outputs; column += G8_LANES)
        for (size_t row = first; row < last; row += height)
            float_tile(matrix, rows + row, column, height, 1, out + row * stride, stride);
}

static inline void multiply_floats(const g8_matrix *shared, const float *const *rows, size_t count,
                                   float *out, size_t out_stride) {
    const g8_matrix matrix = *shared;
    const size_t tall = count - count % FLOAT_TILE_ROWS;
    if (tall)
        float_band(&matrix, rows, 0, tall, FLOAT_TILE_ROWS, FLOAT_TILE_VECTORS, out, out_stride);
    if (tall < count)
        float_band(&matrix, rows, tall, count, 1, FLOAT_ROW_VECTORS, out, out_stride);
}

G8_INLINE void depthwise_tile(const g8_matrix *matrix, const g8_taps *taps,
                              const float *const *windows, size_t column, size_t lanes,
                              size_t height, float *out, size_t out_stride) {
    vf sums[FLOAT_TILE_ROWS];
    G8_UNROLL
    for (size_t r = 0; r < height; r++)
        sums[r] = vf_set(0.0f);
    const float *weights = float_column(matrix, column);
    for (size_t y = 0; y < taps->height; y++)
        for (size_t x = 0; x < taps->width; x++, weights += G8_PANEL) {
            const size_t at = y * taps->row_step + x * taps->column_step + column;
            const vf weight = vf_load(weights);
            G8_UNROLL
            for (size_t r = 0; r < height; r++)
                sums[r] = vf_add(sums[r], vf_mul(vf_load_some(windows[r] + at, lanes), weight));
        }
    G8_UNROLL
    for (size_t r = 0; r < height; r++)
        store_with_bias(matrix, sums[r], column, out + r * out_stride);
}

G8_INLINE void depthwise_band(const g8_matrix *matrix, const g8_taps *taps,
                              const float *const *windows, size_t height, float *out,
                              size_t stride) {
    size_t column = 0;
    for (; column + G8_LANES <= matrix->outputs; column += G8_LANES)
        depthwise_tile(matrix, taps, windows, column, G8_LANES, height, out, stride);
    if (column < matrix->outputs)
        depthwise_tile(matrix, taps, windows, column, matrix->outputs - column, height, out,
                       stride);
}

static inline void multiply_depthwise(const g8_matrix *matrix, const g8_taps *taps,
                                      const float *const *windows, size_t count, float *out,
                                      size_t stride) {
    size_t row = 0;
    for (; row + FLOAT_TILE_ROWS <= count; row += FLOAT_TILE_ROWS)
        depthwise_band(matrix, taps, windows + row, FLOAT_TILE_ROWS, out + row * stride, stride);
    for (; row < count; row++)
        depthwise_band(matrix, taps, windows + row, 1, out + row * stride, stride);
}

G8_INLINE void epilogue_some(const g8_epilogue *epilogue, float *row, size_t at, size_t count) {
    const vf zero = vf_set(0.0f);
    vf x = vf_load_some(row + at, count);
    if (epilogue->bias)
        x = vf_add(x, vf_load_some(epilogue->bias + at, count));
    if (epilogue->multiplier)
        x = vf_add(vf_mul(x, vf_load_some(epilogue->multiplier + at, count)),
                   vf_load_some(epilogue->shift + at, count));
    if (epilogue->slope)
        x = vf_select(vf_less(x, zero), vf_mul(x, vf_load_some(epilogue->slope + at, count)), x);
    if (epilogue->relu)
        x = vf_max(zero, x);
    vf_store_some(row + at, x, count);
}

static inline void apply_epilogue(const g8_epilogue *shared, float *rows, size_t stride,
                                  size_t count, size_t channels) {
    const g8_epilogue epilogue = *shared;
    for (size_t row = 0; row < count; row++) {
        size_t at = 0;
        for (; at + G8_LANES <= channels; at += G8_LANES)
            epilogue_some(&epilogue, rows + row * stride, at, G8_LANES);
        if (at < channels)
            epilogue_some(&epilogue, rows + row * stride, at, channels - at);
    }
}

static inline void accumulate_rows(const float *in, size_t in_stride, size_t rows, size_t columns,
                                   float *out, size_t out_stride) {
    for (size_t row = 0; row < rows; row++, in += in_stride, out += out_stride) {
        size_t at = 0;
        for (; at + G8_LANES <= columns; at += G8_LANES)
            vf_store(out + at, vf_add(vf_load(out + at), vf_load(in + at)));
        for (; at < columns; at++)
            out[at] += in[at];
    }
}

G8_INLINE void transpose_square(const float *in, size_t in_stride, size_t rows, size_t columns,
                                float *out, size_t out_stride) {
    vf square[G8_LANES];
    G8_UNROLL
    for (size_t r = 0; r < G8_LANES; r++)
        square[r] = r < rows ? vf_load_some(in + r * in_stride, columns) : vf_set(0.0f);
    vf_transpose(square);
    G8_UNROLL
    for (size_t c = 0; c < G8_LANES; c++)
        if (c < columns)
            vf_store_some(out + c * out_stride, square[c], rows);
}

static inline void transpose_floats(const float *in, size_t in_stride, size_t rows, size_t columns,
                                    float *out, size_t out_stride) {
    if ((rows == 1 && out_stride == 1) || (columns == 1 && in_stride == 1)) {
        __builtin_memcpy(out, in, rows * columns * sizeof *out);
        return;
    }
    for (size_t row = 0; row < rows; row += G8_LANES)
        for (size_t column = 0; column < columns; column += G8_LANES) {
            const size_t height = g8_min(rows - row, G8_LANES);
            const size_t width = g8_min(columns - column, G8_LANES);
            const float *from = in + row * in_stride + column;
            float *to = out + column * out_stride + row;
            if (height == G8_LANES && width == G8_LANES)
                transpose_square(from, in_stride, G8_LANES, G8_LANES, to, out_stride);
            else if (height * width > 3 * G8_LANES)
                transpose_square(from, in_stride, height, width, to, out_stride);
            else
                for (size_t c = 0; c < width; c++)
                    for (size_t r = 0; r < height; r++)
                        __builtin_memcpy(to + c * out_stride + r, from + r * in_stride + c, 4);
        }
}

#endif
