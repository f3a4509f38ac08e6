/* What kernels/simd128/vector.h asks of a target, on SSE4.1. `vi_narrow` clamps the lanes of four
 * vectors to signed bytes, in order. */
#ifndef G8_KERNELS_SIMD128_SSE4_H
#define G8_KERNELS_SIMD128_SSE4_H

#include <smmintrin.h>

// clang-format off
G8_INLINE vf vf_sqrt(vf x) { return _mm_sqrt_ps(x); }
G8_INLINE vf vf_round(vf x) { return _mm_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
G8_INLINE vf vf_min(vf a, vf b) { return _mm_min_ps(a, b); }
G8_INLINE vf vf_max(vf a, vf b) { return _mm_max_ps(a, b); }
G8_INLINE vf vf_select(vm mask, vf yes, vf no) { return _mm_blendv_ps(no, yes, (vf)mask); }
G8_INLINE vi vf_to_int(vf x) { return (vi)_mm_cvtps_epi32(x); }
G8_INLINE vi vi_max(vi a, vi b) { return (vi)_mm_max_epi32((__m128i)a, (__m128i)b); }
G8_INLINE vi vi_max_unsigned(vi a, vi b) { return (vi)_mm_max_epu32((__m128i)a, (__m128i)b); }
// clang-format on

G8_INLINE vi vi_narrow(const vi x[4]) {
    return (vi)_mm_packs_epi16(_mm_packs_epi32((__m128i)x[0], (__m128i)x[1]),
                               _mm_packs_epi32((__m128i)x[2], (__m128i)x[3]));
}

typedef struct vq {
    __m128i sizes, signs;
} vq;

G8_INLINE vq vq_from(vi quads) {
    return (vq){_mm_abs_epi8((__m128i)quads), (__m128i)quads};
}

/* The weights take the activations' signs. A pair then sums to at most 2 * 128 * 127. */
G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
    const __m128i pairs =
        _mm_maddubs_epi16(activations.sizes, _mm_sign_epi8((__m128i)weights, activations.signs));
    return vi_add(sums, (vi)_mm_madd_epi16(pairs, _mm_set1_epi16(1)));
}

#endif
