/* Pooling and resizing treat one axis at a time. A sweep turns [outer, in, inner] into
 * [outer, out, inner]; results between sweeps lie in the two halves of scratch in turn. */
#ifndef G8_OPS_SPATIAL_SEPARABLE_H
#define G8_OPS_SPATIAL_SEPARABLE_H

#include "gate8.h"
#include "ops/run.h"

typedef struct g8_sweep {
    uint32_t outer, in, out, inner;
} g8_sweep;

/* This many of `outer` share the work of placing each output, and stay in cache. */
enum { G8_SWEEP_ROWS = 32 };

typedef struct g8_sweeps {
    uint32_t count;
    uint32_t half; /* in floats */
} g8_sweeps;

static inline float *g8_sweep_target(g8_sweeps sweeps, size_t index, const g8_call *call) {
    return index + 1 == sweeps.count ? call->outputs[0]
                                     : (float *)call->scratch + index % 2 * sweeps.half;
}

#endif
