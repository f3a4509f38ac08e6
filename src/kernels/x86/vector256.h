/* The vector layer on AVX2: see kernels/portable/vector.h. */
#ifndef G8_KERNELS_X86_VECTOR256_H
#define G8_KERNELS_X86_VECTOR256_H

#include "base/exact.h"

#include <immintrin.h>
#include <stddef.h>

#define G8_LANES ((size_t)8)
#define G8_REGISTERS 16

/* Stops gcc from copying an accumulator to another register, or to memory, in each round. */
#define G8_KEEP_IN_REGISTER(x) __asm__("" : "+x"(x))

typedef __m256 vf;
typedef __m256i vi;
typedef __m256 vm;

// clang-format off
G8_INLINE vf vf_set(float x) { return _mm256_set1_ps(x); }
G8_INLINE vf vf_load(const float *p) { return _mm256_loadu_ps(p); }
G8_INLINE void vf_store(float *p, vf x) { _mm256_storeu_ps(p, x); }

G8_INLINE vf vf_add(vf a, vf b) { return _mm256_add_ps(a, b); }
G8_INLINE vf vf_sub(vf a, vf b) { return _mm256_sub_ps(a, b); }
G8_INLINE vf vf_mul(vf a, vf b) { return _mm256_mul_ps(a, b); }
G8_INLINE vf vf_div(vf a, vf b) { return _mm256_div_ps(a, b); }
G8_INLINE vf vf_sqrt(vf x) { return _mm256_sqrt_ps(x); }
G8_INLINE vf vf_abs(vf x) { return _mm256_andnot_ps(_mm256_set1_ps(-0.0f), x); }
G8_INLINE vf vf_round(vf x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
G8_INLINE vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
G8_INLINE vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }

G8_INLINE vm vf_less(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
G8_INLINE vm vf_equal(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
G8_INLINE vf vf_select(vm mask, vf yes, vf no) { return _mm256_blendv_ps(no, yes, mask); }
G8_INLINE vf vf_zero_where(vm mask, vf x) { return _mm256_andnot_ps(mask, x); }

G8_INLINE vi vf_bits(vf x) { return _mm256_castps_si256(x); }
G8_INLINE vf vf_from_bits(vi x) { return _mm256_castsi256_ps(x); }
G8_INLINE vf vf_from_int(vi x) { return _mm256_cvtepi32_ps(x); }
G8_INLINE vi vf_to_int(vf x) { return _mm256_cvtps_epi32(x); }

G8_INLINE vi vi_set(int32_t x) { return _mm256_set1_epi32(x); }
G8_INLINE vi vi_load(const void *p) { return _mm256_loadu_si256((const __m256i *)p); }
G8_INLINE void vi_store(void *p, vi x) { _mm256_storeu_si256((__m256i *)p, x); }
G8_INLINE vi vi_add(vi a, vi b) { return _mm256_add_epi32(a, b); }
G8_INLINE vi vi_sub(vi a, vi b) { return _mm256_sub_epi32(a, b); }
G8_INLINE vi vi_mul(vi a, vi b) { return _mm256_mullo_epi32(a, b); }
G8_INLINE vi vi_and(vi a, vi b) { return _mm256_and_si256(a, b); }
G8_INLINE vi vi_or(vi a, vi b) { return _mm256_or_si256(a, b); }
G8_INLINE vi vi_xor(vi a, vi b) { return _mm256_xor_si256(a, b); }
G8_INLINE vi vi_max(vi a, vi b) { return _mm256_max_epi32(a, b); }
G8_INLINE vi vi_max_unsigned(vi a, vi b) { return _mm256_max_epu32(a, b); }
G8_INLINE vi vi_shift_left(vi x, int bits) { return _mm256_slli_epi32(x, bits); }
G8_INLINE vi vi_shift_right(vi x, int bits) { return _mm256_srai_epi32(x, bits); }
// clang-format on

G8_INLINE vf vf_load_part(const float *p, size_t count) {
    static const int32_t MASKS[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    return _mm256_maskload_ps(p, vi_load(MASKS + 8 - count));
}

/* In pieces, since a masked store takes dozens of cycles on AMD's cores. */
G8_INLINE void vf_store_part(float *p, vf x, size_t count) {
    if (count == 8) {
        vf_store(p, x);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(p, rest);
        rest = _mm256_extractf128_ps(x, 1);
        p += 4;
    }
    if (count & 2) {
        _mm_storeu_si64(p, _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
        p += 2;
    }
    if (count & 1)
        _mm_store_ss(p, rest);
}

G8_INLINE void vi_largest_of_each(vi a, vi b, int32_t largest[2]) {
    const vi mixed = vi_max(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    __m128i both = _mm_max_epi32(_mm256_castsi256_si128(mixed), _mm256_extracti128_si256(mixed, 1));
    both = _mm_max_epi32(both, _mm_unpackhi_epi64(both, both));
    largest[0] = _mm_cvtsi128_si32(both);
    largest[1] = _mm_extract_epi32(both, 1);
}

G8_INLINE vi vi_spread_largest(vi x) {
    x = vi_max(x, _mm256_permute2x128_si256(x, x, 1));
    x = vi_max(x, _mm256_shuffle_epi32(x, 0x4e));
    return vi_max(x, _mm256_shuffle_epi32(x, 0xb1));
}

G8_INLINE vi vi_pack_bytes(const vi x[4], vi zero_point, uint8_t flip) {
    const vi lifted = vi_add(zero_point, vi_set(flip)), lift = _mm256_packs_epi32(lifted, lifted);
    const vi low = _mm256_add_epi16(_mm256_packs_epi32(x[0], x[1]), lift);
    const vi high = _mm256_add_epi16(_mm256_packs_epi32(x[2], x[3]), lift);
    return flip ? _mm256_packus_epi16(low, high) : _mm256_packs_epi16(low, high);
}

G8_INLINE vi vi_transpose_bytes(vi x) {
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm256_shuffle_epi8(x, _mm256_broadcastsi128_si256(order));
}

G8_INLINE vi vi_load_bytes(const uint8_t *p) {
    return _mm256_cvtepu8_epi32(_mm_loadu_si64(p));
}

G8_INLINE void vi_store_bytes(uint8_t *p, const vi x[4], vi zero_point, uint8_t flip) {
    const vi order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    vi_store(p, _mm256_permutevar8x32_epi32(vi_pack_bytes(x, zero_point, flip), order));
}

G8_INLINE void vf_transpose(vf *square) {
    vf pairs[8], quads[8];
    G8_UNROLL
    for (size_t i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(square[i], square[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(square[i], square[i + 1]);
    }
    G8_UNROLL
    for (size_t i = 0; i < 8; i += 2) {
        const size_t from = i / 4 * 4 + i % 4 / 2;
        quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    G8_UNROLL
    for (size_t i = 0; i < 4; i++) {
        square[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

#endif
