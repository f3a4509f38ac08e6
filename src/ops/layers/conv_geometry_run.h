/* What the run halves of the convolutions share: the geometry, reading the padded input, and
 * finishing and placing results. A one-dimensional convolution has a height of 1.
 *
 * Outputs are made in blocks. A line is one row of outputs of one item of the batch, and a block is
 * the same columns of some neighbouring lines. The input under a block is its band, which is copied
 * to scratch once, with its padding and in the layout that the product wants. */
#ifndef G8_OPS_LAYERS_CONV_GEOMETRY_RUN_H
#define G8_OPS_LAYERS_CONV_GEOMETRY_RUN_H

#include "ops/layers/product_run.h"
#include "ops/movement/matrix_run.h"

enum { G8_PAD_ZEROS, G8_PAD_REFLECT, G8_PAD_EDGE, G8_PAD_WRAP };

typedef struct g8_conv_axis {
    uint32_t input, output, kernel, stride, dilation;
    int32_t pad; /* in front */
} g8_conv_axis;

typedef struct g8_conv_geometry {
    g8_conv_axis height, width;
    uint32_t batch;
    uint32_t in_channels, out_channels; /* of each group of the product */
    uint32_t depthwise;                 /* then the product has one group, of all channels */
    uint32_t pad_mode;
    uint32_t channels_last_in, channels_last_out;
    uint32_t multiplier_at, slope_at; /* the inputs of the epilogue; 0 where absent */
    uint32_t relu;
    /* A pool that follows, whose windows lie side by side; 0 by 0 for none. The axes' outputs are
     * then whole windows, and so is each block. It goes to a tile of scratch, and is pooled from
     * there. */
    uint32_t pool_height, pool_width, pool_averages;
} g8_conv_geometry;

/* Along each axis, a band either holds the span of the input under the block, which neighbouring
 * windows share, or else for each tap in turn what that tap reads, which suits wide dilations. */
typedef struct g8_conv_blocks {
    uint32_t lines, columns;              /* of a whole block */
    uint32_t shares_rows, shares_columns; /* with shared rows, a block lies within one item */
    uint32_t count, per_task;
    uint32_t tile; /* in scratch, for a pool */
    uint32_t
        pools_lines; /* the top line of each of the pool's windows arrives with the rest in it */
} g8_conv_blocks;

typedef struct g8_conv_block {
    size_t line, lines;
    size_t column, columns;
} g8_conv_block;

/* One group's part of a call. The packed weights start with their g8_product. */
typedef struct g8_convolution {
    const g8_conv_geometry *geometry;
    const g8_product *product;
    const g8_call *call;
    size_t group;
    float *tile; /* that takes the block in place of the output; or NULL */
} g8_convolution;

/* The input positions under `count` neighbouring outputs. */
static inline uint64_t g8_conv_span(const g8_conv_axis *axis, size_t count) {
    return (uint64_t)(count - 1) * axis->stride + (uint64_t)(axis->kernel - 1) * axis->dilation + 1;
}

/* No block reaches across a multiple of this many lines. */
static inline size_t g8_lines_in_a_run(const g8_conv_geometry *geometry,
                                       const g8_conv_blocks *blocks) {
    return (blocks->shares_rows ? 1 : (size_t)geometry->batch) * geometry->height.output;
}

/* Takes the `count` floats of a pool's tap number `tap` into those of the taps before it. */
void g8_pool_line(const g8_convolution *conv, float *pooled, const float *line, size_t count,
                  size_t tap);

/* Where the pool's result goes for the window at this line and column of the block. */
float *g8_pooled_output(const g8_convolution *conv, g8_conv_block block, size_t line,
                        size_t column);

typedef void g8_conv_block_fn(const void *params, const g8_convolution *conv,
                              const g8_conv_block *block);

/* Calls `convolve` for each group of each of the task's blocks. */
void g8_for_each_block(const void *params, const g8_conv_geometry *geometry,
                       const g8_conv_blocks *blocks, const g8_call *call,
                       g8_conv_block_fn *convolve);

/* The group's part of one item, as a matrix of positions by channels. */
const float *g8_conv_input(const g8_convolution *conv, size_t item, g8_strides *strides);
float *g8_conv_output(const g8_convolution *conv, size_t item, g8_strides *strides);

/* The position at which one of a block's lines starts: in the tile, or over the output's batch. */
static inline size_t g8_conv_position(const g8_convolution *conv, g8_conv_block block,
                                      size_t line) {
    return conv->tile ? line * block.columns
                      : (block.line + line) * conv->geometry->width.output + block.column;
}

/* Whether each of a block's lines starts where the one before it ends. */
static inline bool g8_lines_adjoin(const g8_convolution *conv, g8_conv_block block) {
    return conv->tile || block.columns == conv->geometry->width.output;
}

/* Positions of the padded input along the width. */
typedef struct g8_strip {
    int64_t first;
    size_t step, count;
} g8_strip;

/* Copies a strip of each of the band's rows. Each becomes a matrix of positions by channels, and
 * they lie `row_stride` floats apart. With `sanitizes`, channels must be last in both. */
typedef struct g8_band_copy {
    float *to;
    g8_strides strides;
    size_t row_stride;
    bool shares_rows, sanitizes;
} g8_band_copy;

void g8_read_band(const g8_convolution *conv, g8_conv_block block, g8_strip strip,
                  const g8_band_copy *copy);

/* How many rows a block's band has. Unshared, those of a tap follow one another, line by line. */
static inline size_t g8_band_rows(const g8_conv_axis *height, size_t lines, bool shares_rows) {
    return shares_rows ? (size_t)g8_conv_span(height, lines) : lines * height->kernel;
}

/* A static scale is the same for all windows, so their band is quantized once, into the scratch at
 * `offset`. NULL if that is 0, or if a float is not finite: each window then answers for itself. */
static inline const uint8_t *g8_quantize_band(const g8_convolution *conv, const float *band,
                                              size_t floats, uint32_t offset) {
    uint8_t *bytes = g8_scratch_at(conv->call, offset);
    return offset &&
                   conv->call->kernels->quantize_band(band, floats, conv->product->quantizer, bytes)
               ? bytes
               : NULL;
}

/* Applies the epilogue in place, to `count` positions. One of the strides is 1. */
void g8_conv_epilogue(const g8_convolution *conv, float *results, g8_strides strides, size_t count);

/* Copies `count` positions to the output, from position `first` on. */
void g8_conv_write(const g8_convolution *conv, const float *results, g8_strides strides,
                   size_t first, size_t count);

#endif
