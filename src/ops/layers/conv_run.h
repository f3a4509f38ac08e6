/* A convolution by rows. Its band has the channels last, so each window is one row of the product,
 * or a few contiguous runs that make one. Every convolution can run this way. */
#ifndef G8_OPS_LAYERS_CONV_RUN_H
#define G8_OPS_LAYERS_CONV_RUN_H

#include "ops/layers/conv_geometry_run.h"

typedef struct g8_conv_params {
    g8_conv_geometry geometry;
    g8_conv_blocks blocks;
    uint32_t in_place;          /* the input itself serves as the band */
    uint32_t copies_only_edges; /* it does so where no padding is near */
    /* Of a depthwise product, above and below. It then takes a line at a time. */
    uint32_t skips_padding;
    uint32_t most_rows;                         /* of one product */
    uint32_t pointers, band, gathered, results; /* in scratch */
    uint32_t bytes;                             /* likewise: see g8_quantize_band */
    g8_product_scratch scratch;
} g8_conv_params;

g8_run_fn g8_run_conv;

#endif
