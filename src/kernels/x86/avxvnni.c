#include "kernels/x86/vector256.h"

#define G8_BYTE_FLIP 0x80
#define G8_TILE_ROWS 6
#define G8_TILE_PANELS 1
#define G8_ROW_PANELS 4

typedef vi vq;

G8_INLINE vq vq_from(vi quads) {
    return quads;
}

G8_INLINE vi vi_dot(vi sums, vq activations, vi weights) {
    sums = _mm256_dpbusd_avx_epi32(sums, activations, weights);
    G8_KEEP_IN_REGISTER(sums);
    return sums;
}

#include "kernels/body/panel_products.h"

#include "kernels/body/all.h"

/* The base is avx2. */
const g8_kernels g8_avxvnni_kernels = {.name = "avxvnni", G8_PANEL_KERNELS, G8_OWN_KERNELS};
