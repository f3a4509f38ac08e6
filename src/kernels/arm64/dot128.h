/* What kernels/body/panels.h needs, on NEON with or without the dot product instructions. */
#ifndef G8_KERNELS_ARM64_DOT128_H
#define G8_KERNELS_ARM64_DOT128_H

#include "kernels/arm64/vector128.h"

#define G8_BYTE_FLIP 0
#define G8_TILE_ROWS 4
#define G8_TILE_PANELS 1
#define G8_ROW_PANELS 4

typedef int8x16_t vq;

G8_INLINE vq vq_from(vi quads) {
    return vreinterpretq_s8_s32(quads);
}

#if defined(__ARM_FEATURE_DOTPROD)
G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
    return vdotq_s32(sums, activations, vreinterpretq_s8_s32(weights));
}
#else
/* A pair sums to at most 2 * 128 * 127, which fits in 16 bits. */
G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
    const int8x16_t bytes = vreinterpretq_s8_s32(weights);
    const int16x8_t low = vmull_s8(vget_low_s8(activations), vget_low_s8(bytes));
    return vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(activations, bytes)));
}
#endif

#endif
