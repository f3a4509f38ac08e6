/* Which 64-bit Arm kernel sets this CPU can run. Only Linux is asked; elsewhere, what the compiler
 * may assume of the target decides. */
#include <string.h>

#include "kernels/cpu.h"

#if defined(__linux__)
#include <sys/auxv.h>
#define HAS_DOT_PRODUCT (getauxval(AT_HWCAP) >> 20 & 1)
#define HAS_MATRIX_PRODUCT (getauxval(AT_HWCAP2) >> 13 & 1)
#elif defined(__ARM_FEATURE_DOTPROD)
#define HAS_DOT_PRODUCT true
#define HAS_MATRIX_PRODUCT false
#else
#define HAS_DOT_PRODUCT false
#define HAS_MATRIX_PRODUCT false
#endif

extern const g8_kernels g8_neon_kernels, g8_neondot_kernels, g8_i8mm_kernels;

const g8_kernels *g8_supported_kernels(const char *name) {
    if (!strcmp(name, "neon"))
        return &g8_neon_kernels;
    if (!strcmp(name, "neondot") && HAS_DOT_PRODUCT)
        return &g8_neondot_kernels;
    if (!strcmp(name, "i8mm") && HAS_DOT_PRODUCT && HAS_MATRIX_PRODUCT)
        return &g8_i8mm_kernels;
    return NULL;
}
