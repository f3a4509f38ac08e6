/* What kernels/body/panels.h needs, on AVX-512 VNNI. */
#ifndef G8_KERNELS_X86_DOT512_H
#define G8_KERNELS_X86_DOT512_H

#include "kernels/x86/vector512.h"

#define G8_BYTE_FLIP 0x80
#define G8_TILE_ROWS 8
#define G8_TILE_PANELS 3
#define G8_ROW_PANELS 3

typedef vi vq;

G8_INLINE vq vq_from(vi quads) {
    return quads;
}

/* Given the intrinsic, gcc copies every accumulator twice in each round, and spills them. */
G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
#if defined(__AVX512VNNI__) && !defined(__clang__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(activations), "vm"(weights));
    return sums;
#else
    return _mm512_dpbusd_epi32(sums, activations, weights);
#endif
}

#endif
