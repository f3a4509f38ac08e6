#ifndef G8_OPS_LAYERS_LINEAR_RUN_H
#define G8_OPS_LAYERS_LINEAR_RUN_H

#include "ops/layers/product_run.h"

/* The packed weights start with their g8_product. */
typedef struct g8_linear_params {
    uint32_t rows;
    uint32_t task_rows;
    uint32_t block_rows;
    uint32_t pointers; /* in scratch */
    g8_product_scratch scratch;
} g8_linear_params;

g8_run_fn g8_run_linear;

#endif
