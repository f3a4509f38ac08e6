/* Pooling. */
#ifndef G8_OPS_SPATIAL_POOL_RUN_H
#define G8_OPS_SPATIAL_POOL_RUN_H

#include "ops/spatial/separable.h"

typedef enum g8_pooling {
    G8_POOL_MAX,
    G8_POOL_MEAN,
    G8_POOL_PADDED_MEAN, /* padding counts */
    G8_POOL_NORM         /* the input's powers lie in the second half of scratch */
} g8_pooling;

enum { G8_ROW_MAJOR = 1, G8_COLUMN_MAJOR };

typedef struct g8_pool_window {
    g8_sweep sweep;
    uint32_t kernel; /* 0: the windows share the axis out, as PyTorch's adaptive pools do */
    uint32_t stride, dilation, before, after;
} g8_pool_window;

typedef struct g8_pool_params {
    g8_sweeps sweeps;
    uint32_t pooling;
    uint32_t indices; /* for a second output: G8_ROW_MAJOR or G8_COLUMN_MAJOR; each axis then has a
                         sweep */
    float power;
    g8_pool_window windows[G8_MAX_RANK - 2];
} g8_pool_params;

g8_run_fn g8_run_pool;

#endif
