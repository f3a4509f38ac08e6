/* The vector layer on AVX-512 (F, BW and DQ): see kernels/portable/vector.h. */
#ifndef G8_KERNELS_X86_VECTOR512_H
#define G8_KERNELS_X86_VECTOR512_H

#include "base/exact.h"

#include <immintrin.h>
#include <stddef.h>

#define G8_LANES ((size_t)16)
#define G8_REGISTERS 32

typedef __m512 vf;
typedef __m512i vi;
typedef __mmask16 vm;

// clang-format off
G8_INLINE vm first_lanes(size_t count) { return (vm)((1U << count) - 1); }

G8_INLINE vf vf_set(float x) { return _mm512_set1_ps(x); }
G8_INLINE vf vf_load(const float *p) { return _mm512_loadu_ps(p); }
G8_INLINE void vf_store(float *p, vf x) { _mm512_storeu_ps(p, x); }
G8_INLINE vf vf_load_part(const float *p, size_t count) { return _mm512_maskz_loadu_ps(first_lanes(count), p); }
G8_INLINE void vf_store_part(float *p, vf x, size_t count) { _mm512_mask_storeu_ps(p, first_lanes(count), x); }

G8_INLINE vf vf_add(vf a, vf b) { return _mm512_add_ps(a, b); }
G8_INLINE vf vf_sub(vf a, vf b) { return _mm512_sub_ps(a, b); }
G8_INLINE vf vf_mul(vf a, vf b) { return _mm512_mul_ps(a, b); }
G8_INLINE vf vf_div(vf a, vf b) { return _mm512_div_ps(a, b); }
G8_INLINE vf vf_sqrt(vf x) { return _mm512_sqrt_ps(x); }
G8_INLINE vf vf_abs(vf x) { return _mm512_andnot_ps(_mm512_set1_ps(-0.0f), x); }
G8_INLINE vf vf_round(vf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
G8_INLINE vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
G8_INLINE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }

G8_INLINE vm vf_less(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
G8_INLINE vm vf_equal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
G8_INLINE vf vf_select(vm mask, vf yes, vf no) { return _mm512_mask_blend_ps(mask, no, yes); }
G8_INLINE vf vf_zero_where(vm mask, vf x) { return _mm512_maskz_mov_ps((vm)~mask, x); }

G8_INLINE vi vf_bits(vf x) { return _mm512_castps_si512(x); }
G8_INLINE vf vf_from_bits(vi x) { return _mm512_castsi512_ps(x); }
G8_INLINE vf vf_from_int(vi x) { return _mm512_cvtepi32_ps(x); }
G8_INLINE vi vf_to_int(vf x) { return _mm512_cvtps_epi32(x); }

G8_INLINE vi vi_set(int32_t x) { return _mm512_set1_epi32(x); }
G8_INLINE vi vi_load(const void *p) { return _mm512_loadu_si512(p); }
G8_INLINE void vi_store(void *p, vi x) { _mm512_storeu_si512(p, x); }
G8_INLINE vi vi_add(vi a, vi b) { return _mm512_add_epi32(a, b); }
G8_INLINE vi vi_sub(vi a, vi b) { return _mm512_sub_epi32(a, b); }
G8_INLINE vi vi_mul(vi a, vi b) { return _mm512_mullo_epi32(a, b); }
G8_INLINE vi vi_and(vi a, vi b) { return _mm512_and_si512(a, b); }
G8_INLINE vi vi_or(vi a, vi b) { return _mm512_or_si512(a, b); }
G8_INLINE vi vi_xor(vi a, vi b) { return _mm512_xor_si512(a, b); }
G8_INLINE vi vi_max(vi a, vi b) { return _mm512_max_epi32(a, b); }
G8_INLINE vi vi_max_unsigned(vi a, vi b) { return _mm512_max_epu32(a, b); }
G8_INLINE vi vi_shift_left(vi x, int bits) { return _mm512_slli_epi32(x, (uint8_t)bits); }
G8_INLINE vi vi_shift_right(vi x, int bits) { return _mm512_srai_epi32(x, (uint8_t)bits); }
// clang-format on

G8_INLINE void vi_largest_of_each(vi a, vi b, int32_t largest[2]) {
    const vi mixed = vi_max(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    const __m256i half =
        _mm256_max_epi32(_mm512_castsi512_si256(mixed), _mm512_extracti64x4_epi64(mixed, 1));
    __m128i both = _mm_max_epi32(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
    both = _mm_max_epi32(both, _mm_unpackhi_epi64(both, both));
    largest[0] = _mm_cvtsi128_si32(both);
    largest[1] = _mm_extract_epi32(both, 1);
}

G8_INLINE vi vi_spread_largest(vi x) {
    x = vi_max(x, _mm512_shuffle_i32x4(x, x, 0x4e));
    x = vi_max(x, _mm512_shuffle_i32x4(x, x, 0xb1));
    x = vi_max(_mm512_unpacklo_epi32(x, x), _mm512_unpackhi_epi32(x, x));
    return vi_max(_mm512_unpacklo_epi32(x, x), _mm512_unpackhi_epi32(x, x));
}

G8_INLINE vi vi_pack_bytes(const vi x[4], vi zero_point, uint8_t flip) {
    const vi lifted = vi_add(zero_point, vi_set(flip)), lift = _mm512_packs_epi32(lifted, lifted);
    const vi low = _mm512_add_epi16(_mm512_packs_epi32(x[0], x[1]), lift);
    const vi high = _mm512_add_epi16(_mm512_packs_epi32(x[2], x[3]), lift);
    return flip ? _mm512_packus_epi16(low, high) : _mm512_packs_epi16(low, high);
}

G8_INLINE vi vi_transpose_bytes(vi x) {
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_shuffle_epi8(x, _mm512_broadcast_i32x4(order));
}

G8_INLINE vi vi_load_bytes(const uint8_t *p) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p));
}

G8_INLINE void vi_store_bytes(uint8_t *p, const vi x[4], vi zero_point, uint8_t flip) {
    static const int32_t ORDER[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    vi_store(p, _mm512_permutexvar_epi32(vi_load(ORDER), vi_pack_bytes(x, zero_point, flip)));
}

/* Within each group of four lanes first, and then the groups. */
G8_INLINE void vf_transpose(vf *square) {
    vi pairs[16], quads[16], halves[16];
    G8_UNROLL
    for (size_t i = 0; i < 16; i += 2) {
        pairs[i] = _mm512_unpacklo_epi32(vf_bits(square[i]), vf_bits(square[i + 1]));
        pairs[i + 1] = _mm512_unpackhi_epi32(vf_bits(square[i]), vf_bits(square[i + 1]));
    }
    G8_UNROLL
    for (size_t i = 0; i < 16; i += 2) {
        const size_t from = i / 4 * 4 + i % 4 / 2;
        quads[i] = _mm512_unpacklo_epi64(pairs[from], pairs[from + 2]);
        quads[i + 1] = _mm512_unpackhi_epi64(pairs[from], pairs[from + 2]);
    }
    G8_UNROLL
    for (size_t i = 0; i < 8; i++) {
        const size_t at = i / 4 * 8 + i % 4;
        halves[at] = _mm512_shuffle_i32x4(quads[at], quads[at + 4], 0x88);
        halves[at + 4] = _mm512_shuffle_i32x4(quads[at], quads[at + 4], 0xdd);
    }
    G8_UNROLL
    for (size_t i = 0; i < 8; i++) {
        square[i] = vf_from_bits(_mm512_shuffle_i32x4(halves[i], halves[i + 8], 0x88));
        square[i + 8] = vf_from_bits(_mm512_shuffle_i32x4(halves[i], halves[i + 8], 0xdd));
    }
}

#endif
