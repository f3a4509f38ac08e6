/* Whether WebAssembly or a 32-bit Arm CPU can run the 128-bit set. x86/cpu.c answers for x86. */
#include <string.h>

#include "kernels/cpu.h"

#if defined(__arm__) && defined(__linux__)
#include <sys/auxv.h>
#define HAS_VECTORS (getauxval(AT_HWCAP) >> 12 & 1)
#elif defined(__wasm__) || defined(__ARM_NEON)
#define HAS_VECTORS true
#else
#define HAS_VECTORS false
#endif

extern const g8_kernels g8_simd128_kernels;

const g8_kernels *g8_supported_kernels(const char *name) {
    return HAS_VECTORS && !strcmp(name, g8_simd128_kernels.name) ? &g8_simd128_kernels : NULL;
}
