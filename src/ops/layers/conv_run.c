#include "ops/layers/conv_run.h"

#include <string.h>

#include "base/prefetch.h"
#include "base/sizes.h"

#define SEVERAL_LINES SIZE_MAX

/* Where a block's windows lie. */
typedef struct windows {
    const float *first; /* NULL if the whole input serves as the band */
    size_t line_step, column_step;
    g8_taps taps;
    /* So many windows at each end of a line lie apart, in `edges`. `first` is the one after. */
    size_t edge_counts[2];
    const float *edges[2];
    const uint8_t *bytes; /* the band from `first` on, quantized; or NULL */
} windows;

static void copy_band(const g8_conv_params *p, const g8_convolution *conv, g8_conv_block block,
                      windows *all) {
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
    const size_t floats = g8_band_rows(height, block.lines, shares_rows) * copy.row_stride;
    if (sanitizes && !copy.sanitizes)
        conv->call->kernels->sanitize(band, NULL, floats, band);
    const uint8_t *bytes = g8_quantize_band(conv, band, floats, p->bytes);
    *all = (windows){.first = band,
                     .bytes = bytes,
                     .line_step = (shares_rows ? height->stride : 1) * copy.row_stride,
                     .column_step = (shares_columns ? width->stride : 1) * channels,
                     .taps = {height->kernel, width->kernel,
                              (shares_rows ? height->dilation : block.lines) * copy.row_stride,
                              (shares_columns ? width->dilation : block.columns) * channels,
                              channels}};
}

static windows use_input(const g8_convolution *conv) {
    const g8_conv_geometry *g = conv->geometry;
    const size_t position = (size_t)g->in_channels * conv->product->groups;
    const size_t row = position * g->width.input;
    return (windows){.line_step = g->height.stride * row,
                     .column_step = g->width.stride * position,
                     .taps = {g->height.kernel, g->width.kernel, g->height.dilation * row,
                              g->width.dilation * position, g->in_channels}};
}

/* Reads a block of a padded convolution in place, but for the windows at the ends of its lines.
 * Those are copied, as far apart from row to row as the input is. False if that cannot be done. */
static bool use_input_but_edges(const g8_conv_params *p, const g8_convolution *conv,
                                g8_conv_block block, windows *all) {
    const g8_conv_axis *height = &p->geometry.height, *width = &p->geometry.width;
    const int64_t top = (int64_t)(block.line % height->output) * height->stride - height->pad;
    const int64_t left = (int64_t)block.column * width->stride - width->pad;
    const int64_t room = width->input - (int64_t)g8_conv_span(width, 1) - left;
    if ((block.lines > 1 && !p->blocks.shares_rows) || room < 0 || top < 0 ||
        top + (int64_t)g8_conv_span(height, block.lines) > height->input)
        return false;
    const size_t start = left < 0 ? g8_divide_up((size_t)-left, width->stride) : 0;
    const size_t end = g8_min((size_t)room / width->stride + 1, block.columns);
    if (start >= end)
        return false;
    const size_t counts[2] = {start, block.columns - end};
    const size_t spans[2] = {counts[0] ? (size_t)g8_conv_span(width, counts[0]) : 0,
                             counts[1] ? (size_t)g8_conv_span(width, counts[1]) : 0};
    const bool band_fits = p->blocks.shares_rows && p->blocks.shares_columns &&
                           width->input <= g8_conv_span(width, block.columns) &&
                           2 * (spans[0] + spans[1]) <= width->input && conv->product->groups == 1;
    if (spans[0] + spans[1] && !band_fits)
        return false;

    *all = use_input(conv);
    g8_strides strides;
    all->first = g8_conv_input(conv, block.line / height->output, &strides);
    all->first += ((size_t)top * width->input + (size_t)(left + (int64_t)(start * width->stride))) *
                  strides.row;
    g8_band_copy copy = {g8_scratch_at(conv->call, p->band), strides, width->input * strides.row,
                         true, false};
    for (size_t side = 0; side < 2; side++) {
        const int64_t first = left + (int64_t)(side * end * width->stride);
        all->edge_counts[side] = counts[side];
        all->edges[side] = copy.to;
        if (counts[side])
            g8_read_band(conv, block, (g8_strip){first, 1, spans[side]}, &copy);
        copy.to += spans[side] * strides.row;
    }
    return true;
}

/* The next block's edges are the first of its rows to be read. */
static void prefetch_edges(const windows *all, g8_conv_block block, size_t line) {
    const size_t window = g8_min(all->taps.width * all->taps.column_step, 128);
    const size_t row =
        (block.lines + line) * all->line_step + (all->taps.height - 1) * all->taps.row_step;
    const size_t last = (block.columns - all->edge_counts[0] - 1) * all->column_step;
    g8_prefetch(all->first, row, window);
    g8_prefetch(all->first, row + last, window);
}

static void find_windows(const g8_conv_params *p, const g8_convolution *conv, g8_conv_block block,
                         windows *all) {
    if (p->in_place)
        *all = use_input(conv);
    else if (!p->copies_only_edges || !use_input_but_edges(p, conv, block, all))
        copy_band(p, conv, block, all);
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

static const float **point_at(const float **rows, const float *window, size_t step, size_t count) {
    for (size_t i = 0; i < count; i++)
        rows[i] = window + i * step;
    return rows + count;
}

static void point_at_line(const g8_convolution *conv, const windows *all, g8_conv_block block,
                          size_t line, const float **rows) {
    const size_t *counts = all->edge_counts, step = all->column_step;
    if (counts[0])
        rows = point_at(rows, all->edges[0] + line * all->line_step, step, counts[0]);
    rows = point_at(rows, line_start(conv, all, block, line), step,
                    block.columns - counts[0] - counts[1]);
    if (counts[1])
        point_at(rows, all->edges[1] + line * all->line_step, step, counts[1]);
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
    size_t skipped = 0;
    if (line != SEVERAL_LINES) {
        int64_t top = (int64_t)(line % height->output) * height->stride - height->pad;
        for (; top < 0 && taps.height > 1; top += height->dilation, taps.height--)
            skipped++;
        while (taps.height > 1 &&
               top + (int64_t)(taps.height - 1) * height->dilation >= height->input)
            taps.height--;
        for (size_t i = 0; skipped && i < job->count; i++)
            rows[i] += skipped * taps.row_step;
    }
    const g8_kernels *kernels = conv->call->kernels;
    const size_t first = skipped * taps.width;
    if (conv->product->weight_only_bits) {
        kernels->multiply_weight_only(&(g8_weight_only){matrix, conv->product->weight_only_bits,
                                                        &taps, first, rows, job->count, job->out,
                                                        job->out_stride});
        return;
    }
    matrix.weights = (const float *)matrix.weights + first * kernels->panel;
    kernels->multiply_depthwise(&matrix, &taps, rows, job->count, job->out, job->out_stride);
}

static void multiply_windows(const g8_conv_params *p, const g8_convolution *conv,
                             const windows *all, const float **rows, g8_product_job *job) {
    const g8_taps joined = g8_join_taps(all->taps);
    const bool contiguous = joined.height * joined.width == 1;
    const g8_windows in_pieces = {&all->taps, rows, all->bytes, all->first};
    const bool is_one_row = contiguous && job->count == 1 && !all->bytes;
    if (!is_one_row && g8_product_takes_windows(conv->product, conv->call))
        job->windows = &in_pieces;
    for (size_t i = 0; !contiguous && !job->windows && i < job->count; i++) {
        float *row = (float *)g8_scratch_at(conv->call, p->gathered) + i * conv->product->inputs;
        gather_window(&joined, rows[i], row);
        rows[i] = row;
    }
    g8_product_run(conv->product, &p->scratch, conv->call, job);
    job->windows = NULL;
}

/* Makes `count` outputs from position `first` on, whose windows the scratch points at. `line` is
 * their line if padding may be skipped. */
static void make_outputs(const g8_conv_params *p, const g8_convolution *conv, const windows *all,
                         size_t line, size_t first, size_t count) {
    const float **rows = g8_scratch_at(conv->call, p->pointers);
    g8_strides strides = {p->geometry.out_channels, 1};
    float *out = g8_scratch_at(conv->call, p->results);
    if (p->geometry.channels_last_out) {
        out = g8_conv_output(conv, 0, &strides);
        out += first * strides.row;
    }
    g8_product_job job = {
        .rows = rows, .count = count, .out = out, .out_stride = strides.row, .group = conv->group};
    if (p->geometry.depthwise)
        multiply_depthwise(conv, line, all->taps, rows, &job);
    else
        multiply_windows(p, conv, all, rows, &job);
    g8_conv_epilogue(conv, out, strides, count);
    if (!p->geometry.channels_last_out)
        g8_conv_write(conv, out, strides, first, count);
}

static void convolve_block(const void *params, const g8_convolution *conv,
                           const g8_conv_block *given) {
    const g8_conv_block block = {given->line, given->lines, given->column, given->columns};
    const g8_conv_params *p = params;
    windows all;
    find_windows(p, conv, block, &all);
    const float **rows = g8_scratch_at(conv->call, p->pointers);
    const bool joins_lines = block.lines > 1 && g8_lines_adjoin(conv, block) && !p->skips_padding;
    const size_t at_once = joins_lines ? p->most_rows / block.columns : 1;
    for (size_t first = 0; first < block.lines; first += at_once) {
        size_t count = 0;
        for (size_t line = first; line < g8_min(first + at_once, block.lines); line++) {
            point_at_line(conv, &all, block, line, rows + count);
            count += block.columns;
            if (all.edges[0])
                prefetch_edges(&all, block, line);
        }
        make_outputs(p, conv, &all, p->skips_padding ? block.line + first : SEVERAL_LINES,
                     g8_conv_position(conv, block, first), count);
    }
}

bool g8_run_conv(const void *params, const g8_call *call) {
    const g8_conv_params *p = params;
    g8_for_each_block(p, &p->geometry, &p->blocks, call, convolve_block);
    return true;
}
