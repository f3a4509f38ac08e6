/* The sums of kernels/body/nibbles.h on AVX2, in two instructions where 8-bit weights take four.
 *
 * Each half of a byte is a weight plus 8, which is the unsigned operand, and the activations keep
 * their signs. Pairs of products are added up in 16 bits for a stretch of 16 quads. Those sums
 * wrap, but each starts from what the offsets will add, negated, and so ends on the true sum, which
 * fits: 16 * 2 * 128 * 7 is 28672. */
#ifndef G8_KERNELS_X86_AVX2_NIBBLES_H
#define G8_KERNELS_X86_AVX2_NIBBLES_H

#include "kernels/body/nibbles.h"

enum { STRETCH = LINE / 4 };

/* The workspace holds, for each stretch and then each row, the two 16-bit sums to start from. */
G8_INLINE void start_nibble_rows(const g8_gemm *gemm) {
    const size_t quads = quads_in(gemm->matrix.inputs);
    const vi eights = _mm256_set1_epi8(8);
    for (size_t row = 0; row < gemm->rows.count; row++) {
        const uint8_t *bytes = gemm->rows.data + row * gemm->rows.stride;
        for (size_t first = 0; first < quads; first += STRETCH) {
            vi sums = vi_set(0);
            for (size_t quad = first; quad < g8_min(first + STRETCH, quads); quad += G8_LANES)
                sums = _mm256_sub_epi16(
                    sums, _mm256_maddubs_epi16(eights, row_quads(bytes, quad, quads)));
            __m128i rest =
                _mm_add_epi16(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
            rest = _mm_add_epi16(rest, _mm_unpackhi_epi64(rest, rest));
            rest = _mm_add_epi16(rest, _mm_srli_epi64(rest, 32));
            ((int32_t *)gemm->workspace)[first / STRETCH * gemm->rows.count + row] =
                _mm_cvtsi128_si32(rest);
        }
    }
}

/* Where a tile's operands lie. */
typedef struct nibble_operands {
    const uint8_t *bands[ROW_BANDS], *rows[G8_NIBBLE_ROWS];
    bool is_split; /* the band's halves lie in bytes of their own */
} nibble_operands;

G8_INLINE void load_halves(const uint8_t *band, bool is_split, size_t quad, vi halves[2]) {
    if (is_split) {
        halves[0] = vi_load(band + 2 * quad * sizeof(vi));
        halves[1] = vi_load(band + (2 * quad + 1) * sizeof(vi));
        return;
    }
    vi both = vi_load(band + quad * sizeof(vi));
    G8_KEEP_IN_REGISTER(both);
    halves[0] = vi_and(both, G8_LOW_HALVES);
    halves[1] = vi_and(_mm256_srli_epi16(both, 4), G8_LOW_HALVES);
}

/* Makes four products and then adds all four, an order in which Zen's additions take fewer of the
 * pipes that can multiply. A tile is one band or one row. */
G8_INLINE void add_nibble_quad(const nibble_operands *from, tile at, size_t quad, vi *pairs) {
    const size_t count = at.height * at.panels, group = g8_min(count, 2);
    vi halves[2], products[4];
    G8_UNROLL
    for (size_t first = 0; first < count; first += group, pairs += 2 * group) {
        G8_UNROLL
        for (size_t i = 0; i < group; i++) {
            if (first + i < at.panels)
                load_halves(from->bands[first + i], from->is_split, quad, halves);
            const vi activations = vi_load_quad(from->rows[(first + i) % at.height] + 4 * quad);
            products[2 * i] = _mm256_maddubs_epi16(halves[0], activations);
            products[2 * i + 1] = _mm256_maddubs_epi16(halves[1], activations);
        }
        if (group == 2)
            __asm__(""
                    : "+x"(products[0]), "+x"(products[1]), "+x"(products[2]), "+x"(products[3]));
        G8_UNROLL
        for (size_t i = 0; i < 2 * group; i++) {
            pairs[i] = _mm256_add_epi16(pairs[i], products[i]);
            G8_KEEP_IN_REGISTER(pairs[i]);
        }
    }
}

G8_INLINE void add_stretch(const nibble_operands *from, tile at, const int32_t *starts,
                           size_t quads, bool is_whole, vi *sums) {
    const size_t width = 2 * at.panels;
    vi pairs[2 * G8_NIBBLE_ROWS];
    G8_UNROLL
    for (size_t i = 0; i < at.height * width; i++)
        pairs[i] = vi_set(starts[i / width]);
    const size_t unrolled = is_whole ? 4 : 1;
    for (size_t quad = 0; quad < quads; quad += unrolled) {
        G8_UNROLL
        for (size_t i = 0; i < unrolled; i++)
            add_nibble_quad(from, at, quad + i, pairs);
    }
    __asm__("" : : "r"(sums) : "memory"); /* the wide sums wait in memory, not in registers */
    G8_UNROLL
    for (size_t i = 0; i < at.height * width; i++)
        sums[i] = vi_add(sums[i], _mm256_madd_epi16(pairs[i], _mm256_set1_epi16(1)));
}

G8_INLINE void sum_stretches(const g8_gemm *gemm, tile at, nibble_operands from, vi *sums) {
    const size_t quads = quads_in(gemm->matrix.inputs), width = 2 * at.panels;
    G8_UNROLL
    for (size_t r = 0; r < at.height; r++)
        from.rows[r] = tile_row(gemm, at, r);
    G8_UNROLL
    for (size_t i = 0; i < at.height * width; i++)
        sums[i] = vi_set(0);
    const int32_t *starts = (const int32_t *)gemm->workspace + at.row;
    size_t left = quads;
    for (; left >= STRETCH; left -= STRETCH, starts += gemm->rows.count) {
        add_stretch(&from, at, starts, STRETCH, true, sums);
        G8_UNROLL
        for (size_t band = 0; band < at.panels; band++)
            from.bands[band] += (from.is_split ? 2 : 1) * sizeof(vi) * STRETCH;
        G8_UNROLL
        for (size_t r = 0; r < at.height; r++)
            from.rows[r] += LINE;
    }
    if (left)
        add_stretch(&from, at, starts, left, false, sums);
}

G8_INLINE void sum_nibbles(const g8_gemm *gemm, tile at, vi *sums) {
    nibble_operands from = {.is_split = false};
    G8_UNROLL
    for (size_t band = 0; band < at.panels; band++)
        from.bands[band] = band_quad(&gemm->matrix, at.first + band, 0);
    sum_stretches(gemm, at, from, sums);
}

static inline size_t halves_workspace(size_t rows, size_t inputs) {
    return g8_add(g8_round_up(nibbles_workspace(rows, inputs), LINE), 2 * band_size(inputs));
}

/* For whole tiles of rows: splits each band once, into the workspace. */
static inline void multiply_split_bands(const g8_gemm *shared) {
    const g8_gemm gemm = *shared;
    const size_t inputs = gemm.matrix.inputs, bands = g8_divide_up(gemm.matrix.outputs, G8_BAND);
    uint8_t *split =
        (uint8_t *)gemm.workspace + g8_round_up(nibbles_workspace(gemm.rows.count, inputs), LINE);
    start_nibble_rows(&gemm);
    for (size_t turn = 0; turn < bands; turn++) {
        tile at = {.height = G8_NIBBLE_ROWS,
                   .first = gemm.backward ? bands - 1 - turn : turn,
                   .panels = 1};
        const uint8_t *band = band_quad(&gemm.matrix, at.first, 0);
        for (size_t quad = 0; quad < quads_in(inputs); quad++) {
            vi halves[2];
            load_halves(band, false, quad, halves);
            vi_store(split + 2 * quad * sizeof(vi), halves[0]);
            vi_store(split + (2 * quad + 1) * sizeof(vi), halves[1]);
        }
        for (; at.row < gemm.rows.count; at.row += at.height) {
            vi sums[2 * G8_NIBBLE_ROWS];
            sum_stretches(&gemm, at, (nibble_operands){.bands = {split}, .is_split = true}, sums);
            finish_nibble_tile(&gemm, at, sums);
        }
    }
}

static inline void multiply_4_bits(const g8_gemm *gemm) {
    const size_t count = gemm->rows.count;
    const size_t tiled = count < 3 * (size_t)G8_NIBBLE_ROWS ? 0 : count - count % G8_NIBBLE_ROWS;
    g8_gemm part = *gemm;
    part.rows.count = tiled;
    if (tiled)
        multiply_split_bands(&part);
    if (tiled == count)
        return;
    part.rows = (g8_rows){gemm->rows.data + tiled * gemm->rows.stride, gemm->rows.stride,
                          count - tiled, gemm->rows.scale + tiled, gemm->rows.zero_point + tiled};
    part.out = (float *)gemm->out + tiled * gemm->out_stride;
    multiply_nibbles(&part);
}

#endif
