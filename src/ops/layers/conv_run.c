#include "ops/layers/conv_run.h"

#include <string.h>

#include "base/sizes.h"

typedef struct convolution {
    const g8_conv_params *params;
    const g8_product *product;
    const g8_call *call;
    size_t group;
} convolution;

/* `count` positions from `column` on, in each of `lines` lines from `line` on. */
typedef struct block {
    size_t line, lines, column, count;
} block;

/* The position that padding shows at `at`; -1 for a zero. */
static int64_t source_of(int64_t at, int64_t size, uint32_t mode) {
    if (at >= 0 && at < size)
        return at;
    if (mode == G8_PAD_REFLECT)
        return at < 0 ? -at : 2 * (size - 1) - at;
    if (mode == G8_PAD_EDGE)
        return at < 0 ? 0 : size - 1;
    if (mode == G8_PAD_WRAP)
        return at < 0 ? at + size : at - size;
    return -1;
}

/* Copies `count` positions of one item's plane, from `first` on, with the channels last. */
static void read_positions(const convolution *conv, size_t item, size_t first, size_t count,
                           float *to) {
    const g8_conv_params *p = conv->params;
    const size_t channels = p->in_channels, all = channels * conv->product->groups;
    const size_t plane = (size_t)p->height.input * p->width.input;
    const float *x = (const float *)conv->call->inputs[0] + item * all * plane;
    if (!p->channels_last_in)
        conv->call->kernels->transpose(x + conv->group * channels * plane + first, plane, channels,
                                       count, to, channels);
    else if (all == channels)
        memcpy(to, x + first * all, count * channels * sizeof *to);
    else
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * channels, x + (first + i) * all + conv->group * channels,
                   channels * sizeof *to);
}

/* The same for `span` columns of one row, either of which may lie in the padding. */
static void read_strip(const convolution *conv, size_t item, int64_t row, int64_t column,
                       size_t span, float *to) {
    const g8_conv_params *p = conv->params;
    const int64_t width = p->width.input, end = column + (int64_t)span;
    row = source_of(row, p->height.input, p->pad_mode);
    while (column < end) {
        const int64_t source = row < 0 ? -1 : source_of(column, width, p->pad_mode);
        int64_t stop = column + 1;
        if (row >= 0 && source == column && column >= 0)
            stop = end < width ? end : width;
        else if (source < 0)
            stop = row >= 0 && column < 0 && end > 0 ? 0 : end;
        const size_t count = (size_t)(stop - column);
        if (source < 0)
            memset(to, 0, count * p->in_channels * sizeof *to);
        else
            read_positions(conv, item, (size_t)(row * width + source), count, to);
        to += count * p->in_channels;
        column = stop;
    }
}

static void gather_window(const g8_taps *taps, size_t channels, const float *window, float *to) {
    const bool joined = taps->column_step == channels;
    const size_t stretch = joined ? taps->width * channels : channels;
    for (size_t y = 0; y < taps->height; y++)
        for (size_t x = 0; x < (joined ? 1 : taps->width); x++, to += stretch)
            memcpy(to, window + y * taps->row_step + x * taps->column_step, stretch * sizeof *to);
}

/* Fills the strips, and points `rows` at each window's start in them. */
static g8_taps read_block(const convolution *conv, block part, const float **rows) {
    const g8_conv_params *p = conv->params;
    const g8_conv_axis *height = &p->height, *width = &p->width;
    const size_t span =
        (part.count - 1) * width->stride + (size_t)(width->kernel - 1) * width->dilation + 1;
    const g8_taps taps = {height->kernel, width->kernel, span * p->in_channels,
                          (size_t)width->dilation * p->in_channels};
    float *const strips = g8_scratch_at(conv->call, p->strips);
    float *strip = strips;
    for (size_t line = part.line; line < part.line + part.lines; line++) {
        for (size_t i = 0; i < part.count; i++)
            *rows++ = strip + i * width->stride * p->in_channels;
        int64_t row = (int64_t)(line % height->output) * height->stride - height->pad;
        for (size_t y = 0; y < height->kernel; y++, row += height->dilation, strip += taps.row_step)
            read_strip(conv, line / height->output, row,
                       (int64_t)part.column * width->stride - width->pad, span, strip);
    }
    if (p->depthwise && conv->product->sanitizes)
        conv->call->kernels->sanitize(strips, NULL, (size_t)(strip - strips), strips);
    return taps;
}

static void run_epilogue(const convolution *conv, float *rows, size_t stride, size_t count) {
    const g8_conv_params *p = conv->params;
    const void *const *inputs = conv->call->inputs;
    const size_t first = conv->group * p->out_channels;
    g8_epilogue epilogue = {.relu = p->relu};
    if (conv->product->kept_bias_at)
        epilogue.bias =
            (const float *)((const char *)conv->product + conv->product->kept_bias_at) + first;
    if (p->multiplier_at) {
        epilogue.multiplier = (const float *)inputs[p->multiplier_at] + first;
        epilogue.shift = (const float *)inputs[p->multiplier_at + 1] + first;
    }
    if (p->slope_at)
        epilogue.slope = (const float *)inputs[p->slope_at] + first;
    if (epilogue.bias || p->multiplier_at || p->slope_at || p->relu)
        conv->call->kernels->apply_epilogue(&epilogue, rows, stride, count, p->out_channels);
}

/* Moves dense rows of results to a channels-first output. `first` counts positions over the batch.
 */
static void write_transposed(const convolution *conv, const float *results, size_t first,
                             size_t count) {
    const g8_conv_params *p = conv->params;
    const size_t plane = (size_t)p->height.output * p->width.output, channels = p->out_channels;
    float *y = conv->call->outputs[0];
    while (count) {
        const size_t item = first / plane, at = first % plane, some = g8_min(count, plane - at);
        float *to = y + (item * conv->product->groups + conv->group) * channels * plane + at;
        conv->call->kernels->transpose(results, channels, some, channels, to, plane);
        results += some * channels;
        first += some;
        count -= some;
    }
}

/* Where results with the channels last are built: in the output itself, if it has that layout. */
static float *results_at(const convolution *conv, size_t first, uint32_t scratch, size_t *stride) {
    const g8_conv_params *p = conv->params;
    *stride = p->out_channels;
    if (!p->channels_last_out)
        return g8_scratch_at(conv->call, scratch);
    *stride *= conv->product->groups;
    return (float *)conv->call->outputs[0] + first * *stride + conv->group * p->out_channels;
}

static void convolve_block(const convolution *conv, block part) {
    const g8_conv_params *p = conv->params;
    const g8_call *call = conv->call;
    const float **rows = g8_scratch_at(call, p->pointers);
    const g8_taps taps = read_block(conv, part, rows);
    const size_t first = part.line * p->width.output + part.column;
    g8_product_job job = {.rows = rows, .count = part.lines * part.count, .group = conv->group};
    job.out = results_at(conv, first, p->results, &job.out_stride);
    if (p->depthwise) {
        const g8_matrix matrix = g8_product_matrix(conv->product, call, 0);
        call->kernels->multiply_depthwise(&matrix, &taps, rows, job.count, job.out, job.out_stride);
    } else {
        for (size_t i = 0; p->windows && i < job.count; i++) {
            float *window = (float *)g8_scratch_at(call, p->windows) + i * conv->product->inputs;
            gather_window(&taps, p->in_channels, rows[i], window);
            rows[i] = window;
        }
        g8_product_run(conv->product, &p->scratch, call, &job);
    }
    run_epilogue(conv, job.out, job.out_stride, job.count);
    if (!p->channels_last_out)
        write_transposed(conv, job.out, first, job.count);
}

bool g8_run_conv(const void *params, const g8_call *call) {
    const g8_conv_params *p = params;
    const size_t lines = (size_t)p->batch * p->height.output;
    const size_t pieces = g8_divide_up(p->width.output, p->block_width);
    const size_t start = call->task * p->task_blocks;
    const size_t end = g8_min(start + p->task_blocks, g8_divide_up(lines, p->block_lines) * pieces);
    for (size_t index = start; index < end; index++) {
        block part = {.line = index / pieces * p->block_lines,
                      .column = index % pieces * p->block_width};
        part.lines = g8_min(lines - part.line, p->block_lines);
        part.count = g8_min(p->width.output - part.column, p->block_width);
        for (convolution conv = {p, call->weights, call, 0}; conv.group < conv.product->groups;
             conv.group++)
            convolve_block(&conv, part);
    }
    return true;
}

/* Adds what neighbouring positions of one input row give, by tap and then by channel, to
 * the outputs that they reach. The last tap goes first, so that an output takes its inputs in
 * order. */
static void scatter_taps(const convolution *conv, const float *given, block part,
                         float *accumulator, size_t stride) {
    const g8_conv_params *p = conv->params;
    const g8_conv_axis *height = &p->height, *width = &p->width;
    const size_t given_stride = conv->product->outputs;
    const int64_t start = (int64_t)part.column * width->stride - width->pad;
    int64_t row = (int64_t)part.line * height->stride - height->pad;
    for (size_t y = 0; y < height->kernel; y++, row += height->dilation)
        for (size_t x = width->kernel; row >= 0 && row < height->output && x-- > 0;) {
            int64_t column = start + (int64_t)x * width->dilation;
            size_t first = 0, last = part.count;
            while (last && column + (int64_t)(last - 1) * width->stride >= width->output)
                last--;
            for (; first < last && column < 0; first++)
                column += width->stride;
            if (first < last)
                conv->call->kernels->accumulate(
                    given + first * given_stride + (y * width->kernel + x) * p->out_channels,
                    given_stride, last - first, p->out_channels,
                    accumulator + (size_t)(row * width->output + column) * stride,
                    width->stride * stride);
        }
}

static void transpose_item(const convolution *conv, size_t item) {
    const g8_conv_params *p = conv->params;
    const g8_call *call = conv->call;
    const size_t inputs = (size_t)p->height.input * p->width.input;
    const size_t outputs = (size_t)p->height.output * p->width.output;
    size_t stride;
    float *accumulator = results_at(conv, item * outputs, p->accumulator, &stride);
    const bool dense = stride == p->out_channels;
    for (size_t i = 0; i < (dense ? 1 : outputs); i++)
        memset(accumulator + i * stride, 0,
               (dense ? outputs : 1) * p->out_channels * sizeof *accumulator);

    const float **rows = g8_scratch_at(call, p->pointers);
    float *strip = g8_scratch_at(call, p->strips);
    g8_product_job job = {.rows = rows,
                          .out = g8_scratch_at(call, p->results),
                          .out_stride = conv->product->outputs,
                          .group = conv->group};
    size_t line = 0, column = 0; /* of the next input position */
    for (size_t first = 0; first < inputs; first += job.count) {
        job.count = g8_min(inputs - first, p->block_width);
        read_positions(conv, item, first, job.count, strip);
        for (size_t i = 0; i < job.count; i++)
            rows[i] = strip + i * p->in_channels;
        g8_product_run(conv->product, &p->scratch, call, &job);
        for (size_t i = 0, count; i < job.count; i += count) {
            count = g8_min(job.count - i, p->width.input - column);
            scatter_taps(conv, job.out + i * job.out_stride, (block){line, 1, column, count},
                         accumulator, stride);
            line += column + count == p->width.input;
            column = column + count == p->width.input ? 0 : column + count;
        }
    }
    run_epilogue(conv, accumulator, stride, outputs);
    if (!p->channels_last_out)
        write_transposed(conv, accumulator, item * outputs, outputs);
}

bool g8_run_conv_transpose(const void *params, const g8_call *call) {
    const g8_conv_params *p = params;
    const size_t start = call->task * p->task_blocks;
    for (size_t item = start; item < g8_min(start + p->task_blocks, p->batch); item++)
        for (convolution conv = {p, call->weights, call, 0}; conv.group < conv.product->groups;
             conv.group++)
            transpose_item(&conv, item);
    return true;
}
