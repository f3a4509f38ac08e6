/* Dense 4-bit weights, two to a byte, and their product, over what panels.h asks of a set.
 *
 * A band is two vectors of outputs. It starts with the sum of each output's weights, and then has
 * one vector for each quad of inputs. A byte is 16 * high + (low + 8), where `low` is a weight of
 * the first vector of outputs and `high` the same weight of the second. Both meet the same
 * activation, so the product of the whole byte, less that of its high half, leaves the low half's:
 * unpacking is one mask for two vectors.
 *
 * A set whose vi_dot is not its fastest way to multiply small numbers defines G8_NIBBLE_FLIP, which
 * is combined with each stored byte by exclusive or, and its own start_nibble_rows and sum_nibbles.
 */
#ifndef G8_KERNELS_BODY_NIBBLES_H
#define G8_KERNELS_BODY_NIBBLES_H

#include "kernels/body/tiles.h"

#ifndef G8_NIBBLE_ROWS /* of the tallest tile */
#define G8_NIBBLE_ROWS G8_TILE_ROWS
#endif
#define G8_BAND (2 * G8_LANES)
#define G8_HIGH_HALVES vi_set(-0x0f0f0f10)
#define G8_LOW_HALVES vi_set(0x0f0f0f0f)

enum { ROW_BANDS = 4 }; /* what a lone row takes at once */

G8_INLINE size_t band_size(size_t inputs) {
    return (2 + quads_in(inputs)) * sizeof(vi);
}

G8_INLINE const int32_t *band_sums(const g8_matrix *matrix, size_t band) {
    return (const int32_t *)((const char *)matrix->weights + band * band_size(matrix->inputs));
}

G8_INLINE const uint8_t *band_quad(const g8_matrix *matrix, size_t band, size_t quad) {
    return (const uint8_t *)(band_sums(matrix, band) + G8_BAND + quad * G8_LANES);
}

/* A vector of a row's quads from `first` on, with zeros from quad `end` on. */
G8_INLINE vi row_quads(const uint8_t *row, size_t first, size_t end) {
    return vf_bits(vf_load_some((const float *)row + first, g8_min(end - first, G8_LANES)));
}

/* Writes to the workspace what the offsets of 8 add to each row's sums. */
G8_INLINE void start_nibble_rows(const g8_gemm *gemm);
/* Each row's sums for each vector of outputs, zero points aside. The tile's panels are bands. */
G8_INLINE void sum_nibbles(const g8_gemm *gemm, tile at, vi *sums);

#ifndef G8_NIBBLE_FLIP
#define G8_NIBBLE_FLIP 0

G8_INLINE void start_nibble_rows(const g8_gemm *gemm) {
    const size_t quads = quads_in(gemm->matrix.inputs);
    int32_t *offsets = gemm->workspace;
    for (size_t row = 0; row < gemm->rows.count; row++) {
        const uint8_t *bytes = gemm->rows.data + row * gemm->rows.stride;
        vi sums = vi_set(0);
        for (size_t quad = 0; quad < quads; quad += G8_LANES)
            sums = vi_dot(sums, vq_from(row_quads(bytes, quad, quads)), vi_set(0x08080808));
        int32_t lanes[G8_LANES], total = 0;
        vi_store(lanes, sums);
        for (size_t i = 0; i < G8_LANES; i++)
            total += lanes[i];
        offsets[row] = total;
    }
}

G8_INLINE void sum_nibbles(const g8_gemm *gemm, tile at, vi *sums) {
    G8_UNROLL
    for (size_t i = 0; i < at.height * at.panels; i++)
        sums[2 * i] = sums[2 * i + 1] = vi_set(0);
    size_t quad = 0;
    do {
        G8_UNROLL
        for (size_t band = 0; band < at.panels; band++) {
            const vi whole = vi_load(band_quad(&gemm->matrix, at.first + band, quad));
            const vi high = vi_and(whole, G8_HIGH_HALVES);
            G8_UNROLL
            for (size_t r = 0; r < at.height; r++) {
                const vq activations = row_quad(tile_row(gemm, at, r), gemm->rows.stride, quad);
                vi *pair = sums + 2 * (r * at.panels + band);
                pair[0] = vi_dot(pair[0], activations, whole);
                pair[1] = vi_dot(pair[1], activations, high);
            }
        }
    } while (++quad < quads_in(gemm->matrix.inputs));
    G8_UNROLL
    for (size_t i = 0; i < at.height * at.panels; i++) {
        const int32_t offset = ((const int32_t *)gemm->workspace)[at.row + i / at.panels];
        sums[2 * i] = vi_sub(vi_sub(sums[2 * i], sums[2 * i + 1]), vi_set(offset));
        sums[2 * i + 1] = vi_shift_right(sums[2 * i + 1], 4);
    }
}
#endif

static inline size_t nibbles_size(size_t outputs, size_t inputs, size_t blocks) {
    (void)blocks;
    return g8_mul(g8_divide_up(outputs, G8_BAND), band_size(inputs));
}

static inline void pack_nibbles(const int8_t *weights, size_t outputs, size_t inputs,
                                void *packed) {
    const g8_matrix matrix = {.weights = packed, .inputs = inputs, .outputs = outputs};
    memset(packed, 8 ^ G8_NIBBLE_FLIP, nibbles_size(outputs, inputs, 0));
    for (size_t band = 0; band * G8_BAND < outputs; band++)
        memset((void *)band_sums(&matrix, band), 0, G8_BAND * sizeof(int32_t));
    for (size_t output = 0; output < outputs; output++, weights += inputs) {
        const size_t band = output / G8_BAND;
        const int worth = output % G8_BAND < G8_LANES ? 1 : 16;
        uint8_t *bytes = (uint8_t *)band_quad(&matrix, band, 0) + output % G8_LANES * 4;
        int32_t total = 0;
        for (size_t i = 0; i < inputs; i++) {
            uint8_t *byte = bytes + i / 4 * sizeof(vi) + i % 4;
            *byte = (uint8_t)(*byte + worth * weights[i]);
            total += weights[i];
        }
        ((int32_t *)band_sums(&matrix, band))[output % G8_BAND] = total;
    }
}

static inline void unpack_nibbles(const void *packed, size_t outputs, size_t inputs,
                                  int8_t *weights) {
    const g8_matrix matrix = {.weights = packed, .inputs = inputs, .outputs = outputs};
    for (size_t output = 0; output < outputs; output++, weights += inputs) {
        const int shift = output % G8_BAND < G8_LANES ? 0 : 4;
        for (size_t i = 0; i < inputs; i++) {
            const int byte = G8_NIBBLE_FLIP ^ band_quad(&matrix, output / G8_BAND,
                                                        i / 4)[output % G8_LANES * 4 + i % 4];
            weights[i] = (int8_t)((((byte ^ 0x80) >> shift) & 15) - 8);
        }
    }
}

static inline size_t nibbles_workspace(size_t rows, size_t inputs) {
    return g8_mul(rows, g8_divide_up(inputs, LINE) * sizeof(int32_t));
}

G8_INLINE void finish_nibble_tile(const g8_gemm *gemm, tile at, vi *sums) {
    const size_t width = 2 * at.panels;
    G8_UNROLL
    for (size_t i = 0; i < at.height * width; i++) {
        const int32_t *totals = band_sums(&gemm->matrix, at.first + i % width / 2);
        sums[i] = vi_sub(sums[i], vi_mul(vi_set(gemm->rows.zero_point[at.row + i / width]),
                                         vi_load(totals + i % 2 * G8_LANES)));
    }
    store_tile(gemm, sums, at.row, at.first * G8_BAND, at.height, width);
}

G8_INLINE void nibble_tile(const g8_gemm *gemm, tile at) {
    vi sums[16];
    sum_nibbles(gemm, at, sums);
    finish_nibble_tile(gemm, at, sums);
}

/* Covers the bands from `at.first` to `end` for the rows from `at.row` on, as far as whole tiles
 * do. Returns the first row that is left. */
G8_INLINE size_t nibble_tiles(const g8_gemm *gemm, tile at, size_t end) {
    for (; at.row + at.height <= gemm->rows.count; at.row += at.height) {
        size_t band = at.first;
        for (; band + at.panels <= end; band += at.panels)
            nibble_tile(gemm, (tile){at.row, at.height, band, at.panels});
        for (; at.panels > 1 && band < end; band++)
            nibble_tile(gemm, (tile){at.row, at.height, band, 1});
    }
    return at.row;
}

/* A few bands meet all rows in turn, and stay in the first-level cache meanwhile. */
static inline void multiply_nibbles(const g8_gemm *shared) {
    const g8_gemm gemm = *shared;
    const size_t bands = g8_divide_up(gemm.matrix.outputs, G8_BAND);
    const size_t turns = g8_divide_up(bands, ROW_BANDS);
    start_nibble_rows(&gemm);
    for (size_t turn = 0; turn < turns; turn++) {
        const size_t first = (gemm.backward ? turns - 1 - turn : turn) * ROW_BANDS;
        const size_t end = g8_min(first + ROW_BANDS, bands);
        size_t row = 0;
        if (G8_NIBBLE_ROWS > 4)
            row = nibble_tiles(&gemm, (tile){row, G8_NIBBLE_ROWS, first, 1}, end);
        row = nibble_tiles(&gemm, (tile){row, 4, first, G8_REGISTERS / 16}, end);
        nibble_tiles(&gemm, (tile){row, 1, first, ROW_BANDS}, end);
    }
}

/* For a set with a matrix unit, which takes only whole bytes: widens two panels at a time into the
 * workspace, for `multiply_dense`. */
enum { WIDENED_OUTPUTS = 2 * G8_PANEL };

static inline size_t widening_workspace(size_t rows, size_t inputs) {
    return g8_max(nibbles_workspace(rows, inputs), panels_size(WIDENED_OUTPUTS, inputs, 0));
}

G8_INLINE void widen_nibbles(const g8_matrix *from, size_t first, const g8_matrix *to) {
    const vi lift = vi_set(0x78787878), signs = vi_set(-0x7f7f7f80), eights = vi_set(0x08080808);
    for (size_t output = 0; output < to->outputs; output += G8_LANES) {
        const size_t band = (first + output) / G8_BAND, at = output % G8_PANEL;
        const panel wide = panel_at(to, output / G8_PANEL);
        vi_store((void *)(wide.sums + at), vi_load(band_sums(from, band) + output % G8_BAND));
        for (size_t quad = 0; quad < quads_in(from->inputs); quad++) {
            vi halves = vi_load(band_quad(from, band, quad));
            if (output % G8_BAND)
                halves = vi_xor(vi_shift_right(halves, 4), eights);
            halves = vi_add(vi_and(halves, G8_LOW_HALVES), lift); /* the weight plus 128 */
            vi_store((void *)line_at(wide, quad, at), vi_xor(halves, signs));
        }
    }
}

G8_INLINE void multiply_widened(const g8_gemm *gemm, void (*multiply_dense)(const g8_gemm *)) {
    const g8_matrix *whole = &gemm->matrix;
    g8_gemm part = *gemm;
    for (size_t first = 0; first < whole->outputs; first += WIDENED_OUTPUTS) {
        part.matrix = (g8_matrix){gemm->workspace, whole->scale + first, whole->bias + first,
                                  whole->inputs, g8_min(whole->outputs - first, WIDENED_OUTPUTS)};
        part.out = (float *)gemm->out + first;
        if (!first || part.matrix.outputs < WIDENED_OUTPUTS) /* the lines that pad the panels */
            memset(gemm->workspace, 0, panels_size(WIDENED_OUTPUTS, whole->inputs, 0));
        widen_nibbles(whole, first, &part.matrix);
        multiply_dense(&part);
    }
}

#endif
