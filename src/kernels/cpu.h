/* The kernel sets of the target's architecture: what each folder's cpu.c supplies. */
#ifndef G8_KERNELS_CPU_H
#define G8_KERNELS_CPU_H

#include "kernels/kernels.h"

/* Completes a set with the entries from `join_planes` on, which are the same code wherever the
 * vectors and the panels are as wide. */
static inline g8_kernels g8_inherit_kernels(const g8_kernels *own, const g8_kernels *base) {
    g8_kernels all = *base;
    __builtin_memcpy(&all, own, offsetof(g8_kernels, join_planes));
    return all;
}

/* The set of that name if this build has it and this CPU can run it; else NULL. */
const g8_kernels *g8_supported_kernels(const char *name);

#endif
