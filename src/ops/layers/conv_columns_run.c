#include "ops/layers/conv_columns_run.h"

#include <string.h>

#include "base/prefetch.h"

typedef struct band {
    float *data;
    size_t pitch, plane; /* in floats */
    float *extremes;     /* see g8_columns for these two */
    const uint8_t *bytes;
} band;

static band copy_band(const g8_conv_columns_params *p, const g8_convolution *conv,
                      g8_conv_block block) {
    const g8_conv_geometry *g = conv->geometry;
    const g8_conv_axis *width = &g->width;
    const g8_kernels *kernels = conv->call->kernels;
    const bool shares = p->blocks.shares_columns;
    const size_t pitch = g8_band_pitch(width, block.columns, shares);
    band all = {g8_scratch_at(conv->call, p->band), pitch,
                pitch * g8_band_rows(&g->height, block.lines, p->blocks.shares_rows), NULL, NULL};
    if (p->extremes && all.plane >= kernels->lanes)
        all.extremes = g8_scratch_at(conv->call, p->extremes);
    const int64_t left = (int64_t)block.column * width->stride - width->pad;
    g8_band_copy copy = {all.data, {1, all.plane}, pitch, p->blocks.shares_rows, false};
    for (size_t phase = 0; phase < g8_band_phases(width, shares); phase++) {
        g8_strip strip = {left + (int64_t)phase * width->dilation, width->stride, block.columns};
        if (shares) {
            const size_t span = (size_t)g8_conv_span(width, block.columns) - phase;
            strip =
                (g8_strip){left + (int64_t)phase, width->stride, g8_divide_up(span, width->stride)};
        }
        g8_read_band(conv, block, strip, &copy);
        if (all.extremes)
            kernels->find_column_extremes(copy.to, g->in_channels, all.plane,
                                          all.extremes + (copy.to - all.data));
        copy.to += g->in_channels * all.plane;
    }
    memset(copy.to, 0, kernels->lanes * sizeof(float)); /* the last vector reads on */
    if (conv->product->activations == 32 && conv->product->sanitizes)
        kernels->sanitize(all.data, NULL, (size_t)(copy.to - all.data), all.data);
    all.bytes = g8_quantize_band(conv, all.data, (size_t)(copy.to - all.data), p->bytes);
    return all;
}

static void find_inputs(const g8_conv_columns_params *p, const band *all, size_t lines,
                        uint32_t *offsets) {
    const g8_conv_geometry *g = &p->by_rows.geometry;
    const size_t row_step = (p->blocks.shares_rows ? g->height.dilation : lines) * all->pitch;
    const size_t phase_step = g->in_channels * all->plane;
    for (size_t y = 0; y < g->height.kernel; y++)
        for (size_t x = 0; x < g->width.kernel; x++) {
            const size_t reach = x * g->width.dilation;
            const size_t across = p->blocks.shares_columns ? reach % g->width.stride * phase_step +
                                                                 reach / g->width.stride
                                                           : x * phase_step;
            for (size_t channel = 0; channel < g->in_channels; channel++)
                *offsets++ = (uint32_t)(y * row_step + across + channel * all->plane);
        }
}

/* Writes out those of the lanes from `first` on that belong to an output. */
static void write_lanes(const g8_convolution *conv, g8_conv_block block, size_t pitch,
                        const g8_columns *job, size_t first) {
    const size_t start = g8_conv_position(conv, block, 0);
    const size_t line_step = g8_conv_position(conv, block, 1) - start;
    if (pitch == block.columns && g8_lines_adjoin(conv, block)) { /* they make one long line */
        pitch = block.columns *= block.lines;
        block.lines = 1;
    }
    const size_t end = first + job->count;
    for (size_t line = first / pitch; line < block.lines && line * pitch < end; line++) {
        const size_t from = g8_max(first, line * pitch);
        const size_t to = g8_min(end, line * pitch + block.columns);
        if (from < to)
            g8_conv_write(conv, job->out + (from - first), (g8_strides){1, job->count},
                          start + line * line_step + (from - line * pitch), to - from);
    }
}

static void point_at(const band *all, size_t lane, g8_columns *job) {
    job->in = all->data + lane;
    job->extremes = all->extremes ? all->extremes + lane : NULL;
    job->bytes = all->bytes ? all->bytes + lane : NULL;
}

static void multiply(const g8_convolution *conv, const g8_columns *job) {
    if (conv->product->activations == 32)
        conv->call->kernels->multiply_float_columns(job);
    else
        conv->call->kernels->multiply_columns(job);
    g8_conv_epilogue(conv, job->out, (g8_strides){1, job->count}, job->count);
}

/* Pools the lines while their positions still lie along the lanes, so that fewer are transposed. */
static void convolve_and_pool_lines(const g8_conv_columns_params *p, const g8_convolution *conv,
                                    g8_conv_block block, const band *all, g8_columns job) {
    const g8_conv_geometry *g = conv->geometry;
    enum { MOST_LANES = 64 }; /* so that the output is asked for in small pieces */
    const size_t lanes = g8_min(p->most_lanes, MOST_LANES);
    float *pooled = job.out, *next = pooled + (size_t)p->most_lanes * conv->product->padded;
    for (size_t line = 0; line < block.lines; line += g->pool_height)
        for (size_t column = 0; column < block.columns; column += lanes) {
            const size_t count = g8_min(block.columns - column, lanes);
            job.count = g8_round_up(count, conv->call->kernels->lanes);
            const float *output = g8_pooled_output(conv, block, line, column);
            const size_t piece = count * g->out_channels / g->pool_width / g->pool_height;
            for (size_t tap = 0; tap < g->pool_height; tap++) {
                g8_prefetch(output, tap * piece, piece);
                point_at(all, (line + tap) * all->pitch + column, &job);
                job.out = tap ? next : pooled;
                multiply(conv, &job);
                if (tap)
                    g8_pool_line(conv, pooled, next, job.count * g->out_channels, tap);
            }
            g8_conv_write(conv, pooled, (g8_strides){1, job.count},
                          g8_conv_position(conv, block, line) + column, count);
        }
}

static void convolve_block(const void *params, const g8_convolution *conv,
                           const g8_conv_block *given) {
    const g8_conv_block block = {given->line, given->lines, given->column, given->columns};
    const g8_conv_columns_params *p = params;
    const g8_call *call = conv->call;
    const band all = copy_band(p, conv, block);
    uint32_t *offsets = g8_scratch_at(call, p->offsets);
    if (!conv->group)
        find_inputs(p, &all, block.lines, offsets);
    g8_columns job = {.matrix = g8_product_matrix(conv->product, call, conv->group),
                      .quantizer = conv->product->quantizer,
                      .balance = g8_product_balance(conv->product, call),
                      .offsets = offsets,
                      .out = g8_scratch_at(call, p->results),
                      .channels = conv->geometry->in_channels};
    if (p->blocks.pools_lines) {
        convolve_and_pool_lines(p, conv, block, &all, job);
        return;
    }
    const size_t lanes =
        g8_round_up((block.lines - 1) * all.pitch + block.columns, call->kernels->lanes);
    for (size_t first = 0; first < lanes; first += job.count) {
        point_at(&all, first, &job);
        job.count = g8_min(lanes - first, p->most_lanes);
        multiply(conv, &job);
        write_lanes(conv, block, all.pitch, &job, first);
    }
}

bool g8_run_conv_columns(const void *params, const g8_call *call) {
    const g8_conv_columns_params *p = params;
    if (call->observer)
        return g8_run_conv(&p->by_rows, call);
    g8_for_each_block(p, &p->by_rows.geometry, &p->blocks, call, convolve_block);
    return true;
}
