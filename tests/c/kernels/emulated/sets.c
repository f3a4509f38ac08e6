/* Stands in for src/kernels/dispatch.c: every emulated set is available. */
#include "base/sizes.h"
#include "kernels/cpu.h"
#include "kernels/dispatch.h"
#include "kernels/x86/tile_permission.h"

extern const g8_kernels g8_avx2_kernels, g8_avxvnni_kernels, g8_avx512vnni_kernels, g8_amx_kernels;

const g8_kernels *g8_available_kernels(size_t index) {
    static g8_kernels avxvnni, amx;
    static const g8_kernels *const SETS[] = {&g8_scalar_kernels, &avxvnni, &g8_avx512vnni_kernels,
                                             &amx};
    avxvnni = g8_inherit_kernels(&g8_avxvnni_kernels, &g8_avx2_kernels);
    amx = g8_inherit_kernels(&g8_amx_kernels, &g8_avx512vnni_kernels);
    return index < G8_COUNT(SETS) ? SETS[index] : NULL;
}

static bool tiles_requested;

void g8_request_tiles(void) {
    tiles_requested = true;
}

bool g8_tiles_are_granted(void) {
    return tiles_requested;
}
