/* Running OverlapAdd. */
#ifndef G8_OPS_SPECTRAL_OVERLAP_ADD_RUN_H
#define G8_OPS_SPECTRAL_OVERLAP_ADD_RUN_H

#include "ops/run.h"

typedef struct g8_overlap_add_params {
    uint32_t signals;
    uint32_t frames, size, step; /* of each signal */
    uint32_t length;
} g8_overlap_add_params;

g8_run_fn g8_run_overlap_add;

#endif
