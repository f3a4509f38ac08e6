/* The kernel sets of the target's architecture: what each folder's cpu.c supplies. */
#ifndef G8_KERNELS_CPU_H
#define G8_KERNELS_CPU_H

#include "kernels/kernels.h"

/* The set of that name if this build has it and this CPU can run it; else NULL. */
const g8_kernels *g8_supported_kernels(const char *name);

#endif
