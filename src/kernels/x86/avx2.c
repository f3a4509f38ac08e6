/* AVX2 multiplies unsigned bytes by signed ones, and saturates where a pair of products passes 16
 * bits. So the activations give their sizes, at most 128, and their signs flip the weights' bits:
 *     |a| * ~w = a * w - |a|   for a < 0
 * A pair then lies within [-32768, 32512], and each row starts from what it will fall short by.
 * Flipping runs on every pipe and takes its weights straight from memory; negating does neither. */
#include "kernels/x86/vector256.h"

#include "kernels/kernels.h"

#define G8_BYTE_FLIP 0
#define G8_TILE_ROWS 2
#define G8_TILE_PANELS 3
#define G8_ROW_PANELS 6 /* on Zen 3, the third cache fills two streams faster than one */
#define G8_RECODES_ROWS
#define G8_NIBBLE_FLIP 0x80
#define G8_NIBBLE_ROWS 4

typedef struct vq {
    vi sizes, signs;
} vq;

G8_INLINE vq vq_from(vi quads) {
    return (vq){_mm256_abs_epi8(quads), _mm256_cmpgt_epi8(vi_set(0), quads)};
}

G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
    const vi pairs = _mm256_maddubs_epi16(activations.sizes, vi_xor(weights, activations.signs));
    /* In assembly, since gcc would add into another register and copy the sum back. */
    __asm__("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
    return sums;
}

/* A row in the workspace: one word of shortfall, its sizes, and half a stride after those its
 * signs. */
G8_INLINE vq row_quad(const uint8_t *row, size_t stride, size_t quad) {
    const int32_t *sizes = (const int32_t *)row, *signs = (const int32_t *)(row + stride / 2);
    __asm__ volatile(
        "" ::
            : "memory"); /* so each row reads the weights anew, and no register holds them */
    return (vq){vi_set(sizes[quad]), vi_set(signs[quad])};
}

G8_INLINE vi row_start(const uint8_t *row, vi sums) {
    return vi_add(sums, vi_set(((const int32_t *)row)[-1]));
}

#include "kernels/body/panel_products.h"
#include "kernels/x86/avx2_nibbles.h"
#include "kernels/x86/avx2_sparse.h"

#include "kernels/body/all.h"

static size_t workspace_size(size_t rows, size_t inputs) {
    return g8_mul(rows, LINE + 2 * g8_round_up(inputs, G8_ROW_UNIT));
}

/* Recodes a vector of quads, and returns its shortfall in parts. */
G8_INLINE vi recode_quads(vi quads, int32_t *words, size_t stride) {
    const vq parts = vq_from(quads);
    vi_store(words, parts.sizes);
    vi_store((uint8_t *)words + stride / 2, parts.signs);
    return _mm256_sad_epu8(vi_and(parts.sizes, parts.signs), vi_set(0));
}

G8_INLINE void recode_row(const uint8_t *bytes, size_t quads, int32_t *words, size_t stride) {
    static const int32_t LANES[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    const size_t last = (quads - 1) / G8_LANES * G8_LANES;
    /* The quads past the row's last are never multiplied, so they must not count. */
    const vi counts = _mm256_cmpgt_epi32(vi_set((int32_t)(quads - last)), vi_load(LANES));
    vi shortfall = vi_set(0);
    for (size_t quad = 0; quad < last; quad += G8_LANES)
        shortfall =
            vi_add(shortfall, recode_quads(vi_load(bytes + 4 * quad), words + quad, stride));
    shortfall = vi_add(
        shortfall, recode_quads(vi_and(counts, vi_load(bytes + 4 * last)), words + last, stride));
    const __m128i half =
        _mm_add_epi32(_mm256_castsi256_si128(shortfall), _mm256_extracti128_si256(shortfall, 1));
    words[-1] = _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_unpackhi_epi64(half, half)));
}

static void multiply(const g8_gemm *given) {
    g8_gemm gemm = *given;
    gemm.rows.data = (uint8_t *)gemm.workspace + LINE / 2;
    gemm.rows.stride = LINE + 2 * given->rows.stride;
    for (size_t row = 0; row < gemm.rows.count; row++)
        recode_row(given->rows.data + row * given->rows.stride, quads_in(gemm.matrix.inputs),
                   (int32_t *)(gemm.rows.data + row * gemm.rows.stride), gemm.rows.stride);
    dot_rows(&gemm, 0);
}

const g8_kernels g8_avx2_kernels = {
    .name = "avx2",
    .block_costs = {100, 72, 130, 140},
    G8_THIN_KERNELS,
    G8_DENSE_8_BY(workspace_size, multiply),
    G8_DENSE_4_BY(halves_workspace, multiply_4_bits),
    G8_SPARSE_8_BY(sparse_workspace, multiply_sparse_bytes),
    G8_SPARSE_4_BY(sparse_workspace, multiply_sparse_nibbles),
    G8_COMMON_KERNELS,
};
