/* One set for WebAssembly, for x86 without AVX2, and for 32-bit Arm with NEON. */
#include "kernels/simd128/vector.h"

#define G8_BYTE_FLIP 0
#define G8_TILE_ROWS 2
#define G8_TILE_PANELS 1
#define G8_ROW_PANELS 2

#include "kernels/body/panel_products.h"

#include "kernels/body/all.h"

const g8_kernels g8_simd128_kernels = {.name = "simd128", G8_PANEL_KERNELS, G8_COMMON_KERNELS};
