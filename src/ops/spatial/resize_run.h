/* Resizing by the nearest element, or by a straight line between the two nearest. */
#ifndef G8_OPS_SPATIAL_RESIZE_RUN_H
#define G8_OPS_SPATIAL_RESIZE_RUN_H

#include "ops/spatial/separable.h"

/* The first four are ONNX's nearest modes. */
typedef enum g8_sampling {
    G8_HALF_DOWN,
    G8_HALF_UP,
    G8_ROUND_DOWN,
    G8_ROUND_UP,
    G8_INTERPOLATE
} g8_sampling;

/* Position i of the output lies at (i + before) * times / over + after in the input. */
typedef struct g8_resampling {
    g8_sweep sweep;
    float before, times, over, after;
} g8_resampling;

typedef struct g8_resize_params {
    g8_sweeps sweeps;
    uint32_t sampling;
    g8_resampling stretches[G8_MAX_RANK];
} g8_resize_params;

g8_run_fn g8_run_resize;

#endif
