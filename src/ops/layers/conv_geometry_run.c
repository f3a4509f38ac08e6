#include "ops/layers/conv_geometry_run.h"

#include <string.h>

#include "base/sizes.h"

/* Joins `count` taps, each of `rows` rows of `columns`, as ops/spatial/pool_run.c does. */
static void pool_taps(const g8_convolution *conv, g8_binary_operands pair, size_t count,
                      size_t step) {
    const g8_elementwise_kernels *kernels = &conv->call->kernels->elementwise;
    const bool averages = conv->geometry->pool_averages;
    for (size_t tap = 1; tap < count; tap++) {
        pair.b.data += step;
        g8_apply(kernels, averages ? G8_ADD : G8_MAXIMUM, &pair);
        pair.a = (g8_operand){pair.out, pair.columns, false};
    }
    if (averages)
        g8_apply_number(kernels, G8_DIVIDE, pair.out, pair.rows * pair.columns, (float)count);
}

void g8_pool_line(const g8_convolution *conv, float *pooled, const float *line, size_t count,
                  size_t tap) {
    const g8_elementwise_kernels *kernels = &conv->call->kernels->elementwise;
    const g8_conv_geometry *g = conv->geometry;
    const g8_binary_operands pair = {
        {pooled, count, false}, {line, count, false}, pooled, 1, count};
    g8_apply(kernels, g->pool_averages ? G8_ADD : G8_MAXIMUM, &pair);
    if (g->pool_averages && tap + 1 == g->pool_height)
        g8_apply_number(kernels, G8_DIVIDE, pooled, count, (float)g->pool_height);
}

float *g8_pooled_output(const g8_convolution *conv, g8_conv_block block, size_t line,
                        size_t column) {
    const g8_conv_geometry *g = conv->geometry;
    const size_t position =
        (block.line + line) / g->pool_height * g->width.output + block.column + column;
    return (float *)conv->call->outputs[0] +
           position / g->pool_width * g->out_channels * conv->product->groups;
}

static void pool_tile(const g8_convolution *conv, g8_conv_block block, bool pools_lines) {
    const g8_conv_geometry *g = conv->geometry;
    const size_t channels = (size_t)g->out_channels * conv->product->groups;
    const size_t line_size = block.columns * channels, window = g->pool_width * channels;
    for (size_t line = 0; line < block.lines; line += g->pool_height) {
        float *out = g8_pooled_output(conv, block, line, 0);
        float *top = conv->tile + line * line_size;
        const g8_operand lines = {top, line_size, false}, windows = {top, window, false};
        if (pools_lines && g->pool_width == 1)
            memcpy(out, top, line_size * sizeof *out);
        else if (!pools_lines && g->pool_height > 1)
            pool_taps(
                conv,
                (g8_binary_operands){lines, lines, g->pool_width > 1 ? top : out, 1, line_size},
                g->pool_height, line_size);
        if (g->pool_width > 1)
            pool_taps(conv,
                      (g8_binary_operands){windows, windows, out, block.columns / g->pool_width,
                                           channels},
                      g->pool_width, channels);
    }
}

void g8_for_each_block(const void *params, const g8_conv_geometry *geometry,
                       const g8_conv_blocks *blocks, const g8_call *call,
                       g8_conv_block_fn *convolve) {
    const size_t run = g8_lines_in_a_run(geometry, blocks), width = geometry->width.output;
    const size_t start = call->task * blocks->per_task;
    size_t run_start = 0, line = 0, column = 0;
    if (start) {
        const size_t down = g8_divide_up(run, blocks->lines),
                     across = g8_divide_up(width, blocks->columns);
        run_start = start / across / down * run;
        line = start / across % down * blocks->lines;
        column = start % across * blocks->columns;
    }
    for (size_t index = start; index < g8_min(start + blocks->per_task, blocks->count); index++) {
        const g8_conv_block block = {run_start + line, g8_min(run - line, blocks->lines), column,
                                     g8_min(width - column, blocks->columns)};
        g8_convolution conv = {geometry, call->weights, call, 0,
                               geometry->pool_width ? g8_scratch_at(call, blocks->tile) : NULL};
        for (; conv.group < conv.product->groups; conv.group++)
            convolve(params, &conv, &block);
        if (conv.tile)
            pool_tile(&conv, block, blocks->pools_lines);
        column = column + block.columns < width ? column + block.columns : 0;
        if (!column)
            line = line + block.lines < run ? line + block.lines : 0;
        if (!column && !line)
            run_start += run;
    }
}

static size_t group_offset(const g8_convolution *conv, size_t item, size_t positions,
                           size_t channels, bool channels_last, g8_strides *strides) {
    const size_t all = channels * conv->product->groups;
    *strides = channels_last ? (g8_strides){all, 1} : (g8_strides){1, positions};
    return item * positions * all + conv->group * channels * strides->column;
}

const float *g8_conv_input(const g8_convolution *conv, size_t item, g8_strides *strides) {
    const g8_conv_geometry *g = conv->geometry;
    return (const float *)conv->call->inputs[0] +
           group_offset(conv, item, (size_t)g->height.input * g->width.input, g->in_channels,
                        g->channels_last_in, strides);
}

float *g8_conv_output(const g8_convolution *conv, size_t item, g8_strides *strides) {
    const g8_conv_geometry *g = conv->geometry;
    return (conv->tile ? conv->tile : (float *)conv->call->outputs[0]) +
           group_offset(conv, item, (size_t)g->height.output * g->width.output, g->out_channels,
                        g->channels_last_out, strides);
}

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

/* How many of the strip's positions lie before position `limit`. */
static size_t count_before(g8_strip strip, int64_t limit) {
    if (limit <= strip.first)
        return 0;
    const uint64_t distance = (uint64_t)(limit - strip.first);
    if (distance > (uint64_t)(strip.count - 1) * strip.step)
        return strip.count;
    return strip.step == 1 ? (size_t)distance : g8_divide_up((size_t)distance, strip.step);
}

typedef struct strip_reader {
    const g8_convolution *conv;
    const g8_band_copy *copy;
    g8_strip strip;
    size_t first_inside, end_inside; /* of the strip's positions */
    g8_strides from;
    bool is_plain; /* its floats are one run in the input and in the band, between zeros */
} strip_reader;

/* Copies `count` of the strip's positions, from number `index` on, which shows column `source`. */
static void read_positions(const strip_reader *reader, const float *row, int64_t source,
                           size_t index, size_t count, float *to) {
    const g8_kernels *kernels = reader->conv->call->kernels;
    const size_t channels = reader->conv->geometry->in_channels;
    const g8_strides from = {reader->from.row * reader->strip.step, reader->from.column};
    const float *in = row + (size_t)source * reader->from.row;
    float *out = to + index * reader->copy->strides.row;
    if (!reader->copy->sanitizes)
        g8_copy_matrix(kernels, in, from, count, channels, out, reader->copy->strides);
    else if (from.row == channels)
        kernels->sanitize(in, NULL, count * channels, out);
    else
        for (size_t i = 0; i < count; i++)
            kernels->sanitize(in + i * from.row, NULL, channels, out + i * channels);
}

static void read_padding(const strip_reader *reader, const float *row, size_t first, size_t end,
                         float *to) {
    const g8_conv_geometry *g = reader->conv->geometry;
    const g8_strides strides = reader->copy->strides;
    if (first < end && (!row || g->pad_mode == G8_PAD_ZEROS)) {
        g8_clear_matrix(end - first, g->in_channels, to + first * strides.row, strides);
        return;
    }
    for (size_t i = first; i < end; i++) {
        const int64_t column = reader->strip.first + (int64_t)i * (int64_t)reader->strip.step;
        read_positions(reader, row, source_of(column, g->width.input, g->pad_mode), i, 1, to);
    }
}

static void read_strip(const strip_reader *reader, const float *item, int64_t padded_row,
                       float *to) {
    const g8_conv_geometry *g = reader->conv->geometry;
    const int64_t source = source_of(padded_row, g->height.input, g->pad_mode);
    if (source < 0) {
        read_padding(reader, NULL, 0, reader->strip.count, to);
        return;
    }
    const float *row = item + (size_t)source * g->width.input * reader->from.row;
    const size_t first = reader->first_inside, end = reader->end_inside;
    if (reader->is_plain) {
        const size_t channels = g->in_channels, after = reader->strip.count - end;
        if (first)
            memset(to, 0, first * channels * sizeof *to);
        reader->conv->call->kernels->elementwise.unary[G8_COPY](
            row + (size_t)(reader->strip.first + (int64_t)first) * channels, to + first * channels,
            (end - first) * channels);
        if (after)
            memset(to + end * channels, 0, after * channels * sizeof *to);
        return;
    }
    read_padding(reader, row, 0, first, to);
    if (first < end)
        read_positions(reader, row,
                       reader->strip.first + (int64_t)first * (int64_t)reader->strip.step, first,
                       end - first, to);
    read_padding(reader, row, end, reader->strip.count, to);
}

void g8_read_band(const g8_convolution *conv, g8_conv_block block, g8_strip strip,
                  const g8_band_copy *copy) {
    const g8_conv_axis *height = &conv->geometry->height;
    const g8_conv_geometry *g = conv->geometry;
    strip_reader reader = {
        conv, copy, strip, count_before(strip, 0), count_before(strip, g->width.input), {0}, false};
    const float *input = g8_conv_input(conv, 0, &reader.from);
    const size_t item_floats =
        (size_t)height->input * g->width.input * g->in_channels * conv->product->groups;
    reader.is_plain = g->channels_last_in && conv->product->groups == 1 &&
                      copy->strides.row == g->in_channels && copy->strides.column == 1 &&
                      strip.step == 1 && g->pad_mode == G8_PAD_ZEROS && !copy->sanitizes &&
                      reader.first_inside < reader.end_inside;
    size_t index = 0, down = block.line; /* the item, and the line within it */
    if (down >= height->output) {
        index = block.line / height->output;
        down = block.line % height->output;
    }
    for (size_t line = 0; line < (copy->shares_rows ? 1 : block.lines); line++, down++) {
        if (down == height->output) {
            down = 0;
            index++;
        }
        const float *item = input + index * item_floats;
        const int64_t top = (int64_t)down * height->stride - height->pad;
        if (copy->shares_rows)
            for (size_t row = 0; row < g8_conv_span(height, block.lines); row++)
                read_strip(&reader, item, top + (int64_t)row, copy->to + row * copy->row_stride);
        else
            for (size_t tap = 0; tap < height->kernel; tap++)
                read_strip(&reader, item, top + (int64_t)tap * height->dilation,
                           copy->to + (tap * block.lines + line) * copy->row_stride);
    }
}

void g8_conv_epilogue(const g8_convolution *conv, float *results, g8_strides strides,
                      size_t count) {
    const g8_conv_geometry *g = conv->geometry;
    const void *const *inputs = conv->call->inputs;
    const size_t first = conv->group * g->out_channels;
    g8_epilogue epilogue = {.relu = g->relu, .channels_first = strides.column != 1};
    if (conv->product->kept_bias_at)
        epilogue.bias =
            (const float *)((const char *)conv->product + conv->product->kept_bias_at) + first;
    if (g->multiplier_at) {
        epilogue.multiplier = (const float *)inputs[g->multiplier_at] + first;
        epilogue.shift = (const float *)inputs[g->multiplier_at + 1] + first;
    }
    if (g->slope_at)
        epilogue.slope = (const float *)inputs[g->slope_at] + first;
    if (epilogue.bias || g->multiplier_at || g->slope_at || g->relu)
        conv->call->kernels->apply_epilogue(&epilogue, results,
                                            epilogue.channels_first ? strides.column : strides.row,
                                            count, g->out_channels);
}

void g8_conv_write(const g8_convolution *conv, const float *results, g8_strides strides,
                   size_t first, size_t count) {
    const g8_conv_geometry *g = conv->geometry;
    const size_t plane = (size_t)g->height.output * g->width.output;
    for (size_t item = first / plane, at = first % plane; count; item++, at = 0) {
        const size_t some = g8_min(count, plane - at);
        g8_strides to;
        float *y = g8_conv_output(conv, item, &to);
        g8_copy_matrix(conv->call->kernels, results, strides, some, g->out_channels,
                       y + at * to.row, to);
        results += some * strides.row;
        count -= some;
    }
}
