/* Which x86 kernel sets this CPU and its operating system can run. */
#include <cpuid.h>
#include <stdatomic.h>
#include <string.h>

#if defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "base/sizes.h"
#include "kernels/cpu.h"

extern const g8_kernels g8_avx2_kernels, g8_avxvnni_kernels, g8_avx512vnni_kernels, g8_amx_kernels;

enum { ASKED = 1, AVX2 = 2, AVX_VNNI = 4, AVX512_VNNI = 8, AMX = 16 };

static bool has(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

static unsigned ask_cpu(void) {
    unsigned a, b, c, d, saved; /* the last: which registers the system saves */
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX))
        return ASKED;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has(saved, 0x6) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2))
        return ASKED;
    unsigned features = ASKED | AVX2;
    if (has(saved, 0xe0) && has(c, bit_AVX512VNNI) &&
        has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | (unsigned)bit_AVX512VL))
        features |= AVX512_VNNI;
    if ((features & AVX512_VNNI) && has(saved, 3U << 17) && has(d, 3U << 24)) /* TILE and INT8 */
        features |= AMX;
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && has(a, 1U << 4))
        features |= AVX_VNNI;
    return features;
}

/* Linux lends the tile registers only to a process that asks. */
static bool may_use_tiles(void) {
#if defined(__linux__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

const g8_kernels *g8_supported_kernels(const char *name) {
    static const struct {
        const g8_kernels *kernels;
        unsigned needs;
    } SETS[] = {{&g8_avx2_kernels, AVX2},
                {&g8_avxvnni_kernels, AVX_VNNI},
                {&g8_avx512vnni_kernels, AVX512_VNNI},
                {&g8_amx_kernels, AMX}};
    static atomic_uint known; /* `cpuid` takes microseconds in a virtual machine */
    if (!atomic_load(&known))
        atomic_store(&known, ask_cpu());
    for (size_t i = 0; i < G8_COUNT(SETS); i++)
        if (!strcmp(SETS[i].kernels->name, name) && has(atomic_load(&known), SETS[i].needs))
            return SETS[i].needs != AMX || may_use_tiles() ? SETS[i].kernels : NULL;
    return NULL;
}
