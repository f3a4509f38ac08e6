/* Packed weights for any instruction set that multiplies four bytes into each 32-bit lane. tiles.h
 * and columns.h multiply by them.
 *
 * Weights lie in panels of 16 outputs. A panel is lines of 64 bytes: one of each output's sum, then
 * for each quad of four inputs one with that quad's weights for each output in turn. The panels of
 * a tile make a strip, in which their lines alternate: caches deliver one stream of addresses
 * faster than several. The last strip may be narrower. The including file defines
 *   vq, vq_from(quads)   a quad of activations in each lane, ready for vi_dot
 *   vi_dot(sum, q, w)    sum + the four products in each lane: exact, or off by an amount that
 *                        depends on negative activations alone, which its row_start makes up for
 *   vi_spread_largest(x) the largest lane, as a signed integer, in every lane
 *   vi_pack_bytes(x, zero_point, flip)   the bytes of vi_store_bytes, in another order: each group
 *                        of four lanes takes the quads that this group makes in x[0] to x[3]
 *   vi_transpose_bytes(x)   transposes the 4 x 4 bytes of each such group
 *   vi_load_bytes(p)     a byte to each lane, unsigned
 *   G8_TILE_ROWS, G8_TILE_PANELS   the tile that fills its registers; at most 8 and 3
 *   G8_ROW_PANELS        how many panels one row takes at once: one strip, two, or strips of one
 *   G8_QUAD_UNIT         the quads of a panel are a multiple of this; 1 unless defined
 *   G8_RECODES_ROWS   if it has its own row_quad and row_start, for rows that it has recoded */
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

/* Where a panel lies. */
typedef struct panel {
    const int32_t *sums; /* of each output's weights */
    size_t step;         /* bytes from those to the first line, and on to each next one */
} panel;

/* Four bytes, in every lane. */
G8_INLINE vi vi_load_quad(const void *p) {
    int32_t quad;
    __builtin_memcpy(&quad, p, sizeof quad);
    return vi_set(quad);
}

G8_INLINE size_t quads_in(size_t inputs) {
    return (inputs + 3) / 4;
}

G8_INLINE size_t panel_size(size_t inputs) {
    return (1 + (quads_in(inputs) + G8_QUAD_UNIT - 1) / G8_QUAD_UNIT * G8_QUAD_UNIT) * LINE;
}

G8_INLINE size_t panels_in(const g8_matrix *matrix) {
    return (matrix->outputs + G8_PANEL - 1) / G8_PANEL;
}

/* Panel `index` of the `width` that make up the strip from panel `first` on. */
G8_INLINE panel strip_panel(const g8_matrix *matrix, size_t first, size_t width, size_t index) {
    const char *strip = (const char *)matrix->weights + first * panel_size(matrix->inputs);
    return (panel){(const int32_t *)(strip + index * LINE), width * LINE};
}

G8_INLINE panel panel_at(const g8_matrix *matrix, size_t index) {
    const size_t first = index - index % G8_TILE_PANELS;
    return strip_panel(matrix, first, g8_min(panels_in(matrix) - first, G8_TILE_PANELS),
                       index - first);
}

/* A quad's weights for one of a panel's outputs, and those after it. */
G8_INLINE const int8_t *line_at(panel from, size_t quad, size_t output) {
    return (const int8_t *)(from.sums + output) + (1 + quad) * from.step;
}

/* How many of a row's weights lie in this quad. */
G8_INLINE size_t quad_length(size_t inputs, size_t quad) {
    return g8_min(inputs - 4 * quad, 4);
}

static inline size_t panels_size(size_t outputs, size_t inputs, size_t blocks) {
    (void)blocks;
    return g8_mul(g8_divide_up(outputs, G8_PANEL), panel_size(inputs));
}

/* Of a whole panel's rows, the quads that make whole vectors. Returns how many. */
static inline size_t pack_squares(const int8_t *rows, size_t inputs, panel to) {
    const size_t quads = inputs / 4 / G8_LANES * G8_LANES;
    for (size_t first = 0; first < quads; first += G8_LANES)
        for (size_t output = 0; output < G8_PANEL; output += G8_LANES) {
            vf square[G8_LANES];
            G8_UNROLL
            for (size_t i = 0; i < G8_LANES; i++)
                square[i] = vf_from_bits(vi_load(rows + (output + i) * inputs + 4 * first));
            vf_transpose(square);
            G8_UNROLL
            for (size_t i = 0; i < G8_LANES; i++)
                vi_store((void *)line_at(to, first + i, output), vf_bits(square[i]));
        }
    return quads;
}

static inline void pack_panels(const int8_t *weights, size_t outputs, size_t inputs, void *packed) {
    const g8_matrix matrix = {.weights = packed, .inputs = inputs, .outputs = outputs};
    memset(packed, 0, panels_size(outputs, inputs, 0));
    for (size_t first = 0; first < outputs; first += G8_PANEL) {
        const panel to = panel_at(&matrix, first / G8_PANEL);
        const size_t done =
            outputs - first < G8_PANEL ? 0 : pack_squares(weights + first * inputs, inputs, to);
        for (size_t i = 0; i < g8_min(outputs - first, G8_PANEL); i++) {
            const int8_t *row = weights + (first + i) * inputs;
            for (size_t quad = done; quad < inputs / 4; quad++)
                memcpy((void *)line_at(to, quad, i), row + 4 * quad, 4);
            if (inputs % 4)
                memcpy((void *)line_at(to, inputs / 4, i), row + inputs / 4 * 4, inputs % 4);
        }
        for (size_t at = 0; at < G8_PANEL; at += G8_LANES) {
            vi sums = vi_set(0);
            for (size_t quad = 0; quad < quads_in(inputs); quad++)
                sums = vi_dot(sums, vq_from(vi_set(0x01010101)), vi_load(line_at(to, quad, at)));
            vi_store((void *)(to.sums + at), sums);
        }
    }
}

static inline void unpack_panels(const void *packed, size_t outputs, size_t inputs,
                                 int8_t *weights) {
    const g8_matrix matrix = {.weights = packed, .inputs = inputs, .outputs = outputs};
    for (size_t output = 0; output < outputs; output++, weights += inputs) {
        const panel from = panel_at(&matrix, output / G8_PANEL);
        for (size_t i = 0; i < inputs; i++)
            weights[i] = line_at(from, i / 4, output % G8_PANEL)[i % 4];
    }
}

#endif
