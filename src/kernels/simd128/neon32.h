/* What kernels/simd128/vector.h asks of a target, on 32-bit Arm: see sse4.h. There NEON treats a
 * subnormal float as zero, so gcc computes the floats lane by lane, on the FPU, and keeps NEON for
 * the integers. clang would not, and so builds only the portable kernels for this target. */
#ifndef G8_KERNELS_SIMD128_NEON32_H
#define G8_KERNELS_SIMD128_NEON32_H

#include <arm_neon.h>

// clang-format off
G8_INLINE vf vf_sqrt(vf x) { return (vf){g8_sqrt(x[0]), g8_sqrt(x[1]), g8_sqrt(x[2]), g8_sqrt(x[3])}; }
G8_INLINE vf vf_round(vf x) { return (vf){g8_round(x[0]), g8_round(x[1]), g8_round(x[2]), g8_round(x[3])}; }
G8_INLINE vf vf_select(vm mask, vf yes, vf no) { return (vf)vbslq_s32((uint32x4_t)mask, (int32x4_t)yes, (int32x4_t)no); }
G8_INLINE vf vf_min(vf a, vf b) { return vf_select(vf_less(a, b), a, b); }
G8_INLINE vf vf_max(vf a, vf b) { return vf_select(vf_less(b, a), a, b); }
G8_INLINE vi vf_to_int(vf x) { return vi_sub((vi)(x + 0x1.8p23f), vi_set(0x4b400000)); }
G8_INLINE vi vi_max(vi a, vi b) { return (vi)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
G8_INLINE vi vi_max_unsigned(vi a, vi b) { return (vi)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b); }
// clang-format on

G8_INLINE int8x8_t narrow_pair(vi first, vi second) {
    return vqmovn_s16(vcombine_s16(vqmovn_s32((int32x4_t)first), vqmovn_s32((int32x4_t)second)));
}

G8_INLINE vi vi_narrow(const vi x[4]) {
    return (vi)vcombine_s8(narrow_pair(x[0], x[1]), narrow_pair(x[2], x[3]));
}

typedef int8x16_t vq;

G8_INLINE vq vq_from(vi quads) {
    return (vq)quads;
}

/* Adds neighbouring products of eight bytes. A pair sums to at most 2 * 128 * 127. */
G8_INLINE int16x4_t multiply_pairs(int8x8_t activations, int8x8_t weights) {
    const int16x8_t products = vmull_s8(activations, weights);
    return vpadd_s16(vget_low_s16(products), vget_high_s16(products));
}

G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
    const int16x4_t low = multiply_pairs(vget_low_s8(activations), vget_low_s8((vq)weights));
    const int16x4_t high = multiply_pairs(vget_high_s8(activations), vget_high_s8((vq)weights));
    return (vi)vpadalq_s16((int32x4_t)sums, vcombine_s16(low, high));
}

#endif
