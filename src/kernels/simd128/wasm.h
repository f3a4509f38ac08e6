/* What kernels/simd128/vector.h asks of a target, on WebAssembly: see sse4.h. It uses no relaxed
 * SIMD, whose results vary from one machine to the next. */
#ifndef G8_KERNELS_SIMD128_WASM_H
#define G8_KERNELS_SIMD128_WASM_H

#include <wasm_simd128.h>

// clang-format off
G8_INLINE vf vf_sqrt(vf x) { return (vf)wasm_f32x4_sqrt((vi)x); }
G8_INLINE vf vf_round(vf x) { return (vf)wasm_f32x4_nearest((vi)x); }
G8_INLINE vf vf_min(vf a, vf b) { return (vf)wasm_f32x4_pmin((vi)b, (vi)a); }
G8_INLINE vf vf_max(vf a, vf b) { return (vf)wasm_f32x4_pmax((vi)b, (vi)a); }
G8_INLINE vf vf_select(vm mask, vf yes, vf no) { return (vf)wasm_v128_bitselect((vi)yes, (vi)no, mask); }
/* The instruction for this saturates, which takes x86 several more. */
G8_INLINE vi vf_to_int(vf x) { return vi_sub((vi)(x + 0x1.8p23f), vi_set(0x4b400000)); }
G8_INLINE vi vi_max(vi a, vi b) { return wasm_i32x4_max(a, b); }
G8_INLINE vi vi_max_unsigned(vi a, vi b) { return wasm_u32x4_max(a, b); }
// clang-format on

G8_INLINE vi vi_narrow(const vi x[4]) {
    return wasm_i8x16_narrow_i16x8(wasm_i16x8_narrow_i32x4(x[0], x[1]),
                                   wasm_i16x8_narrow_i32x4(x[2], x[3]));
}

/* The even and the odd bytes, each in 16 bits. */
typedef struct vq {
    vi even, odd;
} vq;

G8_INLINE vq vq_from(vi quads) {
    return (vq){wasm_i16x8_shr(wasm_i16x8_shl(quads, 8), 8), wasm_i16x8_shr(quads, 8)};
}

G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
    const vq wide = vq_from(weights);
    return vi_add(sums, vi_add(wasm_i32x4_dot_i16x8(activations.even, wide.even),
                               wasm_i32x4_dot_i16x8(activations.odd, wide.odd)));
}

#endif
