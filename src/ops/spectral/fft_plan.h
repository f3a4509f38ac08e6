/* Planning a DFT. The plan fixes the order of the arithmetic, and with it the bits that stored
 * models give: it depends on the length alone, and must never change. */
#ifndef G8_OPS_SPECTRAL_FFT_PLAN_H
#define G8_OPS_SPECTRAL_FFT_PLAN_H

#include "base/memory.h"
#include "ops/spectral/fft_run.h"

#define G8_LONGEST_DFT ((size_t)1 << 22)

typedef struct g8_unit_root {
    double cosine, sine;
} g8_unit_root;

/* Of the angle 2 pi * `step` / `steps`, with the same bits everywhere. Exact on the axes. */
g8_unit_root g8_root_of_unity(uint64_t step, uint64_t steps);

/* Fills in a plan without its tables, for a length from 1 to G8_LONGEST_DFT. Returns the bytes of
 * the plan with its tables. */
size_t g8_lay_out_fft(size_t length, bool is_real, g8_fft_plan *plan);

/* Writes the tables behind such a plan, which starts a zeroed block of that size. */
g8_status g8_fill_fft_tables(g8_fft_plan *plan, const g8_kernels *kernels, const g8_memory *memory,
                             g8_error *error);

#endif
