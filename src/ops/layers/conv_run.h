/* A convolution works on blocks of output positions. It copies the input that a block needs into
 * strips with the channels last, so that each window is one row of the product, or a few stretches
 * that make one. A one-dimensional convolution has a height of 1. */
#ifndef G8_OPS_LAYERS_CONV_RUN_H
#define G8_OPS_LAYERS_CONV_RUN_H

#include "ops/layers/product_run.h"

enum { G8_PAD_ZEROS, G8_PAD_REFLECT, G8_PAD_EDGE, G8_PAD_WRAP };

typedef struct g8_conv_axis {
    uint32_t input, output, kernel, stride, dilation;
    int32_t pad; /* in front */
} g8_conv_axis;

/* The packed weights start with their g8_product. */
typedef struct g8_conv_params {
    g8_conv_axis height, width;
    uint32_t batch;
    uint32_t in_channels, out_channels; /* of each group of the product */
    uint32_t depthwise;                 /* then the product has one group, of all channels */
    uint32_t pad_mode;
    uint32_t channels_last_in, channels_last_out;
    uint32_t multiplier_at, slope_at; /* the inputs of the epilogue; 0 where absent */
    uint32_t relu;
    /* A block has whole lines (output rows, over the batch), or a piece of one. */
    uint32_t block_lines, block_width;
    uint32_t task_blocks;
    uint32_t pointers, strips, windows, results, accumulator; /* in scratch */
    g8_product_scratch scratch;
} g8_conv_params;

g8_run_fn g8_run_conv;
/* Its tasks split the batch, `task_blocks` items each. */
g8_run_fn g8_run_conv_transpose;

#endif
