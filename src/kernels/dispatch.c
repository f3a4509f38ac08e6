#include "kernels/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/status.h"
#include "kernels/cpu.h"

/* Each architecture's sets, from the least upwards. A cap from another architecture leaves only
 * those that belong to none. */
static const struct {
    const char *name;
    enum { ANY, X86, ARM } architecture;
} SETS[] = {
    {"scalar", ANY}, {"simd128", ANY}, {"avx2", X86},    {"avxvnni", X86}, {"avx512vnni", X86},
    {"amx", X86},    {"neon", ARM},    {"neondot", ARM}, {"i8mm", ARM},
};

static bool lies_under(size_t set, size_t cap) {
    return SETS[set].architecture == ANY || SETS[set].architecture == SETS[cap].architecture;
}

static const g8_kernels *supported(size_t index) {
#if defined(G8_HAS_KERNEL_SETS)
    if (index)
        return g8_supported_kernels(SETS[index].name);
#endif
    return index ? NULL : &g8_scalar_kernels;
}

const g8_kernels *g8_available_kernels(size_t index) {
    for (size_t i = 0; i < G8_COUNT(SETS); i++)
        if (supported(i) && !index--)
            return supported(i);
    return NULL;
}

g8_status g8_choose_kernels(const char *cap, const g8_kernels **kernels, g8_error *error) {
    const char *source = cap ? "the cap on the kernel set" : "GATE8_ISA";
    cap = cap ? cap : getenv("GATE8_ISA");
    const bool capped = cap && *cap;
    size_t top = G8_COUNT(SETS) - 1;
    for (; capped && strcmp(SETS[top].name, cap) != 0; top--)
        if (!top)
            return g8_fail(error, G8_ERROR_ARGUMENT,
                           "%s is '%s', which is no kernel set. Use scalar, simd128, avx2, "
                           "avxvnni, avx512vnni, amx, neon, neondot or i8mm",
                           source, cap);
    size_t best = top;
    while (best && ((capped && !lies_under(best, top)) || !supported(best)))
        best--;
    *kernels = supported(best);
    return G8_OK;
}
