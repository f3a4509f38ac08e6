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
#include "kernels/x86/tile_permission.h"

extern const g8_kernels g8_simd128_kernels, g8_avx2_kernels, g8_avxvnni_kernels,
    g8_avx512vnni_kernels, g8_amx_kernels;

enum { SSE4 = 1, AVX2 = 2, AVX_VNNI = 4, AVX512_VNNI = 8, AMX = 16 };

static bool has(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

enum { LIST_FEATURES = 0x1021, REQUEST_FEATURE = 0x1023, TILE_DATA = 18 };

/* Changes nothing in the process. */
static bool system_lends_tiles(void) {
    uint64_t features = 0;
#if defined(__linux__)
    (void)syscall(SYS_arch_prctl, LIST_FEATURES, &features);
#endif
    return features >> TILE_DATA & 1;
}

static unsigned ask_cpu(void) {
    unsigned a, b, c, d, saved; /* the last: which registers the system saves */
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_SSSE3 | bit_SSE4_1))
        return 0;
    unsigned features = SSE4;
    if (!has(c, bit_OSXSAVE | bit_AVX))
        return features;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has(saved, 0x6) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2))
        return features;
    features |= AVX2;
    if (has(saved, 0xe0) && has(c, bit_AVX512VNNI) &&
        has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | (unsigned)bit_AVX512VL))
        features |= AVX512_VNNI;
    if ((features & AVX512_VNNI) && has(saved, 3U << 17) && has(d, 3U << 24) /* TILE and INT8 */ &&
        system_lends_tiles())
        features |= AMX;
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && has(a, 1U << 4))
        features |= AVX_VNNI;
    return features;
}

static atomic_int tile_answer; /* 0 until Linux has been asked; then 1 for yes, or -1 */

void g8_request_tiles(void) {
#if defined(__linux__)
    if (!atomic_load(&tile_answer))
        atomic_store(&tile_answer,
                     syscall(SYS_arch_prctl, REQUEST_FEATURE, TILE_DATA) == 0 ? 1 : -1);
#endif
}

bool g8_tiles_are_granted(void) {
    return atomic_load(&tile_answer) > 0;
}

static g8_kernels avxvnni_kernels, amx_kernels;
static unsigned cpu_features;

/* Once, since `cpuid` takes microseconds in a virtual machine. Any other thread waits that long. */
static void set_up(void) {
    enum { NEW, STARTED, DONE };
    static atomic_int progress;
    int expected = NEW;
    if (atomic_load(&progress) == NEW &&
        atomic_compare_exchange_strong(&progress, &expected, STARTED)) {
        cpu_features = ask_cpu();
        avxvnni_kernels = g8_inherit_kernels(&g8_avxvnni_kernels, &g8_avx2_kernels);
        amx_kernels = g8_inherit_kernels(&g8_amx_kernels, &g8_avx512vnni_kernels);
        atomic_store(&progress, DONE);
    }
    while (atomic_load(&progress) != DONE)
        __builtin_ia32_pause();
}

const g8_kernels *g8_supported_kernels(const char *name) {
    static const struct {
        const g8_kernels *kernels;
        unsigned needs;
    } SETS[] = {{&g8_simd128_kernels, SSE4},
                {&g8_avx2_kernels, AVX2},
                {&avxvnni_kernels, AVX_VNNI},
                {&g8_avx512vnni_kernels, AVX512_VNNI},
                {&amx_kernels, AMX}};
    set_up();
    for (size_t i = 0; i < G8_COUNT(SETS); i++)
        if (!strcmp(SETS[i].kernels->name, name) && has(cpu_features, SETS[i].needs))
            return SETS[i].kernels;
    return NULL;
}
