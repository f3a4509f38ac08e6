#include "ops/spectral/fft_run.h"

#include <string.h>

#include "base/sizes.h"

/* Floats in one array: a real signal's spectrum has one more bin than there are points. */
static size_t array_floats(const g8_fft_plan *plan, size_t width) {
    return g8_round_up(((size_t)plan->rows * plan->columns + 1) * width,
                       G8_ALIGNMENT / sizeof(float));
}

size_t g8_fft_scratch(const g8_fft_plan *plan, size_t width) {
    return 4 * array_floats(plan, width) * sizeof(float);
}

g8_fft_buffers g8_fft_buffers_in(const g8_fft_plan *plan, const g8_kernels *kernels, size_t width,
                                 void *scratch) {
    float *start = scratch;
    const size_t each = array_floats(plan, width);
    return (g8_fft_buffers){kernels,
                            width > 1 ? &kernels->fourier_lanes : &kernels->fourier,
                            width,
                            {start, start + each},
                            {start + 2 * each, start + 3 * each}};
}

static void advance(g8_fft_buffers *buffers) {
    const g8_split written = buffers->spare;
    buffers->spare = buffers->now;
    buffers->now = written;
}

/* The numbers from `index` on. */
static g8_split numbers_from(const g8_fft_buffers *buffers, g8_split all, size_t index) {
    return (g8_split){all.real + index * buffers->width, all.imaginary + index * buffers->width};
}

static void clear(const g8_fft_buffers *buffers, float *parts, size_t count) {
    memset(parts, 0, count * buffers->width * sizeof *parts);
}

/* With several `rows`, it also transposes the result. */
static void multiply(g8_fft_buffers *buffers, const float *factors, size_t count, size_t rows) {
    buffers->steps->multiply(
        &(g8_complex_product){buffers->now, buffers->spare, factors, count, rows});
    advance(buffers);
    if (rows == 1 || buffers->width > 1)
        return;
    const size_t columns = count / rows;
    const g8_split in = buffers->now, out = buffers->spare;
    buffers->kernels->transpose(in.real, columns, rows, columns, out.real, rows);
    buffers->kernels->transpose(in.imaginary, columns, rows, columns, out.imaginary, rows);
    advance(buffers);
}

static void run_passes(const g8_fft_plan *plan, size_t first, size_t end, g8_fft_buffers *buffers) {
    for (const g8_fft_pass *pass = plan->passes + first; pass < plan->passes + end; pass++) {
        buffers->steps->butterflies(
            &(g8_butterflies){buffers->now, buffers->spare, g8_fft_table(plan, pass->twiddles_at),
                              pass->radix, pass->groups, pass->run * buffers->width});
        advance(buffers);
    }
}

void g8_fft_core(const g8_fft_plan *plan, g8_fft_buffers *buffers) {
    run_passes(plan, 0, plan->passes_before, buffers);
    multiply(buffers, g8_fft_table(plan, plan->twiddles_at), (size_t)plan->rows * plan->columns,
             plan->rows);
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
    multiply(buffers, g8_fft_table(plan, plan->chirp_at), points, 1);
    const g8_split padding = numbers_from(buffers, buffers->now, points);
    clear(buffers, padding.real, size - points);
    clear(buffers, padding.imaginary, size - points);
    g8_fft_core(plan, buffers);
    multiply(buffers, g8_fft_table(plan, plan->filter_at), size, 1);
    swap_parts(&buffers->now); /* on both sides of an FFT, this makes it an inverse one */
    g8_fft_core(plan, buffers);
    swap_parts(&buffers->now);
    multiply(buffers, g8_fft_table(plan, plan->chirp_at), points, 1);
}

/* The frames that the buffers take at once. */
typedef struct frames {
    float *x[G8_MOST_FFT_WIDTH], *y[G8_MOST_FFT_WIDTH];
    const float *window; /* or NULL */
    float *imaginary;    /* if not NULL, `y` takes only the real parts of a forward transform */
    size_t y_step;
} frames;

static void load(const g8_fft_buffers *buffers, const frames *some, size_t count, float sign) {
    buffers->steps->deinterleave(
        &(g8_complex_copy){some->x, buffers->now, count, 1.0f, sign, some->window});
}

static void store(const g8_fft_buffers *buffers, const frames *some, size_t count, float scale,
                  float sign) {
    if (some->imaginary) {
        const size_t width = buffers->width;
        buffers->kernels->transpose(buffers->now.real, width, count, width, some->y[0],
                                    some->y_step);
        buffers->kernels->transpose(buffers->now.imaginary, width, count, width, some->imaginary,
                                    some->y_step);
        return;
    }
    buffers->steps->interleave(
        &(g8_complex_copy){some->y, buffers->now, count, scale, scale * sign, NULL});
}

/* All bins but the first and the last, which are real. */
static void untangle(const g8_fft_plan *plan, g8_fft_buffers *buffers) {
    buffers->steps->untangle(&(g8_complex_product){
        numbers_from(buffers, buffers->now, 1), numbers_from(buffers, buffers->spare, 1),
        g8_fft_table(plan, plan->untangle_at), plan->points - 1, 1});
    advance(buffers);
}

/* Each inverse is the conjugate of the forward transform of the conjugate. */
typedef void frames_fn(const g8_fft_plan *plan, g8_fft_buffers *buffers, const frames *some);

static void complex_forward(const g8_fft_plan *plan, g8_fft_buffers *buffers, const frames *some) {
    load(buffers, some, plan->points, 1.0f);
    transform(plan, buffers);
    store(buffers, some, plan->points, 1.0f, 1.0f);
}

static void complex_inverse(const g8_fft_plan *plan, g8_fft_buffers *buffers, const frames *some) {
    load(buffers, some, plan->points, -1.0f);
    transform(plan, buffers);
    store(buffers, some, plan->points, 1.0f / (float)plan->points, -1.0f);
}

static void even_forward(const g8_fft_plan *plan, g8_fft_buffers *buffers, const frames *some) {
    const size_t points = plan->points;
    load(buffers, some, points, 1.0f);
    transform(plan, buffers);
    const g8_split in = buffers->now, first = buffers->spare;
    const g8_split last = numbers_from(buffers, first, points);
    for (size_t i = 0; i < buffers->width; i++) {
        first.real[i] = in.real[i] + in.imaginary[i];
        last.real[i] = in.real[i] - in.imaginary[i];
        first.imaginary[i] = last.imaginary[i] = 0.0f;
    }
    untangle(plan, buffers);
    store(buffers, some, points + 1, 1.0f, 1.0f);
}

static void even_inverse(const g8_fft_plan *plan, g8_fft_buffers *buffers, const frames *some) {
    const size_t points = plan->points;
    load(buffers, some, points, -1.0f);
    for (size_t i = 0; i < buffers->width; i++) {
        const float *x = some->x[i];
        buffers->spare.real[i] = (x[0] + x[2 * points]) * 0.5f;
        buffers->spare.imaginary[i] = (x[2 * points] - x[0]) * 0.5f;
    }
    untangle(plan, buffers);
    transform(plan, buffers);
    store(buffers, some, points, 1.0f / (float)points, -1.0f);
}

static void odd_forward(const g8_fft_plan *plan, g8_fft_buffers *buffers, const frames *some) {
    const size_t points = plan->points, width = buffers->width;
    buffers->kernels->transpose(some->x[0], points, width, points, buffers->now.real, width);
    clear(buffers, buffers->now.imaginary, points);
    transform(plan, buffers);
    clear(buffers, buffers->now.imaginary, 1);
    store(buffers, some, points / 2 + 1, 1.0f, 1.0f);
}

static void odd_inverse(const g8_fft_plan *plan, g8_fft_buffers *buffers, const frames *some) {
    const size_t points = plan->points, width = buffers->width;
    load(buffers, some, points / 2 + 1, -1.0f);
    clear(buffers, buffers->now.imaginary, 1);
    for (size_t bin = 1; bin <= points / 2; bin++) {
        const g8_split from = numbers_from(buffers, buffers->now, bin);
        const g8_split to = numbers_from(buffers, buffers->now, points - bin);
        for (size_t i = 0; i < width; i++) {
            to.real[i] = from.real[i];
            to.imaginary[i] = -from.imaginary[i];
        }
    }
    transform(plan, buffers);
    const float scale = 1.0f / (float)points;
    for (size_t i = 0; i < points * width; i++)
        buffers->now.real[i] *= scale;
    buffers->kernels->transpose(buffers->now.real, width, points, width, some->y[0], some->y_step);
}

static frames_fn *choose(const g8_fft_plan *plan, bool inverse) {
    if (!plan->is_real)
        return inverse ? complex_inverse : complex_forward;
    if (plan->length % 2)
        return inverse ? odd_inverse : odd_forward;
    return inverse ? even_inverse : even_forward;
}

static void find_frames(const g8_dft_params *dft, const g8_call *call, size_t first, size_t count,
                        frames *some) {
    size_t signal = 0, frame = first;
    if (first >= dft->signal_frames) {
        signal = first / dft->signal_frames;
        frame = first % dft->signal_frames;
    }
    for (size_t i = 0; i < count; i++) {
        some->x[i] =
            (float *)call->inputs[0] + signal * dft->signal_floats + frame * dft->input_floats;
        some->y[i] = (float *)call->outputs[0] + (first + i) * dft->output_floats;
        if (++frame == dft->signal_frames) {
            frame = 0;
            signal++;
        }
    }
    some->window = dft->windowed ? call->inputs[G8_DFT_WINDOW] : NULL;
    some->imaginary = dft->splits ? (float *)call->outputs[1] + first * dft->output_floats : NULL;
    some->y_step = dft->output_floats;
}

bool g8_run_dft(const void *params, const g8_call *call) {
    const g8_dft_params *dft = params;
    const g8_fft_plan *plan = call->weights;
    frames_fn *run_frames = choose(plan, dft->inverse);
    const size_t first = call->task * dft->task_frames;
    const size_t end = g8_min(first + dft->task_frames, dft->frames);
    for (size_t next = first, width; next < end; next += width) {
        /* Over half a vector of last frames takes some along that are done already. */
        width = end - first >= dft->width && 2 * (end - next) > dft->width ? dft->width : 1;
        const size_t frame = g8_min(next, end - width);
        g8_fft_buffers buffers = g8_fft_buffers_in(plan, call->kernels, width, call->scratch);
        frames some;
        find_frames(dft, call, frame, width, &some);
        run_frames(plan, &buffers, &some);
    }
    return true;
}
