/* Tries each usual order of the rows and each likely length. For one such layout, the gains and the
 * window follow by alternating least squares, and what is left over decides. */
#include "graph/simplify/fourier_table.h"

#include "ops/spectral/fft_plan.h"

enum { SHORTEST_LENGTH = 64, SAMPLED_COLUMNS = 24, ROUNDS = 3 };

typedef struct fitting {
    const g8_table *table;
    g8_fourier_layout layout;
    size_t step;         /* between the columns that count */
    g8_unit_root *roots; /* of the layout's length */
    double *gains, *window;
    double *numerators, *denominators; /* by column */
} fitting;

static const g8_bin_run *run_of_row(const g8_fourier_layout *layout, size_t row) {
    return &layout->runs[layout->alternates ? row % 2 : row >= layout->runs[0].count];
}

size_t g8_bin_of_row(const g8_fourier_layout *layout, size_t row) {
    const g8_bin_run *run = run_of_row(layout, row);
    if (layout->alternates)
        return run->first + row / 2;
    return run->first + (run == layout->runs ? row : row - layout->runs[0].count);
}

static size_t end_of_bins(const g8_fourier_layout *layout) {
    const g8_bin_run *runs = layout->runs;
    return g8_max(runs[0].first + runs[0].count, runs[1].first + runs[1].count);
}

bool g8_is_two_sided(const g8_fourier_layout *layout) {
    return end_of_bins(layout) > layout->length / 2 + 1;
}

/* Walks along one row of the plain DFT. */
typedef struct row_wave {
    const g8_unit_root *roots;
    size_t phase, advance, length;
    bool is_real;
} row_wave;

static row_wave start_wave(const fitting *fit, size_t row) {
    const uint64_t bin = g8_bin_of_row(&fit->layout, row), length = fit->layout.length;
    return (row_wave){fit->roots, (size_t)(bin * fit->layout.offset % length),
                      (size_t)(bin * fit->step % length), (size_t)length,
                      run_of_row(&fit->layout, row)->part == G8_REAL_PART};
}

static double next_sample(row_wave *wave) {
    const g8_unit_root root = wave->roots[wave->phase];
    wave->phase += wave->advance;
    wave->phase -= wave->phase >= wave->length ? wave->length : 0;
    return wave->is_real ? root.cosine : -root.sine;
}

static double entry(const fitting *fit, size_t row, size_t column) {
    return (double)g8_table_at(fit->table, row, column);
}

static double size_of(double x) {
    return x < 0 ? -x : x;
}

static void guess_window(const fitting *fit) {
    for (size_t n = 0; n < fit->table->columns; n += fit->step)
        fit->window[n] = 0;
    for (size_t row = 0; row < fit->table->rows; row++)
        for (size_t n = 0; n < fit->table->columns; n += fit->step)
            if (size_of(entry(fit, row, n)) > fit->window[n])
                fit->window[n] = size_of(entry(fit, row, n));
}

/* A row whose wave is zero throughout, as the first sine is, gets a gain of zero. */
static void fit_gains(const fitting *fit) {
    for (size_t row = 0; row < fit->table->rows; row++) {
        row_wave wave = start_wave(fit, row);
        double numerator = 0, denominator = 0;
        for (size_t n = 0; n < fit->table->columns; n += fit->step) {
            const double model = next_sample(&wave) * fit->window[n];
            numerator += model * entry(fit, row, n);
            denominator += model * model;
        }
        fit->gains[row] = denominator > 0 ? numerator / denominator : 0;
    }
}

static void fit_window(const fitting *fit) {
    const size_t columns = fit->table->columns;
    for (size_t n = 0; n < columns; n += fit->step)
        fit->numerators[n] = fit->denominators[n] = 0;
    for (size_t row = 0; row < fit->table->rows; row++) {
        row_wave wave = start_wave(fit, row);
        for (size_t n = 0; n < columns; n += fit->step) {
            const double model = next_sample(&wave) * fit->gains[row];
            fit->numerators[n] += model * entry(fit, row, n);
            fit->denominators[n] += model * model;
        }
    }
    for (size_t n = 0; n < columns; n += fit->step)
        fit->window[n] = fit->denominators[n] > 0 ? fit->numerators[n] / fit->denominators[n] : 0;
}

/* Each row's error is measured against its own size; that of an empty row, against the largest. */
static bool is_within(const fitting *fit, double tolerance) {
    double largest = 0, worst_of_empty = 0;
    for (size_t row = 0; row < fit->table->rows; row++) {
        row_wave wave = start_wave(fit, row);
        double energy = 0, error = 0;
        for (size_t n = 0; n < fit->table->columns; n += fit->step) {
            const double model = next_sample(&wave) * fit->gains[row] * fit->window[n];
            energy += model * model;
            error += (entry(fit, row, n) - model) * (entry(fit, row, n) - model);
        }
        largest = energy > largest ? energy : largest;
        if (energy == 0 && error >= 0)
            worst_of_empty = error > worst_of_empty ? error : worst_of_empty;
        else if (!(error <= tolerance * tolerance * energy))
            return false;
    }
    return largest > 0 && worst_of_empty <= tolerance * tolerance * largest;
}

static bool fits(fitting *fit, size_t step, double tolerance) {
    fit->step = step;
    guess_window(fit);
    for (size_t round = 0; round < ROUNDS; round++) {
        fit_gains(fit);
        fit_window(fit);
    }
    return is_within(fit, tolerance);
}

/* The largest angle is pi times the length, and float32 rounds it a few times. */
static double tolerance_of(size_t length) {
    const double most = 1e-3, tolerance = 4e-7 * (double)length;
    return tolerance < most ? tolerance : most;
}

static size_t log2_up(size_t size) {
    size_t bits = 0;
    while ((size_t)1 << bits < size)
        bits++;
    return bits;
}

/* A step that shares no factor with the length, so that no row vanishes at all sampled columns. */
static size_t sampling_step(size_t columns, size_t length) {
    for (size_t step = columns / SAMPLED_COLUMNS;; step++) {
        size_t a = step, b = length;
        while (a) {
            const size_t rest = b % a;
            b = a;
            a = rest;
        }
        if (b == 1)
            return step;
    }
}

/* By the multiply-adds of a float product that take as long as an FFT and the copies around it. */
static bool is_worth_an_fft(const fitting *fit) {
    const size_t length = fit->layout.length, cost = g8_is_two_sided(&fit->layout) ? 16 : 4;
    return fit->table->rows * fit->table->columns >= cost * length * log2_up(length);
}

static size_t longest_length(const g8_table *table) {
    return g8_min(2 * g8_max(table->rows + 1, table->columns), G8_LONGEST_DFT);
}

/* A rough fit of a few columns rules out most layouts. */
static bool fits_at_offset(fitting *fit, size_t offset) {
    const double rough = 0.1;
    const size_t length = fit->layout.length;
    fit->layout.offset = offset;
    return fits(fit, sampling_step(fit->table->columns, length), rough) &&
           fits(fit, 1, tolerance_of(length));
}

static bool fits_at_some_length(fitting *fit) {
    const size_t columns = fit->table->columns, end = end_of_bins(&fit->layout);
    const size_t lengths[] = {columns, 2 * end - 2, 2 * end - 1,
                              2 * end, end,         (size_t)1 << log2_up(columns)};
    for (size_t i = 0; i < G8_COUNT(lengths); i++) {
        const size_t length = fit->layout.length = lengths[i];
        if (length < SHORTEST_LENGTH || length < g8_max(columns, end) ||
            length > longest_length(fit->table) || !is_worth_an_fft(fit))
            continue;
        for (size_t phase = 0; phase < length; phase++)
            fit->roots[phase] = g8_root_of_unity(phase, length);
        /* A short window lies at the start of its frame, or in the middle. */
        if (fits_at_offset(fit, 0) ||
            (length > columns && fits_at_offset(fit, (length - columns) / 2)))
            return true;
    }
    return false;
}

static bool fits_some_layout(fitting *fit) {
    const g8_complex_part real = G8_REAL_PART, imaginary = G8_IMAGINARY_PART;
    const size_t rows = fit->table->rows, half = rows / 2;
    for (size_t first = 0; first < 2; first++) {
        const g8_fourier_layout layouts[] = {
            {.runs = {{real, first, half}, {imaginary, first, half}}},
            {.runs = {{real, first, half}, {imaginary, first, half}}, .alternates = true},
            {.runs = {{imaginary, first, half}, {real, first, half}}},
            {.runs = {{real, first, rows}}},
            {.runs = {{imaginary, first, rows}}},
            /* Without the first sine, which is zero, and perhaps without the last. */
            {.runs = {{real, 0, half + 1}, {imaginary, 1, rows - half - 1}}},
        };
        for (const g8_fourier_layout *one = layouts; one < layouts + G8_COUNT(layouts); one++) {
            fit->layout = *one;
            if (one->runs[0].count + one->runs[1].count == rows && fits_at_some_length(fit))
                return true;
        }
    }
    return false;
}

static float snapped(double x, double tolerance) {
    if (size_of(size_of(x) - 1) > tolerance)
        return (float)x;
    return x < 0 ? -1.0f : 1.0f;
}

/* Moves the gains' common size into the window. What the table leaves open follows its neighbour.
 */
static void write_match(const fitting *fit, g8_fourier_table *match) {
    const size_t rows = fit->table->rows, columns = fit->table->columns;
    const double inner = size_of(fit->gains[rows / 8 + 2]), common = inner > 0 ? inner : 1;
    const double tolerance = tolerance_of(fit->layout.length) / 16;
    match->layout = fit->layout;
    for (size_t row = 0; row < rows; row++) {
        const row_wave wave = start_wave(fit, row);
        const bool is_empty = !wave.is_real && 2 * wave.advance % wave.length == 0;
        match->gains[row] = is_empty ? 1.0f : snapped(fit->gains[row] / common, tolerance);
    }
    for (size_t n = 0; n < columns; n++) {
        const size_t known = fit->denominators[n] > 0 ? n : n ? n - 1 : 1;
        match->window[n] = snapped(fit->window[known] * common, tolerance);
    }
}

g8_status g8_match_fourier_table(const g8_table *table, g8_arena *arena, g8_fourier_table *match,
                                 g8_error *error) {
    *match = (g8_fourier_table){0};
    if (table->columns < SAMPLED_COLUMNS || !g8_has_sine_rows(table))
        return G8_OK;
    const size_t rows = table->rows, columns = table->columns;
    fitting fit = {.table = table,
                   .roots = g8_arena_take(arena, longest_length(table), sizeof *fit.roots, error),
                   .gains = g8_arena_take(arena, rows + 3 * columns, sizeof(double), error)};
    match->gains = g8_arena_take(arena, rows + columns, sizeof(float), error);
    if (!fit.roots || !fit.gains || !match->gains)
        return G8_ERROR_MEMORY;
    fit.window = fit.gains + rows;
    fit.numerators = fit.window + columns;
    fit.denominators = fit.numerators + columns;
    match->window = match->gains + rows;
    if (fits_some_layout(&fit))
        write_match(&fit, match);
    return G8_OK;
}
