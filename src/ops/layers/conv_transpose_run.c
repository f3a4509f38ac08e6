#include "ops/layers/conv_transpose_run.h"

#include "base/sizes.h"

/* Adds what neighbouring positions of one input row give, by tap and then by channel, to the
 * outputs that they reach. The last tap goes first, so that an output takes its inputs in order. */
static void scatter_taps(const g8_convolution *conv, const float *given, g8_conv_block part,
                         float *accumulator, size_t stride) {
    const g8_conv_geometry *g = conv->geometry;
    const g8_conv_axis *height = &g->height, *width = &g->width;
    const size_t given_stride = conv->product->outputs;
    const int64_t start = (int64_t)part.column * width->stride - width->pad;
    int64_t row = (int64_t)part.line * height->stride - height->pad;
    for (size_t y = 0; y < height->kernel; y++, row += height->dilation)
        for (size_t x = width->kernel; row >= 0 && row < height->output && x-- > 0;) {
            int64_t column = start + (int64_t)x * width->dilation;
            size_t first = 0, last = part.columns;
            while (last && column + (int64_t)(last - 1) * width->stride >= width->output)
                last--;
            for (; first < last && column < 0; first++)
                column += width->stride;
            if (first < last)
                conv->call->kernels->accumulate(
                    given + first * given_stride + (y * width->kernel + x) * g->out_channels,
                    given_stride, last - first, g->out_channels,
                    accumulator + (size_t)(row * width->output + column) * stride,
                    width->stride * stride);
        }
}

/* Points the scratch's pointers at `count` input positions, from `first` on. */
static const float **find_rows(const g8_conv_transpose_params *p, const g8_convolution *conv,
                               size_t item, size_t first, size_t count) {
    const float **rows = g8_scratch_at(conv->call, p->pointers);
    g8_strides strides;
    const float *x = g8_conv_input(conv, item, &strides);
    x += first * strides.row;
    if (!p->geometry.channels_last_in) {
        const g8_strides dense = {p->geometry.in_channels, 1};
        float *copy = g8_scratch_at(conv->call, p->rows);
        g8_copy_matrix(conv->call->kernels, x, strides, count, p->geometry.in_channels, copy,
                       dense);
        x = copy;
        strides = dense;
    }
    for (size_t i = 0; i < count; i++)
        rows[i] = x + i * strides.row;
    return rows;
}

static void convolve_item(const g8_conv_transpose_params *p, const g8_convolution *conv,
                          size_t item) {
    const g8_conv_geometry *g = &p->geometry;
    const size_t inputs = (size_t)g->height.input * g->width.input;
    const size_t outputs = (size_t)g->height.output * g->width.output;
    g8_strides strides = {g->out_channels, 1};
    float *accumulator = g->channels_last_out ? g8_conv_output(conv, item, &strides)
                                              : g8_scratch_at(conv->call, p->accumulator);
    g8_clear_matrix(outputs, g->out_channels, accumulator, strides);
    g8_product_job job = {.out = g8_scratch_at(conv->call, p->results),
                          .out_stride = conv->product->outputs,
                          .group = conv->group};
    for (size_t first = 0; first < inputs; first += job.count) {
        job.count = g8_min(inputs - first, p->most_rows);
        job.rows = find_rows(p, conv, item, first, job.count);
        g8_product_run(conv->product, &p->scratch, conv->call, &job);
        g8_conv_block part = {first / g->width.input, 1, first % g->width.input, 0};
        for (size_t i = 0; i < job.count; i += part.columns, part.line++, part.column = 0) {
            part.columns = g8_min(job.count - i, g->width.input - part.column);
            scatter_taps(conv, job.out + i * job.out_stride, part, accumulator, strides.row);
        }
    }
    g8_conv_epilogue(conv, accumulator, strides, outputs);
    if (!g->channels_last_out)
        g8_conv_write(conv, accumulator, strides, item * outputs, outputs);
}

bool g8_run_conv_transpose(const void *params, const g8_call *call) {
    const g8_conv_transpose_params *p = params;
    const size_t start = call->task * p->task_items;
    for (size_t item = start; item < g8_min(start + p->task_items, p->geometry.batch); item++)
        for (g8_convolution conv = {&p->geometry, call->weights, call, 0, NULL};
             conv.group < conv.product->groups; conv.group++)
            convolve_item(p, &conv, item);
    return true;
}
