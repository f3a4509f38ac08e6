/* Float products, and what else convolutions need. The including file defines G8_PANEL. */
#ifndef G8_KERNELS_BODY_FLOATS_H
#define G8_KERNELS_BODY_FLOATS_H

#include "kernels/body/math.h"
#include "kernels/kernels.h"

#ifndef G8_FLOAT_TILE_VECTORS /* 2 or 4 */
#define G8_FLOAT_TILE_VECTORS 2
#endif

enum { FLOAT_TILE_ROWS = 4, FLOAT_TILE_VECTORS = G8_FLOAT_TILE_VECTORS, FLOAT_ROW_VECTORS = 4 };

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
        /* `column` is a multiple of the tile's width. Compilers vectorise what they see adjoin. */
        weights[v] = width * G8_LANES <= G8_PANEL ? float_column(matrix, column) + v * G8_LANES
                                                  : float_column(matrix, column + v * G8_LANES);
        G8_UNROLL
        for (size_t r = 0; r < height; r++)
            sums[r][v] = vf_set(0.0f);
    }
    for (size_t input = 0; input < matrix->inputs; input++) {
        if (G8_LANES == 1 && FLOAT_TILE_VECTORS == G8_PANEL)
            __asm__("" : "+r"(input)); /* or gcc vectorises along the inputs, which is slower */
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

/* `outputs` outputs from `first` on, for `vectors` vectors of lanes from `lane` on. */
G8_INLINE void float_column_tile(const g8_columns *job, size_t first, size_t outputs, size_t lane,
                                 size_t vectors) {
    vf sums[FLOAT_TILE_ROWS][FLOAT_ROW_VECTORS];
    const float *weights[FLOAT_TILE_ROWS];
    G8_UNROLL
    for (size_t o = 0; o < outputs; o++) {
        weights[o] = float_column(&job->matrix, first + o);
        G8_UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[o][v] = vf_set(0.0f);
    }
    for (size_t input = 0; input < job->matrix.inputs; input++) {
        const float *in = g8_column_input(job, input) + lane;
        G8_UNROLL
        for (size_t o = 0; o < outputs; o++) {
            const vf weight = vf_set(weights[o][input * G8_PANEL]);
            G8_UNROLL
            for (size_t v = 0; v < vectors; v++)
                sums[o][v] = vf_add(sums[o][v], vf_mul(vf_load(in + v * G8_LANES), weight));
        }
    }
    G8_UNROLL
    for (size_t o = 0; o < outputs; o++) {
        G8_UNROLL
        for (size_t v = 0; v < vectors; v++)
            vf_store(job->out + (first + o) * job->count + lane + v * G8_LANES,
                     vf_add(sums[o][v], vf_set(job->matrix.bias[first + o])));
    }
}

G8_INLINE void float_column_band(const g8_columns *job, size_t first, size_t outputs,
                                 size_t vectors) {
    size_t lane = 0;
    for (; lane + vectors * G8_LANES <= job->count; lane += vectors * G8_LANES)
        float_column_tile(job, first, outputs, lane, vectors);
    for (; lane < job->count; lane += G8_LANES)
        float_column_tile(job, first, outputs, lane, 1);
}

static inline void multiply_float_columns(const g8_columns *shared) {
    const g8_columns job = *shared;
    size_t first = 0;
    for (; first + FLOAT_TILE_ROWS <= job.matrix.outputs; first += FLOAT_TILE_ROWS)
        float_column_band(&job, first, FLOAT_TILE_ROWS, FLOAT_TILE_VECTORS);
    for (; first < job.matrix.outputs; first++)
        float_column_band(&job, first, 1, FLOAT_ROW_VECTORS);
}

/* `height` windows, for `width` vectors of `lanes` channels from `column` on. */
G8_INLINE void depthwise_tile(const g8_matrix *matrix, const g8_taps *taps,
                              const float *const *windows, size_t column, size_t lanes,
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
    for (size_t y = 0, tap = 0; y < taps->height; y++)
        for (size_t x = 0, at = y * taps->row_step + column; x < taps->width;
             x++, tap += G8_PANEL, at += taps->column_step) {
            G8_UNROLL
            for (size_t v = 0; v < width; v++) {
                const vf weight = vf_load(weights[v] + tap);
                G8_UNROLL
                for (size_t r = 0; r < height; r++)
                    sums[r][v] =
                        vf_add(sums[r][v],
                               vf_mul(vf_load_some(windows[r] + at + v * G8_LANES, lanes), weight));
            }
        }
    G8_UNROLL
    for (size_t r = 0; r < height; r++) {
        G8_UNROLL
        for (size_t v = 0; v < width; v++) {
            const size_t at = column + v * G8_LANES;
            vf_store_some(out + r * out_stride + at, vf_add(sums[r][v], vf_load(matrix->bias + at)),
                          lanes);
        }
    }
}

G8_INLINE void depthwise_band(const g8_matrix *matrix, const g8_taps *taps,
                              const float *const *windows, size_t height, size_t width, float *out,
                              size_t stride) {
    size_t column = 0;
    for (; G8_LANES > 1 && column + width * G8_LANES <= matrix->outputs; column += width * G8_LANES)
        depthwise_tile(matrix, taps, windows, column, G8_LANES, height, width, out, stride);
    for (; column + G8_LANES <= matrix->outputs; column += G8_LANES)
        depthwise_tile(matrix, taps, windows, column, G8_LANES, height, 1, out, stride);
    if (column < matrix->outputs)
        depthwise_tile(matrix, taps, windows, column, matrix->outputs - column, height, 1, out,
                       stride);
}

static inline void multiply_depthwise(const g8_matrix *shared, const g8_taps *shared_taps,
                                      const float *const *windows, size_t count, float *out,
                                      size_t stride) {
    const g8_matrix matrix = *shared;
    const g8_taps taps = *shared_taps;
    size_t row = 0;
    for (; row + FLOAT_TILE_ROWS <= count; row += FLOAT_TILE_ROWS)
        depthwise_band(&matrix, &taps, windows + row, FLOAT_TILE_ROWS, FLOAT_TILE_VECTORS,
                       out + row * stride, stride);
    for (; row < count; row++)
        depthwise_band(&matrix, &taps, windows + row, 1, FLOAT_ROW_VECTORS, out + row * stride,
                       stride);
}

/* The epilogue of one vector. A part that is left out has values that change no float. */
typedef struct epilogue_values {
    vf bias, multiplier, shift, slope, least;
} epilogue_values;

G8_INLINE vf epilogue_part(const float *part, size_t channel, size_t count, float neutral) {
    return !part   ? vf_set(neutral)
           : count ? vf_load_some(part + channel, count)
                   : vf_set(part[channel]);
}

/* Of `count` channels side by side; with a count of 0, of one channel in every lane. */
G8_INLINE epilogue_values epilogue_at(const g8_epilogue *epilogue, size_t channel, size_t count) {
    return (epilogue_values){
        epilogue_part(epilogue->bias, channel, count, -0.0f),
        epilogue_part(epilogue->multiplier, channel, count, 1.0f),
        epilogue_part(epilogue->multiplier ? epilogue->shift : NULL, channel, count, -0.0f),
        epilogue_part(epilogue->slope, channel, count, 1.0f),
        vf_set(epilogue->relu ? 0.0f : -G8_INFINITY)};
}

/* `vectors` vectors of `lanes` values, which lie `step` apart. */
G8_INLINE void epilogue_run(const g8_epilogue *epilogue, epilogue_values with, float *values,
                            size_t step, size_t vectors, size_t lanes) {
    const bool scales = epilogue->bias || epilogue->multiplier;
    if (!scales && !epilogue->slope) {
        size_t i = 0;
        for (; G8_LANES >= 8 && i + 4 <= vectors; i += 4, values += 4 * step) {
            G8_UNROLL
            for (size_t v = 0; v < 4; v++)
                vf_store_some(values + v * step,
                              vf_max(with.least, vf_load_some(values + v * step, lanes)), lanes);
        }
        for (; i < vectors; i++, values += step)
            vf_store_some(values, vf_max(with.least, vf_load_some(values, lanes)), lanes);
        return;
    }
    for (size_t i = 0; i < vectors; i++, values += step) {
        vf x = vf_load_some(values, lanes);
        if (scales)
            x = vf_add(vf_mul(vf_add(x, with.bias), with.multiplier), with.shift);
        if (epilogue->slope)
            x = vf_select(vf_less(x, vf_set(0.0f)), vf_mul(x, with.slope), x);
        vf_store_some(values, vf_max(with.least, x), lanes);
    }
}

static inline void epilogue_of_rows(const g8_epilogue *shared, float *rows, size_t stride,
                                    size_t count, size_t channels) {
    enum { ROWS_AT_ONCE = 16 }; /* few enough to stay in cache while their channels go by */
    const g8_epilogue epilogue = *shared;
    const bool alike = !epilogue.bias && !epilogue.multiplier && !epilogue.slope;
    const size_t all = count * channels;
    if (alike && stride == (epilogue.channels_first ? count : channels) && all % G8_LANES == 0) {
        epilogue_run(&epilogue, epilogue_at(&epilogue, 0, 0), rows, G8_LANES, all / G8_LANES,
                     G8_LANES);
        return;
    }
    if (epilogue.channels_first) {
        for (size_t channel = 0; channel < channels; channel++, rows += stride)
            epilogue_run(&epilogue, epilogue_at(&epilogue, channel, 0), rows, G8_LANES,
                         count / G8_LANES, G8_LANES);
        return;
    }
    for (size_t first = 0; first < count; first += ROWS_AT_ONCE, rows += ROWS_AT_ONCE * stride) {
        const size_t some = g8_min(count - first, ROWS_AT_ONCE), rest = channels % G8_LANES;
        size_t at = 0;
        for (; at < channels - rest; at += G8_LANES)
            epilogue_run(&epilogue, epilogue_at(&epilogue, at, G8_LANES), rows + at, stride, some,
                         G8_LANES);
        if (rest)
            epilogue_run(&epilogue, epilogue_at(&epilogue, at, rest), rows + at, stride, some,
                         rest);
    }
}

static inline const float *repeat_part(const float *part, size_t channels, size_t times,
                                       float *to) {
    for (size_t i = 0; part && i < times; i++)
        __builtin_memcpy(to + i * channels, part, channels * sizeof *to);
    return part ? to : NULL;
}

/* A partial vector stalls behind the store of the row before. So dense rows that end in one are
 * taken as fewer and longer rows, of whole vectors. */
static inline void apply_epilogue(const g8_epilogue *epilogue, float *rows, size_t stride,
                                  size_t count, size_t channels) {
    enum { LONGEST_ROW = G8_LANES >= 8 ? 256 : 1 };
    size_t times = 1;
    while (LONGEST_ROW > 1 && times * channels % G8_LANES)
        times *= 2;
    const size_t length = times * channels, longer = count / times;
    if (times > 1 && !epilogue->channels_first && stride == channels && length <= LONGEST_ROW &&
        longer >= 4) {
        float parts[4][LONGEST_ROW];
        const g8_epilogue repeated = {
            repeat_part(epilogue->bias, channels, times, parts[0]),
            repeat_part(epilogue->multiplier, channels, times, parts[1]),
            repeat_part(epilogue->multiplier ? epilogue->shift : NULL, channels, times, parts[2]),
            repeat_part(epilogue->slope, channels, times, parts[3]),
            epilogue->relu,
            false};
        epilogue_of_rows(&repeated, rows, length, longer, length);
        rows += longer * length;
        count -= longer * times;
    }
    if (count)
        epilogue_of_rows(epilogue, rows, stride, count, channels);
}

static inline void accumulate_rows(const float *in, size_t in_stride, size_t rows, size_t columns,
                                   float *out, size_t out_stride) {
    enum { NARROW = 4 };
    for (size_t row = 0; row < rows; row++, in += in_stride, out += out_stride) {
        size_t at = 0;
        for (; at + G8_LANES <= columns; at += G8_LANES)
            vf_store(out + at, vf_add(vf_load(out + at), vf_load(in + at)));
        for (; G8_LANES > NARROW && at + NARROW <= columns; at += NARROW) {
            float sums[NARROW]; /* a fixed count, which compilers vectorise */
            for (size_t i = 0; i < NARROW; i++)
                sums[i] = out[at + i] + in[at + i];
            __builtin_memcpy(out + at, sums, sizeof sums);
        }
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
    /* The last square of a side moves back until it is whole, and so overlaps the one before. */
    const size_t height = g8_min(rows, G8_LANES), width = g8_min(columns, G8_LANES);
    for (size_t down = 0; down < rows; down += G8_LANES)
        for (size_t across = 0; across < columns; across += G8_LANES) {
            const size_t row = g8_min(down, rows - height),
                         column = g8_min(across, columns - width);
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
