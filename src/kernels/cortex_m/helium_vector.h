/* The vector layer on Helium: see kernels/portable/vector.h. Helium treats a subnormal float as
 * zero, whatever the FPU's flags say. It has no division or square root: those go lane by lane. */
#ifndef G8_KERNELS_CORTEX_M_HELIUM_VECTOR_H
#define G8_KERNELS_CORTEX_M_HELIUM_VECTOR_H

#include "base/exact.h"

#include <arm_mve.h>
#include <stddef.h>

#define G8_LANES ((size_t)4)
#define G8_REGISTERS 8

typedef float32x4_t vf;
typedef int32x4_t vi;
typedef mve_pred16_t vm;

/* clang 14 gets NaN wrong when it rewrites a comparison with a constant, or of a value with itself.
 * This hides both from it. */
G8_INLINE vf vf_opaque(vf x) {
#if defined(__clang__)
    __asm__("" : "+w"(x));
#endif
    return x;
}

// clang-format off
/* Never a vector constant: gcc 12 misjudges the length of its load, and a branch over one may then
 * not reach its label. */
G8_INLINE vf vf_set(float x) { return vreinterpretq_f32_u32(vdupq_n_u32(g8_float_bits(x))); }
G8_INLINE vf vf_load(const float *p) { return vldrwq_f32(p); }
G8_INLINE void vf_store(float *p, vf x) { vstrwq_f32(p, x); }
G8_INLINE vf vf_load_part(const float *p, size_t count) { return vldrwq_z_f32(p, vctp32q(count)); }
G8_INLINE void vf_store_part(float *p, vf x, size_t count) { vstrwq_p_f32(p, x, vctp32q(count)); }

G8_INLINE vf vf_add(vf a, vf b) { return vaddq_f32(a, b); }
G8_INLINE vf vf_sub(vf a, vf b) { return vsubq_f32(a, b); }
G8_INLINE vf vf_mul(vf a, vf b) { return vmulq_f32(a, b); }
G8_INLINE vf vf_div(vf a, vf b) { return a / b; }
G8_INLINE vf vf_sqrt(vf x) { return (vf){g8_sqrt(x[0]), g8_sqrt(x[1]), g8_sqrt(x[2]), g8_sqrt(x[3])}; }
G8_INLINE vf vf_abs(vf x) { return vabsq_f32(x); }
G8_INLINE vf vf_round(vf x) { return vrndnq_f32(x); }

/* Helium's "less than" is true of a NaN, and its "greater than" is not. */
G8_INLINE vm vf_less(vf a, vf b) { return vcmpgtq_f32(vf_opaque(b), a); }
G8_INLINE vm vf_equal(vf a, vf b) { return vcmpeqq_f32(vf_opaque(a), b); }
G8_INLINE vf vf_select(vm mask, vf yes, vf no) { return vpselq_f32(yes, no, mask); }
G8_INLINE vf vf_zero_where(vm mask, vf x) { return vf_select(mask, vf_set(0.0f), x); }
G8_INLINE vf vf_min(vf a, vf b) { return vf_select(vf_less(a, b), a, b); }
G8_INLINE vf vf_max(vf a, vf b) { return vf_select(vf_less(b, a), a, b); }

G8_INLINE vi vf_bits(vf x) { return vreinterpretq_s32_f32(x); }
G8_INLINE vf vf_from_bits(vi x) { return vreinterpretq_f32_s32(x); }
G8_INLINE vf vf_from_int(vi x) { return vcvtq_f32_s32(x); }
G8_INLINE vi vf_to_int(vf x) { return vcvtnq_s32_f32(x); }

G8_INLINE vi vi_set(int32_t x) { return vdupq_n_s32(x); }
G8_INLINE vi vi_load(const void *p) { return vldrwq_s32((const int32_t *)p); }
G8_INLINE void vi_store(void *p, vi x) { vstrwq_s32((int32_t *)p, x); }
G8_INLINE vi vi_add(vi a, vi b) { return vaddq_s32(a, b); }
G8_INLINE vi vi_sub(vi a, vi b) { return vsubq_s32(a, b); }
G8_INLINE vi vi_mul(vi a, vi b) { return vmulq_s32(a, b); }
G8_INLINE vi vi_and(vi a, vi b) { return vandq_s32(a, b); }
G8_INLINE vi vi_or(vi a, vi b) { return vorrq_s32(a, b); }
G8_INLINE vi vi_xor(vi a, vi b) { return veorq_s32(a, b); }
G8_INLINE vi vi_max(vi a, vi b) { return vmaxq_s32(a, b); }
G8_INLINE vi vi_max_unsigned(vi a, vi b) { return (vi)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b); }
G8_INLINE vi vi_shift_left(vi x, int bits) { return vshlq_r_s32(x, bits); }
G8_INLINE vi vi_shift_right(vi x, int bits) { return vshlq_r_s32(x, -bits); }
// clang-format on

G8_INLINE void vi_largest_of_each(vi a, vi b, int32_t largest[2]) {
    largest[0] = vmaxvq_s32(INT32_MIN, a);
    largest[1] = vmaxvq_s32(INT32_MIN, b);
}

G8_INLINE void vi_store_bytes(uint8_t *p, const vi x[4], vi zero_point, uint8_t flip) {
    G8_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const vi clamped = vminq_s32(vi_max(vi_add(x[i], zero_point), vi_set(-128)), vi_set(127));
        vstrbq_s32((int8_t *)p + G8_LANES * i, flip ? vi_xor(clamped, vi_set(flip)) : clamped);
    }
}

/* Through memory, with gathering loads. In assembly, since gcc 12 takes its intrinsic to read only
 * the first element. */
G8_INLINE void vf_transpose(vf *square) {
    static const int32_t COLUMN[G8_LANES] = {0, 4, 8, 12};
    float rows[G8_LANES * G8_LANES];
    G8_UNROLL
    for (size_t i = 0; i < G8_LANES; i++)
        vf_store(rows + G8_LANES * i, square[i]);
    G8_UNROLL
    for (size_t i = 0; i < G8_LANES; i++)
        __asm__("vldrw.u32 %q0, [%1, %q2, uxtw #2]"
                : "=&w"(square[i])
                : "r"(rows + i), "w"(vi_load(COLUMN)), "m"(rows));
}

#endif
