/* The vector layer on 64-bit Arm NEON: see kernels/portable/vector.h. */
#ifndef G8_KERNELS_ARM64_VECTOR128_H
#define G8_KERNELS_ARM64_VECTOR128_H

#include "base/exact.h"

#include <arm_neon.h>
#include <stddef.h>

#define G8_LANES ((size_t)4)
#define G8_REGISTERS 32

typedef float32x4_t vf;
typedef int32x4_t vi;
typedef uint32x4_t vm;

// clang-format off
G8_INLINE vf vf_set(float x) { return vdupq_n_f32(x); }
G8_INLINE vf vf_load(const float *p) { return vld1q_f32(p); }
G8_INLINE void vf_store(float *p, vf x) { vst1q_f32(p, x); }

G8_INLINE vm vf_less(vf a, vf b) { return vcltq_f32(a, b); }
G8_INLINE vm vf_equal(vf a, vf b) { return vceqq_f32(a, b); }
G8_INLINE vf vf_select(vm mask, vf yes, vf no) { return vbslq_f32(mask, yes, no); }
G8_INLINE vf vf_zero_where(vm mask, vf x) { return vreinterpretq_f32_u32(vbicq_u32(vreinterpretq_u32_f32(x), mask)); }

G8_INLINE vf vf_add(vf a, vf b) { return vaddq_f32(a, b); }
G8_INLINE vf vf_sub(vf a, vf b) { return vsubq_f32(a, b); }
G8_INLINE vf vf_mul(vf a, vf b) { return vmulq_f32(a, b); }
G8_INLINE vf vf_div(vf a, vf b) { return vdivq_f32(a, b); }
G8_INLINE vf vf_sqrt(vf x) { return vsqrtq_f32(x); }
G8_INLINE vf vf_abs(vf x) { return vabsq_f32(x); }
G8_INLINE vf vf_round(vf x) { return vrndnq_f32(x); }
/* NEON's own minimum and maximum treat NaN and the two zeros otherwise. */
G8_INLINE vf vf_min(vf a, vf b) { return vf_select(vf_less(a, b), a, b); }
G8_INLINE vf vf_max(vf a, vf b) { return vf_select(vf_less(b, a), a, b); }

G8_INLINE vi vf_bits(vf x) { return vreinterpretq_s32_f32(x); }
G8_INLINE vf vf_from_bits(vi x) { return vreinterpretq_f32_s32(x); }
G8_INLINE vf vf_from_int(vi x) { return vcvtq_f32_s32(x); }
G8_INLINE vi vf_to_int(vf x) { return vcvtnq_s32_f32(x); }

G8_INLINE vm vi_unsigned(vi x) { return vreinterpretq_u32_s32(x); }
G8_INLINE vi vi_set(int32_t x) { return vdupq_n_s32(x); }
G8_INLINE vi vi_load(const void *p) { return vreinterpretq_s32_s8(vld1q_s8(p)); }
G8_INLINE void vi_store(void *p, vi x) { vst1q_s8(p, vreinterpretq_s8_s32(x)); }
/* Unsigned, since compilers take the signed forms never to wrap. */
G8_INLINE vi vi_add(vi a, vi b) { return vreinterpretq_s32_u32(vaddq_u32(vi_unsigned(a), vi_unsigned(b))); }
G8_INLINE vi vi_sub(vi a, vi b) { return vreinterpretq_s32_u32(vsubq_u32(vi_unsigned(a), vi_unsigned(b))); }
G8_INLINE vi vi_mul(vi a, vi b) { return vreinterpretq_s32_u32(vmulq_u32(vi_unsigned(a), vi_unsigned(b))); }
G8_INLINE vi vi_and(vi a, vi b) { return vandq_s32(a, b); }
G8_INLINE vi vi_or(vi a, vi b) { return vorrq_s32(a, b); }
G8_INLINE vi vi_xor(vi a, vi b) { return veorq_s32(a, b); }
G8_INLINE vi vi_max(vi a, vi b) { return vmaxq_s32(a, b); }
G8_INLINE vi vi_max_unsigned(vi a, vi b) { return vreinterpretq_s32_u32(vmaxq_u32(vi_unsigned(a), vi_unsigned(b))); }
G8_INLINE vi vi_shift_left(vi x, int bits) { return vshlq_s32(x, vi_set(bits)); }
G8_INLINE vi vi_shift_right(vi x, int bits) { return vshlq_s32(x, vi_set(-bits)); }
// clang-format on

G8_INLINE vf vf_load_part(const float *p, size_t count) {
    return (vf){count > 0 ? p[0] : 0.0f, count > 1 ? p[1] : 0.0f, count > 2 ? p[2] : 0.0f,
                count > 3 ? p[3] : 0.0f};
}

G8_INLINE void vf_store_part(float *p, vf x, size_t count) {
    G8_UNROLL
    for (size_t lane = 0; lane < G8_LANES; lane++)
        if (lane < count)
            p[lane] = x[lane];
}

G8_INLINE void vi_largest_of_each(vi a, vi b, int32_t largest[2]) {
    largest[0] = vmaxvq_s32(a);
    largest[1] = vmaxvq_s32(b);
}

G8_INLINE vi vi_spread_largest(vi x) {
    x = vpmaxq_s32(x, x);
    return vpmaxq_s32(x, x);
}

G8_INLINE vi vi_pack_bytes(const vi x[4], vi zero_point, uint8_t flip) {
    const int16x8_t lift = vqmovn_high_s32(vqmovn_s32(zero_point), zero_point);
    const int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(x[0]), x[1]), lift);
    const int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(x[2]), x[3]), lift);
    const int8x16_t bytes = vqmovn_high_s16(vqmovn_s16(low), high);
    return vreinterpretq_s32_u8(veorq_u8(vreinterpretq_u8_s8(bytes), vdupq_n_u8(flip)));
}

G8_INLINE vi vi_transpose_bytes(vi x) {
    static const uint8_t ORDER[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return vreinterpretq_s32_u8(vqtbl1q_u8(vreinterpretq_u8_s32(x), vld1q_u8(ORDER)));
}

G8_INLINE vi vi_load_bytes(const uint8_t *p) {
    uint32_t quad;
    __builtin_memcpy(&quad, p, sizeof quad);
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(quad)))));
}

G8_INLINE void vi_store_bytes(uint8_t *p, const vi x[4], vi zero_point, uint8_t flip) {
    vi_store(p, vi_pack_bytes(x, zero_point, flip));
}

G8_INLINE void vf_transpose(vf *square) {
    const float32x4x2_t even = vzipq_f32(square[0], square[2]),
                        odd = vzipq_f32(square[1], square[3]);
    square[0] = vzip1q_f32(even.val[0], odd.val[0]);
    square[1] = vzip2q_f32(even.val[0], odd.val[0]);
    square[2] = vzip1q_f32(even.val[1], odd.val[1]);
    square[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

#endif
