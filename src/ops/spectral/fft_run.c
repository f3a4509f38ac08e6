#include "ops/spectral/fft_run.h"

#include <string.h>

#include "base/sizes.h"

/* Floats in one array: a real signal's spectrum has one more bin than there are points. */
static size_t array_floats(const g8_fft_plan *plan) {
    return g8_round_up((size_t)plan->rows * plan->columns + 1, G8_ALIGNMENT / sizeof(float));
}

size_t g8_fft_scratch(const g8_fft_plan *plan) {
    return 4 * array_floats(plan) * sizeof(float);
}

g8_fft_buffers g8_fft_buffers_in(const g8_fft_plan *plan, const g8_kernels *kernels,
                                 void *scratch) {
    float *start = scratch;
    const size_t each = array_floats(plan);
    return (g8_fft_buffers){kernels, {start, start + each}, {start + 2 * each, start + 3 * each}};
}

static void advance(g8_fft_buffers *buffers) {
    const g8_split written = buffers->spare;
    buffers->spare = buffers->now;
    buffers->now = written;
}

static void multiply(g8_fft_buffers *buffers, const float *factors, size_t count) {
    buffers->kernels->fourier.multiply(
        &(g8_complex_product){buffers->now, buffers->spare, factors, count});
    advance(buffers);
}

static void run_passes(const g8_fft_plan *plan, size_t first, size_t end, g8_fft_buffers *buffers) {
    for (const g8_fft_pass *pass = plan->passes + first; pass < plan->passes + end; pass++) {
        buffers->kernels->fourier.butterflies(
            &(g8_butterflies){buffers->now, buffers->spare, g8_fft_table(plan, pass->twiddles_at),
                              pass->radix, pass->groups, pass->run});
        advance(buffers);
    }
}

void g8_fft_core(const g8_fft_plan *plan, g8_fft_buffers *buffers) {
    const size_t rows = plan->rows, columns = plan->columns;
    run_passes(plan, 0, plan->passes_before, buffers);
    multiply(buffers, g8_fft_table(plan, plan->twiddles_at), rows * columns);
    const g8_split in = buffers->now, out = buffers->spare;
    buffers->kernels->transpose(in.real, columns, rows, columns, out.real, rows);
    buffers->kernels->transpose(in.imaginary, columns, rows, columns, out.imaginary, rows);
    advance(buffers);
    run_passes(plan, plan->passes_before, plan->pass_count, buffers);
}

static void swap_parts(g8_split *numbers) {
    *numbers = (g8_split){numbers->imaginary, numbers->real};
}

/* The forward DFT of the plan's complex points. */
static void transform(const g8_fft_plan *plan, g8_fft_buffers *buffers) {
    const size_t points = plan->points, size = (size_t)plan->rows * plan->columns;
    if (points == size) {
        g8_fft_core(plan, buffers);
        return;
    }
    multiply(buffers, g8_fft_table(plan, plan->chirp_at), points);
    memset(buffers->now.real + points, 0, (size - points) * sizeof(float));
    memset(buffers->now.imaginary + points, 0, (size - points) * sizeof(float));
    g8_fft_core(plan, buffers);
    multiply(buffers, g8_fft_table(plan, plan->filter_at), size);
    swap_parts(&buffers->now); /* on both sides of an FFT, this makes it an inverse one */
    g8_fft_core(plan, buffers);
    swap_parts(&buffers->now);
    multiply(buffers, g8_fft_table(plan, plan->chirp_at), points);
}

static void load(const g8_fft_buffers *buffers, const float *pairs, size_t count, float sign) {
    buffers->kernels->fourier.deinterleave(
        &(g8_complex_copy){(float *)pairs, buffers->now, count, 1.0f, sign});
}

static void store(const g8_fft_buffers *buffers, float *pairs, size_t count, float scale,
                  float sign) {
    buffers->kernels->fourier.interleave(
        &(g8_complex_copy){pairs, buffers->now, count, scale, scale * sign});
}

/* All bins but the first and the last, which are real. */
static void untangle(const g8_fft_plan *plan, g8_fft_buffers *buffers) {
    const g8_split in = {buffers->now.real + 1, buffers->now.imaginary + 1};
    const g8_split out = {buffers->spare.real + 1, buffers->spare.imaginary + 1};
    buffers->kernels->fourier.untangle(
        &(g8_complex_product){in, out, g8_fft_table(plan, plan->untangle_at), plan->points - 1});
    advance(buffers);
}

/* One frame. Each inverse is the conjugate of the forward transform of the conjugate. */
typedef void frame_fn(const g8_fft_plan *plan, g8_fft_buffers *buffers, const float *x, float *y);

static void complex_forward(const g8_fft_plan *plan, g8_fft_buffers *buffers, const float *x,
                            float *y) {
    load(buffers, x, plan->points, 1.0f);
    transform(plan, buffers);
    store(buffers, y, plan->points, 1.0f, 1.0f);
}

static void complex_inverse(const g8_fft_plan *plan, g8_fft_buffers *buffers, const float *x,
                            float *y) {
    load(buffers, x, plan->points, -1.0f);
    transform(plan, buffers);
    store(buffers, y, plan->points, 1.0f / (float)plan->points, -1.0f);
}

static void even_forward(const g8_fft_plan *plan, g8_fft_buffers *buffers, const float *x,
                         float *y) {
    const size_t points = plan->points;
    load(buffers, x, points, 1.0f);
    transform(plan, buffers);
    const g8_split in = buffers->now, out = buffers->spare;
    out.real[0] = in.real[0] + in.imaginary[0];
    out.real[points] = in.real[0] - in.imaginary[0];
    out.imaginary[0] = out.imaginary[points] = 0.0f;
    untangle(plan, buffers);
    store(buffers, y, points + 1, 1.0f, 1.0f);
}

static void even_inverse(const g8_fft_plan *plan, g8_fft_buffers *buffers, const float *x,
                         float *y) {
    const size_t points = plan->points;
    load(buffers, x, points, -1.0f);
    buffers->spare.real[0] = (x[0] + x[2 * points]) * 0.5f;
    buffers->spare.imaginary[0] = (x[2 * points] - x[0]) * 0.5f;
    untangle(plan, buffers);
    transform(plan, buffers);
    store(buffers, y, points, 1.0f / (float)points, -1.0f);
}

static void odd_forward(const g8_fft_plan *plan, g8_fft_buffers *buffers, const float *x,
                        float *y) {
    memcpy(buffers->now.real, x, plan->points * sizeof *x);
    memset(buffers->now.imaginary, 0, plan->points * sizeof *x);
    transform(plan, buffers);
    buffers->now.imaginary[0] = 0.0f;
    store(buffers, y, plan->points / 2 + 1, 1.0f, 1.0f);
}

static void odd_inverse(const g8_fft_plan *plan, g8_fft_buffers *buffers, const float *x,
                        float *y) {
    const size_t points = plan->points;
    load(buffers, x, points / 2 + 1, -1.0f);
    buffers->now.imaginary[0] = 0.0f;
    for (size_t bin = 1; bin <= points / 2; bin++) {
        buffers->now.real[points - bin] = x[2 * bin];
        buffers->now.imaginary[points - bin] = x[2 * bin + 1];
    }
    transform(plan, buffers);
    const float scale = 1.0f / (float)points;
    for (size_t i = 0; i < points; i++)
        y[i] = buffers->now.real[i] * scale;
}

static frame_fn *choose(const g8_fft_plan *plan, bool inverse) {
    if (!plan->is_real)
        return inverse ? complex_inverse : complex_forward;
    if (plan->length % 2)
        return inverse ? odd_inverse : odd_forward;
    return inverse ? even_inverse : even_forward;
}

bool g8_run_dft(const void *params, const g8_call *call) {
    const g8_dft_params *dft = params;
    const g8_fft_plan *plan = call->weights;
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    frame_fn *run_frame = choose(plan, dft->inverse);
    g8_fft_buffers buffers = g8_fft_buffers_in(plan, call->kernels, call->scratch);
    const size_t first = call->task * dft->task_frames;
    const size_t end = g8_min(first + dft->task_frames, dft->frames);
    for (size_t frame = first; frame < end; frame++)
        run_frame(plan, &buffers, x + frame * dft->input_floats, y + frame * dft->output_floats);
    return true;
}
