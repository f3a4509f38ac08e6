/* Choosing a kernel set at run time. */
#ifndef G8_KERNELS_DISPATCH_H
#define G8_KERNELS_DISPATCH_H

#include "gate8.h"
#include "kernels/kernels.h"

/* Portable C: runs everywhere. */
extern const g8_kernels g8_scalar_kernels;

/* The best set that this CPU has, no higher than `cap` (NULL: the GATE8_ISA variable). */
g8_status g8_choose_kernels(const char *cap, const g8_kernels **kernels, g8_error *error);

/* The sets that this CPU has, from portable C upwards; NULL past the last. */
const g8_kernels *g8_available_kernels(size_t index);

#endif
