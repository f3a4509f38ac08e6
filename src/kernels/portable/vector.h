/* The vector layer with one lane: plain C, and the definition that every other layer must match
 * bit for bit. vf holds floats, vi 32-bit integers that wrap, and vm the result of a comparison. */
#ifndef G8_KERNELS_PORTABLE_VECTOR_H
#define G8_KERNELS_PORTABLE_VECTOR_H

#include "base/exact.h"

#include <stddef.h>

#define G8_LANES ((size_t)1)
#define G8_REGISTERS 16 /* for vectors, about: it decides how much a body takes on at once */

typedef float vf;
typedef int32_t vi;
typedef bool vm;

// clang-format off
G8_INLINE vf vf_set(float x) { return x; }
G8_INLINE vf vf_load(const float *p) { return *p; }
G8_INLINE void vf_store(float *p, vf x) { *p = x; }
/* The first `count` lanes only, for `count` up to G8_LANES; a load makes the others zero. */
G8_INLINE vf vf_load_part(const float *p, size_t count) { return count ? *p : 0.0f; }
G8_INLINE void vf_store_part(float *p, vf x, size_t count) { if (count) *p = x; }

G8_INLINE vf vf_add(vf a, vf b) { return a + b; }
G8_INLINE vf vf_sub(vf a, vf b) { return a - b; }
G8_INLINE vf vf_mul(vf a, vf b) { return a * b; }
G8_INLINE vf vf_div(vf a, vf b) { return a / b; }
G8_INLINE vf vf_sqrt(vf x) { return g8_sqrt(x); }
G8_INLINE vf vf_abs(vf x) { return g8_abs(x); }
G8_INLINE vf vf_round(vf x) { return g8_round(x); }
/* Both yield `b` on a tie or a NaN: put a bound first, and a NaN passes through. */
G8_INLINE vf vf_min(vf a, vf b) { return a < b ? a : b; }
G8_INLINE vf vf_max(vf a, vf b) { return a > b ? a : b; }

G8_INLINE vm vf_less(vf a, vf b) { return a < b; }
G8_INLINE vm vf_equal(vf a, vf b) { return a == b; }
G8_INLINE vf vf_select(vm mask, vf yes, vf no) { return mask ? yes : no; }
G8_INLINE vf vf_zero_where(vm mask, vf x) { return mask ? 0.0f : x; }

G8_INLINE vi vf_bits(vf x) { return (int32_t)g8_float_bits(x); }
G8_INLINE vf vf_from_bits(vi x) { return g8_bits_float((uint32_t)x); }
G8_INLINE vf vf_from_int(vi x) { return (float)x; }
/* Rounds to even, for |x| below 2^22. Anything else gives some integer, and not the same on every CPU. */
G8_INLINE vi vf_to_int(vf x) { return (int32_t)(g8_float_bits(x + 0x1.8p23f) - 0x4b400000U); }

G8_INLINE vi vi_set(int32_t x) { return x; }
G8_INLINE vi vi_load(const void *p) { return *(const int32_t *)p; }
G8_INLINE void vi_store(void *p, vi x) { *(int32_t *)p = x; }
G8_INLINE vi vi_add(vi a, vi b) { return (int32_t)((uint32_t)a + (uint32_t)b); }
G8_INLINE vi vi_sub(vi a, vi b) { return (int32_t)((uint32_t)a - (uint32_t)b); }
G8_INLINE vi vi_mul(vi a, vi b) { return (int32_t)((uint32_t)a * (uint32_t)b); }
G8_INLINE vi vi_and(vi a, vi b) { return a & b; }
G8_INLINE vi vi_or(vi a, vi b) { return a | b; }
G8_INLINE vi vi_xor(vi a, vi b) { return a ^ b; }
G8_INLINE vi vi_max(vi a, vi b) { return a > b ? a : b; }
G8_INLINE vi vi_max_unsigned(vi a, vi b) { return (uint32_t)a > (uint32_t)b ? a : b; }
G8_INLINE vi vi_shift_left(vi x, int bits) { return (int32_t)((uint32_t)x << bits); }
/* Copies the sign in. */
G8_INLINE vi vi_shift_right(vi x, int bits) { return x >> bits; }
/* The largest lane of each of two vectors, as signed integers. */
G8_INLINE void vi_largest_of_each(vi a, vi b, int32_t largest[2]) { largest[0] = a; largest[1] = b; }
/* Adds the zero point to four vectors, and stores their lanes as bytes, in order, each clamped to
 * [-128, 127] and then combined with `flip`, 0 or 0x80, by exclusive or. Past +-2^14, a lane gives
 * some byte, and not the same on every CPU. */
G8_INLINE void vi_store_bytes(uint8_t *p, const vi x[4], vi zero_point, uint8_t flip) {
    G8_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const int32_t sum = vi_add(x[i], zero_point);
#if defined(__ARM_FEATURE_SAT) && defined(__thumb2__)
        int32_t clamped;
        __asm__("ssat %0, #8, %1" : "=r"(clamped) : "r"(sum));
#else
        const int32_t clamped = sum < -128 ? -128 : sum > 127 ? 127 : sum;
#endif
        p[i] = (uint8_t)clamped ^ flip;
    }
}
/* Transposes a square of G8_LANES vectors. */
G8_INLINE void vf_transpose(vf *square) { (void)square; }
// clang-format on

#endif
