/* A thin convolution, with an output position to each vector lane. Few inputs or outputs then waste
 * no lanes, and a window's scale takes no reduction across them. Same bits as by rows.
 *
 * Its band has a plane for each channel and phase. The phases of shared columns are their
 * remainders by the stride; unshared, each tap is one. So each input of the product is contiguous
 * in one plane, from lane to lane and from line to line. Between two lines lie a few lanes whose
 * results are dropped. Rows are shared only at a stride of 1. */
#ifndef G8_OPS_LAYERS_CONV_COLUMNS_RUN_H
#define G8_OPS_LAYERS_CONV_COLUMNS_RUN_H

#include "base/sizes.h"
#include "ops/layers/conv_run.h"

typedef struct g8_conv_columns_params {
    g8_conv_params by_rows; /* for a run with an observer, which needs rows */
    g8_conv_blocks blocks;
    uint32_t most_lanes;             /* of one product */
    uint32_t offsets, band, results; /* in scratch */
    uint32_t extremes, bytes;        /* likewise, for what windows share; 0 where unused */
} g8_conv_columns_params;

static inline size_t g8_band_phases(const g8_conv_axis *width, bool shares_columns) {
    return shares_columns ? width->stride : width->kernel;
}

/* The floats in one row of a plane. */
static inline size_t g8_band_pitch(const g8_conv_axis *width, size_t columns, bool shares_columns) {
    return shares_columns ? g8_divide_up((size_t)g8_conv_span(width, columns), width->stride)
                          : columns;
}

g8_run_fn g8_run_conv_columns;

#endif
