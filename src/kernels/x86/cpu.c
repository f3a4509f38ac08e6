/* Which x86 kernel sets this CPU and its operating system can run. */
#include <cpuid.h>
#include <stdatomic.h>
#include <string.h>

#include "base/sizes.h"
#include "kernels/sets.h"

extern const g8_kernels g8_avx2_kernels;

const g8_kernels *g8_supported_kernels(const char *name) {
    return !strcmp(name, "avx2") && __builtin_cpu_supports("avx2") ? &g8_avx2_kernels : NULL;
}
