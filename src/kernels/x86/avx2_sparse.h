/* The rows of kernels/body/sparse.h on AVX2, recoded one tile at a time.
 *
 * For each quad, the workspace holds the sizes of the tile's rows, their signs, their shortfalls,
 * and as much padding. A block then finds all that it needs at one address. */
#ifndef G8_KERNELS_X86_AVX2_SPARSE_H
#define G8_KERNELS_X86_AVX2_SPARSE_H

#include "kernels/body/sparse.h"

enum { SIZES, SIGNS, SHORTFALLS, PARTS = 4 };

_Static_assert((int)SPARSE_ROWS == (int)PARTS,
               "one interleaving serves a tile's rows and a lone row's parts");

static inline size_t sparse_workspace(size_t rows, size_t inputs) {
    return (rows < SPARSE_ROWS ? 1 : SPARSE_ROWS) * (size_t)PARTS *
           g8_round_up(inputs, 4 * G8_LANES);
}

/* In place: x[i] becomes lane i of all four, and then lane i + 4 of all four. */
G8_INLINE void interleave_lanes(vi x[4]) {
    const vi low[2] = {_mm256_unpacklo_epi32(x[0], x[1]), _mm256_unpacklo_epi32(x[2], x[3])};
    const vi high[2] = {_mm256_unpackhi_epi32(x[0], x[1]), _mm256_unpackhi_epi32(x[2], x[3])};
    x[0] = _mm256_unpacklo_epi64(low[0], low[1]);
    x[1] = _mm256_unpackhi_epi64(low[0], low[1]);
    x[2] = _mm256_unpacklo_epi64(high[0], high[1]);
    x[3] = _mm256_unpackhi_epi64(high[0], high[1]);
}

G8_INLINE void split_into_parts(vi quads, vi parts[PARTS]) {
    const vq both = vq_from(quads);
    parts[SIZES] = both.sizes;
    parts[SIGNS] = both.signs;
    parts[SHORTFALLS] = parts[PARTS - 1] = vi_sub(vi_set(0), vi_dot(vi_set(0), both, vi_set(0)));
}

G8_INLINE sparse_rows start_sparse_rows(const g8_gemm *gemm, size_t first, size_t height) {
    const uint8_t *bytes = gemm->rows.data + first * gemm->rows.stride;
    __m128i *to = gemm->workspace;
    for (size_t quad = 0; quad < quads_in(gemm->matrix.inputs);
         quad += G8_LANES, to += G8_LANES * height) {
        vi four[4], parts[PARTS];
        G8_UNROLL
        for (size_t r = 0; r < height; r++)
            four[r] = vi_load(bytes + r * gemm->rows.stride + 4 * quad);
        if (height == 1)
            split_into_parts(four[0], four);
        interleave_lanes(four);
        G8_UNROLL
        for (size_t i = 0; i < 4; i++) {
            parts[0] = four[i];
            if (height > 1)
                split_into_parts(four[i], parts);
            G8_UNROLL
            for (size_t part = 0; part < g8_min(height, SHORTFALLS + 1); part++)
                _mm256_storeu2_m128i(to + (i + 4) * height + part, to + i * height + part,
                                     parts[part]);
        }
    }
    return (sparse_rows){{gemm->workspace}, first, height};
}

G8_INLINE int32_t recoded_part(const sparse_rows *rows, size_t r, size_t quad, size_t part) {
    const int32_t *words = (const int32_t *)rows->starts[0] + quad * PARTS * rows->height;
    __asm__("" : "+r"(words)); /* or gcc keeps a register for each part of each row */
    return words[part * rows->height + r];
}

G8_INLINE vq sparse_quad(const sparse_rows *rows, size_t r, size_t quad) {
    return (vq){vi_set(recoded_part(rows, r, quad, SIZES)),
                vi_set(recoded_part(rows, r, quad, SIGNS))};
}

G8_INLINE int32_t sparse_shortfall(const sparse_rows *rows, size_t r, size_t quad) {
    return recoded_part(rows, r, quad, SHORTFALLS);
}

#endif
