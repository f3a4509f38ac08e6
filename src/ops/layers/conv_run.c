#include "ops/layers/conv_run.h"

#include <string.h>

#include "base/sizes.h"

#define SEVERAL_LINES SIZE_MAX

/* Where a block's windows lie. */
typedef struct windows {
    const float *first; /* NULL if they lie in the input */
    size_t line_step, column_step;
    g8_taps taps;
} windows;

static windows copy_band(const g8_conv_params *p, const g8_convolution *conv, g8_conv_block block) {
    const g8_conv_geometry *g = &p->geometry;
    const g8_conv_axis *height = &g->height, *width = &g->width;
    const bool shares_rows = p->blocks.shares_rows, shares_columns = p->blocks.shares_columns;
    const size_t channels = g->in_channels;
    const size_t positions =
        shares_columns ? (size_t)g8_conv_span(width, block.columns) : block.columns * width->kernel;
    const bool sanitizes = g->depthwise && conv->product->sanitizes;
    float *band = g8_scratch_at(conv->call, p->band);
    g8_band_copy copy = {
        band, {channels, 1}, positions * channels, shares_rows, sanitizes && g->channels_last_in};
    const int64_t left = (int64_t)block.column * width->stride - width->pad;
    if (shares_columns)
        g8_read_band(conv, block, (g8_strip){left, 1, positions}, &copy);
    else
        for (size_t tap = 0; tap < width->kernel; tap++, copy.to += block.columns * channels)
            g8_read_band(
                conv, block,
                (g8_strip){left + (int64_t)tap * width->dilation, width->stride, block.columns},
                &copy);
    if (sanitizes && !copy.sanitizes)
        conv->call->kernels->sanitize(
            band, NULL, g8_band_rows(height, block.lines, shares_rows) * copy.row_stride, band);
    return (windows){band,
                     (shares_rows ? height->stride : 1) * copy.row_stride,
                     (shares_columns ? width->stride : 1) * channels,
                     {height->kernel, width->kernel,
                      (shares_rows ? height->dilation : block.lines) * copy.row_stride,
                      (shares_columns ? width->dilation : block.columns) * channels, channels}};
}

static windows use_input(const g8_convolution *conv) {
    const g8_conv_geometry *g = conv->geometry;
    const size_t position = (size_t)g->in_channels * conv->product->groups;
    const size_t row = position * g->width.input;
    return (windows){NULL,
                     g->height.stride * row,
                     g->width.stride * position,
                     {g->height.kernel, g->width.kernel, g->height.dilation * row,
                      g->width.dilation * position, g->in_channels}};
}

/* The first window of one of the block's lines. */
static const float *line_start(const g8_convolution *conv, const windows *all, g8_conv_block block,
                               size_t line) {
    if (all->first)
        return all->first + line * all->line_step;
    const size_t height = conv->geometry->height.output;
    g8_strides strides;
    return g8_conv_input(conv, (block.line + line) / height, &strides) +
           (block.line + line) % height * all->line_step + block.column * all->column_step;
}

static void gather_window(const g8_taps *taps, const float *window, float *to) {
    for (size_t y = 0; y < taps->height; y++)
        for (size_t x = 0; x < taps->width; x++, to += taps->length)
            memcpy(to, window + y * taps->row_step + x * taps->column_step,
                   taps->length * sizeof *to);
}

/* The first and the last kernel rows of one line may meet only zeros. A quantized layer's weights
 * are finite, so such terms change no sum, and this leaves them out. */
static void multiply_depthwise(const g8_convolution *conv, size_t line, g8_taps taps,
                               const float **rows, const g8_product_job *job) {
    const g8_conv_axis *height = &conv->geometry->height;
    g8_matrix matrix = g8_product_matrix(conv->product, conv->call, 0);
    if (line != SEVERAL_LINES) {
        int64_t top = (int64_t)(line % height->output) * height->stride - height->pad;
        size_t skipped = 0;
        for (; top < 0 && taps.height > 1; top += height->dilation, taps.height--)
            skipped++;
        while (taps.height > 1 &&
               top + (int64_t)(taps.height - 1) * height->dilation >= height->input)
            taps.height--;
        matrix.weights =
            (const float *)matrix.weights + skipped * taps.width * conv->call->kernels->panel;
        for (size_t i = 0; skipped && i < job->count; i++)
            rows[i] += skipped * taps.row_step;
    }
    conv->call->kernels->multiply_depthwise(&matrix, &taps, rows, job->count, job->out,
                                            job->out_stride);
}

static void multiply_windows(const g8_conv_params *p, const g8_convolution *conv, g8_taps taps,
                             const float **rows, g8_product_job job) {
    const g8_taps joined = g8_join_taps(taps);
    const bool contiguous = joined.height * joined.width == 1;
    if (g8_product_takes_windows(conv->product, conv->call))
        job.taps = &taps;
    for (size_t i = 0; !contiguous && !job.taps && i < job.count; i++) {
        float *row = (float *)g8_scratch_at(conv->call, p->gathered) + i * conv->product->inputs;
        gather_window(&joined, rows[i], row);
        rows[i] = row;
    }
    g8_product_run(conv->product, &p->scratch, conv->call, &job);
}

/* Makes `count` outputs from position `first` on, whose windows the scratch points at. `line` is
 * their line if padding may be skipped. */
static void make_outputs(const g8_conv_params *p, const g8_convolution *conv, const g8_taps *taps,
                         size_t line, size_t first, size_t count) {
    const float **rows = g8_scratch_at(conv->call, p->pointers);
    g8_strides strides = {p->geometry.out_channels, 1};
    float *out = g8_scratch_at(conv->call, p->results);
    if (p->geometry.channels_last_out) {
        out = g8_conv_output(conv, 0, &strides);
        out += first * strides.row;
    }
    const g8_product_job job = {
        .rows = rows, .count = count, .out = out, .out_stride = strides.row, .group = conv->group};
    if (p->geometry.depthwise)
        multiply_depthwise(conv, line, *taps, rows, &job);
    else
        multiply_windows(p, conv, *taps, rows, job);
    g8_conv_epilogue(conv, out, strides, count);
    if (!p->geometry.channels_last_out)
        g8_conv_write(conv, out, strides, first, count);
}

static void convolve_block(const void *params, const g8_convolution *conv, g8_conv_block block) {
    const g8_conv_params *p = params;
    const windows all = p->in_place ? use_input(conv) : copy_band(p, conv, block);
    const float **rows = g8_scratch_at(conv->call, p->pointers);
    const size_t at_once =
        g8_lines_adjoin(conv, block) && !p->skips_padding ? p->most_rows / block.columns : 1;
    for (size_t first = 0; first < block.lines; first += at_once) {
        size_t count = 0;
        for (size_t line = first; line < g8_min(first + at_once, block.lines); line++) {
            const float *window = line_start(conv, &all, block, line);
            for (size_t i = 0; i < block.columns; i++)
                rows[count++] = window + i * all.column_step;
        }
        make_outputs(p, conv, &all.taps, p->skips_padding ? block.line + first : SEVERAL_LINES,
                     g8_conv_position(conv, block, first), count);
    }
}

bool g8_run_conv(const void *params, const g8_call *call) {
    const g8_conv_params *p = params;
    g8_for_each_block(p, &p->geometry, &p->blocks, call, convolve_block);
    return true;
}
