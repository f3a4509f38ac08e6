/* The vector layer on any 128-bit unit, in the vector extensions of gcc and clang: see
 * kernels/portable/vector.h. What those cannot say, or say slowly, comes from the target's file,
 * along with the vi_dot of kernels/body/panels.h. */
#ifndef G8_KERNELS_SIMD128_VECTOR_H
#define G8_KERNELS_SIMD128_VECTOR_H

#include "base/exact.h"

#include <stddef.h>

#define G8_LANES ((size_t)4)
#define G8_REGISTERS 16

typedef float vf __attribute__((vector_size(16)));
typedef int32_t vi __attribute__((vector_size(16)));
typedef uint32_t vu __attribute__((vector_size(16)));
typedef vi vm;

typedef vi __attribute__((aligned(1), may_alias)) unaligned_vi;

// clang-format off
G8_INLINE vi vi_set(int32_t x) { return (vi){x, x, x, x}; }
G8_INLINE vi vi_load(const void *p) { return *(const unaligned_vi *)p; }
G8_INLINE void vi_store(void *p, vi x) { *(unaligned_vi *)p = x; }
G8_INLINE vi vi_add(vi a, vi b) { return (vi)((vu)a + (vu)b); }
G8_INLINE vi vi_sub(vi a, vi b) { return (vi)((vu)a - (vu)b); }
G8_INLINE vi vi_mul(vi a, vi b) { return (vi)((vu)a * (vu)b); }
G8_INLINE vi vi_and(vi a, vi b) { return a & b; }
G8_INLINE vi vi_or(vi a, vi b) { return a | b; }
G8_INLINE vi vi_xor(vi a, vi b) { return a ^ b; }
G8_INLINE vi vi_shift_left(vi x, int bits) { return (vi)((vu)x << bits); }
G8_INLINE vi vi_shift_right(vi x, int bits) { return x >> bits; }

G8_INLINE vi vf_bits(vf x) { return (vi)x; }
G8_INLINE vf vf_from_bits(vi x) { return (vf)x; }
G8_INLINE vf vf_from_int(vi x) { return __builtin_convertvector(x, vf); }
G8_INLINE vf vf_set(float x) { return (vf){x, x, x, x}; }
G8_INLINE vf vf_load(const float *p) { return (vf)vi_load(p); }
G8_INLINE void vf_store(float *p, vf x) { vi_store(p, (vi)x); }

G8_INLINE vf vf_add(vf a, vf b) { return a + b; }
G8_INLINE vf vf_sub(vf a, vf b) { return a - b; }
G8_INLINE vf vf_mul(vf a, vf b) { return a * b; }
G8_INLINE vf vf_div(vf a, vf b) { return a / b; }
G8_INLINE vf vf_abs(vf x) { return (vf)((vi)x & INT32_MAX); }
G8_INLINE vm vf_less(vf a, vf b) { return (vm)(a < b); }
G8_INLINE vm vf_equal(vf a, vf b) { return (vm)(a == b); }
G8_INLINE vf vf_zero_where(vm mask, vf x) { return (vf)((vi)x & ~mask); }
// clang-format on

#if defined(__wasm_simd128__)
#include "kernels/simd128/wasm.h"
#elif defined(__ARM_NEON)
#include "kernels/simd128/neon32.h"
#else
#include "kernels/simd128/sse4.h"
#endif

G8_INLINE vf vf_load_part(const float *p, size_t count) {
    if (count >= 3)
        return count == 3 ? (vf){p[0], p[1], p[2], 0.0f} : vf_load(p);
    return count == 2 ? (vf){p[0], p[1], 0.0f, 0.0f} : (vf){count ? p[0] : 0.0f, 0.0f, 0.0f, 0.0f};
}

G8_INLINE void vf_store_part(float *p, vf x, size_t count) {
    G8_UNROLL
    for (size_t lane = 0; lane < G8_LANES; lane++)
        if (lane < count)
            p[lane] = x[lane];
}

G8_INLINE void vi_largest_of_each(vi a, vi b, int32_t largest[2]) {
    vi both = vi_max(__builtin_shufflevector(a, b, 0, 4, 1, 5),
                     __builtin_shufflevector(a, b, 2, 6, 3, 7));
    both = vi_max(both, __builtin_shufflevector(both, both, 2, 3, 2, 3));
    largest[0] = both[0];
    largest[1] = both[1];
}

G8_INLINE vi vi_spread_largest(vi x) {
    x = vi_max(x, __builtin_shufflevector(x, x, 2, 3, 0, 1));
    return vi_max(x, __builtin_shufflevector(x, x, 1, 0, 3, 2));
}

G8_INLINE vi vi_pack_bytes(const vi x[4], vi zero_point, uint8_t flip) {
    const vi sums[4] = {vi_add(x[0], zero_point), vi_add(x[1], zero_point),
                        vi_add(x[2], zero_point), vi_add(x[3], zero_point)};
    return vi_xor(vi_narrow(sums), vi_set((int32_t)(flip * 0x01010101U)));
}

G8_INLINE vi vi_transpose_bytes(vi x) {
    typedef uint8_t bytes __attribute__((vector_size(16)));
    return (vi)__builtin_shufflevector((bytes)x, (bytes)x, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14,
                                       3, 7, 11, 15);
}

G8_INLINE vi vi_load_bytes(const uint8_t *p) {
    int32_t quad;
    __builtin_memcpy(&quad, p, sizeof quad);
    return vi_transpose_bytes((vi){quad, 0, 0, 0});
}

G8_INLINE void vi_store_bytes(uint8_t *p, const vi x[4], vi zero_point, uint8_t flip) {
    vi_store(p, vi_pack_bytes(x, zero_point, flip));
}

/* Two rounds, each of which interleaves row i with row i + 2. */
G8_INLINE void vf_transpose(vf *square) {
    G8_UNROLL
    for (size_t round = 0; round < 2; round++) {
        const vf a = square[0], b = square[1], c = square[2], d = square[3];
        square[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5);
        square[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
        square[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5);
        square[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
    }
}

#endif
