/* The cases for the steps of the FFT. */
#include "harness.h"

static g8_split split_numbers(trial *t, size_t count) {
    float *real = guarded_floats(t, count, 2.0f);
    return (g8_split){real, guarded_floats(t, count, 2.0f)};
}

static void hand_in_split(trial *t, g8_split numbers, size_t count) {
    hand_in_floats(t, numbers.real, count);
    hand_in_floats(t, numbers.imaginary, count);
}

void check_butterflies(trial *t) {
    g8_butterflies pass = {.radix = t->variant, .groups = t->rows, .run = t->outputs};
    const size_t count = pass.radix * pass.groups * pass.run;
    pass.in = split_numbers(t, count);
    pass.out = split_numbers(t, count);
    pass.twiddles = guarded_floats(t, pass.groups * (pass.radix - 1) * 2, 1.0f);
    while (timing(t))
        t->kernels->fourier.butterflies(&pass);
    hand_in_split(t, pass.out, count);
}

void check_complex_product(trial *t) {
    g8_complex_product job = {.count = t->outputs};
    job.in = split_numbers(t, job.count);
    job.out = split_numbers(t, job.count);
    job.factors = guarded_floats(t, 2 * job.count, 1.0f);
    while (timing(t))
        (t->variant ? t->kernels->fourier.untangle : t->kernels->fourier.multiply)(&job);
    hand_in_split(t, job.out, job.count);
}

void check_complex_copy(trial *t) {
    g8_complex_copy job = {.count = t->outputs, .real_scale = 0.3f, .imaginary_scale = -1.0f};
    float *pairs = guarded_floats(t, 2 * job.count, 2.0f);
    job.pairs = &pairs;
    job.window = t->rows % 2 ? guarded_floats(t, 2 * job.count, 1.0f) : NULL;
    job.split = split_numbers(t, job.count);
    while (timing(t))
        (t->variant ? t->kernels->fourier.interleave : t->kernels->fourier.deinterleave)(&job);
    hand_in_floats(t, pairs, 2 * job.count);
    hand_in_split(t, job.split, job.count);
}

/* The steps in a row, on 16 frames. A set without them takes a frame at a time. */
void check_fourier_lanes(trial *t) {
    enum { FRAMES = 16 };
    const g8_kernels *kernels = t->kernels;
    const bool in_lanes = kernels->fourier_lanes.multiply != NULL;
    const g8_fourier_kernels *steps = in_lanes ? &kernels->fourier_lanes : &kernels->fourier;
    const size_t width = in_lanes ? kernels->lanes : 1;
    const size_t rows = 1 + t->rows % 4, columns = 8 + t->outputs % 23, count = rows * columns;
    float *all = guarded_floats(t, 2 * count * FRAMES, 2.0f), *frames[FRAMES];
    const float *factors = guarded_floats(t, 2 * count, 1.0f);
    const float *window = t->variant ? guarded_floats(t, 2 * count, 1.0f) : NULL;
    g8_split a, b;
    float **arrays[] = {&a.real, &a.imaginary, &b.real, &b.imaginary};
    for (size_t i = 0; i < G8_COUNT(arrays); i++)
        *arrays[i] = guarded_block(t, count * width * sizeof(float));
    for (size_t i = 0; i < FRAMES; i++)
        frames[i] = all + 2 * count * i;
    while (timing(t))
        for (size_t first = 0; first < FRAMES; first += width) {
            steps->deinterleave(&(g8_complex_copy){frames + first, a, count, 1.0f, -1.0f, window});
            steps->multiply(&(g8_complex_product){a, b, factors, count, rows});
            if (!in_lanes) {
                kernels->transpose(b.real, columns, rows, columns, a.real, rows);
                kernels->transpose(b.imaginary, columns, rows, columns, a.imaginary, rows);
            }
            const g8_split turned = in_lanes ? b : a, last = in_lanes ? a : b;
            steps->untangle(&(g8_complex_product){turned, last, factors, count, 1});
            steps->interleave(&(g8_complex_copy){frames + first, last, count, 0.3f, -0.3f, NULL});
        }
    hand_in_floats(t, all, 2 * count * FRAMES);
}
