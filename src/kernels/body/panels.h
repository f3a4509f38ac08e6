/* Integer products for any instruction set that multiplies four bytes into each 32-bit lane.
 *
 * Weights lie in panels of 16 outputs. A panel is a header, then for each quad of four inputs one
 * line of 64 bytes: that quad's weights for each output in turn. The including file defines
 *   vq, vq_from(quads)   a quad of activations in each lane, ready for vi_dot
 *   vi_dot(sum, q, w)    sum + the four products in each lane: exact, or off by an amount that
 *                        depends on negative activations alone, which its row_start makes up for
 *   G8_TILE_ROWS, G8_TILE_PANELS   the tile that fills its registers
 *   G8_ROW_PANELS        how many panels one row takes at once
 *   G8_QUAD_UNIT         the lines of a panel are a multiple of this; 1 unless defined
 *   G8_SPELLS_OUT_ROWS   if it has its own row_quad and row_start, for rows that it has recoded */
#ifndef G8_KERNELS_BODY_PANELS_H
#define G8_KERNELS_BODY_PANELS_H

#include <string.h>

#include "kernels/body/math.h"
#include "kernels/kernels.h"

#ifndef G8_QUAD_UNIT
#define G8_QUAD_UNIT 1
#endif
#define G8_PANEL ((size_t)16)
#define G8_PANEL_VECTORS (G8_PANEL / G8_LANES)

enum { LINE = 64 };

typedef struct panel {
    int32_t sums[G8_PANEL]; /* of each output's weights */
    int8_t lines[][LINE];
} panel;

/* Four bytes, in every lane. */
G8_INLINE vi vi_load_quad(const void *p) {
    int32_t quad;
    __builtin_memcpy(&quad, p, sizeof quad);
    return vi_set(quad);
}

#ifndef G8_SPELLS_OUT_ROWS
G8_INLINE vq row_quad(const uint8_t *row, size_t quad) {
    return vq_from(vi_load_quad(row + 4 * quad));
}

G8_INLINE vi row_start(const uint8_t *row, vi sums) {
    (void)row;
    return sums;
}
#endif

G8_INLINE size_t quads_in(size_t inputs) {
    return (inputs + 3) / 4;
}

G8_INLINE size_t panel_size(size_t inputs) {
    return sizeof(panel) +
           (quads_in(inputs) + G8_QUAD_UNIT - 1) / G8_QUAD_UNIT * G8_QUAD_UNIT * LINE;
}

G8_INLINE const panel *panel_at(const g8_matrix *matrix, size_t index) {
    return (const panel *)((const char *)matrix->weights + index * panel_size(matrix->inputs));
}

static inline size_t panels_size(size_t outputs, size_t inputs) {
    return g8_mul(g8_divide_up(outputs, G8_PANEL), panel_size(inputs));
}

static inline void pack_panels(const int8_t *weights, size_t outputs, size_t inputs, void *packed) {
    for (size_t first = 0; first < outputs; first += G8_PANEL) {
        panel *to = (panel *)((char *)packed + first / G8_PANEL * panel_size(inputs));
        memset(to, 0, panel_size(inputs));
        for (size_t i = 0; i < g8_min(outputs - first, G8_PANEL); i++) {
            const int8_t *row = weights + (first + i) * inputs;
            for (size_t quad = 0; quad < inputs / 4; quad++)
                memcpy(&to->lines[quad][4 * i], row + 4 * quad, 4);
            if (inputs % 4)
                memcpy(&to->lines[inputs / 4][4 * i], row + inputs / 4 * 4, inputs % 4);
        }
        for (size_t at = 0; at < G8_PANEL; at += G8_LANES) {
            vi sums = vi_set(0);
            for (size_t quad = 0; quad < quads_in(inputs); quad++)
                sums = vi_dot(sums, vq_from(vi_set(0x01010101)), vi_load(&to->lines[quad][4 * at]));
            vi_store(to->sums + at, sums);
        }
    }
}

static inline size_t no_workspace(size_t rows, size_t inputs) {
    (void)rows, (void)inputs;
    return 0;
}

/* Stores the finished sums of one row, for `count` outputs from `column` on. */
G8_INLINE void store_sums(const g8_gemm *gemm, bool raw, vi sums, size_t row, size_t column,
                          size_t count) {
    vf result = vf_from_bits(sums);
    if (!raw) {
        result = vf_mul(vf_from_int(sums), vf_set(gemm->rows.scale[row]));
        result = vf_mul(result, vf_load(gemm->matrix.scale + column));
        result = vf_add(result, vf_load(gemm->matrix.bias + column));
    }
    vf_store_some((float *)gemm->out + row * gemm->out_stride + column, result, count);
}

/* Stores `height` rows of `width` vectors. A tile at the edge of the matrix takes the slow way. */
G8_INLINE void store_tile(const g8_gemm *gemm, const vi *sums, size_t row, size_t column,
                          size_t height, size_t width) {
    const size_t left = gemm->matrix.outputs - column;
    if (!gemm->raw && left >= width * G8_LANES) {
        G8_UNROLL
        for (size_t r = 0; r < height; r++) {
            G8_UNROLL
            for (size_t v = 0; v < width; v++)
                store_sums(gemm, false, sums[r * width + v], row + r, column + v * G8_LANES,
                           G8_LANES);
        }
        return;
    }
    int32_t spilled[32][G8_LANES];
    G8_UNROLL
    for (size_t r = 0; r < height; r++) {
        G8_UNROLL
        for (size_t v = 0; v < width; v++)
            vi_store(spilled[r * width + v], sums[r * width + v]);
    }
    for (size_t v = 0; v < width && v * G8_LANES < left; v++)
        for (size_t r = 0; r < height; r++)
            store_sums(gemm, gemm->raw, vi_load(spilled[r * width + v]), row + r,
                       column + v * G8_LANES, g8_min(left - v * G8_LANES, G8_LANES));
}

G8_INLINE void dot_tile(const g8_gemm *gemm, size_t row, size_t first_panel, size_t height,
                        size_t panels) {
    const size_t width = panels * G8_PANEL_VECTORS;
    const panel *from[G8_ROW_PANELS];
    vi sums[32];
    const uint8_t *bytes = gemm->rows.data + row * gemm->rows.stride;
    G8_UNROLL
    for (size_t p = 0; p < panels; p++)
        from[p] = panel_at(&gemm->matrix, first_panel + p);
    G8_UNROLL
    for (size_t r = 0; r < height; r++) {
        const vi offset = vi_set(-gemm->rows.zero_point[row + r]);
        G8_UNROLL
        for (size_t v = 0; v < width; v++)
            sums[r * width + v] =
                row_start(bytes + r * gemm->rows.stride,
                          vi_mul(offset, vi_load(from[v / G8_PANEL_VECTORS]->sums +
                                                 v % G8_PANEL_VECTORS * G8_LANES)));
    }
    const size_t quads = quads_in(gemm->matrix.inputs);
    size_t quad = 0;
    do {
        G8_UNROLL
        for (size_t r = 0; r < height; r++) {
            const vq activations = row_quad(bytes + r * gemm->rows.stride, quad);
            G8_UNROLL
            for (size_t v = 0; v < width; v++) {
                const int8_t *line = from[v / G8_PANEL_VECTORS]->lines[quad];
                sums[r * width + v] = vi_dot(sums[r * width + v], activations,
                                             vi_load(line + v % G8_PANEL_VECTORS * G8_LANES * 4));
            }
        }
    } while (++quad < quads);
    store_tile(gemm, sums, row, first_panel * G8_PANEL, height, width);
}

/* Rows [first, last), a multiple of `height`, against all panels: `panels` at a time, and then the
 * few that are left. The panels of a tile stay in the first-level cache for all of those rows. */
G8_INLINE void dot_band(const g8_gemm *gemm, size_t first, size_t last, size_t height,
                        size_t panels) {
    const size_t total = g8_divide_up(gemm->matrix.outputs, G8_PANEL), wide = total / panels;
    for (size_t i = 0; i < wide; i++)
        for (size_t row = first; row < last; row += height)
            dot_tile(gemm, row, (gemm->backward ? wide - 1 - i : i) * panels, height, panels);
    size_t next = wide * panels;
    for (; panels > 2 && next + 2 <= total; next += 2)
        for (size_t row = first; row < last; row += height)
            dot_tile(gemm, row, next, height, 2);
    for (; panels > 1 && next < total; next++)
        for (size_t row = first; row < last; row += height)
            dot_tile(gemm, row, next, height, 1);
}

/* The rows from `row` on, in the tallest tiles that fit. */
static inline void dot_rows(const g8_gemm *shared, size_t row) {
    const g8_gemm gemm = *shared;
    const size_t count = gemm.rows.count;
    size_t last = count - (count - row) % G8_TILE_ROWS;
    if (last > row)
        dot_band(&gemm, row, last, G8_TILE_ROWS, G8_TILE_PANELS);
    if (G8_TILE_ROWS > 4 && count - last >= 4) {
        dot_band(&gemm, last, last + 4, 4, G8_TILE_PANELS);
        last += 4;
    }
    if (G8_TILE_ROWS > 2 && count - last >= 2) {
        dot_band(&gemm, last, last + 2, 2, G8_ROW_PANELS / 2);
        last += 2;
    }
    if (last < count)
        dot_band(&gemm, last, last + 1, 1, G8_ROW_PANELS);
}

static inline void multiply_by_dots(const g8_gemm *gemm) {
    dot_rows(gemm, 0);
}

#endif
