/* A transposed convolution. A row of its product is one input position, and gives every tap of
 * every output channel. Those are then added to the outputs that they reach. */
#ifndef G8_OPS_LAYERS_CONV_TRANSPOSE_RUN_H
#define G8_OPS_LAYERS_CONV_TRANSPOSE_RUN_H

#include "ops/layers/conv_geometry_run.h"

typedef struct g8_conv_transpose_params {
    g8_conv_geometry geometry;
    uint32_t task_items;                           /* tasks split the batch */
    uint32_t most_rows;                            /* of one product */
    uint32_t pointers, rows, results, accumulator; /* in scratch */
    g8_product_scratch scratch;
} g8_conv_transpose_params;

g8_run_fn g8_run_conv_transpose;

#endif
