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

/* For each stretch of a row, the two 16-bit sums to start from. */
G8_INLINE int32_t *stretch_starts(const g8_gemm *gemm, size_t row) {
    return (int32_t *)gemm->workspace + row * g8_divide_up(gemm->matrix.inputs, LINE);
}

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
            stretch_starts(gemm, row)[first / STRETCH] = _mm_cvtsi128_si32(rest);
        }
    }
}

G8_INLINE void add_nibble_quad(const g8_gemm *gemm, tile at, size_t quad, vi *pairs) {
    G8_UNROLL
    for (size_t band = 0; band < at.panels; band++) {
        const vi both = vi_load(band_quad(&gemm->matrix, at.first + band, quad));
        const vi halves[2] = {vi_and(both, G8_LOW_HALVES),
                              vi_and(_mm256_srli_epi16(both, 4), G8_LOW_HALVES)};
        G8_UNROLL
        for (size_t i = 0; i < 2 * at.height; i++) {
            const vi activations = vi_load_quad(tile_row(gemm, at, i / 2) + 4 * quad);
            vi *sum = pairs + 2 * (i / 2 * at.panels + band) + i % 2;
            *sum = _mm256_add_epi16(*sum, _mm256_maddubs_epi16(halves[i % 2], activations));
            G8_KEEP_IN_REGISTER(*sum);
        }
    }
}

G8_INLINE void sum_nibbles(const g8_gemm *gemm, tile at, vi *sums) {
    const size_t quads = quads_in(gemm->matrix.inputs), width = 2 * at.panels;
    G8_UNROLL
    for (size_t i = 0; i < at.height * width; i++)
        sums[i] = vi_set(0);
    for (size_t quad = 0; quad < quads;) {
        const size_t end = g8_min(quad + STRETCH, quads);
        vi pairs[8];
        G8_UNROLL
        for (size_t i = 0; i < at.height * width; i++)
            pairs[i] = vi_set(stretch_starts(gemm, at.row + i / width)[quad / STRETCH]);
        do
            add_nibble_quad(gemm, at, quad, pairs);
        while (++quad < end);
        __asm__("" : : "r"(sums) : "memory"); /* the wide sums wait in memory, not in registers */
        G8_UNROLL
        for (size_t i = 0; i < at.height * width; i++)
            sums[i] = vi_add(sums[i], _mm256_madd_epi16(pairs[i], _mm256_set1_epi16(1)));
    }
}

#endif
